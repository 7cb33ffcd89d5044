//! Models with seeded random weights, for tests and for machines that can't download one.

use std::fs;
use std::path::Path;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde_json::{Map, Value, json};

use crate::weights::fixed_settings;
use crate::{Fatal, INNER, MAX_TOKENS, WIDTH};

/// Writes a model's three files into `folder`. Its words are `w3`, `w4` and so on, below `words`.
///
/// # Errors
///
/// If the folder can't be written.
pub fn write_model(folder: &Path, layers: usize, words: usize, seed: u64) -> Result<(), Fatal> {
    let mut config = json!({
        "num_hidden_layers": layers,
        "vocab_size": words,
        "max_position_embeddings": MAX_TOKENS,
        "type_vocab_size": 2,
        "layer_norm_eps": 1e-12,
    });
    for (key, value) in fixed_settings() {
        config[key] = value;
    }
    fs::create_dir_all(folder)?;
    fs::write(folder.join("config.json"), config.to_string())?;
    fs::write(folder.join("tokenizer.json"), tokenizer(words).to_string())?;

    let mut model = Tensors { random: StdRng::seed_from_u64(seed), tensors: Vec::new() };
    for (name, rows) in [("word", words), ("position", MAX_TOKENS), ("token_type", 2)] {
        model.add(format!("embeddings.{name}_embeddings.weight"), vec![rows, WIDTH], 0.0, 0.1);
    }
    model.norm("embeddings");
    for n in 0..layers {
        let name = |part: &str| format!("encoder.layer.{n}.{part}");
        for part in ["self.query", "self.key", "self.value", "output.dense"] {
            model.dense(&name(&format!("attention.{part}")), WIDTH, WIDTH);
        }
        model.norm(&name("attention.output"));
        model.dense(&name("intermediate.dense"), INNER, WIDTH);
        model.dense(&name("output.dense"), WIDTH, INNER);
        model.norm(&name("output"));
    }
    let mut views = Vec::new();
    for (name, shape, bytes) in &model.tensors {
        views.push((name, TensorView::new(Dtype::F32, shape.clone(), bytes)?));
    }
    Ok(safetensors::serialize_to_file(views, None, &folder.join("model.safetensors"))?)
}

fn tokenizer(words: usize) -> Value {
    let marks = ["[UNK]", "[CLS]", "[SEP]"];
    let word = |id: usize| marks.get(id).map_or_else(|| format!("w{id}"), ToString::to_string);
    let vocabulary: Map<_, _> = (0..words).map(|id| (word(id), json!(id))).collect();
    json!({
        "version": "1.0",
        "pre_tokenizer": { "type": "BertPreTokenizer" },
        "post_processor": { "type": "BertProcessing", "cls": ["[CLS]", 1], "sep": ["[SEP]", 2] },
        "model": { "type": "WordLevel", "unk_token": "[UNK]", "vocab": vocabulary },
    })
}

struct Tensors {
    random: StdRng,
    tensors: Vec<(String, Vec<usize>, Vec<u8>)>,
}

impl Tensors {
    fn add(&mut self, name: String, shape: Vec<usize>, middle: f32, reach: f32) {
        let mut bytes = vec![0; 4 * shape.iter().product::<usize>()];
        for number in bytes.as_chunks_mut().0 {
            *number = (middle + reach * (2.0 * self.random.random::<f32>() - 1.0)).to_le_bytes();
        }
        self.tensors.push((name, shape, bytes));
    }

    /// The weights keep their input's variance, so that attention is far from an even mix.
    fn dense(&mut self, name: &str, outputs: usize, inputs: usize) {
        self.add(
            format!("{name}.weight"),
            vec![outputs, inputs],
            0.0,
            (3.0 / inputs as f32).sqrt(),
        );
        self.add(format!("{name}.bias"), vec![outputs], 0.0, 0.1);
    }

    fn norm(&mut self, name: &str) {
        self.add(format!("{name}.LayerNorm.weight"), vec![WIDTH], 1.0, 0.2);
        self.add(format!("{name}.LayerNorm.bias"), vec![WIDTH], 0.0, 0.1);
    }
}
