//! `y = x · weightsᵀ + bias`, and optionally GELU.
//!
//! Both kernels start each output from its bias and add the products in rising order with
//! `mul_add`, so they agree exactly.

use std::f32::consts::FRAC_1_SQRT_2;

use millstream::prelude::*;

use super::{Patch, TILE};

/// The outputs that a warp of [`broadcast`] makes. Six by two vectors fill AVX2's registers.
pub const PANEL: usize = 6;

/// The weights of 32 inputs, for each of [`PANEL`] outputs.
pub type Panel = [[f32; PANEL]; TILE];

/// The most groups of four that one thread carries from a matrix to shared memory at a time.
const CARRIED: usize = 8;

/// The terms that are added between two tests of a loop's counter.
const RUN: usize = 16;

#[device_fn]
fn gelu(x: f32) -> f32 {
    0.5 * x * (1.0 + (x * FRAC_1_SQRT_2).erf())
}

/// The CPU's kernel: a warp keeps [`PANEL`] features of `W` tokens in vector registers.
///
/// A token has `depth` patches of inputs, and `weights` has as many panels for each group of
/// outputs. The grid is `[outputs / PANEL, tokens / W]`, and a block is `[W, 32 / W]`.
#[kernel]
pub fn broadcast<const W: usize>(
    depth: usize,
    activate: bool,
    x: &[Patch],
    weights: &[Panel],
    bias: &[f32],
    #[out] y: &mut [Patch],
) {
    let (tile, lane) = (block_id().y / (TILE / W), block_id().y % (TILE / W) * W + local_id().x);
    let (group, share) = (block_id().x, PANEL * W / TILE);
    let first = local_id().y * share;
    let mut sums = [0.0f32; PANEL];
    for n in 0..share {
        sums[n] = bias[group * PANEL + first + n];
    }
    for step in 0..depth {
        let (inputs, panel) = (&x[tile * depth + step], &weights[group * depth + step]);
        for k in 0..TILE {
            for n in 0..share {
                sums[n] = inputs[k][lane].mul_add(panel[k][first + n], sums[n]);
            }
        }
    }
    for n in 0..share {
        let (feature, sum) = (group * PANEL + first + n, sums[n]);
        let patch = tile * (bias.len() / TILE) + feature / TILE;
        y[patch][feature % TILE][lane] = if activate { gelu(sum) } else { sum };
    }
}

/// The GPU's kernel: a block makes `M` tokens by `N` features, from `K` terms at a time in shared
/// memory, and a thread makes `TM` by `TN` of them in registers.
///
/// `weights` is laid out like `x`, with outputs in place of tokens. The grid is
/// `[outputs / N, tokens / M]`, and a block has at least `M / TM * N / TN` threads. Any more only
/// help to carry the terms, which is most of the work in a small tile.
#[kernel]
pub fn tiled<const M: usize, const N: usize, const K: usize, const TM: usize, const TN: usize>(
    depth: usize,
    activate: bool,
    x: &[Patch],
    weights: &[Patch],
    bias: &[f32],
    #[out] y: &mut [Patch],
) {
    // One side is filled while slower warps still read the other, which saves a barrier.
    let mut x_sides = shared::<[[f32; M]; K], 2>();
    let mut weight_sides = shared::<[[f32; N]; K], 2>();
    let (first_token, first_feature) = (block_id().y * M, block_id().x * N);
    let multipliers = M / TM * (N / TN);
    let (multiplies, thread) = (local_id().x < multipliers, local_id().x % multipliers);
    // A thread's tokens come in fours at most, spread out so that a warp reads neighbouring ones.
    let side_by_side = TM.min(4);
    let (token, spread) = (thread % (M / TM) * side_by_side, M / TM * side_by_side);
    let feature = thread / (M / TM) * TN;

    let mut sums = [[0.0f32; TM]; TN];
    for j in 0..TN {
        sums[j] = [bias[first_feature + feature + j]; TM];
    }
    let mut next_x = fetch::<M, K>(x, depth, first_token, 0);
    let mut next_weights = fetch::<N, K>(weights, depth, first_feature, 0);
    let steps = depth * TILE / K;
    for step in 0..steps {
        let side = step % 2;
        put::<M, K>(&mut x_sides[side], &next_x);
        put::<N, K>(&mut weight_sides[side], &next_weights);
        // The next piece is on its way from memory while this one is multiplied.
        if step + 1 < steps {
            next_x = fetch::<M, K>(x, depth, first_token, (step + 1) * K);
            next_weights = fetch::<N, K>(weights, depth, first_feature, (step + 1) * K);
        }
        barrier();
        if multiplies {
            for run in 0..K / RUN {
                let mut inputs = [[0.0f32; TM]; RUN];
                for k in 0..RUN {
                    for i in 0..TM {
                        inputs[k][i] = x_sides[side][run * RUN + k]
                            [token + i / side_by_side * spread + i % side_by_side];
                    }
                    for j in 0..TN {
                        let weight = weight_sides[side][run * RUN + k][feature + j];
                        for i in 0..TM {
                            sums[j][i] = inputs[k][i].mul_add(weight, sums[j][i]);
                        }
                    }
                }
            }
        }
    }

    if !multiplies {
        return;
    }
    if activate {
        for j in 0..TN {
            for i in 0..TM {
                sums[j][i] = gelu(sums[j][i]);
            }
        }
    }
    for part in 0..TM / side_by_side {
        let token = first_token + token + part * spread;
        let lane = token % TILE / side_by_side * side_by_side;
        for j in 0..TN {
            let feature = first_feature + feature + j;
            let patch = token / TILE * (bias.len() / TILE) + feature / TILE;
            for i in 0..side_by_side {
                y[patch][feature % TILE][lane + i] = sums[j][part * side_by_side + i];
            }
        }
    }
}

/// The term and the group of four, in a piece `K` deep and `W` wide, that this thread carries
/// `n`th. Neighbouring threads get neighbours in memory.
#[device_fn]
fn carried<const W: usize, const K: usize>(n: usize) -> (usize, usize) {
    let (number, in_row) = (local_id().x + n * block_dim().x, W.min(TILE) / 4);
    (number / in_row % K, number / (in_row * K) * in_row + number % in_row)
}

/// This thread's share of terms `from..from + K` of columns `first..first + W`.
#[device_fn]
fn fetch<const W: usize, const K: usize>(
    matrix: &[Patch],
    depth: usize,
    first: usize,
    from: usize,
) -> [[f32; 4]; CARRIED] {
    let mut share = [[0.0; 4]; CARRIED];
    for n in 0..(W * K / 4).div_ceil(block_dim().x) {
        let (k, quad) = carried::<W, K>(n);
        if quad < W / 4 {
            let quad = first / 4 + quad;
            let patch = &matrix[quad / (TILE / 4) * depth + from / TILE + k / TILE];
            for i in 0..4 {
                share[n][i] = patch[(from + k) % TILE][quad % (TILE / 4) * 4 + i];
            }
        }
    }
    share
}

#[device_fn]
fn put<const W: usize, const K: usize>(piece: &mut [[f32; W]; K], share: &[[f32; 4]; CARRIED]) {
    for n in 0..(W * K / 4).div_ceil(block_dim().x) {
        let (k, quad) = carried::<W, K>(n);
        if quad < W / 4 {
            for i in 0..4 {
                piece[k][quad * 4 + i] = share[n][i];
            }
        }
    }
}
