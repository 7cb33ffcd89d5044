//! Stores and atomics that a device makes many at a time must act as if each thread made its own.

use millstream::DeviceKind;
use millstream::prelude::*;
use millstream_tests::device;

/// Enough threads that a CPU's workers run side by side for a while.
fn many(device: &Device) -> usize {
    if device.info().kind == DeviceKind::Check { 2_001 } else { 1_000_001 }
}

#[device_fn]
fn scramble(i: usize) -> u32 {
    (i as u32).wrapping_mul(2_654_435_761).rotate_left(13)
}

#[kernel]
fn tally(counts: &mut [u32], least: &mut [f32], seen: &mut [u64]) {
    let value = scramble(global_id().x);
    atomic::add(counts, value as usize % counts.len(), value >> 28);
    atomic::min(least, value as usize % least.len(), value as f32);
    atomic::xor(seen, value as usize % seen.len(), u64::from(value) << 20);
}

#[tokio::test]
async fn atomics_add_to_what_was_there_in_a_slice_of_any_length() {
    let device = device().await;
    let (stream, n) = (device.stream(), many(&device));
    for bins in [1, 255, 4096, 4097] {
        let (mut counts, mut least, mut seen) =
            (vec![7u32; bins], vec![1e7f32; bins], vec![1; bins]);
        let (mut a, mut b) =
            (stream.upload(&counts).await.unwrap(), stream.upload(&least).await.unwrap());
        let mut c = stream.upload(&seen).await.unwrap();
        stream.launch(tally(&mut a, &mut b, &mut c).over(n));
        for value in (0..n).map(scramble) {
            let bin = value as usize % bins;
            counts[bin] += value >> 28;
            least[bin] = least[bin].min(value as f32);
            seen[bin] ^= u64::from(value) << 20;
        }
        assert_eq!(stream.read(&a).await.unwrap(), counts);
        assert_eq!(stream.read(&b).await.unwrap(), least);
        assert_eq!(stream.read(&c).await.unwrap(), seen);
    }
}

/// Every third thread claims a stretch of each counter.
#[kernel]
fn claim(whole: &mut [u32], float: &mut [f32], starts: &mut [[u32; 2]]) {
    let i = global_id().x;
    if i.is_multiple_of(3) {
        let size = 1 + i as u32 % 5;
        starts[i / 3] = [atomic::add(whole, 0, size), atomic::add(float, 0, size as f32) as u32];
    }
}

#[tokio::test]
async fn threads_that_add_to_one_counter_each_see_a_different_sum() {
    let device = device().await;
    let (stream, n) = (device.stream(), many(&device));
    let (mut whole, mut float) = (stream.zeros(1).await.unwrap(), stream.zeros(1).await.unwrap());
    let mut starts = stream.zeros(n.div_ceil(3)).await.unwrap();
    stream.launch(claim(&mut whole, &mut float, &mut starts).over(n));
    let starts = stream.read(&starts).await.unwrap();
    let totals =
        [stream.read(&whole).await.unwrap()[0], stream.read(&float).await.unwrap()[0] as u32];
    for (counter, total) in totals.into_iter().enumerate() {
        let mut stretches: Vec<(u32, u32)> =
            (0..).zip(&starts).map(|(k, start)| (start[counter], 1 + 3 * k % 5)).collect();
        stretches.sort_unstable();
        let end = stretches.iter().try_fold(0, |end, &(at, size)| (at == end).then_some(at + size));
        assert_eq!(end, Some(total), "counter {counter}");
    }
}

#[kernel]
fn add_ones(total: &mut [f32]) {
    atomic::add(total, 0, 1.0);
}

#[tokio::test]
async fn a_float_sum_is_rounded_after_each_thread() {
    let stream = device().await.stream();
    let mut total = stream.upload([16_777_206f32]).await.unwrap();
    stream.launch(add_ones(&mut total).over(1000));
    assert_eq!(stream.read(&total).await.unwrap(), [16_777_216.0]);
}

#[kernel]
fn speckle(pitch: usize, pixels: &mut [[u8; 3]]) {
    let i = global_id().y * pitch + global_id().x;
    if scramble(i) & 1 == 1 {
        pixels[i] = [1, 2, i as u8];
    }
}

/// With a pitch of 0, 32 rows lie on top of each other, and each has one byte of every warp's.
#[kernel]
fn interleave(pitch: usize, bytes: &mut [u8]) {
    let (x, y) = (global_id().x, global_id().y);
    if x % 32 == y {
        bytes[y * pitch + x] += 1;
    }
}

#[tokio::test]
async fn a_store_by_some_lanes_leaves_the_others_elements_alone() {
    let device = device().await;
    let (stream, n) = (device.stream(), many(&device));
    for (width, pitch) in [(300, 300), (300, 301), (33, 33)] {
        let height = n / pitch;
        let mut pixels = stream.upload(vec![[9; 3]; n]).await.unwrap();
        stream.launch(speckle(pitch, &mut pixels).over([width, height]));
        let is_set = |i: usize| i % pitch < width && i / pitch < height && scramble(i) & 1 == 1;
        let expected = |i: usize| if is_set(i) { [1, 2, i as u8] } else { [9; 3] };
        let found = stream.read(&pixels).await.unwrap();
        assert_eq!((0..n).find(|&i| found[i] != expected(i)), None, "{width} of {pitch}");
    }
    let (width, launches) =
        if device.info().kind == DeviceKind::Check { (64, 2) } else { (16_384, 250) };
    let mut bytes = stream.zeros(width).await.unwrap();
    for _ in 0..launches {
        stream.launch(interleave(0, &mut bytes).over([width, 32]));
    }
    assert_eq!(stream.read(&bytes).await.unwrap().iter().position(|&byte| byte != launches), None);
}

#[kernel]
fn running_sums(width: u32, x: &[u16], y: &mut [u16]) {
    let (row, mut total) = (global_id().x as u32 * width, 0u16);
    for k in 0..width {
        total = total.wrapping_add(x[(row + k) as usize]);
        y[(row + k) as usize] ^= total;
    }
}

#[tokio::test]
async fn threads_that_walk_their_own_rows_do_every_round_and_fail_at_the_end_of_the_slice() {
    let stream = device().await.stream();
    for width in [5, 8, 15, 16, 23, 24, 40] {
        let host: Vec<u16> = (0..70 * width).map(|i| scramble(i) as u16).collect();
        let (x, mut y) = (stream.upload(&host).await.unwrap(), stream.upload(&host).await.unwrap());
        stream.launch(running_sums(width as u32, &x, &mut y).over(70));
        let total = |i: usize| host[i - i % width..=i].iter().fold(0u16, |a, &b| a.wrapping_add(b));
        let expected: Vec<u16> = (0..host.len()).map(|i| host[i] ^ total(i)).collect();
        assert_eq!(stream.read(&y).await.unwrap(), expected, "{width}");

        let short = 64 * width - 1;
        let call = running_sums(width as u32, &x, y.slice_mut(..short)).over(64);
        let error = stream.launch(call).await.unwrap_err().to_string();
        assert!(
            error.contains(&format!("the len is {short} but the index is {short} ")),
            "{error}"
        );
        let past = stream.read(y.slice(short..)).await.unwrap();
        assert_eq!(past, expected[short..], "{width}");
    }
}

#[kernel]
fn scatter_bits(#[out] y: &mut [[u32; 2]]) {
    let i = global_id().x;
    y[i] = [scramble(i), i as u32];
}

#[tokio::test]
async fn an_output_too_large_for_the_caches_is_whole_wherever_it_starts() {
    let device = device().await;
    let (stream, n) = (device.stream(), 5 * many(&device));
    for skipped in [0, 3] {
        let mut y = stream.zeros(n + 9).await.unwrap();
        stream.launch(scatter_bits(y.slice_mut(skipped..)).over(n));
        let expected = |i: usize| match i.checked_sub(skipped) {
            Some(i) if i < n => [scramble(i), i as u32],
            _ => [0; 2],
        };
        let found = stream.read(&y).await.unwrap();
        assert_eq!((0..n + 9).find(|&i| found[i] != expected(i)), None);
    }
}
