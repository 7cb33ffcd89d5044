//! Real numbers with far more precision than an `f64`.

use std::cell::RefCell;
use std::ops::{Add, Div, Mul, Neg, Sub};

use astro_float_num::{BigFloat, Consts, RoundingMode, WORD_BIT_SIZE};

const BITS: usize = 256;
const ROUND: RoundingMode = RoundingMode::None;

thread_local! {
    static CONSTS: RefCell<Consts> = RefCell::new(Consts::new().expect("memory for a few words"));
}

/// A float with 256 bits of precision and a practically unlimited range.
#[derive(Clone, Debug, PartialEq, PartialOrd)]
pub struct Real(BigFloat);

macro_rules! functions {
    ($($name:ident)*) => {$(
        #[doc = concat!("As [`f64::", stringify!($name), "`].")]
        pub fn $name(&self) -> Self {
            Self(CONSTS.with_borrow_mut(|consts| self.0.$name(BITS, ROUND, consts)))
        }
    )*};
}

impl Real {
    functions!(exp ln sin cos tan asin acos atan sinh cosh tanh);

    /// π.
    pub fn pi() -> Self {
        Self(CONSTS.with_borrow_mut(|consts| consts.pi(BITS, ROUND)))
    }

    /// The first 64-bit words of the binary fraction 2/π, most significant first.
    pub fn two_over_pi(words: usize) -> Vec<u64> {
        let bits = 64 * (words + 2);
        let pi = CONSTS.with_borrow_mut(|consts| consts.pi(bits, ROUND));
        Self(Self::from(2.0).0.div(&pi, bits, ROUND)).words().take(words).collect()
    }

    /// The absolute value.
    pub fn abs(&self) -> Self {
        Self(self.0.abs())
    }

    /// The square root.
    pub fn sqrt(&self) -> Self {
        Self(self.0.sqrt(BITS, ROUND))
    }

    /// The error function, from the series `e^(-x²) Σ 2ⁿ x²ⁿ⁺¹ / (2n + 1)!!`, which never cancels.
    pub fn erf(&self) -> Self {
        if self.to_f64().abs() > 14.0 {
            return self / self.abs();
        }
        let square = self * self;
        let (mut term, mut sum, mut half_odd) = (self.clone(), self.clone(), 0.5);
        while term.abs() > sum.abs() * 1e-70 {
            half_odd += 1.0;
            term = term * &square / half_odd;
            sum = sum + &term;
        }
        sum * (-square).exp() * 2.0 / Self::pi().sqrt()
    }

    /// The nearest `f64`, except that a subnormal result is rounded twice.
    pub fn to_f64(&self) -> f64 {
        let Some(exponent) = self.0.exponent() else {
            let sign = if self.0.is_inf_neg() { -1.0 } else { 1.0 };
            return if self.0.is_nan() { f64::NAN } else { sign * f64::INFINITY };
        };
        let mut words = self.words();
        let leading = words.next().unwrap_or(0) | u64::from(words.any(|word| word != 0));
        let exponent = exponent.clamp(-1200, 1200) - 64;
        let size = leading as f64 * 2f64.powi(exponent / 2) * 2f64.powi(exponent - exponent / 2);
        if self.0.is_negative() { -size } else { size }
    }

    /// The significand, most significant word first.
    fn words(&self) -> impl Iterator<Item = u64> {
        const { assert!(WORD_BIT_SIZE == 64) };
        self.0.mantissa_digits().unwrap_or_default().iter().rev().copied()
    }
}

impl From<f64> for Real {
    fn from(x: f64) -> Self {
        if x.is_subnormal() {
            // `BigFloat::from_f64` gives half of a subnormal's value.
            return Self::from(x * 2f64.powi(64)) / 2f64.powi(64);
        }
        Self(BigFloat::from_f64(x, BITS))
    }
}

impl From<&Real> for Real {
    fn from(x: &Real) -> Self {
        x.clone()
    }
}

impl Neg for Real {
    type Output = Self;

    fn neg(self) -> Self {
        Self(self.0.neg())
    }
}

macro_rules! operators {
    ($($operator:ident $method:ident)*) => {$(
        impl<T: Into<Real>> $operator<T> for &Real {
            type Output = Real;

            fn $method(self, other: T) -> Real {
                Real(BigFloat::$method(&self.0, &other.into().0, BITS, ROUND))
            }
        }

        impl<T: Into<Real>> $operator<T> for Real {
            type Output = Real;

            fn $method(self, other: T) -> Real {
                (&self).$method(other)
            }
        }
    )*};
}

operators!(Add add Sub sub Mul mul Div div);
