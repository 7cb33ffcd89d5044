//! What a launch costs when its kernel does next to nothing.

use std::time::Instant;

use anyhow::{Result, ensure};
use millstream::prelude::*;

use crate::harness::{Goal, OURS, Suite, Unit, percentile};
use crate::kernels::{BUMP_THREADS, bump};

#[kernel]
fn nothing() {}

pub(super) async fn empty(suite: &mut Suite, device: &Device) -> Result<()> {
    const BLOCKING: &str = "spawn_blocking";
    let (stream, mut race) = (device.stream(), suite.race(15, &[BLOCKING]));
    let (mut times, before) = ([0.0; 1000], device.stats().completed);
    while let Some(who) = race.turn() {
        for time in &mut times {
            let start = Instant::now();
            match who {
                OURS => stream.launch(nothing().over(1)).await?,
                _ => tokio::task::spawn_blocking(|| ()).await?,
            }
            *time = start.elapsed().as_secs_f64();
        }
        race.record("time", percentile(&times, 0.5));
    }
    let completed = device.stats().completed - before;
    ensure!(completed == (race.rounds() * times.len()) as u64, "{completed} launches completed");
    suite.add(race.row("cpu/empty", "time", Unit::Seconds).against(BLOCKING, Goal::AtMost(1.0)));
    Ok(())
}

pub(super) async fn replay(suite: &mut Suite, device: &Device) -> Result<()> {
    const LIVE: &str = "itself, one by one";
    const KERNELS: usize = 100;
    const REPEATS: usize = 50;
    async fn chain(stream: &DeviceStream, counts: &mut Slice<u32>) -> millstream::Result<()> {
        for _ in 1..KERNELS {
            stream.launch(bump(counts).over(BUMP_THREADS));
        }
        stream.launch(bump(counts).over(BUMP_THREADS)).await
    }
    let stream = crate::graphs::unfused(device).await?.stream();
    let mut counts = stream.zeros::<u32>(BUMP_THREADS).await?;
    let graph = stream.capture(async |s| chain(&s, &mut counts).await).await?;
    let mut race = suite.race(15, &[LIVE]);
    while let Some(who) = race.turn() {
        let start = Instant::now();
        for _ in 0..REPEATS {
            match who {
                OURS => stream.replay(&graph).await?,
                _ => chain(&stream, &mut counts).await?,
            }
        }
        race.record("time", start.elapsed().as_secs_f64() / REPEATS as f64);
    }
    let (counts, launches) = (stream.read(&counts).await?, 2 * race.rounds() * REPEATS * KERNELS);
    ensure!(counts == [launches as u32; BUMP_THREADS], "{counts:?} after {launches} launches");
    suite.add(race.row("cpu/replay", "time", Unit::Seconds).against(LIVE, Goal::AtMost(0.333)));
    Ok(())
}
