//! Texts packed end to end, in one of a few sizes.

use crate::MAX_TOKENS;
use crate::kernels::{Span, TILE, Token};

/// A bucket has room for one text in every so many tokens.
const TOKENS_PER_TEXT: usize = 4;

/// The texts that a bucket of `tokens` has room for.
pub(crate) fn texts_in(tokens: usize) -> usize {
    tokens / TOKENS_PER_TEXT
}

/// The smallest bucket of at least `tokens`: whole tiles, and past 256 four sizes to each doubling.
pub(crate) fn bucket_for(tokens: usize) -> usize {
    tokens.max(1).next_multiple_of((tokens.next_power_of_two() / 8).max(TILE))
}

/// Texts that are embedded together, from [`Encoder::batch`](crate::Encoder::batch).
#[derive(Debug)]
pub struct Batch {
    most_tokens: usize,
    tokens: Vec<Token>,
    spans: Vec<Span>,
}

impl Batch {
    pub(crate) fn new(most_tokens: usize) -> Self {
        Self { most_tokens, tokens: Vec::new(), spans: Vec::new() }
    }

    /// Adds a text's first [`MAX_TOKENS`] token ids, or returns `false` if there is no room. An
    /// empty batch always has room.
    pub fn push(&mut self, ids: &[u32]) -> bool {
        let ids = &ids[..ids.len().min(MAX_TOKENS)];
        let (start, text) = (self.tokens.len(), self.spans.len());
        let fits = start + ids.len() <= self.most_tokens && text < texts_in(self.most_tokens);
        if fits {
            self.spans.push([start as u32, ids.len() as u32]);
            self.tokens.extend(ids.iter().map(|&id| [id, text as u32]));
        }
        fits
    }

    /// The number of texts.
    pub fn texts(&self) -> usize {
        self.spans.len()
    }

    /// The number of tokens, without padding.
    pub fn tokens(&self) -> usize {
        self.tokens.len()
    }

    /// The number of tokens, with padding.
    pub fn bucket(&self) -> usize {
        bucket_for(self.tokens().max(self.texts() * TOKENS_PER_TEXT))
    }

    /// The bucket's tokens and then its spans. Padding belongs to an empty text after the last.
    pub(crate) fn into_input(self) -> Vec<[u32; 2]> {
        let (bucket, end, padding) = (self.bucket(), self.tokens() as u32, self.texts() as u32);
        let mut input = self.tokens;
        input.resize(bucket, [0, padding]);
        input.extend(self.spans);
        input.resize(input_len(bucket), [end, 0]);
        input
    }
}

/// The length of a bucket's input.
pub(crate) fn input_len(bucket: usize) -> usize {
    bucket + texts_in(bucket) + 1
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bucket_wastes_less_than_a_tile_or_a_quarter() {
        for tokens in 1..=4096 {
            let bucket = bucket_for(tokens);
            assert!(bucket.is_multiple_of(TILE) && bucket_for(bucket) == bucket);
            assert!(bucket - tokens < TILE.max(tokens / 4 + 1), "{tokens} went to {bucket}");
        }
    }

    #[test]
    fn many_tiny_texts_take_a_bucket_with_a_span_for_each() {
        let mut batch = Batch::new(256);
        while batch.push(&[1, 2]) {}
        assert_eq!((batch.texts(), batch.tokens(), batch.bucket()), (64, 128, 256));
        assert_eq!(batch.into_input()[256 + 63..], [[126, 2], [128, 0]]);
    }
}
