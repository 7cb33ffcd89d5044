//! The forward pass.

use millstream::{Device, DeviceOptions, ErrorKind, MatrixArithmetic};
use millstream_generate::{Cursor, Llama, Model, Options, Sampling};
use safetensors::Dtype;
use serde_json::json;

use crate::checkpoint::{Checkpoint, VOCABULARY};
use crate::{OPTIONS, ids, load};

fn cursor(slot: usize, pages: &[u32]) -> Cursor {
    Cursor { slot, pages: pages.to_vec(), position: 0, sampling: Sampling::new(1.0, 40, 0.9, 5) }
}

async fn prefill(llama: &mut Llama, cursor: &mut Cursor, prompt: &[u32], chunk: usize) {
    for chunk in prompt.chunks(chunk) {
        llama.prefill(cursor, chunk).await.unwrap();
    }
}

/// The prompt with `steps` more tokens, and the logits that each of those came from.
async fn run(llama: &mut Llama, prompt: &[u32], steps: usize) -> (Vec<u32>, Vec<f32>) {
    let (mut cursor, mut tokens, mut logits) =
        (cursor(0, &[5, 1, 9, 2, 0]), prompt.to_vec(), vec![]);
    prefill(llama, &mut cursor, prompt, OPTIONS.chunk).await;
    for step in 0..steps {
        if step > 0 {
            llama.decode(vec![&mut cursor]).await.unwrap();
        }
        tokens.push(llama.sampled().await.unwrap()[0]);
        logits.extend(llama.logits(1).await.unwrap());
    }
    (tokens, logits)
}

/// The root mean square of the errors in some logits, whose own is about 1.
async fn error(checkpoint: &Checkpoint, bits: u32, prompt: usize, steps: usize) -> f64 {
    let mut llama = load(checkpoint, Options { bits, ..OPTIONS }).await.llama;
    error_of(&mut llama, checkpoint, prompt, steps).await
}

async fn error_of(llama: &mut Llama, checkpoint: &Checkpoint, prompt: usize, steps: usize) -> f64 {
    let (tokens, found) = run(llama, &ids(0, prompt), steps).await;
    let wanted = checkpoint.logits(&tokens[..tokens.len() - 1], prompt - 1);
    assert_eq!(found.len(), wanted.len());
    let squares =
        found.iter().zip(wanted).map(|(&found, wanted)| (f64::from(found) - wanted).powi(2));
    (squares.sum::<f64>() / found.len() as f64).sqrt()
}

#[tokio::test]
async fn logits_match_a_plain_rust_reference_across_pages_and_runs_of_keys() {
    for (head, prompt, steps) in [(16, 1, 20), (16, 254, 5), (64, 287, 3)] {
        let error = error(&Checkpoint::new(head, false), 16, prompt, steps).await;
        assert!(error < 0.015, "{error} after {prompt} tokens, with heads of {head}");
    }
}

#[tokio::test]
async fn so_do_those_of_a_tied_and_sharded_model_with_wide_heads_and_scaled_rope() {
    let mut checkpoint = Checkpoint::new(80, true);
    checkpoint.shards = vec![Dtype::F32, Dtype::F16, Dtype::BF16];
    checkpoint.config["rope_scaling"] = json!({
        "rope_type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4,
        "original_max_position_embeddings": 32,
    });
    let error = error(&checkpoint, 16, 32, 4).await;
    assert!(error < 0.015, "{error}");
}

#[tokio::test]
async fn quantised_weights_give_logits_that_are_as_near_as_their_bits_allow() {
    for (bits, bounds) in [(8, 0.012..0.04), (4, 0.1..0.5)] {
        let error = error(&Checkpoint::small(), bits, 8, 8).await;
        assert!(bounds.contains(&error), "{error} with {bits} bits");
    }
}

#[tokio::test]
async fn logits_have_the_same_bits_in_any_batch_chunks_and_pages() {
    let (mut llama, prompt) = (load(&Checkpoint::small(), OPTIONS).await.llama, ids(1, 126));
    let (tokens, alone) = run(&mut llama, &prompt, 5).await;
    for chunk in [1, 7, 30] {
        let [mut first, mut own, mut last] =
            [cursor(3, &[9]), cursor(1, &[1, 15, 5]), cursor(0, &[0])];
        prefill(&mut llama, &mut first, &ids(2, 9), 32).await;
        prefill(&mut llama, &mut own, &prompt, chunk).await;
        let mut logits = llama.logits(1).await.unwrap();
        prefill(&mut llama, &mut last, &ids(3, 40), 32).await;
        for _ in 1..5 {
            llama.decode(vec![&mut first, &mut own, &mut last]).await.unwrap();
            logits.extend(&llama.logits(2).await.unwrap()[VOCABULARY..]);
        }
        assert!(logits == alone, "they differ in chunks of {chunk}");
        assert_eq!(llama.sampled().await.unwrap().get(1), tokens.last());
    }
}

#[tokio::test]
async fn the_interpreter_finds_no_race_and_gives_the_same_bits() {
    let (folder, mut results) = (Checkpoint::small().save(), Vec::new());
    for device in [Device::open("check").await.unwrap(), Device::cpu().await.unwrap()] {
        let mut model = Model::load(&device, folder.path(), OPTIONS).await.unwrap();
        results.push(run(&mut model.llama, &ids(4, 17), 2).await);
    }
    assert!(results[0] == results[1]);
}

#[tokio::test]
async fn the_fused_kernels_match_the_reference_and_repeat_their_bits_in_a_batch_after_a_failure() {
    let hopper = DeviceOptions::new().matrix_arithmetic(MatrixArithmetic::Hopper);
    let device = Device::best_with(hopper).await.unwrap();
    let (checkpoint, options) = (Checkpoint::small(), Options { max_batch: 16, ..OPTIONS });
    let model = Model::load(&device, checkpoint.save().path(), options).await;
    let mut llama = model.unwrap().llama;
    let error = error_of(&mut llama, &checkpoint, 20, 4).await;
    assert!(error < 0.015, "{error}");

    let (_, alone) = run(&mut llama, &ids(0, 20), 2).await;
    llama.decode(vec![&mut cursor(0, &[1000])]).await.unwrap();
    assert_eq!(llama.sampled().await.unwrap_err().root().kind(), ErrorKind::Kernel);
    llama.recover();
    let mut own = cursor(0, &[3]);
    prefill(&mut llama, &mut own, &ids(0, 20), 32).await;
    let mut batch = Vec::from_iter((1..=8).map(|slot| cursor(slot, &[slot as u32 + 3])));
    llama.decode(batch.iter_mut().chain([&mut own]).collect()).await.unwrap();
    assert!(llama.logits(9).await.unwrap()[8 * VOCABULARY..] == alone[VOCABULARY..]);
}

#[tokio::test]
async fn the_model_recovers_from_a_step_that_fails() {
    let (mut llama, prompt) = (load(&Checkpoint::small(), OPTIONS).await.llama, ids(5, 8));
    let before = run(&mut llama, &prompt, 3).await;
    prefill(&mut llama, &mut cursor(0, &[1000]), &prompt, 32).await;
    assert_eq!(llama.sampled().await.unwrap_err().root().kind(), ErrorKind::Kernel);
    llama.recover();
    assert!(run(&mut llama, &prompt, 3).await == before);
}
