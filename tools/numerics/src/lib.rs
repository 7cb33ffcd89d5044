//! Higher-precision references for Millstream's maths functions.
//!
//! The `coefficients` program uses them to derive the polynomials in `millstream_ir::math`, and the
//! tests use them to measure errors: `f32` against the host's `f64`, and `f64` against [`Real`].

mod error;
mod function;
mod inputs;
mod real;

pub use error::Precision;
pub use function::{FUNCTIONS, Function};
pub use inputs::{edges, samples};
pub use real::Real;
