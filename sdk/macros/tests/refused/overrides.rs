use millstream::prelude::*;

#[device_fn]
trait Activation {
    fn apply(x: f32) -> f32 {
        x
    }
}

struct Relu;

impl Activation for Relu {
    fn apply(x: f32) -> f32 {
        x.max(0.0)
    }
}

#[device_fn]
impl PartialEq for Relu {
    fn eq(&self, _: &Self) -> bool {
        true
    }

    fn ne(&self, _: &Self) -> bool {
        true
    }
}

#[derive(DeviceValue)]
enum Level {
    Low(u32),
    High(u32),
}

#[allow(non_snake_case)]
impl Level {
    fn Doubled(n: u32) -> Self {
        Self::High(2 * n)
    }
}

#[kernel]
fn misnamed(x: &mut [u32]) {
    let (Level::Low(n) | Level::High(n)) = Level::Doubled(x[0]);
    x[0] = n;
}

fn main() {}
