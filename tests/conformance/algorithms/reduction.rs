use millstream::prelude::*;

use super::{assert_same_bits, noise, on_both};

const THREADS: usize = 128;

#[kernel]
fn sum_blocks(x: &[f32], #[out] sums: &mut [f32]) {
    let mut partial = shared::<f32, THREADS>();
    let t = local_id().x;
    for i in (global_id().x..x.len()).step_by(grid_dim().x * THREADS) {
        partial[t] += x[i];
    }
    let mut width = THREADS / 2;
    while width > 0 {
        barrier();
        if t < width {
            partial[t] += partial[t + width];
        }
        width /= 2;
    }
    if t == 0 {
        sums[block_id().x] = partial[0];
    }
}

/// The same sums, added in the same order.
fn plain(x: &[f32], blocks: usize) -> Vec<f32> {
    let mut threads = vec![0.0; blocks * THREADS];
    for (i, value) in x.iter().enumerate() {
        threads[i % (blocks * THREADS)] += value;
    }
    let fold = |block: &[f32]| {
        let mut block = block.to_vec();
        while block.len() > 1 {
            let upper = block.split_off(block.len() / 2);
            block.iter_mut().zip(upper).for_each(|(lower, upper)| *lower += upper);
        }
        block[0]
    };
    threads.chunks(THREADS).map(fold).collect()
}

#[tokio::test]
async fn a_tree_reduction_gives_plain_rust_s_bits() {
    let x = noise(5003, 1);
    let total = on_both(async |stream| {
        let x = stream.upload(&x).await?;
        let (mut sums, mut total) = (stream.zeros(6).await?, stream.zeros(1).await?);
        stream.launch(sum_blocks(&x, &mut sums).grid(6, THREADS));
        stream.launch(sum_blocks(&sums, &mut total).grid(1, THREADS));
        stream.read(&total).await
    });
    assert_same_bits(&total.await, &plain(&plain(&x, 6), 1));
}
