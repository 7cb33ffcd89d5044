//! The [irregular kernels](crate::irregular), beside the same algorithms in CUDA C with no checks.

use std::time::Instant;

use anyhow::{Result, ensure};

use super::Gpu;
use super::raw::{address, nvcc};
use crate::harness::{Goal, OURS, Suite, Unit};
use crate::irregular::{DISTANCE, Job, jobs};

const NVCC: &str = "nvcc -O3";
const WORDS: usize = 1 << 24;
const LAUNCHES: usize = 16;

pub(super) async fn run(suite: &mut Suite, gpu: &Gpu) -> Result<()> {
    let cubin = nvcc("irregular", &gpu.raw.architecture)?;
    for job in jobs() {
        let name = format!("gpu/irregular/{}", job.name);
        if suite.wants(&name) {
            let outcome = measure(suite, gpu, &name, job, &cubin).await;
            suite.conclude(&name, outcome);
        }
    }
    suite.add_mean("gpu/irregular", jobs().len(), NVCC, Goal::AtMost(1.1));
    Ok(())
}

async fn measure(suite: &mut Suite, gpu: &Gpu, name: &str, job: &Job, cubin: &[u8]) -> Result<()> {
    let (stream, raw_stream) = (gpu.device.stream(), gpu.raw.context.new_stream()?);
    let data = job.data(WORDS);
    let (inputs, mut ours) = (data.upload(&stream).await?, stream.zeros(data.output_words).await?);
    stream.launch((job.call)(data.count, &inputs, &mut ours));

    let theirs = raw_stream.alloc_zeros::<u32>(data.output_words)?;
    let their_inputs = data.inputs.iter().map(|input| raw_stream.clone_htod(input));
    let their_inputs = their_inputs.collect::<Result<Vec<_>, _>>()?;
    let words = [data.count as u64, DISTANCE as u64, address(&theirs)];
    let words = words.into_iter().chain(their_inputs.iter().map(address)).collect();
    let call = gpu.raw.load(cubin.to_vec(), job.name)?.call((job.geometry)(data.count), words);
    call.run(&raw_stream, 1)?;
    let is_equal = stream.read(&ours).await? == raw_stream.clone_dtoh(&theirs)?;
    ensure!(is_equal, "the result differs from CUDA C's");

    let mut race = suite.race(9, &[NVCC]);
    while let Some(who) = race.turn() {
        let start = Instant::now();
        if who == OURS {
            for _ in 1..LAUNCHES {
                stream.launch((job.call)(data.count, &inputs, &mut ours));
            }
            stream.launch((job.call)(data.count, &inputs, &mut ours)).await?;
        } else {
            call.run(&raw_stream, LAUNCHES)?;
        }
        race.record("time", start.elapsed().as_secs_f64() / LAUNCHES as f64);
    }
    suite.add(race.row(name, "time", Unit::Seconds));
    Ok(())
}
