//! Products that are fused with the norms, the activation and the residual's additions.
//!
//! An RMS norm is taken in two halves. [`add`] multiplies the new residual by the norm's weights, and
//! leaves each block's sum of its squares. The next product divides its sums by the root of their mean.
//!
//! A block's tensor cores take 64 rows of weights, and a narrow layer has too few to fill a GPU. So
//! each row of the weights, and of the inputs, is read as two shorter rows, which are the same memory.
//! An output is then the sum of the products of its matching parts.

use std::array::from_fn;

use millstream::lang::tile::{self, Matrix, MatrixMut, Tile};
use millstream::prelude::*;
use millstream::{Call, DeviceInfo, MatrixArithmetic, MatrixView};

use super::features::silu_times;
use super::{cast, cast_mut};

/// The rows of weights that a block takes, after splitting.
const ROWS: usize = 64;

/// The threads that finish one token's outputs, of which each has `HELD` neighbours.
const LANES: usize = 8;

/// The `HELD` of a product whose rows are split in two, and of one whose rows are whole.
const SPLIT: usize = ROWS / 2 / LANES;
const WHOLE: usize = ROWS / LANES;

/// The most tokens that a block takes.
const MOST_TOKENS: usize = 32;

/// Whether a device is to use these kernels. They round in their own way, so only its arithmetic decides.
pub(crate) fn suits(device: &DeviceInfo) -> bool {
    device.matrix_arithmetic == MatrixArithmetic::Hopper
}

/// The rows that a step of `count` tokens needs in its matrices.
pub(crate) fn height(count: usize) -> usize {
    count.next_multiple_of(count.next_power_of_two().clamp(8, MOST_TOKENS))
}

/// The sums of squares that [`Product::add`] leaves for each token of `width` features.
pub(crate) fn parts(width: usize) -> usize {
    width.div_ceil(SPLIT * LANES)
}

/// What is left of the inputs' norm.
#[derive(Clone, Copy, DeviceValue)]
pub(crate) struct Norm<'a> {
    /// Each token's `parts` sums of squares. With no parts, the inputs are already normalised.
    pub(crate) squares: &'a [f32],
    pub(crate) parts: usize,
    pub(crate) width: f32,
    pub(crate) epsilon: f32,
}

#[device_fn]
impl Norm<'_> {
    fn scale(self, token: usize) -> f32 {
        let mut sum = 0f32;
        let own = &self.squares[token * self.parts..][..self.parts];
        for first in (local_id().x % LANES..self.parts).step_by(8 * LANES) {
            let parts: [f32; 8] = from_fn(|n| own.get(first + n * LANES).map_or(0.0, |&part| part));
            for part in parts {
                sum += part;
            }
        }
        let scale = 1.0 / (sum_over_lanes(sum) / self.width + self.epsilon).sqrt();
        if self.parts == 0 { 1.0 } else { scale }
    }
}

#[device_fn]
fn sum_over_lanes(mut value: f32) -> f32 {
    for round in 0..LANES.ilog2() {
        value += warp::shuffle_xor(value, 1 << round);
    }
    value
}

/// This thread's token, its place among the token's `vectors` vectors, and whether it has any. A tile of
/// split inputs has `COLUMNS` rows.
#[device_fn]
fn share<const HELD: usize, const COLUMNS: usize>(vectors: usize) -> (usize, usize, bool) {
    let (thread, tokens) = (local_id().x, COLUMNS * LANES * HELD / ROWS);
    let vector = block_id().y * LANES + thread % LANES;
    let is_inside = (thread / LANES < tokens) & (vector < vectors);
    (block_id().x * tokens + thread / LANES % tokens, vector.min(vectors - 1), is_inside)
}

/// This thread's outputs, from the block's products of parts.
#[device_fn]
fn join<const HELD: usize, const COLUMNS: usize>(parts: Tile<f32, ROWS, COLUMNS>) -> [f32; HELD] {
    // Only a copy goes to shared memory, so the tensor cores' own sums stay in registers.
    let (parts, splits) = (parts.map(|part| part + 0.0), ROWS / LANES / HELD);
    let (lane, column) = (local_id().x % LANES, local_id().x / LANES * splits % COLUMNS);
    from_fn(|held| {
        let mut sum = 0f32;
        for split in 0..ROWS / LANES / HELD {
            sum += parts.get((lane * HELD + held) * splits + split, column + split);
        }
        sum
    })
}

/// This thread's outputs of `x · weightsᵀ`.
#[device_fn]
fn multiply<const HELD: usize, const COLUMNS: usize, const DEPTH: usize>(
    x: Matrix<bf16>,
    weights: Matrix<bf16>,
) -> [f32; HELD] {
    let (row, column) = (block_id().y * ROWS, block_id().x * COLUMNS);
    let mut parts = Tile::<f32, ROWS, COLUMNS>::zeros();
    for k in (0..x.columns()).step_by(DEPTH) {
        let weights = weights.load::<ROWS, DEPTH>(row, k);
        parts = tile::mma(weights, x.load::<COLUMNS, DEPTH>(column, k).t(), parts);
    }
    join::<HELD, COLUMNS>(parts)
}

/// `y = norm(x) · weightsᵀ`.
#[kernel]
fn project<const HELD: usize, const COLUMNS: usize, const DEPTH: usize>(
    x: Matrix<bf16>,
    weights: Matrix<bf16>,
    norm: Norm<'_>,
    #[out] y: &mut [[bf16; HELD]],
) {
    let vectors = weights.rows() * LANES / ROWS;
    let (token, vector, is_inside) = share::<HELD, COLUMNS>(vectors);
    let (y, scale) = (&mut y[token * vectors + vector], norm.scale(token));
    let sums = multiply::<HELD, COLUMNS, DEPTH>(x, weights);
    if is_inside {
        *y = sums.map(|sum| bf16::from_f32(sum * scale));
    }
}

/// `y = silu(norm(x) · gatesᵀ) * (norm(x) · upsᵀ)`, where `weights` has the gates and then the ups.
#[kernel]
fn gate<const HELD: usize, const COLUMNS: usize, const DEPTH: usize>(
    x: Matrix<bf16>,
    weights: Matrix<bf16>,
    norm: Norm<'_>,
    #[out] y: &mut [[bf16; HELD]],
) {
    let (row, column, half) = (block_id().y * ROWS, block_id().x * COLUMNS, weights.rows() / 2);
    let vectors = half * LANES / ROWS;
    let (token, vector, is_inside) = share::<HELD, COLUMNS>(vectors);
    let (y, scale) = (&mut y[token * vectors + vector], norm.scale(token));
    let mut gates = Tile::<f32, ROWS, COLUMNS>::zeros();
    let mut ups = Tile::<f32, ROWS, COLUMNS>::zeros();
    for k in (0..x.columns()).step_by(DEPTH) {
        let x = x.load::<COLUMNS, DEPTH>(column, k).t();
        gates = tile::mma(weights.load::<ROWS, DEPTH>(row, k), x, gates);
        ups = tile::mma(weights.load::<ROWS, DEPTH>(half + row, k), x, ups);
    }
    let (gates, ups) = (join::<HELD, COLUMNS>(gates), join::<HELD, COLUMNS>(ups));
    if is_inside {
        *y = from_fn(|n| silu_times(gates[n] * scale, ups[n] * scale));
    }
}

/// Adds `x · weightsᵀ` to `residual`, and starts the norm of the sum, whose weights are `gains`.
#[kernel]
fn add<const HELD: usize, const COLUMNS: usize, const DEPTH: usize>(
    x: Matrix<bf16>,
    weights: Matrix<bf16>,
    gains: &[[bf16; HELD]],
    residual: &mut [[f32; HELD]],
    #[out] scaled: &mut [[bf16; HELD]],
    #[out] squares: &mut [f32],
) {
    let (token, vector, is_inside) = share::<HELD, COLUMNS>(gains.len());
    let (at, gains) = (token * gains.len() + vector, gains[vector]);
    let (residual, scaled) = (&mut residual[at], &mut scaled[at]);
    let squares = &mut squares[token * grid_dim().y + block_id().y];
    let old = if is_inside { *residual } else { [0.0; HELD] };
    let update = multiply::<HELD, COLUMNS, DEPTH>(x, weights);
    let (sums, mut square) = (from_fn(|n| old[n] + update[n]), 0f32);
    if is_inside {
        *residual = sums;
        *scaled = from_fn(|n| bf16::from_f32(sums[n] * gains[n].to_f32()));
        for sum in sums {
            square = sum.mul_add(sum, square);
        }
    }
    let square = sum_over_lanes(square);
    if is_inside & local_id().x.is_multiple_of(LANES) {
        *squares = square;
    }
}

/// [`gate`] for any number of tokens that are already normalised. A block makes a square of `y`.
#[kernel]
fn gate_many<const SIDE: usize>(x: Matrix<bf16>, weights: Matrix<bf16>, #[out] y: MatrixMut<bf16>) {
    let (row, column) = (block_id().x * SIDE, block_id().y * SIDE);
    let mut gates = Tile::<f32, SIDE, SIDE>::zeros();
    let mut ups = Tile::<f32, SIDE, SIDE>::zeros();
    for k in (0..x.columns()).step_by(64) {
        let x = x.load::<SIDE, 64>(row, k);
        gates = tile::mma(x, weights.load::<SIDE, 64>(column, k).t(), gates);
        ups = tile::mma(x, weights.load::<SIDE, 64>(y.columns() + column, k).t(), ups);
    }
    y.store(row, column, gates.zip(ups, silu_times));
}

/// A product of some tokens' features and a linear layer's weights.
#[derive(Clone, Copy)]
pub(crate) struct Product<'a> {
    pub(crate) x: &'a Slice<bf16>,
    pub(crate) weights: &'a Slice<bf16>,
    pub(crate) inputs: usize,
}

/// The call of a kernel for a product whose rows are a [`height`]. `depth` is for up to 16 of them.
macro_rules! call {
    ($kernel:ident::<$held:ident, $depth:literal>($product:expr, $($argument:expr),*), $outputs:expr) => {{
        const SPLITS: usize = WHOLE / $held;
        let ([x, weights], rows) = ($product.split(SPLITS), $product.rows());
        let call = match rows {
            8 => $kernel::<$held, { 8 * SPLITS }, $depth>(x, weights, $($argument),*),
            16 => $kernel::<$held, { 16 * SPLITS }, $depth>(x, weights, $($argument),*),
            _ => $kernel::<$held, { MOST_TOKENS * SPLITS }, 128>(x, weights, $($argument),*),
        };
        let tokens = rows.min(MOST_TOKENS);
        call.grid([rows / tokens, $outputs.div_ceil($held * LANES)], (tokens * LANES).max(128))
    }};
}

impl<'a> Product<'a> {
    fn rows(self) -> usize {
        self.x.len() / self.inputs
    }

    fn outputs(self) -> usize {
        self.weights.len() / self.inputs
    }

    /// The inputs and the weights, with each row read as `splits` rows.
    fn split(self, splits: usize) -> [MatrixView<'a, bf16>; 2] {
        let columns = self.inputs / splits;
        [self.x, self.weights].map(|factor| factor.matrix(factor.len() / columns, columns))
    }

    pub(crate) fn project(self, norm: NormArgument<'a>, y: &'a mut Slice<bf16>) -> Call<'a> {
        call!(project::<SPLIT, 256>(self, norm, cast_mut(y)), self.outputs())
    }

    pub(crate) fn gate(self, norm: NormArgument<'a>, y: &'a mut Slice<bf16>) -> Call<'a> {
        // The order of a sum depends on this choice, so only the layer's shape may make it.
        match self.outputs() / 2 {
            outputs @ ..6144 => call!(gate::<SPLIT, 128>(self, norm, cast_mut(y)), outputs),
            outputs => call!(gate::<WHOLE, 128>(self, norm, cast_mut(y)), outputs),
        }
    }

    pub(crate) fn gate_many(self, y: &'a mut Slice<bf16>) -> Call<'a> {
        let ([x, weights], sides) = (self.split(1), [self.rows(), self.outputs() / 2]);
        let (y, blocks) =
            (y.matrix_mut(sides[0], sides[1]), |side| sides.map(|n| n.div_ceil(side)));
        if blocks(128).iter().product::<usize>() >= 128 {
            gate_many::<128>(x, weights, y).grid(blocks(128), 256)
        } else {
            gate_many::<64>(x, weights, y).grid(blocks(64), 128)
        }
    }

    pub(crate) fn add(
        self,
        gains: &'a Slice<bf16>,
        residual: &'a mut Slice<f32>,
        scaled: &'a mut Slice<bf16>,
        squares: &'a mut Slice<f32>,
    ) -> Call<'a> {
        let (gains, residual, scaled) = (cast(gains), cast_mut(residual), cast_mut(scaled));
        call!(add::<SPLIT, 256>(self, gains, residual, scaled, squares), self.outputs())
    }
}
