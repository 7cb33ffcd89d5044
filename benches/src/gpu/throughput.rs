//! Many launches at once.

use std::time::Instant;

use anyhow::Result;
use tokio::task::JoinSet;

#[cfg(feature = "cuda-async")]
use super::async_peer::AsyncPeer;
use super::{CUDA_ASYNC, Gpu, RAW, built, check_ours};
use crate::harness::{Goal, HeapGrowth, OURS, Row, Suite, Summary, Unit};
use crate::kernels::{BUMP_THREADS, bump};

const LAUNCHES: usize = 10_000;

/// Launches 10,000 times, and awaits the last.
pub(super) async fn burst(suite: &mut Suite, gpu: &Gpu) -> Result<()> {
    let (stream, raw_stream) = (gpu.device.stream(), gpu.raw.context.new_stream()?);
    let mut counts = stream.zeros::<u32>(BUMP_THREADS).await?;
    let theirs = gpu.raw.counter(&raw_stream)?;
    let mut race = suite.race(9, &[RAW]);
    while let Some(who) = race.turn() {
        let start = Instant::now();
        if who == OURS {
            for _ in 1..LAUNCHES {
                stream.launch(bump(&mut counts).grid(1, BUMP_THREADS));
            }
            stream.launch(bump(&mut counts).grid(1, BUMP_THREADS)).await?;
        } else {
            theirs.call.run(&raw_stream, LAUNCHES)?;
        }
        race.record("time", start.elapsed().as_secs_f64());
    }
    check_ours(&stream, &counts, race.rounds() * LAUNCHES).await?;
    theirs.check(RAW, race.rounds() * LAUNCHES)?;
    suite.add(race.row("gpu/burst", "time", Unit::Seconds).against(RAW, Goal::AtMost(1.1)));
    Ok(())
}

/// Each of 256 tasks launches and awaits in a loop, on one of 4 streams.
pub(super) async fn tasks(suite: &mut Suite, gpu: &Gpu) -> Result<()> {
    const TASKS: usize = 256;
    const STREAMS: usize = 4;
    const EACH: usize = 60;
    let streams = [(); STREAMS].map(|()| gpu.device.stream());
    let mut buffers = Vec::new();
    for _ in 0..TASKS {
        buffers.push(streams[0].zeros::<u32>(BUMP_THREADS).await?);
    }
    #[cfg(feature = "cuda-async")]
    let (counters, peers) = {
        let stream = gpu.raw.context.new_stream()?;
        let counters = (0..TASKS).map(|_| gpu.raw.counter(&stream)).collect::<Result<Vec<_>>>()?;
        let peer = |_| AsyncPeer::new(&counters[0].call.kernel).map(std::sync::Arc::new);
        let peers = (0..STREAMS).map(peer).collect::<Result<Vec<_>>>()?;
        (counters, peers)
    };

    let mut race = suite.race(9, &built(&[CUDA_ASYNC]));
    while let Some(who) = race.turn() {
        let (start, mut tasks) = (Instant::now(), JoinSet::new());
        if who == OURS {
            for (mut counts, stream) in buffers.drain(..).zip(streams.iter().cycle().cloned()) {
                tasks.spawn(async move {
                    for _ in 0..EACH {
                        stream.launch(bump(&mut counts).grid(1, BUMP_THREADS)).await?;
                    }
                    anyhow::Ok(Some(counts))
                });
            }
        }
        #[cfg(feature = "cuda-async")]
        if who == CUDA_ASYNC {
            for (counter, peer) in counters.iter().zip(peers.iter().cycle().cloned()) {
                let call = counter.call.clone();
                tasks.spawn(async move {
                    for _ in 0..EACH {
                        peer.run(&call).await?;
                    }
                    Ok(None)
                });
            }
        }
        for outcome in tasks.join_all().await {
            buffers.extend(outcome?);
        }
        race.record("rate", (TASKS * EACH) as f64 / start.elapsed().as_secs_f64());
    }
    for counts in &buffers {
        check_ours(&streams[0], counts, race.rounds() * EACH).await?;
    }
    #[cfg(feature = "cuda-async")]
    counters.iter().try_for_each(|counter| counter.check(CUDA_ASYNC, race.rounds() * EACH))?;
    suite.add(race.row("gpu/tasks", "rate", Unit::PerSecond));
    Ok(())
}

/// The heap that each launch takes while it waits, on a device that has not yet had a deep queue.
pub(super) async fn queued(suite: &mut Suite, _: &Gpu) -> Result<()> {
    let stream = super::open_device().await?.stream();
    let mut counts = stream.zeros::<u32>(BUMP_THREADS).await?;
    stream.launch(bump(&mut counts).grid(1, BUMP_THREADS)).await?;
    let (release, released) = tokio::sync::oneshot::channel::<()>();
    stream.spawn(async { released.await.map_err(millstream::Error::other) });
    let growth = HeapGrowth::start();
    for _ in 0..LAUNCHES {
        stream.launch(bump(&mut counts).grid(1, BUMP_THREADS));
    }
    let each = Summary::of(&[growth.bytes() / LAUNCHES as f64]);
    let _ = release.send(());
    check_ours(&stream, &counts, LAUNCHES + 1).await?;
    suite.add(Row::new("gpu/queued/bytes", Unit::Bytes, each).aim(Goal::AtMost(1024.0)));
    Ok(())
}
