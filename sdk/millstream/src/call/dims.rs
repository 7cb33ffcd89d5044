//! Sizes along one to three axes.

mod sealed {
    pub trait Sealed {
        /// The size along each axis, and how many were given.
        fn axes(self) -> ([u64; 3], u8);
    }
}

/// A size along one, two or three axes: `n`, `[width, height]` or `[width, height, depth]`.
///
/// The trait is sealed.
pub trait Dims: sealed::Sealed {}

impl Dims for usize {}
impl sealed::Sealed for usize {
    #[inline]
    fn axes(self) -> ([u64; 3], u8) {
        ([self as u64, 1, 1], 1)
    }
}

macro_rules! arrays {
    ($($rank:literal),*) => {$(
        impl Dims for [usize; $rank] {}
        impl sealed::Sealed for [usize; $rank] {
            #[inline]
            fn axes(self) -> ([u64; 3], u8) {
                (std::array::from_fn(|axis| self.get(axis).map_or(1, |size| *size as u64)), $rank)
            }
        }
    )*};
}

arrays!(1, 2, 3);
