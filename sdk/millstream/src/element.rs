//! The types that a buffer can hold.

mod sealed {
    pub trait Sealed {}
}

/// A type that a buffer can hold: an integer, a float, or an array of them.
///
/// Every such type has no padding, and any bytes are a value of it.
pub trait Element: sealed::Sealed + Copy + Send + Sync + 'static {}

macro_rules! elements {
    ($($ty:ty),*) => {$(
        impl sealed::Sealed for $ty {}
        impl Element for $ty {}
    )*};
}

elements!(i8, i16, i32, i64, isize, u8, u16, u32, u64, usize, half::f16, half::bf16, f32, f64);

impl<T: Element, const N: usize> sealed::Sealed for [T; N] {}
impl<T: Element, const N: usize> Element for [T; N] {}
