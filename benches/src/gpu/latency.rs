//! From a launch to its result.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

#[cfg(feature = "cuda-async")]
use super::async_peer::AsyncPeer;
#[cfg(feature = "cubecl")]
use super::cubecl_peer::CubeclPeer;
use super::raw::address;
use super::{CUBECL, CUDA_ASYNC, Gpu, RAW, built, check_ours};
use crate::harness::{Goal, OURS, Suite, Unit, cpu_time, percentile};
use crate::kernels::{BUMP_THREADS, bump, dawdle};

const BLOCKING: &str = "cudarc, spawn_blocking";

pub(super) async fn tiny(suite: &mut Suite, gpu: &Gpu) -> Result<()> {
    const LAUNCHES: usize = 1000;
    let (stream, raw_stream) = (gpu.device.stream(), gpu.raw.context.new_stream()?);
    let mut counts = stream.zeros::<u32>(BUMP_THREADS).await?;
    let theirs = gpu.raw.counter(&raw_stream)?;
    #[cfg(feature = "cuda-async")]
    let peer = AsyncPeer::new(&theirs.call.kernel)?;
    #[cfg(feature = "cubecl")]
    let cubecl = CubeclPeer::new();

    // These three run one kernel on one buffer.
    let peers = built(&[CUDA_ASYNC, RAW, BLOCKING]);
    let mut race = suite.race(45, &[&peers[..], &built(&[CUBECL])].concat());
    let mut times = [0.0; LAUNCHES];
    while let Some(who) = race.turn() {
        for time in &mut times {
            let start = Instant::now();
            match who {
                OURS => stream.launch(bump(&mut counts).grid(1, BUMP_THREADS)).await?,
                #[cfg(feature = "cuda-async")]
                CUDA_ASYNC => peer.run(&theirs.call).await?,
                #[cfg(feature = "cubecl")]
                CUBECL => cubecl.run().await?,
                BLOCKING => theirs.call.run_blocking(&raw_stream).await?,
                _ => theirs.call.run(&raw_stream, 1)?,
            }
            *time = start.elapsed().as_secs_f64();
        }
        race.record("p50", percentile(&times, 0.5));
        race.record("p99", percentile(&times, 0.99));
    }
    check_ours(&stream, &counts, race.rounds() * LAUNCHES).await?;
    theirs.check("the peers", peers.len() * race.rounds() * LAUNCHES)?;
    #[cfg(feature = "cubecl")]
    super::check_counts(CUBECL, &cubecl.counts()?, race.rounds() * LAUNCHES)?;
    let median = race.row("gpu/tiny/p50", "p50", Unit::Seconds);
    suite.add(median.against(CUDA_ASYNC, Goal::AtMost(1.0)));
    suite.add(race.row("gpu/tiny/p99", "p99", Unit::Seconds));
    Ok(())
}

/// The peers run Millstream's PTX here, so that the kernel takes the same time for all.
pub(super) async fn long(suite: &mut Suite, gpu: &Gpu) -> Result<()> {
    let (stream, raw_stream) = (gpu.device.stream(), gpu.raw.context.new_stream()?);
    let mut states = stream.zeros::<u32>(BUMP_THREADS).await?;
    let sm = gpu.raw.architecture["sm_".len()..].parse()?;
    let ptx = dawdle(0, &mut states).grid(1, BUMP_THREADS).ptx(sm).await? + "\0";
    let kernel = gpu.raw.load(ptx.into_bytes(), "ms_dawdle")?;
    #[cfg(feature = "cuda-async")]
    let peer = AsyncPeer::new(&kernel)?;
    let fault = raw_stream.alloc_zeros::<u64>(64)?;
    let call = |rounds: u32, states: u64| {
        let words = vec![1, 1, 1, address(&fault), rounds.into(), states, BUMP_THREADS as u64];
        kernel.call([[1, 1], [BUMP_THREADS, 1]], words)
    };

    const TRIAL: u32 = 1 << 20;
    let scratch = raw_stream.alloc_zeros::<u32>(BUMP_THREADS)?;
    let mut trial = Duration::MAX;
    for _ in 0..5 {
        let start = Instant::now();
        call(TRIAL, address(&scratch)).run(&raw_stream, 1)?;
        trial = trial.min(start.elapsed());
    }

    for (name, seconds, launches) in [("200us", 200e-6, 100), ("2ms", 2e-3, 15), ("50ms", 50e-3, 3)]
    {
        let name = format!("gpu/wait/{name}");
        if !suite.wants(&name) {
            continue;
        }
        let rounds = (f64::from(TRIAL) * seconds / trial.as_secs_f64()) as u32;
        let new_states = || raw_stream.alloc_zeros::<u32>(BUMP_THREADS);
        let (raw_states, peer_states) = (new_states()?, new_states()?);
        raw_stream.synchronize()?;
        stream.fill(&mut states, 0).await?;
        let mut race = suite.race(9, &built(&[CUDA_ASYNC, RAW]));
        while let Some(who) = race.turn() {
            let call = call(rounds, address(if who == RAW { &raw_states } else { &peer_states }));
            // One contender's threads may still be winding down as the next begins.
            tokio::time::sleep(Duration::from_millis(25)).await;
            let (began, cpu) = (Instant::now(), cpu_time());
            for _ in 0..launches {
                let start = Instant::now();
                match who {
                    OURS => {
                        stream.launch(dawdle(rounds, &mut states).grid(1, BUMP_THREADS)).await?
                    }
                    #[cfg(feature = "cuda-async")]
                    CUDA_ASYNC => peer.run(&call).await?,
                    _ => call.run(&raw_stream, 1)?,
                }
                race.record("time", start.elapsed().as_secs_f64());
            }
            race.record("cpu", (cpu_time() - cpu).div_duration_f64(began.elapsed()));
        }
        let ours = stream.read(&states).await?;
        for theirs in [&raw_states, &peer_states].iter().take(built(&[CUDA_ASYNC, RAW]).len()) {
            ensure!(ours[0] != 0 && raw_stream.clone_dtoh(*theirs)? == ours, "the states differ");
        }
        suite.add(race.row(format!("{name}/time"), "time", Unit::Seconds));
        suite.add(race.row(format!("{name}/cpu"), "cpu", Unit::Cores));
    }
    Ok(())
}
