//! The kernels of the forward pass.
//!
//! A batch's texts lie end to end, and are cut into *tiles* of 32 tokens with no regard for where
//! one ends. A matrix is made of [`Patch`]es of 32 features by one tile: with `n` patches to a tile,
//! feature `f` of token `t` is `matrix[t / 32 * n + f / 32][f % 32][t % 32]`. A lane is then a token,
//! so the CPU reads a row as one vector and the GPU's product needs no transposition. And since a
//! patch is one element, one bounds check covers all of it.
//!
//! Every sum takes its terms in an order that depends only on the text. That is why the result is
//! the same bits on every device, with any tiling, and whatever else is in the batch.

pub mod attention;
pub mod ends;
pub mod linear;
pub mod norm;

use millstream::prelude::*;

/// The tokens in a tile, which are also the lanes in a warp.
pub const TILE: usize = 32;

/// One feature of each token in a tile.
pub type Row = [f32; TILE];

/// Neighbouring features of each token in a tile.
pub type Patch = [Row; TILE];

/// The patches to a tile, in a matrix of [`WIDTH`](crate::WIDTH) features.
pub const PATCHES: usize = crate::WIDTH / TILE;

/// A token's id, and the number of its text in the batch.
pub type Token = [u32; 2];

/// The place in the batch of a text's first token, and how many it has.
pub type Span = [u32; 2];

/// Rows `row..row + N` of a tile's patch, for the token at `first + lane_id()`. They are zeros if
/// that is `end` or later.
///
/// The warp's tokens may lie in two tiles. A branch for each keeps every load contiguous.
#[device_fn]
fn features_from<const N: usize>(
    matrix: &[Patch],
    patches: usize,
    (patch, row): (usize, usize),
    (first, end): (usize, usize),
) -> [f32; N] {
    let (patch, lane) = (first / TILE * patches + patch, first % TILE + lane_id());
    let mut features = [0.0; N];
    if first + lane_id() < end {
        if lane < TILE {
            for n in 0..N {
                features[n] = matrix[patch][row + n][lane];
            }
        } else {
            for n in 0..N {
                features[n] = matrix[patch + patches][row + n][lane - TILE];
            }
        }
    }
    features
}
