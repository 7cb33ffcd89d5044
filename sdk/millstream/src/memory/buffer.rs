//! Owned device memory.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use super::Allocation;
use crate::{Device, Element, Slice};

/// An array in a device's memory, from [`zeros`](crate::DeviceStream::zeros) or
/// [`upload`](crate::DeviceStream::upload).
///
/// It derefs to a [`Slice`], as a `Vec<T>` does to `[T]`, and any stream of its device may use it.
/// It is not `Clone`: share it with an `Arc`.
///
/// Dropping it never waits. Its memory goes back to the device's pool once the work that was
/// enqueued on it is over, and the graphs that use it are gone.
///
/// # Examples
///
/// ```
/// # use millstream::prelude::*;
/// # #[tokio::main] async fn main() -> millstream::Result<()> {
/// let stream = Device::best().await?.stream();
/// let mut pixels = stream.zeros::<[u8; 4]>(2).await?;
/// stream.fill(pixels.slice_mut(1..), [255, 0, 0, 255]);
/// assert_eq!(stream.read(&pixels).await?, [[0, 0, 0, 0], [255, 0, 0, 255]]);
/// # Ok(()) }
/// ```
pub struct Buffer<T> {
    allocation: Arc<Allocation>,
    len: usize,
    element: PhantomData<fn() -> T>,
}

impl<T: Element> Buffer<T> {
    /// A buffer over all of `allocation`, which no other buffer has.
    pub(crate) fn new(allocation: Arc<Allocation>, len: usize) -> Self {
        debug_assert_eq!(allocation.bytes, (len * size_of::<T>()) as u64);
        Self { allocation, len, element: PhantomData }
    }

    /// The device whose memory this is.
    pub fn device(&self) -> &Device {
        &self.allocation.device
    }
}

impl<T: Element> Deref for Buffer<T> {
    type Target = Slice<T>;

    fn deref(&self) -> &Slice<T> {
        // SAFETY: a `Slice` has no bytes and the token is not 0. It borrows the buffer.
        unsafe { &*Slice::at(self.allocation.token(), self.len) }
    }
}

impl<T: Element> DerefMut for Buffer<T> {
    fn deref_mut(&mut self) -> &mut Slice<T> {
        // SAFETY: as in `deref`, and it borrows the buffer mutably.
        unsafe { &mut *Slice::at(self.allocation.token(), self.len) }
    }
}

impl<T> fmt::Debug for Buffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (element, device) = (std::any::type_name::<T>(), self.allocation.device.info());
        write!(f, "Buffer<{element}>[{}] on {}", self.len, device.id)
    }
}
