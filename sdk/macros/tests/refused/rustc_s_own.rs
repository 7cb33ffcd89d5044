use millstream::prelude::*;

#[kernel]
fn mismatched(x: &[f32], y: &mut [u32]) {
    y[0] = x[0];
}

#[kernel]
fn read_only(x: &[f32]) {
    x[0] = 1.0;
}

fn main() {}
