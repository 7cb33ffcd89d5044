//! From source to a kernel that is ready to launch.

use std::ffi::CString;
use std::time::Instant;

use anyhow::{Result, ensure};
use cudarc::nvrtc::{result as nvrtc, sys};
use millstream::{Device, DeviceOptions, DeviceStream};

use super::Gpu;
use super::kernels::SIZES;
use super::raw::source;
use crate::harness::{OURS, Row, Suite, Summary, Target, Unit};
use crate::kernels::{PROBLEMS, Problem};

const NVRTC: &str = "NVRTC";

pub(super) async fn run(suite: &mut Suite, gpu: &Gpu) -> Result<()> {
    // SAFETY: this only loads the library.
    let peers: &[_] = if unsafe { sys::is_culib_present() } { &[NVRTC] } else { &[] };
    if peers.is_empty() {
        suite.skip(NVRTC, "libnvrtc is not on the library path");
    }
    for (problem, n) in PROBLEMS.iter().zip(SIZES) {
        let name = format!("gpu/compile/{}", problem.name);
        if !suite.wants(&name) {
            continue;
        }
        let (mut race, mut cold, mut cached) = (suite.race(5, peers), Vec::new(), Vec::new());
        while let Some(who) = race.turn() {
            if who == OURS {
                let cache = tempfile::tempdir()?;
                let options = DeviceOptions::new().cache_dir(cache.path().join("kernels"));
                cold.push(warm(problem, n, options.clone(), 1).await?);
                race.record("time", cold[cold.len() - 1]);
                cached.push(warm(problem, n, options, 0).await?);
            } else {
                let start = Instant::now();
                let _kernel =
                    gpu.raw.load(cubin(problem.name, &gpu.raw.architecture)?, problem.name)?;
                race.record("time", start.elapsed().as_secs_f64());
            }
        }
        let row = race.row(format!("{name}/cold"), "time", Unit::Seconds);
        suite.add(row.against(NVRTC, Target::AtMost(0.5)));
        let row = Row::new(format!("{name}/cached"), Unit::Seconds, Summary::of(&cached));
        let peer = "itself, cold";
        suite.add(row.beside(peer, Summary::of(&cold)).against(peer, Target::AtMost(0.1)));
    }
    Ok(())
}

/// The seconds that a newly opened device takes to ready a kernel.
async fn warm(
    problem: &Problem,
    n: usize,
    options: DeviceOptions,
    compilations: u64,
) -> Result<f64> {
    let device = Device::open_with("cuda:0", options).await?;
    let stream = device.stream();
    let (input, mut out) = (stream.zeros(1).await?, stream.zeros(1).await?);
    stream.sync().await?;
    let start = Instant::now();
    let block =
        async |dry: DeviceStream| dry.launch((problem.call)(n, &input, &input, &mut out)).await;
    device.warm(block).await?;
    let seconds = start.elapsed().as_secs_f64();
    let compiled = device.stats().compilations;
    ensure!(compiled == compilations, "{compiled} kernels were compiled, not {compilations}");
    Ok(seconds)
}

fn cubin(name: &str, architecture: &str) -> Result<Vec<u8>> {
    let source = CString::new(source(name)?)?;
    let (program, mut size) = (nvrtc::create_program(&source, None)?, 0);
    // SAFETY: the program is live until the last call, and the buffer has the size that it asks for.
    unsafe {
        nvrtc::compile_program(program, &[format!("-arch={architecture}")])?;
        sys::nvrtcGetCUBINSize(program, &mut size).result()?;
        let mut cubin = vec![0u8; size];
        sys::nvrtcGetCUBIN(program, cubin.as_mut_ptr().cast()).result()?;
        nvrtc::destroy_program(program)?;
        Ok(cubin)
    }
}
