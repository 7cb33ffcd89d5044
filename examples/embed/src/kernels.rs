//! The kernels that `millstream-ops` doesn't have.
//!
//! A matrix has a row for each token, and a batch's texts lie end to end. Every sum takes its terms
//! in an order that depends only on the text. That is why the result is the same bits on every device,
//! whatever else is in the batch.

use std::array::from_fn;
use std::f32::consts::FRAC_1_SQRT_2;

use millstream::lang::block;
use millstream::prelude::*;
use millstream_ops::Sequence;

use crate::{Embedding, WIDTH};

/// A token's features, as vectors of four.
pub(crate) type Row<T> = [[T; 4]; VECTORS];
pub(crate) const VECTORS: usize = WIDTH / 4;

/// The vectors that each lane has, where a warp holds a row.
const HELD: usize = VECTORS / 32;

/// A token's id and its place in its text, padded to the size of a [`Sequence`].
pub(crate) type Token = [u32; 4];

/// The GELU of `x`.
#[device_fn]
pub(crate) fn gelu<T: Float>(x: f32) -> T {
    let is_single = size_of::<T>() == 4;
    T::from_f32(if is_single {
        0.5 * x * (1.0 + (x * FRAC_1_SQRT_2).erf())
    } else {
        x * rough_cdf(x)
    })
}

/// The normal distribution's CDF, by a polynomial that leaves a GELU within 6e-5 from -30 to 30. That is
/// enough for `f16`, and takes far fewer instructions than `erf`.
#[device_fn]
fn rough_cdf(x: f32) -> f32 {
    let x = x.clamp(-4.25, 4.25);
    let term = |higher: f32, coefficient: f32| higher.mul_add(x * x, coefficient);
    let high = term(term(term(6.549_492e-11, -6.159_572_4e-9), 2.549_452e-7), -6.189_505_3e-6);
    let middle = term(term(term(high, 9.973_496e-5), -0.001_150_377_3), 0.009_971_808);
    x.mul_add(term(term(middle, -0.066_632_49), 0.399_091_7), 0.5)
}

/// Looks up each token's word and position. It runs over `[VECTORS, tokens]`.
#[kernel]
pub(crate) fn look_up<T: Float>(
    tokens: &[Token],
    words: &[Row<T>],
    positions: &[Row<T>],
    #[out] word: &mut [Row<T>],
    #[out] position: &mut [Row<T>],
) {
    let (vector, token) = (global_id().x, global_id().y);
    let [id, place, ..] = tokens[token];
    let found = (words[id as usize][vector], positions[place as usize][vector]);
    (word[token][vector], position[token][vector]) = found;
}

/// Adds `update` to `x`, and normalises each token. `affine` has the scales, and then the shifts.
///
/// A warp takes a token, so a block is 32 by any number that divides the tokens.
#[kernel]
pub(crate) fn add_and_normalize<T: Float>(
    epsilon: f32,
    affine: &[[Row<f32>; 2]],
    update: &[Row<T>],
    x: &mut [Row<T>],
) {
    let (token, vector) = (global_id().y, |held: usize| held * 32 + lane_id());
    let [scales, shifts] =
        [0, 1].map(|row| from_fn::<_, HELD, _>(|held| affine[0][row][vector(held)]));
    let own: [[f32; 4]; HELD] = from_fn(|held| {
        let (old, added) = (x[token][vector(held)], update[token][vector(held)]);
        from_fn(|n| old[n].to_f32() + added[n].to_f32())
    });
    let mean = mean_of(own, |feature| feature);
    let scale =
        1.0 / (mean_of(own, |feature| (feature - mean) * (feature - mean)) + epsilon).sqrt();
    for held in 0..HELD {
        x[token][vector(held)] = from_fn(|n| {
            T::from_f32(((own[held][n] - mean) * scale).mul_add(scales[held][n], shifts[held][n]))
        });
    }
}

/// The mean of `term` of each feature in the warp's row.
#[device_fn]
fn mean_of(own: [[f32; 4]; HELD], term: impl Fn(f32) -> f32) -> f32 {
    let mut sum = 0f32;
    for [a, b, c, d] in own {
        sum += (term(a) + term(b)) + (term(c) + term(d));
    }
    warp::sum(sum) / WIDTH as f32
}

/// Averages each text's tokens, and scales the result to length 1.
///
/// A block takes the text whose keys one of `parts` has, and a thread one feature.
#[kernel]
pub(crate) fn pool<T: Float>(
    parts: &[Sequence],
    x: &[[T; WIDTH]],
    #[out] embeddings: &mut [Embedding],
) {
    let (text, feature) = (block_id().x, local_id().x);
    let Sequence { first_query, first_key, keys, .. } = parts[text];
    if keys == 0 || first_query != first_key {
        return;
    }
    let mut sum = 0f32;
    for token in &x[first_key as usize..][..keys as usize] {
        sum += token[feature].to_f32();
    }
    let mean = sum / keys as f32;
    embeddings[text][feature] = mean / block::sum(mean * mean).sqrt().max(1e-12);
}
