//! Errors in units of the last place (ULP) of the true result.

use crate::{Function, Real};

/// A float type. Its values are carried as `f64`, which holds them exactly.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Precision {
    /// `f32`.
    Single,
    /// `f64`.
    Double,
}

impl Precision {
    /// The nearest value of this type.
    #[inline]
    pub fn round(self, x: f64) -> f64 {
        if self == Self::Single { (x as f32).into() } else { x }
    }

    /// The bits of the stored fraction, and the greatest exponent.
    #[inline]
    pub(crate) fn shape(self) -> (i32, i32) {
        if self == Self::Single { (23, 127) } else { (52, 1023) }
    }

    /// `difference` in last places of a number of this type that is as large as `exact`.
    #[inline]
    fn in_last_places(self, difference: f64, exact: f64) -> f64 {
        let (fraction, greatest) = self.shape();
        let exponent = ((exact.abs().to_bits() >> 52) as i32 - 1023).clamp(1 - greatest, greatest);
        let binade = f64::from_bits(((exponent + 1023) as u64) << 52);
        difference.abs() / binade * (1u64 << fraction) as f64
    }

    /// How far `got` is from `exact`. A wrong sign, NaN or infinity is infinitely far.
    #[inline]
    pub fn error(self, got: f64, exact: f64) -> f64 {
        if exact.is_nan() || got.is_nan() {
            if exact.is_nan() && got.is_nan() { 0.0 } else { f64::INFINITY }
        } else if got.is_sign_negative() != exact.is_sign_negative() {
            f64::INFINITY
        } else if got.is_infinite() && got == self.round(exact) {
            0.0
        } else {
            self.in_last_places(got - exact, exact)
        }
    }
}

impl Function {
    /// The error of `got` as this function of `[x, y]`.
    ///
    /// If an argument is zero, infinite or NaN and the result is a whole number, as in `cos(0)` and
    /// `erf(∞)`, then any other result is infinitely wrong.
    pub fn error(&self, precision: Precision, [x, y]: [f64; 2], got: f64) -> f64 {
        let host = (self.host)(x, y);
        let rough = precision.error(got, host);
        let is_special = |x: f64| x == 0.0 || !x.is_finite();
        if is_special(x) || (self.is_binary && is_special(y)) {
            return if host.fract() == 0.0 && got != host { f64::INFINITY } else { rough };
        }
        match self.real {
            Some(real) if precision == Precision::Double && rough < 1e3 && !is_special(host) => {
                let exact = real(x.into(), y.into()).abs();
                // A result that rounds up to a power of two has the smaller last place.
                let rounded_up = exact < Real::from(host.abs());
                let size = if rounded_up { host.abs().next_down() } else { host };
                // The difference would lose its low bits if it were subnormal.
                let scale = if host.abs() < 1.0 { 2f64.powi(64) } else { 1.0 };
                precision.in_last_places(((exact - got.abs()) * scale).to_f64(), size) / scale
            }
            _ => rough,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Precision::{Double, Single};
    use crate::{FUNCTIONS, Real, samples};

    #[test]
    fn an_error_counts_last_places_of_the_true_result() {
        assert_eq!(Single.error(1f32.next_up().into(), 1.0), 1.0);
        assert_eq!(Single.error(1.0, 1f32.next_down().into()), 1.0);
        assert_eq!(Single.error(f32::from_bits(3).into(), 0.0), 3.0);
        assert_eq!(Double.error(f64::from_bits(5), f64::from_bits(3)), 2.0);
        assert_eq!(Single.error(f64::INFINITY, 1e39), 0.0);
    }

    #[test]
    fn a_wrong_sign_nan_or_infinity_is_infinitely_wrong() {
        let (nan, infinity) = (f64::NAN, f64::INFINITY);
        for (got, exact) in [(0.0, -0.0), (nan, 1.0), (1.0, nan), (infinity, 1e38), (1.0, infinity)]
        {
            assert_eq!(Single.error(got, exact), infinity, "{got} for {exact}");
        }
    }

    #[test]
    fn a_real_holds_any_f64_exactly() {
        for x in [0.0, 1.0, -0.1, f64::MAX, f64::MIN_POSITIVE, 5e-324, -3e-310, f64::INFINITY] {
            assert_eq!(Real::from(x).to_f64(), x);
        }
    }

    #[test]
    fn the_two_references_agree_and_a_wrong_result_is_noticed() {
        for function in FUNCTIONS {
            for arguments in samples(function, Double, 1, 60) {
                let host = (function.host)(arguments[0], arguments[1]);
                let error = function.error(Double, arguments, host);
                assert!(error < 3.0, "{}{arguments:?}: {error}", function.name);
                if host.is_normal() {
                    let off = f64::from_bits(host.to_bits() - 16);
                    assert!(function.error(Double, arguments, off) > 5.0, "{}", function.name);
                }
            }
        }
    }
}
