//! Device functions for kernels in another crate to call.

use std::ops::Mul;

use millstream::prelude::*;

/// A complex number.
#[derive(Clone, Copy, Debug)]
pub struct Complex<T> {
    /// The real part.
    pub re: T,
    im: T,
}

#[device_fn]
impl<T: Float> Complex<T> {
    /// The number with these parts.
    pub fn new(re: T, im: T) -> Self {
        Self { re, im }
    }

    /// The square of the distance from zero.
    pub fn norm_squared(&self) -> T {
        square(self.re) + square(self.im)
    }
}

#[device_fn]
impl<T: Float> Mul for Complex<T> {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        Self::new(self.re * other.re - self.im * other.im, self.re * other.im + self.im * other.re)
    }
}

#[device_fn]
fn square<T: Float>(x: T) -> T {
    x * x
}

/// The polynomial with these coefficients, highest first, at `x`.
#[device_fn]
pub fn horner<T: Float, const N: usize>(coefficients: [T; N], x: T) -> T {
    let mut value = T::ZERO;
    for coefficient in coefficients {
        value = value * x + coefficient;
    }
    value
}

/// The byte at an index.
#[device_fn]
pub fn nth(bytes: &[u8], index: usize) -> u8 {
    bytes[index]
}
