//! Self-attention within each text.

use millstream::prelude::*;

use super::{PATCHES, Patch, Row, Span, TILE, Token, features_from};
use crate::{HEADS, WIDTH};

/// The features of a head, which are one patch's.
const HEAD: usize = WIDTH / HEADS;
const _: () = assert!(HEAD == TILE);

/// One over the square root of [`HEAD`].
const SCALE: f32 = 0.176_776_69;

/// One instruction on x86, where `max` takes five to order NaNs and zeros, which don't matter here.
#[device_fn]
fn higher(a: f32, b: f32) -> f32 {
    if a > b { a } else { b }
}

/// Mixes each token's text's values by the softmax of its query against their keys.
///
/// `qkv` has the queries, keys and values side by side. A block takes one head of one tile, and a
/// lane one query. Keys come 32 at a time, counted from their text's start, and the softmax is kept
/// up as they do. Each warp scores `G` of those keys and sums `G` features of the values. The grid is
/// `[HEADS, tiles]`, and a block is `[32, 32 / G]`.
#[kernel]
pub fn attend<const G: usize>(
    tokens: &[Token],
    spans: &[Span],
    qkv: &[Patch],
    #[out] y: &mut [Patch],
) {
    let mut queries = shared::<Row, HEAD>();
    let mut keys = shared::<Row, HEAD>();
    let mut values = shared::<Row, HEAD>();
    let mut weights = shared::<Row, TILE>();
    let mut peaks = shared::<Row, TILE>();
    let (tile, lane, warp) = (block_id().y, local_id().x, local_id().y);
    let (head, own) = (block_id().x, warp * G);

    for g in 0..G {
        queries[own + g][lane] = qkv[tile * 3 * PATCHES + head][own + g][lane] * SCALE;
    }
    // Every lane works through each of the tile's texts, and keeps only its own text's result.
    for text in tokens[tile * TILE][1]..tokens[tile * TILE + TILE - 1][1] + 1 {
        let (start, len) = (spans[text as usize][0] as usize, spans[text as usize][1] as usize);
        let (mut peak, mut total, mut mixed) = (f32::MIN, 0.0f32, [0.0f32; G]);
        for chunk in 0..len.div_ceil(TILE) {
            let (first, end) = (start + chunk * TILE, start + len);
            let key = features_from::<G>(qkv, 3 * PATCHES, (PATCHES + head, own), (first, end));
            let value =
                features_from::<G>(qkv, 3 * PATCHES, (2 * PATCHES + head, own), (first, end));
            for g in 0..G {
                keys[own + g][lane] = key[g];
            }
            barrier();

            let mut scores = [0.0f32; G];
            for d in 0..HEAD {
                let query = queries[d][lane];
                for g in 0..G {
                    scores[g] = query.mul_add(keys[d][own + g], scores[g]);
                }
            }
            let mut highest = peak;
            for g in 0..G {
                values[own + g][lane] = value[g];
                if first + own + g < end {
                    highest = higher(highest, scores[g]);
                }
            }
            peaks[warp][lane] = highest;
            barrier();

            for other in 0..TILE / G {
                highest = higher(highest, peaks[other][lane]);
            }
            for g in 0..G {
                let is_key = first + own + g < end;
                weights[own + g][lane] = if is_key { (scores[g] - highest).exp() } else { 0.0 };
            }
            if chunk > 0 {
                let shrink = (peak - highest).exp();
                total *= shrink;
                for g in 0..G {
                    mixed[g] *= shrink;
                }
            }
            peak = highest;
            barrier();

            for four in 0..TILE / 4 {
                let mut weight = [0.0f32; 4];
                for j in 0..4 {
                    weight[j] = weights[four * 4 + j][lane];
                    total += weight[j];
                    for g in 0..G {
                        mixed[g] = weight[j].mul_add(values[own + g][four * 4 + j], mixed[g]);
                    }
                }
            }
        }
        let token = tile * TILE + lane;
        if start <= token && token < start + len {
            let share = 1.0 / total;
            for g in 0..G {
                y[tile * PATCHES + head][own + g][lane] = mixed[g] * share;
            }
        }
    }
}
