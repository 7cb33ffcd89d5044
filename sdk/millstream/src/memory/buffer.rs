//! Owned device memory.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use crate::{Element, Slice};

/// An array in a device's memory.
#[derive(Debug)]
pub struct Buffer<T> {
    token: usize,
    len: usize,
    element: PhantomData<T>,
}

impl<T: Element> Deref for Buffer<T> {
    type Target = Slice<T>;

    fn deref(&self) -> &Slice<T> {
        // SAFETY: a `Slice` has no bytes and the token is not 0. It borrows the buffer.
        unsafe { &*Slice::at(self.token, self.len) }
    }
}

impl<T: Element> DerefMut for Buffer<T> {
    fn deref_mut(&mut self) -> &mut Slice<T> {
        // SAFETY: as in `deref`, and it borrows the buffer mutably.
        unsafe { &mut *Slice::at(self.token, self.len) }
    }
}
