//! The kernels that `millstream-ops` doesn't have.
//!
//! A matrix has a row for each token of a step. No kernel lets one row's result depend on another
//! sequence's rows, and each adds in an order that follows from the model's shape and the token's
//! position. That is why a request gets the same tokens in any batch, and on any device.

pub(crate) mod attention;
pub(crate) mod features;
pub(crate) mod fused;
pub(crate) mod sampling;

use millstream::prelude::*;

pub(crate) use self::attention::{HEAD_SIZES, Heads};
pub(crate) use self::features::MAX_WIDTH;
pub(crate) use self::sampling::MAX_VOCABULARY;
pub use self::sampling::Sampling;

/// The tokens whose keys and values share a page of the cache.
pub const PAGE: usize = 64;

/// What the kernels know of one row of a step.
#[derive(Clone, Copy, Debug, PartialEq, Element)]
#[repr(C)]
pub(crate) struct Row {
    /// The token's id, or [`SAMPLED`].
    pub(crate) token: u32,
    /// The token's place in its sequence, or [`PADDING`].
    pub(crate) position: u32,
    /// Where its sequence's pages start in the page table.
    pub(crate) first_page: u32,
    /// Where its sequence's last sampled token is kept.
    pub(crate) slot: u32,
    pub(crate) sampling: Sampling,
}

/// Stands for the token that was last sampled for the row's slot, which the host may not have yet.
pub(crate) const SAMPLED: u32 = u32::MAX;

/// The position of a row that only fills a step up to its graph's size.
pub(crate) const PADDING: u32 = u32::MAX;

const WHOLE_VECTORS: &str = "a model's widths are multiples of 8";

/// The same bytes as the vectors that a kernel takes.
pub(crate) fn cast<T: Element, U: Element>(slice: &Slice<T>) -> &Slice<U> {
    slice.cast().expect(WHOLE_VECTORS)
}

/// The same bytes as the vectors that a kernel takes.
pub(crate) fn cast_mut<T: Element, U: Element>(slice: &mut Slice<T>) -> &mut Slice<U> {
    slice.cast_mut().expect(WHOLE_VECTORS)
}
