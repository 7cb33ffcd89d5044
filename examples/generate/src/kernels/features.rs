//! The kernels that work on each token's features alone, four at a time.

use millstream::lang::block;
use millstream::prelude::*;

use super::{PADDING, Row, SAMPLED};

/// The vectors that each thread of [`add_and_normalize`] holds.
const HELD: usize = 2;

/// The most features in a token: what one block can hold.
pub(crate) const MAX_WIDTH: usize = 1024 * HELD * 4;

/// The threads that [`add_and_normalize`] needs for tokens of `width` features.
pub(crate) fn normalizing_threads(width: usize) -> usize {
    width.div_ceil(HELD * 4).next_multiple_of(32)
}

/// Starts each row with its token's embedding as the residual, an update of zeros, and the sine and
/// cosine that turn each pair of a head's features. It runs over `[vectors, rows]`.
#[kernel]
pub(crate) fn look_up(
    vectors: usize,
    rows: &[Row],
    sampled: &[u32],
    embeddings: &[[bf16; 4]],
    frequencies: &[f32],
    #[out] residual: &mut [[f32; 4]],
    #[out] update: &mut [[bf16; 4]],
    #[out] rotations: &mut [[f32; 2]],
) {
    let (vector, row) = (global_id().x, global_id().y);
    let Row { token, position, slot, .. } = rows[row];
    let token = if token == SAMPLED { sampled[slot as usize] } else { token };
    let embedding = embeddings[token as usize * vectors + vector];
    for pair in (vector..frequencies.len()).step_by(vectors) {
        let angle = if position == PADDING { 0.0 } else { position as f32 * frequencies[pair] };
        rotations[row * frequencies.len() + pair] = angle.sin_cos().into();
    }
    residual[row * vectors + vector] = embedding.map(|feature| feature.to_f32());
    update[row * vectors + vector] = [bf16::ZERO; 4];
}

/// Adds `update` to `residual`, and writes the RMS norm of the sum. A block takes a row.
#[kernel]
pub(crate) fn add_and_normalize(
    epsilon: f32,
    weights: &[[bf16; 4]],
    update: &[[bf16; 4]],
    residual: &mut [[f32; 4]],
    #[out] normalized: &mut [[bf16; 4]],
) {
    let first = block_id().x * weights.len();
    let (mut sums, mut scales) = ([[0f32; 4]; HELD], [[bf16::ZERO; 4]; HELD]);
    let mut square = 0f32;
    for held in 0..HELD {
        let vector = held * block_dim().x + local_id().x;
        if vector < weights.len() {
            let (old, added) = (residual[first + vector], update[first + vector]);
            sums[held] = std::array::from_fn(|n| old[n] + added[n].to_f32());
            scales[held] = weights[vector];
        }
        for sum in sums[held] {
            square = sum.mul_add(sum, square);
        }
    }
    let scale = 1.0 / (block::sum(square) / (4 * weights.len()) as f32 + epsilon).sqrt();
    for held in 0..HELD {
        let vector = held * block_dim().x + local_id().x;
        if vector < weights.len() {
            residual[first + vector] = sums[held];
            normalized[first + vector] = std::array::from_fn(|n| {
                bf16::from_f32(sums[held][n] * scale * scales[held][n].to_f32())
            });
        }
    }
}

/// `up` times the SiLU of `gate`.
#[device_fn]
pub(crate) fn silu_times(gate: f32, up: f32) -> bf16 {
    bf16::from_f32(gate * reciprocal(1.0 + (-gate).min(80.0).exp()) * up)
}

/// `1 / x` to 17 bits, for an `x` from 1 to 2¹²⁰, by Newton's method. Unlike a division, it has no branch.
#[device_fn]
pub(crate) fn reciprocal(x: f32) -> f32 {
    let mut guess = f32::from_bits(0x7ef3_11c7 - x.to_bits());
    for _ in 0..2 {
        guess = guess.mul_add(guess.mul_add(-x, 1.0), guess);
    }
    guess
}

/// Multiplies the second half of each row by the SiLU of its first. It runs over `[vectors, rows]`.
#[kernel]
pub(crate) fn swiglu(vectors: usize, gate_up: &[[bf16; 4]], #[out] gated: &mut [[bf16; 4]]) {
    let (vector, row) = (global_id().x, global_id().y);
    let first = 2 * row * vectors + vector;
    let (gate, up) = (gate_up[first], gate_up[first + vectors]);
    gated[row * vectors + vector] =
        std::array::from_fn(|n| silu_times(gate[n].to_f32(), up[n].to_f32()));
}
