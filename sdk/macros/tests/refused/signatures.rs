use millstream::prelude::*;

#[kernel]
fn returns(x: &[f32]) -> f32 {
    x[0]
}

#[kernel]
fn reference(total: &mut f32) {
    *total += 1.0;
}

#[kernel]
fn misplaced(#[out] x: &[f32]) {}

#[device_fn]
struct Annotated;

#[device_fn]
impl std::ops::Index<usize> for Annotated {
    type Output = u32;

    fn index(&self, _: usize) -> &u32 {
        &0
    }
}

fn main() {}
