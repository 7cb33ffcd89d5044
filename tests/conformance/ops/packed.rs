//! Weights that are laid out for their device.

use millstream::lang::tile::Factor;
use millstream::prelude::*;
use millstream::{Result, device_closure};
use millstream_ops::{MatmulOptions, matmul_packed, matmul_with, pack};
use millstream_tests::device;

use super::matrices::{assert_fails, bits, uniform};

#[tokio::test]
async fn a_product_has_the_bits_of_one_with_the_weights_that_were_packed() -> Result<()> {
    async fn check<T: Float + Factor<Sum = f32>>(
        [m, n, k]: [usize; 3],
        turned: bool,
    ) -> Result<()> {
        let stream = device().await.stream();
        let a = stream.upload(uniform::<T>(m * k, 1)).await?;
        let b = stream.upload(uniform::<T>(k * n, 2)).await?;
        let (a, b) = (a.matrix(m, k), if turned { b.matrix(n, k).t() } else { b.matrix(k, n) });
        let packed = pack(&stream, b).await?;
        assert_eq!([packed.rows(), packed.columns()], [k, n]);

        let (bias, mut c) =
            (stream.upload(uniform(n, 3)).await?, stream.zeros::<f32>(m * n).await?);
        let epilogue = device_closure!(
            |sum: f32, row: usize, column: usize| sum * (3 * row + column + 1) as f32
        );
        let options = MatmulOptions::new().bias(&bias).epilogue(epilogue);
        matmul_packed(&stream, a, &packed, c.matrix_mut(m, n), options).await?;
        let got = stream.read(&c).await?;
        matmul_with(&stream, a, b, c.matrix_mut(m, n), options).await?;
        assert!(bits(&got) == bits(&stream.read(&c).await?), "{m}×{n}×{k} differs");
        Ok(())
    }
    let units = device().await.info().units as usize;
    check::<bf16>([1, 131, 203], true).await?;
    check::<bf16>([7, 131, 203], true).await?;
    check::<f32>([127, 64 * units - 5, 150], false).await
}

#[tokio::test]
async fn wrong_sizes_and_options_are_refused_and_empty_products_work() -> Result<()> {
    let (stream, invalid) = (device().await.stream(), ErrorKind::InvalidArgument);
    let (x, mut y) = (stream.zeros::<f32>(24).await?, stream.upload([1f32; 12]).await?);
    assert_fails(pack(&stream, x.matrix(5, 5)).await, invalid, "needs 25 elements");
    let (b, plain) = (pack(&stream, x.matrix(4, 6)).await?, MatmulOptions::new());
    for (k, options, message) in
        [(5, plain, "times a 4×6 one"), (4, plain.batch(2), "a batch of 2")]
    {
        let outcome = matmul_packed(&stream, x.matrix(2, k), &b, y.matrix_mut(2, 6), options);
        assert_fails(outcome.await, invalid, message);
    }
    for [m, n, k] in [[0, 6, 4], [2, 0, 4], [2, 6, 0]] {
        let b = pack(&stream, x.matrix(k, n)).await?;
        matmul_packed(&stream, x.matrix(m, k), &b, y.matrix_mut(m, n), plain).await?;
    }
    assert_eq!(stream.read(&y).await?, [0.0; 12]);
    Ok(())
}
