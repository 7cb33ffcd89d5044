//! The device code that makes and reads quantised matrices in [`Panels`](crate::packed::Panels).
//!
//! A panel has a row of scales for every [`BLOCK`] rows of weights, and those weights' integers in
//! `BYTES` rows of bytes. With 4 bits, a byte holds two rows' integers, the first in its low half.

use millstream::lang::Number;
use millstream::lang::tile::{self, Factor, Matrix, MatrixMut, Tile};
use millstream::prelude::*;

use super::blocks::{BLOCK, integer_of, scale_of};
use crate::matmul::kernels::finish;
use crate::packed::kernels::{PANEL, panel_of, row_and_panel};

/// The `T` nearest to `integer` times `scale`, which is a `bf16`'s value.
#[device_fn]
fn nearest<T: Float>(integer: f32, scale: f32) -> f32 {
    if T::EPSILON.to_f32() != bf16::EPSILON.to_f32() {
        return T::from_f32(integer * scale).to_f32();
    }
    // Veltkamp's splitting. The product has at most 16 bits, so adding 2¹⁶ times itself rounds it to
    // 8, with ties to even, and taking that off again is exact. Both factors stay in registers.
    integer.mul_add(scale * -65536.0, integer * (scale * 65537.0))
}

/// The `K` rows of a panel's weights from `row` on, rounded to `T` and held as `F`. They have `ROWS`
/// rows of integers, and `SCALES` of scales.
#[device_fn]
fn load_weights<T: Float, F: Float, const K: usize, const ROWS: usize, const SCALES: usize>(
    integers: Matrix<i8>,
    scales: Matrix<bf16>,
    row: usize,
) -> Tile<F, K, PANEL> {
    let integers = integers.load::<ROWS, PANEL>(row / (K / ROWS), 0);
    let scales = scales.load::<SCALES, PANEL>(row / BLOCK, 0);
    Tile::<F, K, PANEL>::from_fn(|r, c| {
        let byte = i32::from(integers.get(r / (K / ROWS), c));
        let integer = if ROWS == K { byte } else { byte << (28 - r % 2 * 4) as u32 >> 28 };
        let scale = scales.get(if SCALES == 1 { 0 } else { r / BLOCK }, c);
        F::from_f32(nearest::<T>(integer as f32, scale.to_f32()))
    })
}

/// A block takes the weights of one row of scales.
#[kernel]
pub(crate) fn quantize<T: Float, const BYTES: usize>(
    weights: Matrix<T>,
    #[out] integers: MatrixMut<i8>,
    #[out] scales: MatrixMut<bf16>,
) {
    let (block, blocks, bits) = (block_id().x, weights.rows().div_ceil(BLOCK), 8 * BYTES / BLOCK);
    let weights = weights.load::<BLOCK, PANEL>(block % blocks * BLOCK, block / blocks * PANEL);
    let weights = weights.map(|weight| weight.to_f32());
    let row = Tile::<bf16, 1, PANEL>::from_fn(|_, c| scale_of(|r| weights.get(r, c), bits));
    let bytes = Tile::<i8, BYTES, PANEL>::from_fn(|r, c| {
        let integer = |r: usize| integer_of(weights.get(r, c), row.get(0, c), bits);
        (if bits == 8 { integer(r) } else { integer(2 * r) & 15 | integer(2 * r + 1) << 4 }) as i8
    });
    integers.store(block * BYTES, 0, bytes);
    scales.store(block, 0, row);
}

/// A block takes the weights of one row of scales.
#[kernel]
pub(crate) fn dequantize<T: Float, const BYTES: usize>(
    integers: Matrix<i8>,
    scales: Matrix<bf16>,
    #[out] weights: MatrixMut<T>,
) {
    let (block, blocks) = (block_id().x, weights.rows().div_ceil(BLOCK));
    let decoded = load_weights::<T, T, BLOCK, BYTES, 1>(integers, scales, block * BLOCK);
    let decoded = decoded.map(|weight| weight + T::ZERO);
    weights.store(block % blocks * BLOCK, block / blocks * PANEL, decoded);
}

/// Each block takes `M` rows through one panel, as [`load_weights`] gives it.
///
/// The factors are multiplied as `F`s. With fused arithmetic, `f32` gives the bits that `T` would, and
/// saves narrowing each weight only to widen it again.
#[kernel]
pub(crate) fn matmul_quantized<
    T: Float,
    F: Float + Factor<Sum = f32>,
    U: Number,
    const M: usize,
    const K: usize,
    const ROWS: usize,
    const SCALES: usize,
>(
    a: Matrix<T>,
    integers: Matrix<i8>,
    scales: Matrix<bf16>,
    bias: Option<Matrix<f32>>,
    epilogue: impl Fn(f32, usize, usize) -> U,
    #[out] c: MatrixMut<U>,
) {
    let ([row, panel], blocks) = (row_and_panel::<M>(c.columns()), a.columns().div_ceil(BLOCK));
    let integers = panel_of(integers, panel, blocks * (ROWS / SCALES));
    let scales = panel_of(scales, panel, blocks);
    let mut sum = Tile::<f32, M, PANEL>::zeros();
    for k in (0..a.columns()).step_by(K) {
        let rows = a.load::<M, K>(row, k).map(|x| F::from_f32(x.to_f32()));
        sum = tile::mma(rows, load_weights::<T, F, K, ROWS, SCALES>(integers, scales, k), sum);
    }
    c.store(row, panel * PANEL, finish(sum, [row, panel * PANEL], bias, epilogue));
}
