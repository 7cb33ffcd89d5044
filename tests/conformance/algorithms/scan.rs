use millstream::lang::Number;
use millstream::prelude::*;

use super::{assert_same_bits, noise, on_both};

const THREADS: usize = 128;

/// The sum of `value` over this thread and those before it in the block.
#[device_fn]
fn block_scan<T: Number>(value: T) -> T {
    let mut totals = shared::<T, { THREADS / 32 }>();
    let (own, mut sum) = (local_id().x / 32, warp::scan_sum(value));
    if lane_id() == 31 {
        totals[own] = sum;
    }
    barrier();
    for &total in &totals[..own] {
        sum += total;
    }
    sum
}

#[kernel]
fn scan_blocks<T: Number>(x: &mut [T], #[out] totals: &mut [T]) {
    let i = global_id().x;
    let sum = block_scan(if i < x.len() { x[i] } else { T::ZERO });
    if i < x.len() {
        x[i] = sum;
    }
    if local_id().x == THREADS - 1 {
        totals[block_id().x] = sum;
    }
}

#[kernel]
fn add_earlier_blocks<T: Number>(totals: &[T], x: &mut [T]) {
    let i = global_id().x;
    if let Some(earlier) = (i / THREADS).checked_sub(1) {
        x[i] += totals[earlier];
    }
}

async fn scan<T: Number>(x: &[T]) -> Vec<T> {
    let (len, blocks) = (x.len(), x.len().div_ceil(THREADS));
    on_both(async |stream| {
        let mut x = stream.upload(x).await?;
        let (mut totals, mut total) = (stream.zeros(blocks).await?, stream.zeros(1).await?);
        stream.launch(scan_blocks(&mut x, &mut totals).grid(blocks, THREADS));
        stream.launch(scan_blocks(&mut totals, &mut total).grid(1, THREADS));
        stream.launch(add_earlier_blocks(&totals, &mut x).over(len));
        stream.read(&x).await
    })
    .await
}

fn running_sums<T: Number>(x: &[T]) -> Vec<T> {
    let mut sum = T::ZERO;
    Vec::from_iter(x.iter().map(|&value| {
        sum += value;
        sum
    }))
}

#[tokio::test]
async fn a_scan_of_integers_is_plain_rust_s() {
    let x = Vec::from_iter(noise(3001, 2).iter().map(|value| (value * 1e12) as i64));
    assert_same_bits(&scan(&x).await, &running_sums(&x));
}

#[tokio::test]
async fn a_scan_of_floats_rounds_alike_everywhere() {
    let x = noise(3001, 3);
    let exact = running_sums(&Vec::from_iter(x.iter().map(|&value| f64::from(value))));
    for (found, exact) in scan(&x).await.into_iter().zip(exact) {
        assert!((f64::from(found) - exact).abs() < 1e-4, "{found} is not {exact}");
    }
}
