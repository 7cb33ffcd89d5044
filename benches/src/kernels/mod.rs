//! The kernels that are measured, written as a user would write them.

mod compile;
mod problems;

use millstream::prelude::*;

pub(crate) use compile::race_compiler;
pub(crate) use problems::{Data, HISTOGRAM, MANDELBROT, NBODY, PROBLEMS, Problem};

/// The threads of [`bump`].
pub(crate) const BUMP_THREADS: usize = 32;

/// As little work as still shows that it ran.
#[kernel]
pub(crate) fn bump(counts: &mut [u32]) {
    counts[global_id().x] += 1;
}

/// Takes a time in proportion to `rounds`, on one warp.
#[kernel]
pub(crate) fn dawdle(rounds: u32, states: &mut [u32]) {
    let i = global_id().x;
    let mut state = states[i];
    for _ in 0..rounds {
        state = (state ^ (state >> 7)).wrapping_mul(747_796_405).wrapping_add(1);
    }
    states[i] = state;
}

#[kernel]
fn saxpy(a: f32, x: &[f32], y: &mut [f32]) {
    let i = global_id().x;
    y[i] += a * x[i];
}

#[kernel]
fn gelu(x: &[f32], y: &mut [f32]) {
    let i = global_id().x;
    let v = x[i];
    y[i] = 0.5 * v * (1.0 + (0.797_884_6 * (v + 0.044_715 * v * v * v)).tanh());
}

/// Each block of 256 threads adds up its own elements, as a tree.
#[kernel]
fn sum(x: &[f32], sums: &mut [f32]) {
    let mut partial = shared::<f32, 256>();
    let t = local_id().x;
    partial[t] = x[global_id().x];
    barrier();
    for step in 0..8 {
        let half = 128 >> step;
        if t < half {
            partial[t] += partial[t + half];
        }
        barrier();
    }
    if t == 0 {
        sums[block_id().x] = partial[0];
    }
}

/// A block of 256 threads for each row.
#[kernel]
fn softmax(width: usize, x: &[f32], y: &mut [f32]) {
    let mut partial = shared::<f32, 256>();
    let t = local_id().x;
    let row = block_id().x * width;

    let mut most = f32::MIN;
    for i in (t..width).step_by(256) {
        most = most.max(x[row + i]);
    }
    partial[t] = most;
    barrier();
    for step in 0..8 {
        let half = 128 >> step;
        if t < half {
            partial[t] = partial[t].max(partial[t + half]);
        }
        barrier();
    }
    most = partial[0];
    barrier();

    let mut total = 0.0;
    for i in (t..width).step_by(256) {
        total += (x[row + i] - most).exp();
    }
    partial[t] = total;
    barrier();
    for step in 0..8 {
        let half = 128 >> step;
        if t < half {
            partial[t] += partial[t + half];
        }
        barrier();
    }

    let scale = 1.0 / partial[0];
    for i in (t..width).step_by(256) {
        y[row + i] = (x[row + i] - most).exp() * scale;
    }
}

/// The mean of five points, inside the border of a square.
#[kernel]
fn stencil(side: usize, a: &[f32], b: &mut [f32]) {
    let x = global_id().x;
    let y = global_id().y;
    if x > 0 && y > 0 && x + 1 < side && y + 1 < side {
        let i = y * side + x;
        b[i] = 0.2 * (a[i] + a[i - 1] + a[i + 1] + a[i - side] + a[i + side]);
    }
}

/// The product of square matrices, through 16×16 tiles in shared memory.
#[kernel]
fn matmul(side: usize, a: &[f32], b: &[f32], c: &mut [f32]) {
    let mut a_tile = shared::<f32, 256>();
    let mut b_tile = shared::<f32, 256>();
    let x = local_id().x;
    let y = local_id().y;
    let column = global_id().x;
    let row = global_id().y;
    let mut total = 0.0;
    for tile in 0..side / 16 {
        a_tile[y * 16 + x] = a[row * side + tile * 16 + x];
        b_tile[y * 16 + x] = b[(tile * 16 + y) * side + column];
        barrier();
        for k in 0..16 {
            total = a_tile[y * 16 + k].mul_add(b_tile[k * 16 + x], total);
        }
        barrier();
    }
    c[row * side + column] = total;
}

/// The steps, up to 256, that a point of a square picture takes to leave the Mandelbrot set's disc.
#[device_fn]
#[inline(always)]
pub(crate) fn escape_time(side: usize, column: usize, row: usize) -> u32 {
    let scale = 3.0 / side as f32;
    let (cx, cy) = (column as f32 * scale - 2.25, row as f32 * scale - 1.5);
    let (mut x, mut y, mut steps) = (0.0f32, 0.0f32, 0);
    while steps < 256 && x.mul_add(x, y * y) <= 4.0 {
        (x, y) = (x.mul_add(x, cx - y * y), (x + x).mul_add(y, cy));
        steps += 1;
    }
    steps
}

#[kernel]
fn mandelbrot(side: usize, picture: &mut [f32]) {
    let (column, row) = (global_id().x, global_id().y);
    picture[row * side + column] = escape_time(side, column, row) as f32;
}

/// Each block of 256 threads sorts 64 values a thread, from -2 to 2, into 256 bins of its own.
#[kernel]
fn histogram(x: &[f32], counts: &mut [f32]) {
    let mut bins = shared::<u32, 256>();
    let t = local_id().x;
    let first = block_id().x * 256 * 64;
    for i in 0..64 {
        let bin = ((x[first + i * 256 + t] + 2.0) * 64.0) as u32;
        atomic::add(&mut bins, bin.min(255) as usize, 1);
    }
    barrier();
    counts[global_id().x] = bins[t] as f32;
}

/// The pull on each of `n` bodies, which are given as x, y, z and mass.
#[kernel]
fn nbody(n: usize, bodies: &[f32], pulls: &mut [f32]) {
    let i = global_id().x;
    let (x, y, z) = (bodies[4 * i], bodies[4 * i + 1], bodies[4 * i + 2]);
    let (mut ax, mut ay, mut az) = (0.0f32, 0.0f32, 0.0f32);
    for j in 0..n {
        let (dx, dy, dz) = (bodies[4 * j] - x, bodies[4 * j + 1] - y, bodies[4 * j + 2] - z);
        let square = dx.mul_add(dx, dy.mul_add(dy, dz.mul_add(dz, 0.01)));
        let pull = bodies[4 * j + 3] / (square * square.sqrt());
        (ax, ay, az) = (dx.mul_add(pull, ax), dy.mul_add(pull, ay), dz.mul_add(pull, az));
    }
    pulls[3 * i] = ax;
    pulls[3 * i + 1] = ay;
    pulls[3 * i + 2] = az;
}
