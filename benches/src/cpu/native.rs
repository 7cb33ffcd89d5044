//! Peers in plain Rust, on rayon's pool, compiled for the vector units of the CPU that runs them.

use rayon::prelude::*;

use crate::harness::Goal;
use crate::kernels::{Data, escape_time};

/// A peer's name, Millstream's target against it if there is one, and its code.
pub(super) type Native = (&'static str, Option<Goal>, fn(&Data, &mut [f32]));

pub(super) fn peer_for(problem: &str) -> Option<Native> {
    match problem {
        "saxpy" => Some(("rayon", Some(Goal::AtMost(1.05)), saxpy)),
        "stencil" => Some(("rayon", Some(Goal::AtMost(1.05)), stencil)),
        // These don't follow the kernel's algorithm, which is a GPU's, but do the job as a CPU would.
        "sum" => Some(("rayon", None, sum)),
        "softmax" => Some(("rayon", None, softmax)),
        "histogram" => Some(("rayon", None, histogram)),
        "mandelbrot" => Some(("rayon", Some(Goal::AtMost(0.25)), mandelbrot)),
        #[cfg(target_arch = "x86_64")]
        "matmul" if is_x86_feature_detected!("fma") => {
            Some(("intrinsics", Some(Goal::AtMost(2.0)), tiled::matmul))
        }
        _ => None,
    }
}

/// Runs `work`, which must be inlined, with the features that `target-cpu=native` would give it.
#[inline(always)]
pub(crate) fn natively(work: impl FnOnce()) {
    #[cfg(target_arch = "x86_64")]
    {
        #[target_feature(enable = "avx2,fma")]
        fn with_avx2(work: impl FnOnce()) {
            work();
        }
        #[target_feature(enable = "avx512f,avx512vl,avx512bw,avx512dq,fma")]
        fn with_avx512(work: impl FnOnce()) {
            work();
        }
        if is_x86_feature_detected!("avx512vl")
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512dq")
        {
            // SAFETY: the CPU has those features, and so the others.
            return unsafe { with_avx512(work) };
        } else if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
            // SAFETY: the CPU has those features.
            return unsafe { with_avx2(work) };
        }
    }
    work();
}

fn saxpy(data: &Data, out: &mut [f32]) {
    const PIECE: usize = 1 << 16;
    out.par_chunks_mut(PIECE).zip(data.a.par_chunks(PIECE)).for_each(|(y, x)| {
        natively(
            #[inline(always)]
            || y.iter_mut().zip(x).for_each(|(y, x)| *y += 0.5 * x),
        );
    });
}

fn sum(data: &Data, out: &mut [f32]) {
    out.par_chunks_mut(256).zip(data.a.par_chunks(256 * 256)).for_each(|(sums, x)| {
        natively(
            #[inline(always)]
            || {
                for (sum, block) in sums.iter_mut().zip(x.chunks(256)) {
                    // Sixteen sums side by side are one vector.
                    let add = |lanes: [f32; 16], row: &[f32; 16]| {
                        std::array::from_fn(|n| lanes[n] + row[n])
                    };
                    *sum = block.as_chunks().0.iter().fold([0.0; 16], add).iter().sum();
                }
            },
        );
    });
}

fn softmax(&Data { n, ref a, .. }: &Data, out: &mut [f32]) {
    out.par_chunks_mut(n).zip(a.par_chunks(n)).for_each(|(y, x)| {
        natively(
            #[inline(always)]
            || {
                let most = x.iter().copied().fold(f32::MIN, f32::max);
                y.iter_mut().zip(x).for_each(|(y, x)| *y = (x - most).exp());
                let scale = 1.0 / y.iter().sum::<f32>();
                y.iter_mut().for_each(|y| *y *= scale);
            },
        );
    });
}

fn histogram(data: &Data, out: &mut [f32]) {
    out.par_chunks_mut(256).zip(data.a.par_chunks(1 << 14)).for_each(|(counts, x)| {
        let mut bins = [0u32; 256];
        x.iter().for_each(|x| bins[usize::from(((x + 2.0) * 64.0) as u8)] += 1);
        counts.copy_from_slice(&bins.map(|count| count as f32));
    });
}

fn stencil(&Data { n, ref a, .. }: &Data, out: &mut [f32]) {
    out[n..n * (n - 1)].par_chunks_mut(n).enumerate().for_each(|(above, row)| {
        let line = |first: usize| &a[above * n + first..][..n - 2];
        let [here, left, right, up, down] = [n + 1, n, n + 2, 1, 2 * n + 1].map(line);
        let row = &mut row[1..][..n - 2];
        natively(
            #[inline(always)]
            || {
                let sides = left.iter().zip(right).zip(up.iter().zip(down));
                for ((out, here), ((left, right), (up, down))) in
                    row.iter_mut().zip(here).zip(sides)
                {
                    *out = 0.2 * (here + left + right + up + down);
                }
            },
        );
    });
}

pub(super) fn mandelbrot(&Data { n, .. }: &Data, out: &mut [f32]) {
    out.par_chunks_mut(n).enumerate().for_each(|(row, out)| {
        natively(
            #[inline(always)]
            || {
                for (column, out) in out.iter_mut().enumerate() {
                    *out = escape_time(n, column, row) as f32;
                }
            },
        );
    });
}

#[cfg(target_arch = "x86_64")]
mod tiled {
    use std::arch::x86_64::{_mm256_fmadd_ps, _mm256_set1_ps, _mm512_fmadd_ps, _mm512_set1_ps};
    use std::mem::transmute;

    use super::{Data, IndexedParallelIterator, ParallelIterator, ParallelSliceMut, natively};

    type Tile = [[f32; 16]; 16];

    /// Copies 16×16 tiles and multiplies them, as the kernel does.
    pub(super) fn matmul(&Data { n, ref a, ref b, .. }: &Data, out: &mut [f32]) {
        let wide = is_x86_feature_detected!("avx512f");
        out.par_chunks_mut(16 * n).enumerate().for_each(|(tile_row, out)| {
            natively(
                #[inline(always)]
                || {
                    for column in (0..n).step_by(16) {
                        let mut total: Tile = [[0.0; 16]; 16];
                        for k in (0..n).step_by(16) {
                            let tiles = (tile(a, n, tile_row * 16, k), tile(b, n, k, column));
                            // SAFETY: `wide` says that the CPU has AVX-512, and the caller saw FMA.
                            unsafe {
                                let multiply = if wide { by_avx512 } else { by_avx2 };
                                multiply(&tiles.0, &tiles.1, &mut total);
                            }
                        }
                        for (y, total) in total.iter().enumerate() {
                            out[y * n + column..][..16].copy_from_slice(total);
                        }
                    }
                },
            );
        });
    }

    #[inline(always)]
    fn tile(matrix: &[f32], n: usize, row: usize, column: usize) -> Tile {
        let mut tile = [[0.0; 16]; 16];
        for (y, line) in tile.iter_mut().enumerate() {
            line.copy_from_slice(&matrix[(row + y) * n + column..][..16]);
        }
        tile
    }

    /// Adds a product of tiles to `total`, `$rows` rows at a time, a row being `$parts` registers.
    macro_rules! multiplier {
        ($name:ident, $features:literal, $rows:literal, $parts:literal, $ty:ident, $splat:ident, $fma:ident) => {
            #[target_feature(enable = $features)]
            fn $name(a: &Tile, b: &Tile, total: &mut Tile) {
                type Row = [std::arch::x86_64::$ty; $parts];
                // SAFETY: both are 16 floats.
                let load = |row: [f32; 16]| unsafe { transmute::<[f32; 16], Row>(row) };
                for (a, total) in a.chunks_exact($rows).zip(total.chunks_exact_mut($rows)) {
                    let mut sums: [Row; $rows] = std::array::from_fn(|y| load(total[y]));
                    for (k, &line) in b.iter().enumerate() {
                        for (sum, a) in sums.iter_mut().zip(a) {
                            for (sum, b) in sum.iter_mut().zip(load(line)) {
                                *sum = $fma($splat(a[k]), b, *sum);
                            }
                        }
                    }
                    for (total, sum) in total.iter_mut().zip(sums) {
                        // SAFETY: both are 16 floats.
                        *total = unsafe { transmute::<Row, [f32; 16]>(sum) };
                    }
                }
            }
        };
    }
    multiplier!(by_avx2, "avx,fma", 4, 2, __m256, _mm256_set1_ps, _mm256_fmadd_ps);
    multiplier!(by_avx512, "avx512f", 16, 1, __m512, _mm512_set1_ps, _mm512_fmadd_ps);
}
