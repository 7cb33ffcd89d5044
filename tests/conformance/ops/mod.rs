//! The library of kernels, `millstream-ops`.

mod attention;
mod matmul;
mod matrices;
mod packed;
mod quantized;
mod slices;
