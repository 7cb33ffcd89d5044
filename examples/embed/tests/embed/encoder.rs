//! The forward pass.

use millstream::prelude::*;
use millstream_embed::kernels::attention::attend;
use millstream_embed::kernels::{PATCHES, Row, TILE, Token};
use millstream_embed::weights::Dense;
use millstream_embed::{Embedding, Encoder, Linear, MAX_TOKENS, Tiling, WIDTH};

use crate::{WORDS, ids, reference, weights};

fn texts(lengths: &[usize]) -> Vec<Vec<u32>> {
    lengths.iter().enumerate().map(|(seed, &len)| ids(seed, len)).collect()
}

fn bits(embeddings: &[Embedding]) -> Vec<u32> {
    embeddings.as_flattened().iter().map(|feature| feature.to_bits()).collect()
}

#[tokio::test]
async fn embeddings_match_a_plain_rust_reference() {
    let (device, weights, texts) = (Device::best().await.unwrap(), weights(2), texts(&[2, 37, 5]));
    let mut encoder = Encoder::new(&device, Tiling::best_for(&device), &weights).await.unwrap();
    let embeddings = encoder.embed(&texts).await.unwrap();
    assert_eq!(embeddings.len(), texts.len());
    for (found, text) in embeddings.iter().zip(&texts) {
        for (&found, wanted) in found.iter().zip(reference::embed(&weights, text)) {
            assert!((f64::from(found) - wanted).abs() < 1e-6, "{found} is not {wanted}");
        }
    }
}

#[tokio::test]
async fn a_text_gives_the_same_bits_alone_or_batched_and_with_any_tiling() {
    let (device, weights) = (Device::best().await.unwrap(), weights(1));
    let texts = texts(&[1, 31, 32, 33, 2, 2, 3, MAX_TOKENS, 64, 255, 97, 200, 17, 130]);
    let mut encoder = Encoder::new(&device, Tiling::best_for(&device), &weights).await.unwrap();
    let mut alone = Vec::new();
    for text in texts.chunks(1) {
        alone.extend(encoder.embed(text).await.unwrap());
    }
    for tiling in [Tiling::Vectors, Tiling::WideVectors, Tiling::SharedMemory] {
        let mut encoder = Encoder::new(&device, tiling, &weights).await.unwrap();
        assert!(bits(&encoder.embed(&texts).await.unwrap()) == bits(&alone), "{tiling:?} differs");
    }
}

#[tokio::test]
async fn every_bucket_s_shape_of_product_covers_its_outputs() {
    let (stream, dense) = (Device::best().await.unwrap().stream(), &weights(1).layers[0].merge);
    let row =
        |n: usize| -> Row { std::array::from_fn(|lane| ((n * 31 + lane * 7) % 101) as f32 / 50.0) };
    let rows: Vec<Row> = (0..4096 / TILE * WIDTH).map(row).collect();
    let x = stream.upload(rows.as_chunks().0).await.unwrap();
    let plain = Linear::upload(&stream, Tiling::Vectors, dense, true).await.unwrap();
    let tiled = Linear::upload(&stream, Tiling::SharedMemory, dense, true).await.unwrap();
    for tokens in [32, 96, 224, 320, 640, 1280, 4096] {
        let (x, mut results) = (x.slice(..tokens / TILE * PATCHES), Vec::new());
        for (tiling, layer) in [(Tiling::Vectors, &plain), (Tiling::SharedMemory, &tiled)] {
            let mut y = stream.zeros(x.len()).await.unwrap();
            stream.launch(tiling.linear(layer, x, &mut y));
            results.push(stream.read(&y).await.unwrap());
        }
        assert!(results[0] == results[1], "they differ for {tokens} tokens");
    }
}

/// A whole layer would take the interpreter minutes, so its kernels run here on their own.
#[tokio::test]
async fn the_interpreter_finds_no_race_and_gives_the_same_bits() {
    let (weights, texts, mut results) = (weights(0), texts(&[3, 34, 9]), Vec::new());
    let numbers = |count| (0..count).map(|n| (n as f32).sin()).collect::<Vec<f32>>();
    let dense = Dense { weights: numbers(TILE * WIDTH), bias: numbers(TILE) };
    for device in [Device::open("check").await.unwrap(), Device::best().await.unwrap()] {
        let mut encoder = Encoder::new(&device, Tiling::Vectors, &weights).await.unwrap();
        let embeddings = encoder.embed(&texts).await.unwrap();

        let s = device.stream();
        let x = s.upload(numbers(2 * TILE * 3 * WIDTH).as_chunks().0.as_chunks().0).await.unwrap();
        let tokens: Vec<Token> = (0..64).map(|n| [0, u32::from(n >= 3)]).collect();
        let (tokens, spans) =
            (s.upload(tokens).await.unwrap(), s.upload([[0, 3], [3, 50]]).await.unwrap());
        let layer = Linear::upload(&s, Tiling::SharedMemory, &dense, true).await.unwrap();
        let mut y = s.zeros(2 * PATCHES + 1).await.unwrap();
        let (product, attended) = y.split_at_mut(1);
        s.launch(Tiling::SharedMemory.linear(&layer, x.slice(..PATCHES), product));
        s.launch(attend::<8>(&tokens, &spans, &x, attended).grid([1, 2], [TILE, 4]));
        results.push((embeddings, s.read(&y).await.unwrap()));
    }
    assert!(results[0] == results[1]);
}

#[tokio::test]
async fn an_id_outside_the_vocabulary_fails_its_batch_and_not_the_next() {
    let device = Device::best().await.unwrap();
    let mut encoder = Encoder::new(&device, Tiling::best_for(&device), &weights(1)).await.unwrap();
    let before = encoder.embed(&texts(&[9])).await.unwrap();
    let error = encoder.embed(&[vec![WORDS; 100]]).await.unwrap_err();
    assert_eq!(error.root().kind(), ErrorKind::Kernel, "{error}");
    assert_eq!(encoder.embed(&texts(&[9])).await.unwrap(), before);
}
