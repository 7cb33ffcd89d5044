//! The two ends of the model: from token ids to features, and from features to embeddings.

use millstream::prelude::*;

use super::{PATCHES, Patch, Span, TILE, Token, features_from};
use crate::{Embedding, MAX_TOKENS};

/// Looks up each token's word and position. It runs over `[32, WIDTH / 4, tiles]`.
#[kernel]
pub fn look_up(
    tokens: &[Token],
    spans: &[Span],
    words: &[Embedding],
    positions: &[Embedding],
    #[out] word: &mut [Patch],
    #[out] position: &mut [Patch],
) {
    let (lane, feature, tile) = (global_id().x, global_id().y * 4, global_id().z);
    let token = tile * TILE + lane;
    let (id, text) = (tokens[token][0] as usize, tokens[token][1] as usize);
    // The padding at the end of a batch may be longer than any text.
    let place = (token - spans[text][0] as usize).min(MAX_TOKENS - 1);
    let mut found = [[0.0f32; 2]; 4];
    for i in 0..4 {
        found[i] = [words[id][feature + i], positions[place][feature + i]];
    }
    for i in 0..4 {
        word[tile * PATCHES + feature / TILE][feature % TILE + i][lane] = found[i][0];
        position[tile * PATCHES + feature / TILE][feature % TILE + i][lane] = found[i][1];
    }
}

/// Averages each text's tokens, and scales the result to length 1.
///
/// The grid is the spans, and a block is `[32, PATCHES]`. An empty span is left alone.
#[kernel]
pub fn pool(spans: &[Span], x: &[Patch], #[out] embeddings: &mut [Embedding]) {
    let (text, lane, warp) = (block_id().x, local_id().x, local_id().y);
    let (start, len) = (spans[text][0] as usize, spans[text][1] as usize);
    if len == 0 {
        return;
    }
    let mut sums = [0.0f32; TILE];
    for chunk in 0..len.div_ceil(TILE) {
        let features =
            features_from::<TILE>(x, PATCHES, (warp, 0), (start + chunk * TILE, start + len));
        for n in 0..TILE {
            sums[n] += features[n];
        }
    }
    // A lane has held a token so far, and from here it holds a feature.
    let mut mean = 0.0f32;
    for n in 0..TILE {
        let sum = warp::sum(sums[n]);
        mean = if lane == n { sum } else { mean };
    }
    mean /= len as f32;

    let mut squares = shared::<f32, PATCHES>();
    let square = warp::sum(mean * mean);
    if lane == 0 {
        squares[warp] = square;
    }
    barrier();
    let mut square = 0.0f32;
    for other in 0..PATCHES {
        square += squares[other];
    }
    embeddings[text][warp * TILE + lane] = mean / square.sqrt().max(1e-12);
}
