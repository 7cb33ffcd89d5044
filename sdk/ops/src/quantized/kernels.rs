//! The device code that makes and reads quantised matrices in the layout for a GPU.
//!
//! A matrix is stored as its transpose, with a row for each column of a product. Each row has a scale
//! for every [`BLOCK`] weights, and a code for each weight, packed into `u32`s. A weight is its scale
//! times its code less half of the codes' range. `WORDS` is the `u32`s that [`DEPTH`] codes take.

use millstream::lang::Number;
use millstream::lang::tile::{self, Factor, Matrix, MatrixMut, Tile};
use millstream::prelude::*;

use super::blocks::{BLOCK, integer_of, scale_of};
use crate::matmul::kernels::{block_origin, finish_transposed};

/// The weights of a row that a kernel takes at a time. Their scales fill the 16 bytes that a
/// pipelined load needs.
pub(crate) const DEPTH: usize = 256;
const SCALES: usize = DEPTH / BLOCK;
/// The rows that a block of [`quantize`] or [`dequantize`] converts.
pub(crate) const CONVERTED_ROWS: usize = 16;

/// The place in its row of the code for the weight in `column`.
///
/// A GPU's thread holds two neighbours of every eight columns of a tile. This order puts the eight
/// codes that it needs from a block next to each other, and those of neighbours four places apart.
#[device_fn]
fn place_of(column: usize) -> usize {
    (column & !0b11111) | (column & 0b00111) << 2 | (column & 0b11000) >> 3
}

/// The inverse of [`place_of`].
#[device_fn]
fn column_of(place: usize) -> usize {
    (place & !0b11111) | (place & 0b11100) >> 2 | (place & 0b00011) << 3
}

/// The weight at `row` and `column` of a tile, rounded to `T`.
#[device_fn]
fn weight<T: Float, const ROWS: usize, const WORDS: usize>(
    codes: &Tile<u32, ROWS, WORDS>,
    scales: &Tile<bf16, ROWS, SCALES>,
    row: usize,
    column: usize,
) -> T {
    let bits = (32 * WORDS / DEPTH) as u32;
    let position = place_of(column) * bits as usize;
    let (word, byte, within) = (codes.get(row, position / 32), position % 32 / 8, position % 8);
    let (scale, zero) = (scales.get(row, column / BLOCK), (1 << (bits - 1)) as f32);
    if bits == 4 && T::EPSILON.to_f32() == bf16::EPSILON.to_f32() {
        // Neighbours' codes are 16 bits apart. One instruction makes both of them `bf16`s of 128 plus
        // the code, and a GPU subtracts and multiplies those two at a time.
        let both = word >> (position % 16) & 0x000f_000f | 0x4300_4300;
        let biased = bf16::from_bits((both >> (position & 16)) as u16);
        return T::from_f32((biased - bf16::from_f32(128.0 + zero)).to_f32() * scale.to_f32());
    }
    // The code's byte becomes the top of a float's fraction, under an exponent that makes the float
    // `base` plus the code. A GPU does that four times as fast as it converts an integer.
    let moved = if byte < 2 { word << (15 - 8 * byte) } else { word >> (8 * byte - 15) };
    let (mask, base) =
        (((1 << bits) - 1) << (15 + within), if within == 0 { 256f32 } else { 16.0 });
    let biased = f32::from_bits(moved & mask | base.to_bits());
    T::from_f32(biased.mul_add(scale.to_f32(), -(base + zero) * scale.to_f32()))
}

/// The weights from `row` and `column` on, rounded to `T`.
#[device_fn]
fn load_weights<T: Float, const ROWS: usize, const WORDS: usize>(
    codes: Matrix<u32>,
    scales: Matrix<bf16>,
    row: usize,
    column: usize,
) -> Tile<T, ROWS, DEPTH> {
    let codes = codes.load::<ROWS, WORDS>(row, column / DEPTH * WORDS);
    let scales = scales.load::<ROWS, SCALES>(row, column / DEPTH * SCALES);
    Tile::<T, ROWS, DEPTH>::from_fn(|r, c| weight::<T, ROWS, WORDS>(&codes, &scales, r, c))
}

#[kernel]
pub(crate) fn quantize<T: Float, const WORDS: usize>(
    weights: Matrix<T>,
    #[out] codes: MatrixMut<u32>,
    #[out] scales: MatrixMut<bf16>,
) {
    let [_, row, column] = block_origin::<CONVERTED_ROWS, DEPTH>(weights.rows(), weights.columns());
    let weights = weights.load::<CONVERTED_ROWS, DEPTH>(row, column);
    let (bits, codes_in_word) = (32 * WORDS / DEPTH, DEPTH / WORDS);
    let block_scales = Tile::<bf16, CONVERTED_ROWS, SCALES>::from_fn(|r, block| {
        scale_of(|c| weights.get(r, block * BLOCK + c).to_f32(), bits)
    });
    let words = Tile::<u32, CONVERTED_ROWS, WORDS>::from_fn(|r, index| {
        let scale = block_scales.get(r, index * codes_in_word / BLOCK);
        let mut word = 0;
        for field in 0..codes_in_word {
            let weight = weights.get(r, column_of(index * codes_in_word + field)).to_f32();
            let code = integer_of(weight, scale, bits) + (1 << (bits - 1));
            word |= (code as u32) << (field * bits);
        }
        word
    });
    codes.store(row, column / DEPTH * WORDS, words);
    scales.store(row, column / DEPTH * SCALES, block_scales);
}

#[kernel]
pub(crate) fn dequantize<T: Float, const WORDS: usize>(
    codes: Matrix<u32>,
    scales: Matrix<bf16>,
    #[out] weights: MatrixMut<T>,
) {
    let [_, row, column] = block_origin::<CONVERTED_ROWS, DEPTH>(weights.rows(), weights.columns());
    let decoded = load_weights::<T, CONVERTED_ROWS, WORDS>(codes, scales, row, column);
    weights.store(row, column, decoded.map(|weight| weight + T::ZERO));
}

/// Each block computes the transpose of an `M`×`N` tile of `c`. That makes the weights the first
/// factor, which tensor cores take straight from the registers that they were decoded into.
#[kernel]
pub(crate) fn matmul_quantized<
    T: Float + Factor<Sum = f32>,
    U: Number,
    const M: usize,
    const N: usize,
    const WORDS: usize,
>(
    a: Matrix<T>,
    codes: Matrix<u32>,
    scales: Matrix<bf16>,
    bias: Option<Matrix<f32>>,
    epilogue: impl Fn(f32, usize, usize) -> U,
    #[out] c: MatrixMut<U>,
) {
    let [_, row, column] = block_origin::<M, N>(c.rows(), c.columns());
    let mut sum = Tile::<f32, N, M>::zeros();
    for k in (0..a.columns()).step_by(DEPTH) {
        let weights = load_weights::<T, N, WORDS>(codes, scales, column, k);
        sum = tile::mma(weights, a.load::<M, DEPTH>(row, k).t(), sum);
    }
    c.t().store(column, row, finish_transposed(sum, [row, column], bias, epilogue));
}
