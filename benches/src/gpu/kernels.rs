//! Compiled code, beside the same algorithm in CUDA C with no checks.

use std::time::Instant;

use anyhow::Result;

use super::Gpu;
use super::raw::address;
use crate::harness::{Goal, OURS, Suite, Unit};
use crate::kernels::{PROBLEMS, Problem};

const NVCC: &str = "nvcc -O3";

/// A size for each problem, far past what the GPU's cache holds.
pub(super) const SIZES: [usize; 6] = [1 << 26, 1 << 26, 1 << 26, 8192, 8192, 4096];

pub(super) async fn run(suite: &mut Suite, gpu: &Gpu) -> Result<()> {
    for (problem, n) in PROBLEMS.iter().zip(SIZES) {
        let name = format!("gpu/kernel/{}", problem.name);
        if suite.wants(&name) {
            let outcome = measure(suite, gpu, &name, problem, n).await;
            suite.conclude(&name, outcome);
        }
    }
    suite.add_mean("gpu/kernel", PROBLEMS.len(), NVCC, Goal::AtMost(1.05));
    Ok(())
}

async fn measure(
    suite: &mut Suite,
    gpu: &Gpu,
    name: &str,
    problem: &Problem,
    n: usize,
) -> Result<()> {
    const LAUNCHES: usize = 4;
    let (stream, raw_stream) = (gpu.device.stream(), gpu.raw.context.new_stream()?);
    let data = problem.data(n);
    let [a, b, mut out] = problem.prepare(&stream, &data).await?;

    let theirs = [&data.a, &data.b, &data.out].map(|host| raw_stream.clone_htod(host));
    let theirs = theirs.into_iter().collect::<Result<Vec<_>, _>>()?;
    let words = [n as u64].into_iter().chain(theirs.iter().map(address)).collect();
    let call = gpu.raw.build(problem.name)?.call((problem.geometry)(n), words);
    call.run(&raw_stream, 1)?;
    problem.check(NVCC, &data, &raw_stream.clone_dtoh(&theirs[2])?)?;

    let mut race = suite.race(9, &[NVCC]);
    while let Some(who) = race.turn() {
        let start = Instant::now();
        if who == OURS {
            for _ in 1..LAUNCHES {
                stream.launch((problem.call)(n, &a, &b, &mut out));
            }
            stream.launch((problem.call)(n, &a, &b, &mut out)).await?;
        } else {
            call.run(&raw_stream, LAUNCHES)?;
        }
        race.record("time", start.elapsed().as_secs_f64() / LAUNCHES as f64);
    }
    suite.add(race.row(name, "time", Unit::Seconds).against(NVCC, Goal::AtMost(1.2)));
    Ok(())
}
