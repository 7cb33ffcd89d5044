use millstream::prelude::*;

use super::{noise, on_both};

/// One warp takes each row.
#[kernel]
fn softmax(width: usize, x: &[f32], #[out] y: &mut [f32]) {
    let start = global_id().x / 32 * width;
    let (row, out) = (&x[start..start + width], &mut y[start..start + width]);
    let mut greatest = f32::NEG_INFINITY;
    for &value in row.iter().skip(lane_id()).step_by(32) {
        greatest = greatest.max(value);
    }
    let (greatest, mut sum) = (warp::max(greatest), 0.0);
    for i in (lane_id()..width).step_by(32) {
        out[i] = (row[i] - greatest).exp();
        sum += out[i];
    }
    let sum = warp::sum(sum);
    for i in (lane_id()..width).step_by(32) {
        out[i] /= sum;
    }
}

#[tokio::test]
async fn softmax_gives_the_same_bits_everywhere() {
    let (rows, width) = (13, 150);
    let x = Vec::from_iter(noise(rows * width, 4).iter().map(|value| 500.0 + value * 8.0));
    let y = on_both(async |stream| {
        let (input, mut y) = (stream.upload(&x).await?, stream.zeros(x.len()).await?);
        stream.launch(softmax(width, &input, &mut y).over(rows * 32));
        stream.read(&y).await
    });
    for (found, row) in y.await.chunks(width).zip(x.chunks(width)) {
        let powers = Vec::from_iter(row.iter().map(|&value| f64::from(value).exp()));
        let sum: f64 = powers.iter().sum();
        for (&found, power) in found.iter().zip(powers) {
            assert!((f64::from(found) * sum / power - 1.0).abs() < 1e-6);
        }
    }
}
