//! The model in plain Rust and `f64`, one token at a time.

use millstream_embed::weights::{Dense, Weights};
use millstream_embed::{HEADS, WIDTH};

type Features = Vec<f64>;

pub(crate) fn embed(weights: &Weights, ids: &[u32]) -> Features {
    let norm =
        |a: &[f64], b: &[f64], affine: &[[f32; 2]]| normalize(a, b, affine, weights.epsilon.into());
    let first = ids.iter().zip(&weights.positions).map(|(&id, position)| {
        norm(&weights.words[id as usize].map(f64::from), &position.map(f64::from), &weights.norm)
    });
    let mut tokens: Vec<Features> = first.collect();
    for layer in &weights.layers {
        let qkv: Vec<Features> = tokens.iter().map(|x| linear(&layer.qkv, x)).collect();
        for (x, own) in tokens.iter_mut().zip(&qkv) {
            *x = norm(x, &linear(&layer.merge, &attend(own, &qkv)), &layer.attention_norm);
            let inner: Features = linear(&layer.expand, x).into_iter().map(gelu).collect();
            *x = norm(x, &linear(&layer.shrink, &inner), &layer.output_norm);
        }
    }
    let sum: Features = (0..WIDTH).map(|f| tokens.iter().map(|x| x[f]).sum()).collect();
    let length = dot(&sum, &sum).sqrt();
    sum.iter().map(|feature| feature / length).collect()
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn gelu(x: f64) -> f64 {
    0.5 * x * (1.0 + libm::erf(x / 2f64.sqrt()))
}

fn linear(dense: &Dense, x: &[f64]) -> Features {
    let output = |(row, &bias): (&[f32], &f32)| {
        // Unoptimised, an iterator here would take most of the suite's time.
        let (mut sum, mut k, depth) = (bias as f64, 0, x.len());
        while k < depth {
            sum += row[k] as f64 * x[k];
            k += 1;
        }
        sum
    };
    dense.weights.chunks(x.len()).zip(&dense.bias).map(output).collect()
}

fn attend(own: &[f64], all: &[Features]) -> Features {
    let (size, mut mixed) = (WIDTH / HEADS, vec![0.0; WIDTH]);
    for head in (0..WIDTH).step_by(size) {
        let score = |other: &Features| dot(&own[head..head + size], &other[WIDTH + head..]);
        let weights: Vec<f64> =
            all.iter().map(|other| (score(other) / (size as f64).sqrt()).exp()).collect();
        let total: f64 = weights.iter().sum();
        for f in head..head + size {
            mixed[f] =
                all.iter().zip(&weights).map(|(other, w)| w / total * other[2 * WIDTH + f]).sum();
        }
    }
    mixed
}

fn normalize(a: &[f64], b: &[f64], affine: &[[f32; 2]], epsilon: f64) -> Features {
    let x: Features = a.iter().zip(b).map(|(a, b)| a + b).collect();
    let mean = x.iter().sum::<f64>() / WIDTH as f64;
    let variance = x.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / WIDTH as f64;
    let standard = x.iter().map(|x| (x - mean) / (variance + epsilon).sqrt());
    standard
        .zip(affine)
        .map(|(x, &[scale, shift])| x * f64::from(scale) + f64::from(shift))
        .collect()
}
