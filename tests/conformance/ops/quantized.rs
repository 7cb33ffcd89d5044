//! Weights of 8 and 4 bits.

use millstream::lang::tile::Factor;
use millstream::prelude::*;
use millstream::{DeviceOptions, MatrixArithmetic, Result, device_closure};
use millstream_ops::{MatmulOptions, dequantize, matmul_quantized, matmul_with, quantize};
use millstream_tests::{device, device_name};

use super::matrices::{assert_fails, bits, twin, uniform};

/// What a block of weights is rounded to.
fn rounded(block: &[f32], width: u32) -> Vec<f32> {
    if !block.iter().all(|weight| weight.abs() < 1e33) {
        return vec![f32::NAN; block.len()];
    }
    let extreme = block.iter().fold(0f32, |a, &b| if b.abs() > a.abs() { b } else { a });
    let least = -((1 << (width - 1)) as f32);
    let scale = bf16::from_f32(extreme / least).to_f32();
    let round = |weight: f32| (weight / scale).round_ties_even().clamp(least, -least - 1.0) * scale;
    block.iter().map(|&weight| if scale == 0.0 { 0.0 } else { round(weight) + 0.0 }).collect()
}

#[tokio::test]
async fn each_weight_becomes_the_nearest_multiple_of_its_block_s_scale() -> Result<()> {
    let (stream, n, k) = (device().await.stream(), 19, 300);
    let mut weights = uniform::<f32>(n * k, 1);
    weights[k..2 * k].fill(0.0);
    (weights[2 * k + 5], weights[2 * k + 70], weights[3 * k]) = (f32::NAN, f32::INFINITY, 1e30);
    weights[4 * k] = -1e33;
    let (from, mut to) = (stream.upload(weights.clone()).await?, stream.zeros::<f32>(n * k).await?);
    for width in [4, 8] {
        let quantized = quantize(&stream, from.matrix(n, k).t(), width).await?;
        assert_eq!((quantized.rows(), quantized.columns(), quantized.bits()), (k, n, width));
        dequantize(&stream, &quantized, to.matrix_mut(n, k).t()).await?;
        let blocks = weights.chunks(k).flat_map(|column| column.chunks(32));
        let expected: Vec<f32> = blocks.flat_map(|block| rounded(block, width)).collect();
        assert!(bits(&stream.read(&to).await?) == bits(&expected), "{width} bits differ");
    }
    Ok(())
}

#[tokio::test]
async fn every_integer_times_every_scale_is_rounded_to_the_nearest_bf16() -> Result<()> {
    let stream = device().await.stream();
    // Subnormal scales, those from 1 to 2, and some of the greatest.
    let scales = [0x0001, 0xbf80, 0x7200].into_iter().flat_map(|first| first..first + 128);
    let scales: Vec<f32> = scales.map(|bits| bf16::from_bits(bits).to_f32()).collect();
    for (width, half) in [(4, 8), (8, 128)] {
        // Each block starts with the least integer, which sets its scale.
        let integer =
            |at: i32| if at % 32 == 0 { -half } else { (at - at / 32) % (2 * half) - half };
        let column = |&scale: &f32| (0..288).map(move |at| integer(at) as f32 * scale + 0.0);
        let weights: Vec<f32> = scales.iter().flat_map(column).collect();
        let expected = Vec::from_iter(weights.iter().map(|&weight| bf16::from_f32(weight)));
        let (from, mut to) = (stream.upload(weights).await?, stream.zeros(expected.len()).await?);
        let quantized = quantize(&stream, from.matrix(scales.len(), 288).t(), width).await?;
        dequantize::<bf16>(&stream, &quantized, to.matrix_mut(scales.len(), 288).t()).await?;
        assert!(bits(&stream.read(&to).await?) == bits(&expected), "{width} bits differ");
    }
    Ok(())
}

#[tokio::test]
async fn a_product_has_the_bits_of_one_with_the_dequantised_weights() -> Result<()> {
    async fn check<T: Float + Factor<Sum = f32>>([m, n, k]: [usize; 3], width: u32) -> Result<()> {
        let stream = device().await.stream();
        let (a, mut b) = (
            stream.upload(uniform::<T>(m * k, 1)).await?,
            stream.upload(uniform::<T>(k * n, 2)).await?,
        );
        let quantized = quantize(&stream, b.matrix(k, n), width).await?;
        dequantize(&stream, &quantized, b.matrix_mut(k, n)).await?;

        let (bias, mut c) =
            (stream.upload(uniform(n, 3)).await?, stream.zeros::<f32>(m * n).await?);
        let epilogue = device_closure!(
            |sum: f32, row: usize, column: usize| sum * (3 * row + column + 1) as f32
        );
        let (a, options) = (a.matrix(m, k), MatmulOptions::new().bias(&bias).epilogue(epilogue));
        matmul_quantized(&stream, a, &quantized, c.matrix_mut(m, n), options).await?;
        let got = stream.read(&c).await?;
        matmul_with(&stream, a, b.matrix(k, n), c.matrix_mut(m, n), options).await?;
        assert!(bits(&got) == bits(&stream.read(&c).await?), "{m}×{n}×{k} at {width} bits differs");
        Ok(())
    }
    // A GPU picks each of its tiles for one of these.
    let units = device().await.info().units as usize;
    check::<bf16>([1, 64 * units, 552], 4).await?;
    check::<bf16>([128, 128 * units - 8, 40], 8).await?;
    check::<f16>([60, 64 * units, 64], 4).await?;
    check::<f32>([3, 21, 301], 8).await
}

#[tokio::test]
async fn a_product_has_the_same_bits_on_any_device_with_the_same_arithmetic() -> Result<()> {
    async fn product(device: &Device, width: u32) -> Result<Vec<u64>> {
        let (stream, [m, n, k]) = (device.stream(), [2, 70, 75]);
        let a = stream.upload(uniform::<bf16>(m * k, 1)).await?;
        let b = stream.upload(uniform::<bf16>(k * n, 2)).await?;
        let (b, mut c) =
            (quantize(&stream, b.matrix(k, n), width).await?, stream.zeros(m * n).await?);
        matmul_quantized(&stream, a.matrix(m, k), &b, c.matrix_mut(m, n), MatmulOptions::new())
            .await?;
        Ok(bits::<f32>(&stream.read(&c).await?))
    }
    for (arithmetic, width) in [(MatrixArithmetic::Fused, 8), (MatrixArithmetic::Hopper, 4)] {
        let options = DeviceOptions::new().no_cache().matrix_arithmetic(arithmetic);
        let device = Device::open_with(&device_name(), options).await?;
        assert!(product(&device, width).await? == product(&twin(&device).await?, width).await?);
    }
    Ok(())
}

#[tokio::test]
async fn wrong_sizes_and_options_are_refused_with_the_cause() -> Result<()> {
    let (stream, invalid) = (device().await.stream(), ErrorKind::InvalidArgument);
    let (x, mut y) = (stream.zeros::<f32>(24).await?, stream.zeros::<f32>(24).await?);
    assert_fails(quantize(&stream, x.matrix(4, 6), 3).await, invalid, "8 or 4 bits, not 3");
    assert_fails(quantize(&stream, x.matrix(5, 5), 4).await, invalid, "needs 25 elements");
    let (b, plain) = (quantize(&stream, x.matrix(4, 6), 4).await?, MatmulOptions::new());
    assert_fails(dequantize(&stream, &b, y.matrix_mut(6, 4)).await, invalid, "into a 6×4 one");
    for (k, options, message) in
        [(5, plain, "times a 4×6 one"), (4, plain.batch(2), "a batch of 2")]
    {
        let outcome = matmul_quantized(&stream, x.matrix(2, k), &b, y.matrix_mut(2, 6), options);
        assert_fails(outcome.await, invalid, message);
    }
    let empty = quantize(&stream, x.matrix(0, 6), 8).await?;
    matmul_quantized(&stream, x.matrix(0, 0), &empty, y.matrix_mut(0, 6), plain).await?;
    stream.sync().await
}
