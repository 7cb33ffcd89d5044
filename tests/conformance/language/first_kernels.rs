//! Kernels as someone who comes from CUDA or from plain Rust first writes them.

use std::cmp::min;
use std::f32::consts::PI;

use millstream::prelude::*;

use super::{each, stream};

#[tokio::test]
async fn a_tiled_transpose_with_cuda_s_index_arithmetic_works() {
    const TILE: usize = 8;

    #[kernel]
    fn transpose(input: &[f32], output: &mut [f32], width: u32, height: u32) {
        let mut tile = shared::<[f32; TILE + 1], TILE>();
        let (tx, ty) = (local_id().x, local_id().y);
        let x = (block_id().x * block_dim().x + tx) as u32;
        let y = (block_id().y * block_dim().y + ty) as u32;
        if x < width && y < height {
            tile[ty][tx] = input[(y * width + x) as usize];
        }
        barrier();
        let (x, y) = (block_id().y * TILE + tx, block_id().x * TILE + ty);
        if x < height as usize && y < width as usize {
            output[y * height as usize + x] = tile[tx][ty];
        }
    }

    let stream = stream().await;
    let input = stream.upload(Vec::from_iter((0..90).map(|n| n as f32))).await.unwrap();
    let mut output = stream.zeros(90).await.unwrap();
    stream.launch(transpose(&input, &mut output, 10, 9).grid([2, 2], [TILE, TILE]));
    let expected = Vec::from_iter((0..90).map(|n| (n % 9 * 10 + n / 9) as f32));
    assert_eq!(stream.read(&output).await.unwrap(), expected);
}

#[tokio::test]
async fn a_block_s_maximum_by_halving_and_shuffles_works() {
    #[kernel]
    fn largest(x: &[i32], out: &mut [i32]) {
        let mut best = shared::<i32, 128>();
        let tid = local_id().x;
        best[tid] = x.get(global_id().x).copied().unwrap_or(i32::MIN);
        barrier();
        let mut stride = block_dim().x / 2;
        while stride >= 32 {
            if tid < stride {
                best[tid] = best[tid].max(best[tid + stride]);
            }
            barrier();
            stride >>= 1;
        }
        if tid < 32 {
            let mut own = best[tid];
            for offset in [16, 8, 4, 2, 1] {
                own = own.max(warp::shuffle_down(own, offset));
            }
            if tid == 0 {
                atomic::max(out, 0, own);
            }
        }
    }

    let stream = stream().await;
    let x = stream.upload(Vec::from_iter((0..300).map(|n| n * 7 % 293))).await.unwrap();
    let mut out = stream.zeros(1).await.unwrap();
    stream.launch(largest(&x, &mut out).grid(3, 128));
    assert_eq!(stream.read(&out).await.unwrap(), [292]);
}

#[tokio::test]
async fn a_game_of_life_over_signed_offsets_works() {
    each!(|cells: [[u8; 3]; 3]| -> u8 {
        let mut neighbours = 0;
        for dy in -1..=1 {
            for dx in -1i32..=1 {
                if (dx, dy) == (0, 0) {
                    continue;
                }
                neighbours += cells[(3 + dy) as usize % 3][dx.rem_euclid(3) as usize];
            }
        }
        match (cells[0][0], neighbours) {
            (1, 2..=3) | (0, 3) => 1,
            _ => 0,
        }
    })
    .agrees_on([[[0, 1, 0], [1, 1, 0], [0; 3]], [[1; 3]; 3]])
    .await;
}

#[tokio::test]
async fn a_median_by_insertion_sort_and_a_binary_search_work() {
    each!(|window: [u16; 9]| -> [usize; 2] {
        let mut sorted = window;
        for i in 1..sorted.len() {
            let mut j = i;
            while j > 0 && sorted[j - 1] > sorted[j] {
                sorted.swap(j - 1, j);
                j -= 1;
            }
        }
        let (mut low, mut high) = (0, sorted.len());
        while low < high {
            let mid = (low + high) / 2;
            if sorted[mid] < window[0] { low = mid + 1 } else { high = mid }
        }
        [sorted[4].into(), min(low, 7)]
    })
    .agrees_on([[5, 9, 1, 7, 3, 8, 2, 6, 4], [9, 8, 7, 6, 5, 4, 3, 2, 1]])
    .await;
}

#[tokio::test]
async fn a_monte_carlo_estimate_with_a_generator_works() {
    struct Rng {
        state: u64,
    }

    #[device_fn]
    impl Rng {
        fn new(seed: u64) -> Rng {
            Rng { state: seed.wrapping_mul(0x9E37_79B9_7F4A_7C15) | 1 }
        }

        fn next(&mut self) -> f32 {
            self.state ^= self.state << 13;
            self.state ^= self.state >> 7;
            self.state ^= self.state << 17;
            (self.state >> 40) as f32 / (1 << 24) as f32
        }
    }

    each!(|seed: u64| -> f32 {
        let (mut rng, mut hits) = (Rng::new(seed), 0);
        for _ in 0..100 {
            let (x, y) = (rng.next(), rng.next());
            hits += (x.powi(2) + y.powi(2) <= 1.0) as u32;
        }
        (4.0 * hits as f32 / 100.0 - PI).abs()
    })
    .agrees_on(0..40)
    .await;
}

#[tokio::test]
async fn an_argmax_that_starts_from_none_works() {
    each!(|row: [f32; 5]| -> i32 {
        let mut best: Option<(usize, f32)> = None;
        for (i, &value) in row.iter().enumerate() {
            match best {
                Some((_, most)) if most >= value => {}
                _ => best = Some((i, value)),
            }
        }
        if let Some((i, _)) = best { i as i32 } else { -1 }
    })
    .agrees_on([[1.0, 5.0, 2.0, 5.0, 0.0]])
    .await;
}

#[tokio::test]
async fn a_row_s_normalisation_through_subslices_works() {
    each!(|row: [f32; 4]| -> [f32; 4] {
        let mean = row.iter().sum::<f32>() / row.len() as f32;
        let mut variance = 0.0;
        for x in &row {
            variance += (x - mean) * (x - mean);
        }
        let mut out = [0.0; 4];
        for (out, x) in out.iter_mut().zip(&row[..]) {
            *out = (x - mean) / (variance / 4.0 + 1e-5f32).sqrt();
        }
        out
    })
    .agrees_on([[1.0, 2.0, 4.0, 8.0]])
    .await;
}

#[tokio::test]
async fn a_slice_s_least_and_greatest_work() {
    each!(|row: [i32; 4]| -> [i32; 4] {
        let most = *row.iter().max().unwrap();
        let least = row.iter().copied().min().unwrap_or(0);
        let none = row[..0].iter().max().copied().unwrap_or(-1);
        [most, least, none, row.into_iter().skip(2).max().unwrap_or(0)]
    })
    .agrees_on([[3, 9, -4, 2], [-5; 4]])
    .await;
}

#[tokio::test]
async fn a_ray_meets_a_sphere_through_operators_of_a_vector() {
    #[derive(Clone, Copy, Default, DeviceValue)]
    struct Vec3(f32, f32, f32);

    #[device_fn]
    impl std::ops::Sub for Vec3 {
        type Output = Vec3;

        fn sub(self, other: Vec3) -> Vec3 {
            Vec3(self.0 - other.0, self.1 - other.1, self.2 - other.2)
        }
    }

    #[device_fn]
    impl Vec3 {
        const FORWARD: Self = Self(0.0, 0.0, 1.0);

        fn dot(&self, other: &Self) -> f32 {
            self.0 * other.0 + self.1 * other.1 + self.2 * other.2
        }
    }

    #[device_fn]
    fn hit(centre: Vec3) -> Option<f32> {
        let to = centre - Vec3::default();
        let along = to.dot(&Vec3::FORWARD);
        let square = 1.0 - to.dot(&to) + along * along;
        if square < 0.0 {
            return None;
        }
        Some(along - square.sqrt())
    }

    each!(|x: f32| -> f32 { hit(Vec3(x, 0.0, 5.0)).unwrap_or(f32::INFINITY) })
        .agrees_on([0.5, 2.0])
        .await;
}

#[tokio::test]
async fn a_letter_count_in_shared_memory_works() {
    #[kernel]
    fn letters(text: &[u8], counts: &mut [u32]) {
        let mut own = shared::<u32, 26>();
        let mut i = global_id().x;
        while i < text.len() {
            if let letter @ b'a'..=b'z' = text[i] {
                atomic::add(&mut own, usize::from(letter - b'a'), 1);
            }
            i += block_dim().x * grid_dim().x;
        }
        barrier();
        if local_id().x < own.len() {
            atomic::add(counts, local_id().x, own[local_id().x]);
        }
    }

    let stream = stream().await;
    let text = stream.upload(b"a bad cab! ".repeat(20)).await.unwrap();
    let mut counts = stream.zeros(26).await.unwrap();
    stream.launch(letters(&text, &mut counts).grid(2, 32));
    assert_eq!(stream.read(&counts).await.unwrap()[..5], [60, 40, 20, 20, 0]);
}
