//! Device and host memory.

mod buffer;
mod slice;

pub use buffer::Buffer;
pub use slice::Slice;

/// What work does with a range.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    Read,
    /// Reads and writes.
    Update,
    /// Writes, whatever was there.
    Overwrite,
}
