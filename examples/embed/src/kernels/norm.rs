//! The residual connection and layer normalisation.

use millstream::prelude::*;

use super::{PATCHES, Patch, Row, TILE};
use crate::WIDTH;

/// The scale and the shift of each of a patch's features.
pub type Affine = [[f32; 2]; TILE];

/// Adds `update` to `x`, and normalises each token.
///
/// The grid is the tiles, and a block is `[32, PATCHES]`.
#[kernel]
pub fn add_and_normalize(epsilon: f32, update: &[Patch], affine: &[Affine], x: &mut [Patch]) {
    let (lane, warp) = (local_id().x, local_id().y);
    let patch = block_id().x * PATCHES + warp;
    // These are needed last, and fetched first so that nothing waits for them.
    let mut affines = shared::<Affine, PATCHES>();
    affines[warp][lane] = affine[warp][lane];
    let (mut own, mut sum) = ([0.0f32; TILE], 0.0f32);
    for n in 0..TILE {
        own[n] = x[patch][n][lane] + update[patch][n][lane];
        sum += own[n];
    }
    let mut sums = shared::<Row, PATCHES>();
    let mean = mean_over_block(&mut sums, sum);

    let mut square = 0.0f32;
    for n in 0..TILE {
        square = (own[n] - mean).mul_add(own[n] - mean, square);
    }
    let mut squares = shared::<Row, PATCHES>();
    let scale = 1.0 / (mean_over_block(&mut squares, square) + epsilon).sqrt();

    for n in 0..TILE {
        own[n] = ((own[n] - mean) * scale).mul_add(affines[warp][n][0], affines[warp][n][1]);
    }
    for n in 0..TILE {
        x[patch][n][lane] = own[n];
    }
}

/// The mean over a token's features, from each warp's sum over its patch.
#[device_fn]
fn mean_over_block(parts: &mut [Row], part: f32) -> f32 {
    parts[local_id().y][local_id().x] = part;
    barrier();
    let mut sum = 0.0f32;
    for warp in 0..PATCHES {
        sum += parts[warp][local_id().x];
    }
    sum / WIDTH as f32
}
