//! Updates to one element of a slice, or of shared memory, that no other thread can interrupt.
//!
//! Each gives what the element held before, and checks its index as `slice[index]` does. They order
//! no other access, and the order in which threads' updates land may differ from run to run.
//!
//! ```
//! use millstream::prelude::*;
//!
//! #[kernel]
//! fn histogram(bytes: &[u8], counts: &mut [u32]) {
//!     atomic::add(counts, bytes[global_id().x].into(), 1);
//! }
//! ```

use std::mem::replace;

use millstream_macros::intrinsic;

use super::{Integer, Number};

/// A number that can be updated atomically: an integer or float of 32 or 64 bits.
#[diagnostic::on_unimplemented(
    message = "`{Self}` can't be updated atomically",
    note = "use an integer or float of 32 or 64 bits"
)]
pub trait Atomic: Number + sealed::Update {}

mod sealed {
    /// What the updates do on the host.
    pub trait Update {
        fn __add(self, other: Self) -> Self;
        fn __min(self, other: Self) -> Self;
        fn __max(self, other: Self) -> Self;
        fn __has_bits_of(self, other: Self) -> bool;
    }
}

macro_rules! atomics {
    ($add:ident: $($ty:ty),*) => {$(
        impl Atomic for $ty {}
        impl sealed::Update for $ty {
            fn __add(self, other: Self) -> Self {
                self.$add(other)
            }

            fn __min(self, other: Self) -> Self {
                self.min(other)
            }

            fn __max(self, other: Self) -> Self {
                self.max(other)
            }

            fn __has_bits_of(self, other: Self) -> bool {
                self.to_ne_bytes() == other.to_ne_bytes()
            }
        }
    )*};
}

atomics!(wrapping_add: i32, i64, isize, u32, u64, usize);
const _: () = {
    use std::ops::Add;
    atomics!(add: f32, f64);
};

fn update<T: Copy>(element: &mut T, change: impl FnOnce(T) -> T) -> T {
    replace(element, change(*element))
}

/// Adds `value`. Integers wrap, and a GPU may flush a subnormal `f32` sum to zero.
#[intrinsic("atomic::add")]
pub fn add<T: Atomic>(slice: &mut [T], index: usize, value: T) -> T {
    update(&mut slice[index], |old| old.__add(value))
}

/// Keeps the lesser of the element and `value`.
#[intrinsic("atomic::min")]
pub fn min<T: Atomic>(slice: &mut [T], index: usize, value: T) -> T {
    update(&mut slice[index], |old| old.__min(value))
}

/// Keeps the greater of the element and `value`.
#[intrinsic("atomic::max")]
pub fn max<T: Atomic>(slice: &mut [T], index: usize, value: T) -> T {
    update(&mut slice[index], |old| old.__max(value))
}

/// Clears the bits that `value` lacks.
#[intrinsic("atomic::and")]
pub fn and<T: Atomic + Integer>(slice: &mut [T], index: usize, value: T) -> T {
    update(&mut slice[index], |old| old & value)
}

/// Sets the bits that `value` has.
#[intrinsic("atomic::or")]
pub fn or<T: Atomic + Integer>(slice: &mut [T], index: usize, value: T) -> T {
    update(&mut slice[index], |old| old | value)
}

/// Flips the bits that `value` has.
#[intrinsic("atomic::xor")]
pub fn xor<T: Atomic + Integer>(slice: &mut [T], index: usize, value: T) -> T {
    update(&mut slice[index], |old| old ^ value)
}

/// Stores `value`.
#[intrinsic("atomic::swap")]
pub fn swap<T: Atomic>(slice: &mut [T], index: usize, value: T) -> T {
    replace(&mut slice[index], value)
}

/// Stores `new` if the element has the bits of `current`, as it did if those are what this gives.
#[intrinsic("atomic::compare_exchange")]
pub fn compare_exchange<T: Atomic>(slice: &mut [T], index: usize, current: T, new: T) -> T {
    update(&mut slice[index], |old| if old.__has_bits_of(current) { new } else { old })
}
