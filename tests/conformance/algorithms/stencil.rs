use millstream::prelude::*;

use super::{assert_same_bits, noise, on_both};

const WEIGHTS: [[f32; 3]; 3] = [[0.05, 0.1, 0.05], [0.1, 0.4, 0.1], [0.05, 0.1, 0.05]];

/// The weighted mean round one cell, with the edges repeated.
#[device_fn]
fn smoothed(cells: &[f32], width: usize, x: usize, y: usize) -> f32 {
    let (height, mut sum) = (cells.len() / width, 0.0);
    for (dy, weights) in WEIGHTS.iter().enumerate() {
        let row = (y + dy).saturating_sub(1).min(height - 1);
        for (dx, weight) in weights.iter().enumerate() {
            sum += weight * cells[row * width + (x + dx).saturating_sub(1).min(width - 1)];
        }
    }
    sum
}

#[kernel]
fn smooth(width: usize, from: &[f32], #[out] to: &mut [f32]) {
    let at = global_id();
    to[at.y * width + at.x] = smoothed(from, width, at.x, at.y);
}

#[tokio::test]
async fn a_stencil_gives_plain_rust_s_bits() {
    let (width, height, steps) = (45, 19, 4);
    let mut cells = noise(width * height, 6);
    let found = on_both(async |stream| {
        let (mut from, mut to) = (stream.upload(&cells).await?, stream.zeros(cells.len()).await?);
        for _ in 0..steps {
            stream.launch(smooth(width, &from, &mut to).over([width, height]));
            std::mem::swap(&mut from, &mut to);
        }
        stream.read(&from).await
    })
    .await;
    for _ in 0..steps {
        cells = (0..cells.len()).map(|i| smoothed(&cells, width, i % width, i / width)).collect();
    }
    assert_same_bits(&found, &cells);
}
