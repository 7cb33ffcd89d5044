//! The hardware's approximations of `f32` functions.
//!
//! These are quicker than the methods of the same names, and less accurate. Their results may differ
//! between devices, and they may treat subnormal numbers as zero.

use millstream_macros::intrinsic;

/// `e` to the power `x`.
#[intrinsic("fast::exp")]
pub fn exp(x: f32) -> f32 {
    x.exp()
}

/// 2 to the power `x`.
#[intrinsic("fast::exp2")]
pub fn exp2(x: f32) -> f32 {
    x.exp2()
}

/// The natural logarithm.
#[intrinsic("fast::ln")]
pub fn ln(x: f32) -> f32 {
    x.ln()
}

/// The logarithm to base 2.
#[intrinsic("fast::log2")]
pub fn log2(x: f32) -> f32 {
    x.log2()
}

/// The sine, which is most accurate from −π to π.
#[intrinsic("fast::sin")]
pub fn sin(x: f32) -> f32 {
    x.sin()
}

/// The cosine, which is most accurate from −π to π.
#[intrinsic("fast::cos")]
pub fn cos(x: f32) -> f32 {
    x.cos()
}

/// The hyperbolic tangent.
#[intrinsic("fast::tanh")]
pub fn tanh(x: f32) -> f32 {
    x.tanh()
}

/// The square root.
#[intrinsic("fast::sqrt")]
pub fn sqrt(x: f32) -> f32 {
    x.sqrt()
}

/// `1 / sqrt(x)`.
#[intrinsic("fast::rsqrt")]
pub fn rsqrt(x: f32) -> f32 {
    x.sqrt().recip()
}

/// `1 / x`.
#[intrinsic("fast::recip")]
pub fn recip(x: f32) -> f32 {
    x.recip()
}

/// `x * recip(y)`.
#[intrinsic("fast::div")]
pub fn div(x: f32, y: f32) -> f32 {
    x * y.recip()
}

/// `exp2(log2(x) * y)`, which is `x` to the power `y` if `x` is positive.
#[intrinsic("fast::powf")]
pub fn powf(x: f32, y: f32) -> f32 {
    (x.log2() * y).exp2()
}
