use millstream::prelude::*;

use super::{assert_same_bits, noise, on_both};

const TILE: usize = 64;
const SOFTENING: f32 = 0.01;

/// A place, then a mass.
type Body = [f32; 4];

#[device_fn]
fn attract(acceleration: &mut [f32; 3], own: Body, [x, y, z, mass]: Body) {
    let towards = [x - own[0], y - own[1], z - own[2]];
    let squared = towards[0].powi(2) + towards[1].powi(2) + towards[2].powi(2) + SOFTENING;
    let strength = mass.abs() / (squared * squared.sqrt());
    for (total, part) in acceleration.iter_mut().zip(towards) {
        *total = part.mul_add(strength, *total);
    }
}

#[kernel]
fn accelerate(bodies: &[Body], #[out] accelerations: &mut [[f32; 3]]) {
    let mut tile = shared::<Body, TILE>();
    let (i, t) = (global_id().x, local_id().x);
    let (own, mut total) = (bodies[i.min(bodies.len() - 1)], [0.0; 3]);
    for chunk in bodies.chunks(TILE) {
        if let Some(&body) = chunk.get(t) {
            tile[t] = body;
        }
        barrier();
        for &other in &tile[..chunk.len()] {
            attract(&mut total, own, other);
        }
        barrier();
    }
    if i < bodies.len() {
        accelerations[i] = total;
    }
}

#[tokio::test]
async fn n_body_forces_have_plain_rust_s_bits() {
    let numbers = noise(4 * 150, 7);
    let (bodies, _) = numbers.as_chunks::<4>();
    let found = on_both(async |stream| {
        let (input, mut out) = (stream.upload(bodies).await?, stream.zeros(bodies.len()).await?);
        stream.launch(accelerate(&input, &mut out).grid(bodies.len().div_ceil(TILE), TILE));
        stream.read(&out).await
    });
    let expected = bodies.iter().map(|&own| {
        let mut total = [0.0; 3];
        bodies.iter().for_each(|&other| attract(&mut total, own, other));
        total
    });
    assert_same_bits(&found.await, &Vec::from_iter(expected));
}
