//! The bound for code that is generic over floats.

use std::ops::Neg;

use half::{bf16, f16};

use super::Number;

/// Declares [`Float`] and implements it, from one list of the methods that `f32` has too.
macro_rules! float {
    (
        $(#[$meta:meta])*
        constants { $($(#[$constant_meta:meta])* $constant:ident)* }
        functions { $($(#[$function_meta:meta])* $function:ident($($argument:ident),*))* }
        tests { $($(#[$test_meta:meta])* $test:ident)* }
    ) => {
        $(#[$meta])*
        pub trait Float: Number + Neg<Output = Self> {
            $($(#[$constant_meta])* const $constant: Self;)*

            /// The nearest value to an `f32`.
            fn from_f32(value: f32) -> Self;
            /// The nearest value to an `f64`.
            fn from_f64(value: f64) -> Self;
            /// The nearest `f32`.
            fn to_f32(self) -> f32;
            /// The equal `f64`.
            fn to_f64(self) -> f64;
            /// This to a whole power, by repeated squaring.
            fn powi(self, exponent: i32) -> Self;
            /// The error function.
            fn erf(self) -> Self;
            /// The sine and the cosine.
            fn sin_cos(self) -> (Self, Self) {
                (self.sin(), self.cos())
            }
            $($(#[$function_meta])* fn $function(self $(, $argument: Self)*) -> Self;)*
            $($(#[$test_meta])* fn $test(self) -> bool;)*
        }

        float!(@each [$($constant)*] [$($function($($argument)*))*] [$($test)*]);
    };
    (@each $($lists:tt)*) => {
        float!(@impl f32 f32 erff (|x| x as f32) (|x| x) $($lists)*);
        float!(@impl f64 f64 erf (|x| x) (f64::from) $($lists)*);
        float!(@impl f16 f32 erff (f16::from_f64) (f16::from_f32) $($lists)*);
        float!(@impl bf16 f32 erff (bf16::from_f64) (bf16::from_f32) $($lists)*);
    };
    (
        @impl $ty:ident $wide:ident $erf:ident ($from_f64:expr) ($from_f32:expr)
        [$($constant:ident)*] [$($function:ident($($argument:ident)*))*] [$($test:ident)*]
    ) => {
        impl Float for $ty {
            $(const $constant: Self = $ty::$constant;)*

            #[inline]
            fn from_f32(value: f32) -> Self {
                let convert: fn(f32) -> Self = $from_f32;
                convert(value)
            }

            #[inline]
            fn from_f64(value: f64) -> Self {
                let convert: fn(f64) -> Self = $from_f64;
                convert(value)
            }

            #[inline]
            fn to_f32(self) -> f32 {
                f64::from(self) as f32
            }

            #[inline]
            fn to_f64(self) -> f64 {
                self.into()
            }

            #[inline]
            fn powi(self, exponent: i32) -> Self {
                Narrow::narrow($wide::from(self).powi(exponent))
            }

            #[inline]
            fn erf(self) -> Self {
                Narrow::narrow(libm::$erf(self.into()))
            }

            $(
                #[inline]
                fn $function(self $(, $argument: Self)*) -> Self {
                    Narrow::narrow($wide::from(self).$function($($argument.into()),*))
                }
            )*

            $(
                #[inline]
                fn $test(self) -> bool {
                    $ty::$test(self)
                }
            )*
        }
    };
}

/// Rounds the result of a function that was worked out in this type.
trait Narrow<T> {
    fn narrow(self) -> T;
}

impl<T: Float> Narrow<T> for f32 {
    #[inline]
    fn narrow(self) -> T {
        T::from_f32(self)
    }
}

impl Narrow<f64> for f64 {
    #[inline]
    fn narrow(self) -> f64 {
        self
    }
}

float! {
    /// `f16`, `bf16`, `f32` or `f64`, with its operators and maths.
    ///
    /// Each method means what the method of `f32` with its name does. For `f16` and `bf16`, it is
    /// worked out in `f32` and then rounded.
    ///
    /// ```
    /// use millstream::prelude::*;
    ///
    /// #[device_fn]
    /// fn sigmoid<T: Float>(x: T) -> T {
    ///     (T::ONE + (-x).exp()).recip()
    /// }
    ///
    /// assert_eq!(sigmoid(f16::ZERO).to_f32(), 0.5);
    /// ```
    constants {
        /// The distance from 1 to the next greater value.
        EPSILON
        /// The least positive value that is not subnormal.
        MIN_POSITIVE
        /// Infinity.
        INFINITY
        /// Negative infinity.
        NEG_INFINITY
        /// Not a number.
        NAN
    }
    functions {
        /// The absolute value.
        abs()
        /// 1 with this value's sign, or NaN.
        signum()
        /// This value's magnitude, with the other's sign.
        copysign(sign)
        /// The lesser value. A NaN loses to any number.
        min(other)
        /// The greater value. A NaN loses to any number.
        max(other)
        /// The nearest value from `min` to `max`, which must be in that order.
        clamp(min, max)
        /// Rounds down.
        floor()
        /// Rounds up.
        ceil()
        /// Rounds towards zero.
        trunc()
        /// Rounds to the nearest whole number, ties away from zero.
        round()
        /// Rounds to the nearest whole number, ties to even.
        round_ties_even()
        /// `self - self.trunc()`.
        fract()
        /// `1 / self`.
        recip()
        /// `self * a + b`, without rounding the product.
        mul_add(a, b)
        /// The quotient that goes with [`rem_euclid`](Self::rem_euclid).
        div_euclid(divisor)
        /// The least remainder that is not negative.
        rem_euclid(divisor)
        /// The square root.
        sqrt()
        /// The cube root.
        cbrt()
        /// The square root of the sum of two squares.
        hypot(other)
        /// This to a power.
        powf(exponent)
        /// `e` to this power.
        exp()
        /// 2 to this power.
        exp2()
        /// `self.exp() - 1`, accurate near 0.
        exp_m1()
        /// The natural logarithm.
        ln()
        /// `(1 + self).ln()`, accurate near 0.
        ln_1p()
        /// `self.ln() / base.ln()`.
        log(base)
        /// The logarithm to base 2.
        log2()
        /// The logarithm to base 10.
        log10()
        /// The sine of an angle in radians.
        sin()
        /// The cosine of an angle in radians.
        cos()
        /// The tangent of an angle in radians.
        tan()
        /// The arcsine, in radians.
        asin()
        /// The arccosine, in radians.
        acos()
        /// The arctangent, in radians.
        atan()
        /// The angle of the point `(x, self)`, in radians.
        atan2(x)
        /// The hyperbolic sine.
        sinh()
        /// The hyperbolic cosine.
        cosh()
        /// The hyperbolic tangent.
        tanh()
        /// Converts radians to degrees.
        to_degrees()
        /// Converts degrees to radians.
        to_radians()
    }
    tests {
        /// Whether this is NaN.
        is_nan
        /// Whether this is infinite.
        is_infinite
        /// Whether this is neither infinite nor NaN.
        is_finite
        /// Whether this is finite, and neither zero nor subnormal.
        is_normal
        /// Whether the sign bit is clear.
        is_sign_positive
        /// Whether the sign bit is set.
        is_sign_negative
    }
}
