//! Ready-made kernels for [Millstream](millstream), written in safe Rust on its public API.
//!
//! Each function takes a stream, its inputs and then its outputs, and is done once its work is
//! enqueued. Lengths that don't agree are `InvalidArgument`.
//!
//! A result's bits depend only on the inputs and the device's
//! [`MatrixArithmetic`](millstream::MatrixArithmetic): not on the device, its cores or the run.

#![forbid(unsafe_code)]
#![warn(clippy::missing_errors_doc)]

mod attention;
mod closure;
mod grid;
mod histogram;
mod lengths;
mod matmul;
mod normalize;
mod number;
mod packed;
mod quantized;
mod random;
mod reduce;
mod reduce_by_key;
mod scan;
mod select;
mod sort;
mod top_k;
mod transpose;

pub use attention::{AttentionOptions, Sequence, attention};
pub use histogram::histogram;
pub use matmul::{Epilogue, MatmulOptions, matmul, matmul_with};
pub use normalize::{layer_norm, rms_norm, softmax};
pub use packed::{PackedMatrix, matmul_packed, pack};
pub use quantized::{QuantizedMatrix, dequantize, matmul_quantized, quantize};
pub use random::{philox, random_bits, random_normal, random_uniform};
pub use reduce::{arg_max, max, min, reduce, sum};
pub use reduce_by_key::reduce_by_key;
pub use scan::{exclusive_sum, inclusive_sum, scan};
pub use select::select;
pub use sort::{sort, sort_by_key};
pub use top_k::top_k;
pub use transpose::transpose;
