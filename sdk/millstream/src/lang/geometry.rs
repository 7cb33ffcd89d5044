//! Where a thread is in its launch.

use millstream_macros::intrinsic;

/// A place or size along three axes. An axis that a launch doesn't use has place 0 and size 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Dim3 {
    /// The first axis, along which a warp's lanes lie.
    pub x: usize,
    /// The second axis.
    pub y: usize,
    /// The third axis.
    pub z: usize,
}

const FIRST: Dim3 = Dim3 { x: 0, y: 0, z: 0 };
const SINGLE: Dim3 = Dim3 { x: 1, y: 1, z: 1 };

fn on_the_host<T>(answer: T) -> T {
    super::expansion::note_place_was_asked();
    answer
}

/// The thread's place in the whole launch.
#[intrinsic("global_id")]
pub fn global_id() -> Dim3 {
    on_the_host(FIRST)
}

/// The thread's place in its block.
#[intrinsic("local_id")]
pub fn local_id() -> Dim3 {
    on_the_host(FIRST)
}

/// The block's place in the grid.
#[intrinsic("block_id")]
pub fn block_id() -> Dim3 {
    on_the_host(FIRST)
}

/// The size of a block, in threads.
#[intrinsic("block_dim")]
pub fn block_dim() -> Dim3 {
    on_the_host(SINGLE)
}

/// The size of the grid, in blocks.
#[intrinsic("grid_dim")]
pub fn grid_dim() -> Dim3 {
    on_the_host(SINGLE)
}

/// The thread's place in its warp, from 0 to 31.
#[intrinsic("lane_id")]
pub fn lane_id() -> usize {
    on_the_host(0)
}
