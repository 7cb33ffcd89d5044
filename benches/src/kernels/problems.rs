//! What each kernel is given, and what it should give. Every contender's result is checked here.

use anyhow::{Result, ensure};
use millstream::{Buffer, Call, DeviceStream, Slice};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use super::{
    escape_time, gelu, histogram, mandelbrot, matmul, nbody, saxpy, softmax, stencil, sum,
};
use crate::harness::{OURS, in_huge_pages};

type Launcher = for<'a> fn(usize, &'a Slice<f32>, &'a Slice<f32>, &'a mut Slice<f32>) -> Call<'a>;

/// A kernel of a size `n` that reads `a` and `b`, and updates `out`.
#[derive(Debug)]
pub(crate) struct Problem {
    pub(crate) name: &'static str,
    /// The lengths of `a`, `b` and `out`.
    lengths: fn(usize) -> [usize; 3],
    /// Millstream's call, from `n`, `a`, `b` and `out`.
    pub(crate) call: Launcher,
    /// The blocks, and the threads in each, for a peer that is given them.
    pub(crate) geometry: fn(usize) -> [[usize; 2]; 2],
    /// One element of `out` after one launch.
    expected: fn(&Data, usize) -> f64,
    /// The error that is allowed in an element, beside a millionth of it.
    tolerance: f64,
}

/// A problem's inputs, and what its output starts as.
#[derive(Debug)]
pub(crate) struct Data {
    pub(crate) n: usize,
    pub(crate) a: Vec<f32>,
    pub(crate) b: Vec<f32>,
    pub(crate) out: Vec<f32>,
}

/// The elements that are checked of a large output, beside those at its ends.
const SAMPLES: usize = 4096;

pub(crate) static PROBLEMS: [Problem; 6] = [
    Problem {
        name: "saxpy",
        lengths: |n| [n, 1, n],
        call: |n, x, _, y| saxpy(0.5, x, y).over(n),
        geometry: |n| [[n.div_ceil(256), 1], [256, 1]],
        expected: |data, i| 0.5 * f64::from(data.a[i]) + f64::from(data.out[i]),
        tolerance: 1e-6,
    },
    Problem {
        name: "gelu",
        lengths: |n| [n, 1, n],
        call: |n, x, _, y| gelu(x, y).over(n),
        geometry: |n| [[n.div_ceil(256), 1], [256, 1]],
        expected: |data, i| {
            let v = f64::from(data.a[i]);
            0.5 * v * (1.0 + (0.797_884_6 * (v + 0.044_715 * v * v * v)).tanh())
        },
        tolerance: 1e-5,
    },
    Problem {
        name: "sum",
        lengths: |n| [n, 1, n / 256],
        call: |n, x, _, sums| sum(x, sums).grid(n / 256, 256),
        geometry: |n| [[n / 256, 1], [256, 1]],
        expected: |data, i| data.a[i * 256..][..256].iter().copied().map(f64::from).sum(),
        tolerance: 1e-4,
    },
    Problem {
        name: "softmax",
        lengths: |n| [n * n, 1, n * n],
        call: |n, x, _, y| softmax(n, x, y).grid(n, 256),
        geometry: |n| [[n, 1], [256, 1]],
        expected: |Data { n, a, .. }, i| {
            let exp = |&value: &f32| f64::from(value).exp();
            exp(&a[i]) / a[i / n * n..][..*n].iter().map(exp).sum::<f64>()
        },
        tolerance: 2e-8,
    },
    Problem {
        name: "stencil",
        lengths: |n| [n * n, 1, n * n],
        call: |n, a, _, b| stencil(n, a, b).over([n, n]),
        geometry: |n| [[n.div_ceil(32), n.div_ceil(8)], [32, 8]],
        expected: |&Data { n, ref a, ref out, .. }, i| {
            if [i % n, i / n].iter().any(|&at| at == 0 || at + 1 == n) {
                return out[i].into();
            }
            0.2 * [i, i - 1, i + 1, i - n, i + n].iter().map(|&at| f64::from(a[at])).sum::<f64>()
        },
        tolerance: 1e-5,
    },
    Problem {
        name: "matmul",
        lengths: |n| [n * n; 3],
        call: |n, a, b, c| matmul(n, a, b, c).grid([n / 16, n / 16], [16, 16]),
        geometry: |n| [[n / 16, n / 16], [16, 16]],
        expected: |Data { n, a, b, .. }, i| {
            (0..*n).map(|k| f64::from(a[i / n * n + k]) * f64::from(b[k * n + i % n])).sum()
        },
        tolerance: 1e-2,
    },
];

pub(crate) static MANDELBROT: Problem = Problem {
    name: "mandelbrot",
    lengths: |n| [1, 1, n * n],
    call: |n, _, _, picture| mandelbrot(n, picture).over([n, n]),
    geometry: |n| [[n / 32, n / 8], [32, 8]],
    expected: |&Data { n, .. }, i| escape_time(n, i % n, i / n).into(),
    tolerance: 0.0,
};

pub(crate) static HISTOGRAM: Problem = Problem {
    name: "histogram",
    lengths: |n| [n, 1, n / 64],
    call: |n, x, _, counts| histogram(x, counts).grid(n >> 14, 256),
    geometry: |n| [[n >> 14, 1], [256, 1]],
    expected: |data, i| {
        let is_in_bin = |&&x: &&f32| (((x + 2.0) * 64.0) as usize).min(255) == i % 256;
        data.a[(i / 256) << 14..][..1 << 14].iter().filter(is_in_bin).count() as f64
    },
    tolerance: 0.0,
};

pub(crate) static NBODY: Problem = Problem {
    name: "nbody",
    lengths: |n| [4 * n, 1, 3 * n],
    call: |n, bodies, _, pulls| nbody(n, bodies, pulls).over(n),
    geometry: |n| [[n / 256, 1], [256, 1]],
    expected: |data, i| {
        let pull = |other: &[f32]| {
            let apart = [0, 1, 2].map(|axis| f64::from(other[axis] - data.a[i / 3 * 4 + axis]));
            let square: f64 = 0.01 + apart.iter().map(|d| d * d).sum::<f64>();
            apart[i % 3] * f64::from(other[3]) / square.powf(1.5)
        };
        data.a.chunks(4).map(pull).sum()
    },
    tolerance: 5e-3,
};

impl Problem {
    /// The same random numbers every time.
    pub(crate) fn data(&self, n: usize) -> Data {
        let mut rng = SmallRng::seed_from_u64(7);
        let random = |len| in_huge_pages((0..len).map(|_| 4.0 * rng.random::<f32>() - 2.0));
        let [a, b, out] = (self.lengths)(n).map(random);
        Data { n, a, b, out }
    }

    /// Checks what one launch left in `out`.
    pub(crate) fn check(&self, who: &str, data: &Data, out: &[f32]) -> Result<()> {
        ensure!(out.len() == data.out.len(), "{who} gave {} elements", out.len());
        let mut rng = SmallRng::seed_from_u64(11);
        let ends = (0..out.len().min(64)).flat_map(|i| [i, out.len() - 1 - i]);
        // A peer that fuses other operations strays from the Mandelbrot set's chaotic rim.
        let strays = self.name == MANDELBROT.name && who != OURS;
        let mut spare = if strays { SAMPLES / 100 } else { 0 };
        for i in ends.chain((0..SAMPLES).map(|_| rng.random_range(0..out.len()))) {
            let (got, expected) = (f64::from(out[i]), (self.expected)(data, i));
            let close = (got - expected).abs() <= self.tolerance + expected.abs() * 1e-6;
            ensure!(close || spare > 0, "{who} gave {got} as element {i}, not {expected}");
            spare -= usize::from(!close);
        }
        Ok(())
    }

    /// Uploads `a`, `b` and `out`, launches the kernel once, and checks its result.
    pub(crate) async fn prepare(
        &self,
        stream: &DeviceStream,
        data: &Data,
    ) -> Result<[Buffer<f32>; 3]> {
        let (a, b) = (stream.upload(&data.a).await?, stream.upload(&data.b).await?);
        let mut out = stream.upload(&data.out).await?;
        stream.launch((self.call)(data.n, &a, &b, &mut out)).await?;
        self.check(OURS, data, &stream.read(&out).await?)?;
        Ok([a, b, out])
    }
}

#[cfg(test)]
mod tests {
    use millstream::Device;

    use super::*;

    #[test]
    fn every_kernel_passes_its_check_and_an_untouched_output_does_not() {
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            let stream = Device::open("check").await.unwrap().stream();
            let problems = PROBLEMS.iter().chain([&MANDELBROT, &HISTOGRAM, &NBODY]);
            for (problem, n) in problems.zip([1000, 1000, 1024, 300, 40, 32, 32, 1 << 14, 40]) {
                let data = problem.data(n);
                problem.prepare(&stream, &data).await.unwrap();
                problem.check("nobody", &data, &data.out).unwrap_err();
            }
        });
    }
}
