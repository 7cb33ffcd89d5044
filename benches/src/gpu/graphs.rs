//! Capturing graphs and replaying them.

use std::time::Instant;

use anyhow::{Context, Result};
use cudarc::driver::sys::{self, CUgraphInstantiate_flags, CUstreamCaptureMode};
use cudarc::driver::{CudaGraph, CudaStream};
use millstream::{Buffer, DeviceStream, Graph};

use super::child::Child;
use super::raw::Counter;
use super::{Gpu, check_ours};
use crate::graphs::{self, CHAIN_REPLAYS, Outsider};
use crate::harness::{Goal, HeapGrowth, OURS, Row, Suite, Summary, Unit};
use crate::kernels::{BUMP_THREADS, bump};

const STREAM_CAPTURE: &str = "stream capture";

/// Records `nodes` launches that go round the buffers.
async fn record(stream: &DeviceStream, buffers: &mut [Buffer<u32>], nodes: usize) -> Result<Graph> {
    let block = async |stream: DeviceStream| {
        for node in 0..nodes {
            let counts = &mut buffers[node % buffers.len()];
            stream.launch(bump(counts).grid(1, BUMP_THREADS)).await?;
        }
        Ok(())
    };
    Ok(stream.capture(block).await?)
}

struct Captured(CudaGraph);

// SAFETY: a graph may be used from any thread, one at a time.
unsafe impl Send for Captured {}

impl Captured {
    /// The same calls as [`record`] makes.
    fn new(
        stream: &std::sync::Arc<CudaStream>,
        counters: &[Counter],
        nodes: usize,
    ) -> Result<Self> {
        stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)?;
        counters
            .iter()
            .cycle()
            .take(nodes)
            .try_for_each(|counter| counter.call.launch(stream, 1))?;
        // cudarc can't pass no flags. This one only concerns allocations, and there are none.
        let flags = CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
        let graph = stream.end_capture(flags)?.context("nothing was captured")?;
        graph.upload()?;
        Ok(Self(graph))
    }

    fn run(&mut self, stream: &CudaStream) -> Result<()> {
        self.0.launch()?;
        // SAFETY: the stream is live, and its context is current.
        Ok(unsafe { sys::cuStreamSynchronize(stream.cu_stream()) }.result()?)
    }
}

/// Replays 100 tiny kernels and awaits them.
pub(super) async fn replay(suite: &mut Suite, gpu: &Gpu) -> Result<()> {
    const NODES: usize = 100;
    const REPLAYS: usize = 100;
    let (unfused, raw_stream) =
        (graphs::unfused(&gpu.device).await?, gpu.raw.context.new_stream()?);
    for (name, device, chains, target) in [
        ("gpu/replay/fused", &gpu.device, 1, 0.2),
        ("gpu/replay/one-chain", &unfused, 1, 0.8),
        ("gpu/replay/ten-chains", &unfused, 10, 0.35),
    ] {
        if !suite.wants(name) {
            continue;
        }
        let (stream, mut buffers, mut counters) = (device.stream(), Vec::new(), Vec::new());
        for _ in 0..chains {
            buffers.push(stream.zeros::<u32>(BUMP_THREADS).await?);
            counters.push(gpu.raw.counter(&raw_stream)?);
        }
        let graph = record(&stream, &mut buffers, NODES).await?;
        let mut captured = Captured::new(&raw_stream, &counters, NODES)?;
        let mut race = suite.race(9, &[STREAM_CAPTURE]);
        while let Some(who) = race.turn() {
            for _ in 0..REPLAYS {
                let start = Instant::now();
                match who {
                    OURS => stream.replay(&graph).await?,
                    _ => captured.run(&raw_stream)?,
                }
                race.record("time", start.elapsed().as_secs_f64());
            }
        }
        let launches = race.rounds() * REPLAYS * NODES / chains;
        for (counts, counter) in buffers.iter().zip(&counters) {
            check_ours(&stream, counts, launches).await?;
            counter.check(STREAM_CAPTURE, launches)?;
        }
        let row = race.row(name, "time", Unit::Seconds);
        suite.add(row.against(STREAM_CAPTURE, Goal::AtMost(target)));
    }
    Ok(())
}

/// What capture costs for each unfused node, at 10,000 nodes beside 1,000.
pub(super) async fn capture(suite: &mut Suite, gpu: &Gpu) -> Result<()> {
    const SMALLER: &str = "itself at 1,000";
    let stream = graphs::unfused(&gpu.device).await?.stream();
    let mut buffers = [stream.zeros::<u32>(BUMP_THREADS).await?];
    let (mut race, mut launches) = (suite.race(6, &[SMALLER]), 0);
    while let Some(who) = race.turn() {
        let nodes = if who == OURS { 10_000 } else { 1_000 };
        // This waits until the last turn's graph is destroyed.
        stream.device().trim().await?;
        let start = Instant::now();
        let graph = record(&stream, &mut buffers, nodes).await?;
        race.record("time", start.elapsed().as_secs_f64() / nodes as f64);
        stream.replay(&graph).await?;
        launches += nodes;
    }
    check_ours(&stream, &buffers[0], launches).await?;
    let in_proportion = Goal::AtMost(1.5);
    let time = race.row("gpu/capture/time-per-node", "time", Unit::Seconds);
    suite.add(time.against(SMALLER, in_proportion));

    let mut bytes = Vec::new();
    for nodes in [10_000, 1_000] {
        // The last graph is freed in the background, and its executable is then kept as a spare.
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        stream.device().trim().await?;
        let growth = HeapGrowth::start();
        let _graph = record(&stream, &mut buffers, nodes).await?;
        bytes.push(Summary::of(&[growth.bytes() / nodes as f64]));
    }
    let row = Row::new("gpu/capture/bytes-per-node", Unit::Bytes, bytes[0]);
    suite.add(row.beside(SMALLER, bytes[1]).against(SMALLER, in_proportion));
    Ok(())
}

pub(super) async fn chain(suite: &mut Suite, gpu: &Gpu) -> Result<()> {
    const COMPILED: &str = "torch.compile";
    const LEN: usize = 1 << 26;
    let prepare = |mut python: Child| python.ask(&format!("chain {LEN}")).map(|_| python);
    let python = Child::python().and_then(prepare).inspect_err(|why| suite.skip(COMPILED, why));
    let command = format!("run chain {CHAIN_REPLAYS}");
    let mut seconds = python.ok().map(|mut python| move || Ok(python.ask(&command)?.parse()?));
    let outsider = seconds.as_mut().map(|seconds| -> Outsider<'_> { (COMPILED, seconds) });
    graphs::chain(suite, &gpu.device, ("gpu/graph/chain", LEN), outsider).await
}

pub(super) async fn flag_loop(suite: &mut Suite, gpu: &Gpu) -> Result<()> {
    graphs::flag_loop(suite, &gpu.device, "gpu/graph/loop").await
}

pub(super) async fn recapture(suite: &mut Suite, gpu: &Gpu) -> Result<()> {
    graphs::recapture(suite, &gpu.device, "gpu/graph/recapture").await
}

pub(super) async fn temporaries(suite: &mut Suite, gpu: &Gpu) -> Result<()> {
    graphs::temporaries(suite, &gpu.device, "gpu/graph/temporaries").await
}
