use millstream::prelude::*;

use super::{assert_same_bits, noise, on_both};

const TILE: usize = 16;

/// `c = a * b`, where `a` is `m` by `k` and `b` is `k` by `n`.
#[kernel]
fn matmul<T: Float>([m, k, n]: [usize; 3], a: &[T], b: &[T], #[out] c: &mut [T]) {
    let mut a_tile = shared::<[T; TILE], TILE>();
    let mut b_tile = shared::<[T; TILE], TILE>();
    let (x, y, column, row) = (local_id().x, local_id().y, global_id().x, global_id().y);
    let mut sum = T::ZERO;
    for start in (0..k).step_by(TILE) {
        a_tile[y][x] = if row < m && start + x < k { a[row * k + start + x] } else { T::ZERO };
        b_tile[y][x] =
            if start + y < k && column < n { b[(start + y) * n + column] } else { T::ZERO };
        barrier();
        for i in 0..TILE {
            sum += a_tile[y][i] * b_tile[i][x];
        }
        barrier();
    }
    if row < m && column < n {
        c[row * n + column] = sum;
    }
}

async fn agrees_with_plain_rust<T: Float>() {
    let [m, k, n] = [21, 37, 18];
    let [a, b] = [m * k, k * n]
        .map(|len| Vec::from_iter(noise(len, len as u64).into_iter().map(T::from_f32)));
    let c = on_both(async |stream| {
        let (a, b) = (stream.upload(&a).await?, stream.upload(&b).await?);
        let mut c = stream.zeros(m * n).await?;
        let blocks = [n.div_ceil(TILE), m.div_ceil(TILE)];
        stream.launch(matmul([m, k, n], &a, &b, &mut c).grid(blocks, [TILE, TILE]));
        stream.read(&c).await
    });
    let dot =
        |at: usize| (0..k).fold(T::ZERO, |sum, i| sum + a[at / n * k + i] * b[i * n + at % n]);
    assert_same_bits(&c.await, &Vec::from_iter((0..m * n).map(dot)));
}

#[tokio::test]
async fn a_tiled_matmul_gives_plain_rust_s_bits() {
    agrees_with_plain_rust::<f32>().await;
    agrees_with_plain_rust::<f16>().await;
}
