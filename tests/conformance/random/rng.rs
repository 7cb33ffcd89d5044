//! Random choices that depend on a seed alone, whatever the version of any crate.

use std::ops::Range;

use millstream_ir::{Scalar, eval};

/// SplitMix64.
#[derive(Clone, Debug)]
pub(super) struct Rng(pub(super) u64);

impl Rng {
    pub(super) fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let bits = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        bits ^ bits >> 31
    }

    pub(super) fn below(&mut self, bound: u64) -> u64 {
        self.next() % bound
    }

    pub(super) fn within(&mut self, range: Range<i128>) -> i128 {
        range.start + i128::from(self.below((range.end - range.start) as u64))
    }

    pub(super) fn one_in(&mut self, odds: u64) -> bool {
        self.below(odds) == 0
    }

    pub(super) fn pick<T: Copy>(&mut self, items: &[T]) -> T {
        items[self.below(items.len() as u64) as usize]
    }

    /// One of `items`, if there are any. Either way, it uses up one number.
    pub(super) fn any<T>(&mut self, items: impl IntoIterator<Item = T>) -> Option<T> {
        let (mut items, number): (Vec<T>, _) = (items.into_iter().collect(), self.next());
        number.checked_rem(items.len() as u64).map(|index| items.swap_remove(index as usize))
    }

    /// A number within a warp or so of where some integer type wraps.
    pub(super) fn near_wrap(&mut self) -> i128 {
        (1 << self.pick(&[7, 8, 15, 16, 31, 31, 32, 32, 63, 64])) + self.within(-70..6)
    }

    /// The bits of a value, often one at which operations have a special case.
    pub(super) fn bits(&mut self, ty: Scalar) -> u64 {
        let float = |number: f64| eval::cast(Scalar::F64, ty, number.to_bits());
        let bits = match (ty.is_float(), self.below(10)) {
            (_, 0) => self.next(),
            (true, 1) => {
                float(self.pick(&[0.0, -0.0, 1.0, -1.0, f64::INFINITY, -f64::INFINITY, f64::NAN]))
            }
            // A subnormal of either sign.
            (true, 2) => self.below(1 << 20) | self.below(2) << (ty.bits() - 1),
            (true, 3) => float(self.near_wrap() as f64 * self.pick(&[1.0, -1.0])),
            (true, 4 | 5) => float(self.within(-40..40) as f64 / 2.0),
            (true, _) => float(self.within(-1 << 40..1 << 40) as f64 / 1e11),
            (false, 1) => ty.wrap(self.pick(&[0, 1, -1, ty.min_int(), ty.max_int()])),
            (false, 2) => ty.wrap(self.near_wrap()),
            (false, 3) => 1 << self.below(ty.bits().into()),
            (false, 4 | 5) => self.next() >> self.below(64),
            (false, _) => ty.wrap(self.within(-8..40)),
        };
        bits & ty.mask()
    }
}
