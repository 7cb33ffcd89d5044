//! The whole pool beside one worker, which a child process is held to.
//!
//! Cores may share their units or slow each other's clocks, so the same is measured of rayon.

use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};
use millstream::Device;

use super::native;
use crate::harness::{Goal, Row, Suite, Summary, Unit};
use crate::kernels::MANDELBROT;

/// The argument that makes this program the child.
pub(crate) const ONE_WORKER: &str = "--one-worker";

const SIDE: usize = 4096;

/// The share of each core that counts as scaling: 13 of 16.
const EFFICIENCY: f64 = 13.0 / 16.0;

pub(super) async fn run(suite: &mut Suite, device: &Device) -> Result<()> {
    let mut child = Command::new(std::env::current_exe()?);
    child.arg(ONE_WORKER).env("MILLSTREAM_THREADS", "1");
    let (mut speedups, mut rayons) = (Vec::new(), Vec::new());
    let cores = device.info().units;
    for _ in 0..3 {
        let output = tokio::task::block_in_place(|| child.output())?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let alone: f64 = String::from_utf8(output.stdout)?.trim().parse()?;
        speedups.push(alone / seconds(device).await?);
        rayons.push(tokio::task::block_in_place(|| anyhow::Ok(on_rayon(1)? / on_rayon(cores)?))?);
    }
    let row = Row::new(format!("cpu/scaling/{cores} cores"), Unit::Ratio, Summary::of(&speedups));
    let row = row.beside("rayon", Summary::of(&rayons));
    suite.add(row.aim(Goal::AtLeast(EFFICIENCY * f64::from(cores))));
    Ok(())
}

/// The seconds that the plain loop takes, on a picture that takes it about as long.
fn on_rayon(threads: u32) -> Result<f64> {
    let pool = rayon::ThreadPoolBuilder::new().num_threads(threads as usize).build()?;
    let data = MANDELBROT.data(SIDE / 4);
    let mut out = data.out.clone();
    let times = [(); 5].map(|()| {
        let start = Instant::now();
        pool.install(|| native::mandelbrot(&data, &mut out));
        start.elapsed().as_secs_f64()
    });
    MANDELBROT.check("rayon", &data, &out)?;
    Ok(Summary::of(&times).median)
}

/// What the child does.
pub(crate) fn time_one_worker() -> Result<()> {
    let work = async { seconds(&Device::cpu().await?).await };
    println!("{}", tokio::runtime::Runtime::new()?.block_on(work)?);
    Ok(())
}

async fn seconds(device: &Device) -> Result<f64> {
    let stream = device.stream();
    let [a, b, mut out] = MANDELBROT.prepare(&stream, &MANDELBROT.data(SIDE)).await?;
    let mut times = Vec::new();
    for _ in 0..5 {
        let start = Instant::now();
        stream.launch((MANDELBROT.call)(SIDE, &a, &b, &mut out)).await?;
        times.push(start.elapsed().as_secs_f64());
    }
    Ok(Summary::of(&times).median)
}
