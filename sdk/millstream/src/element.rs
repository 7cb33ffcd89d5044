//! The types that a buffer can hold.

use std::fmt::Debug;

use half::{bf16, f16};

use crate::lang::expansion::Primitive;

pub(crate) mod sealed {
    pub trait Sealed {}
}

/// A type that a buffer can hold: an integer, a float, or an array of them.
///
/// Every such type has no padding, and any bytes are a value of it. The trait is sealed.
#[diagnostic::on_unimplemented(
    message = "a buffer or kernel slice can't hold `{Self}`",
    note = "elements are integers, floats and arrays of them: use an array, or a slice for each field"
)]
pub trait Element: sealed::Sealed + Primitive + Debug + PartialEq + Send + Sync {
    /// The value whose bytes are all zero.
    const ZERO: Self;
}

macro_rules! elements {
    ($zero:expr => $($ty:ty),*) => {$(
        impl sealed::Sealed for $ty {}
        impl Element for $ty {
            const ZERO: Self = $zero;
        }
    )*};
}

elements!(0 => i8, i16, i32, i64, isize, u8, u16, u32, u64, usize);
elements!(0.0 => f32, f64);
elements!(Self::from_bits(0) => f16, bf16);

impl<T: Element, const N: usize> sealed::Sealed for [T; N] {}
impl<T: Element, const N: usize> Element for [T; N] {
    const ZERO: Self = [T::ZERO; N];
}
