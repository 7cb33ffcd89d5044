//! Higher-precision references for Millstream's maths functions.
//!
//! The `coefficients` program uses them to derive the polynomials in `millstream_ir::math`, and the
//! tests use them to measure errors.

mod real;

pub use real::Real;
