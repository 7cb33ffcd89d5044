//! What foreign code is given, and what it does with it.

use std::fmt;

use crate::memory::{Mode, Touch};
use crate::{Element, Slice};

/// The arguments of a foreign kernel or a library call, in order.
///
/// A slice is passed as a pointer to its first element, with no length. How it is added says what
/// the code does with it, which decides what the work waits for and what its failure marks.
///
/// ```
/// # use millstream::{Device, interop::Arguments};
/// # #[tokio::main]
/// # async fn main() -> millstream::Result<()> {
/// # let stream = Device::open("check").await?.stream();
/// let x = stream.zeros::<f32>(100).await?;
/// let mut y = stream.zeros::<f32>(100).await?;
/// // saxpy(int n, float a, const float* x, float* y)
/// let arguments = Arguments::new().value(100i32).value(2.0f32).reads(&x).updates(&mut y);
/// # Ok(())
/// # }
/// ```
#[derive(Default)]
#[must_use]
pub struct Arguments<'a> {
    /// The bytes of the arguments. Each starts a new word.
    pub(super) words: Vec<u64>,
    pub(super) sizes: Vec<usize>,
    pub(super) touches: Vec<Touch<'a>>,
}

impl<'a> Arguments<'a> {
    /// No arguments.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a value, whose type must have the parameter's size: `1i32` for an `int`, `1usize` for a
    /// `size_t`, `[f32; 4]` for a `float4`.
    pub fn value<T: Element>(mut self, value: T) -> Self {
        let (first, size) = (self.words.len(), size_of::<T>());
        self.words.resize(first + size.div_ceil(8), 0);
        // SAFETY: the new words have room, and an element has no padding to leave them undefined.
        unsafe { self.words.as_mut_ptr().add(first).cast::<T>().write_unaligned(value) };
        self.sizes.push(size);
        self
    }

    /// Adds a slice that is only read.
    pub fn reads<T: Element>(self, slice: &'a Slice<T>) -> Self {
        self.slice(Touch::of(slice, Mode::Read))
    }

    /// Adds a slice that may be read and written.
    pub fn updates<T: Element>(self, slice: &'a mut Slice<T>) -> Self {
        self.slice(Touch::of(slice, Mode::Update))
    }

    /// Adds a slice whose earlier contents don't matter, as `#[out]` does. Success clears its marks.
    pub fn overwrites<T: Element>(self, slice: &'a mut Slice<T>) -> Self {
        self.slice(Touch::of(slice, Mode::Overwrite))
    }

    fn slice(mut self, touch: Touch<'a>) -> Self {
        self.touches.push(touch);
        self.value(touch.address())
    }
}

impl fmt::Debug for Arguments<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Arguments").field("sizes", &self.sizes).finish_non_exhaustive()
    }
}
