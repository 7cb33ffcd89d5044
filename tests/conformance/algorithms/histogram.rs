use millstream::prelude::*;

use super::{assert_same_bits, noise, on_both};

#[kernel]
fn histogram(pixels: &[[u8; 4]], counts: &mut [u32]) {
    let mut own = shared::<u32, 256>();
    for i in (global_id().x..pixels.len()).step_by(grid_dim().x * block_dim().x) {
        atomic::add(&mut own, brightness(pixels[i]), 1);
    }
    barrier();
    for bin in (local_id().x..own.len()).step_by(block_dim().x) {
        atomic::add(counts, bin, own[bin]);
    }
}

#[device_fn]
fn brightness([red, green, blue, _]: [u8; 4]) -> usize {
    (77 * usize::from(red) + 150 * usize::from(green) + 29 * usize::from(blue)) >> 8
}

#[tokio::test]
async fn a_histogram_counts_every_pixel() {
    let bytes =
        Vec::from_iter(noise(4 * 6007, 5).iter().map(|value| (value * 128.0 + 128.0) as u8));
    let (pixels, _) = bytes.as_chunks::<4>();
    let counts = on_both(async |stream| {
        let (pixels, mut counts) = (stream.upload(pixels).await?, stream.zeros(256).await?);
        stream.launch(histogram(&pixels, &mut counts).grid(5, 100));
        stream.read(&counts).await
    });
    let mut expected = [0; 256];
    pixels.iter().for_each(|&pixel| expected[brightness(pixel)] += 1);
    assert_same_bits(&counts.await, &expected);
}
