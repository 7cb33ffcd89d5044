//! Bounds on the integers that a value can hold.

use crate::{Binary, Compare, Scalar};

/// The numbers from `low` to `high`, both included, read in the value's own type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interval {
    /// The least.
    pub low: i128,
    /// The greatest.
    pub high: i128,
}

impl Interval {
    pub(crate) fn new(low: i128, high: i128) -> Self {
        Self { low, high }
    }

    /// Every value of the type. For a float it means nothing.
    pub(crate) fn all(ty: Scalar) -> Self {
        Self::new(ty.min_int(), ty.max_int())
    }

    pub(crate) fn exactly(number: i128) -> Self {
        Self::new(number, number)
    }

    /// Whether every number here is a value of `ty`.
    pub fn fits(self, ty: Scalar) -> bool {
        ty.min_int() <= self.low && self.high <= ty.max_int()
    }

    pub(crate) fn union(self, other: Self) -> Self {
        Self::new(self.low.min(other.low), self.high.max(other.high))
    }

    /// The numbers in both. Having none means that the code is dead, and any answer will do.
    pub(crate) fn intersect(self, other: Self) -> Self {
        let both = Self::new(self.low.max(other.low), self.high.min(other.high));
        if both.low <= both.high { both } else { self }
    }

    /// What these numbers become when they wrap into `ty`.
    pub(crate) fn wrap(self, ty: Scalar) -> Self {
        let (low, high) = (ty.to_int(ty.wrap(self.low)), ty.to_int(ty.wrap(self.high)));
        let unbroken = self.high.checked_sub(self.low) == Some(high - low);
        if unbroken { Self::new(low, high) } else { Self::all(ty) }
    }

    pub(crate) fn binary(op: Binary, ty: Scalar, a: Self, b: Self) -> Self {
        Self::unwrapped(op, ty, a, b).map_or(Self::all(ty), |exact| exact.wrap(ty))
    }

    fn unwrapped(op: Binary, ty: Scalar, a: Self, b: Self) -> Option<Self> {
        let plain_shift = b.low >= 0 && b.high < ty.bits().into();
        let corners = |f: fn(i128, i128) -> Option<i128>| {
            let low = Self::exactly(f(a.low, b.low)?).union(Self::exactly(f(a.low, b.high)?));
            let high = Self::exactly(f(a.high, b.low)?).union(Self::exactly(f(a.high, b.high)?));
            Some(low.union(high))
        };
        match op {
            Binary::Add => corners(i128::checked_add),
            Binary::Sub => corners(i128::checked_sub),
            Binary::Mul => corners(i128::checked_mul),
            Binary::Div if b.low >= 0 => corners(|x, y| Some(x / y.max(1))),
            Binary::Rem if a.low >= 0 && b.low >= 0 => {
                Some(Self::new(0, a.high.min((b.high - 1).max(0))))
            }
            Binary::And => {
                let positive = [a, b].into_iter().filter(|side| side.low >= 0);
                positive.map(|side| side.high).min().map(|high| Self::new(0, high))
            }
            Binary::Or | Binary::Xor if a.low >= 0 && b.low >= 0 => {
                let bound = (a.high.max(b.high) as u128 + 1).next_power_of_two();
                Some(Self::new(0, bound as i128 - 1))
            }
            Binary::Shl if plain_shift => corners(|x, y| x.checked_mul(1 << y)),
            Binary::Shr if plain_shift => corners(|x, y| Some(x >> y)),
            Binary::Shr if a.low >= 0 => Some(Self::new(0, a.high)),
            Binary::Min => corners(|x, y| Some(x.min(y))),
            Binary::Max => corners(|x, y| Some(x.max(y))),
            _ => None,
        }
    }

    /// The comparison's result, if it is the same for all numbers in `a` and `b`.
    pub(crate) fn compare(op: Compare, a: Self, b: Self) -> Option<bool> {
        let apart = a.high < b.low || b.high < a.low;
        match op {
            Compare::Eq | Compare::Ne if apart => Some(op == Compare::Ne),
            Compare::Lt if a.high < b.low || a.low >= b.high => Some(a.high < b.low),
            Compare::Le if a.high <= b.low || a.low > b.high => Some(a.high <= b.low),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::eval;

    #[test]
    fn every_result_lies_in_the_interval_that_was_predicted() {
        use Binary::{Add, And, Div, Max, Min, Mul, Or, Rem, Shl, Shr, Sub, Xor};
        for ty in [Scalar::I8, Scalar::U8] {
            let starts = [-128, -100, -3, 0, 2, 6, 60, 122, 250];
            let spans = starts.map(|low| Interval::new(low, low + 5));
            let spans: Vec<_> = spans.into_iter().filter(|span| span.fits(ty)).collect();
            for op in [Add, Sub, Mul, Div, Rem, And, Or, Xor, Shl, Shr, Min, Max] {
                for (a, b) in spans.iter().flat_map(|&a| spans.iter().map(move |&b| (a, b))) {
                    let predicted = Interval::binary(op, ty, a, b);
                    for (x, y) in (0..36).map(|n| (a.low + n / 6, b.low + n % 6)) {
                        let got = ty.to_int(eval::binary(op, ty, ty.wrap(x), ty.wrap(y)));
                        assert!((predicted.low..=predicted.high).contains(&got), "{x} {op:?} {y}");
                    }
                }
            }
        }
    }
}
