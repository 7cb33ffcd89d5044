//! What capture makes of a block, on either device: fused kernels, shared memory and loops.

use std::time::Instant;

use anyhow::{Result, ensure};
use millstream::prelude::*;
use millstream::{DeviceOptions, Error};

use crate::harness::{Goal, OURS, Row, Suite, Summary, Unit};
use crate::kernels::BUMP_THREADS;

/// The replays in one turn of the chain's race.
pub(crate) const CHAIN_REPLAYS: usize = 10;

/// A contender in another process: its name, and what gives its seconds for one replay.
pub(crate) type Outsider<'a> = (&'static str, &'a mut (dyn FnMut() -> Result<f64> + Send));

/// Opens the same device again, with fusion turned off.
pub(crate) async fn unfused(device: &Device) -> Result<Device> {
    Ok(Device::open_with(&device.info().id, DeviceOptions::new().no_fusion()).await?)
}

#[kernel]
fn affine(scale: f32, shift: f32, x: &[f32], #[out] y: &mut [f32]) {
    y[global_id().x] = x[global_id().x] * scale + shift;
}

#[kernel]
fn relu(x: &[f32], #[out] y: &mut [f32]) {
    y[global_id().x] = x[global_id().x].max(0.0);
}

#[kernel]
fn add(a: &[f32], b: &[f32], #[out] y: &mut [f32]) {
    y[global_id().x] = a[global_id().x] + b[global_id().x];
}

#[kernel]
fn multiply(a: &[f32], b: &[f32], #[out] y: &mut [f32]) {
    y[global_id().x] = a[global_id().x] * b[global_id().x];
}

/// What [`ten_kernels`] does with one element.
#[device_fn]
fn ten_steps(x: f32, w: f32) -> f32 {
    let first = ((x * 1.5 - 0.25).max(0.0) + x) * w;
    let second = ((first * 1.5 - 0.25).max(0.0) + first) * w;
    (second * 0.5 + 1.0) + x
}

#[kernel]
fn hand_fused(x: &[f32], w: &[f32], #[out] y: &mut [f32]) {
    y[global_id().x] = ten_steps(x[global_id().x], w[global_id().x]);
}

async fn four_kernels(
    s: &DeviceStream,
    x: &Slice<f32>,
    w: &Slice<f32>,
) -> Result<Buffer<f32>, Error> {
    let n = x.len();
    let (mut scaled, mut positive) = (s.zeros(n).await?, s.zeros(n).await?);
    let (mut sum, mut product) = (s.zeros(n).await?, s.zeros(n).await?);
    s.launch(affine(1.5, -0.25, x, &mut scaled).over(n));
    s.launch(relu(&scaled, &mut positive).over(n));
    s.launch(add(&positive, x, &mut sum).over(n));
    s.launch(multiply(&sum, w, &mut product).over(n));
    Ok(product)
}

async fn ten_kernels(
    s: DeviceStream,
    x: &Slice<f32>,
    w: &Slice<f32>,
) -> Result<Buffer<f32>, Error> {
    let first = four_kernels(&s, x, w).await?;
    let second = four_kernels(&s, &first, w).await?;
    let (mut scaled, mut y) = (s.zeros(x.len()).await?, s.zeros(x.len()).await?);
    s.launch(affine(0.5, 1.0, &second, &mut scaled).over(x.len()));
    s.launch(add(&scaled, x, &mut y).over(x.len()));
    Ok(y)
}

/// Ten element-wise kernels through temporaries of `n` elements, beside one kernel that does the same.
pub(crate) async fn chain(
    suite: &mut Suite,
    device: &Device,
    (name, n): (&str, usize),
    mut outsider: Option<Outsider<'_>>,
) -> Result<()> {
    const BY_HAND: &str = "one hand-fused kernel";
    const UNFUSED: &str = "itself, unfused";
    let x = Vec::from_iter((0..n).map(|at| (at % 1009) as f32 / 504.0 - 1.0));
    let w = Vec::from_iter((0..n).map(|at| (at % 997) as f32 / 498.0 - 1.0));
    let mut graphs = Vec::new();
    for who in [OURS, BY_HAND, UNFUSED] {
        let stream = if who == UNFUSED { unfused(device).await?.stream() } else { device.stream() };
        let (x, w) = (stream.upload(x.clone()).await?, stream.upload(w.clone()).await?);
        let mut y = stream.zeros(if who == BY_HAND { n } else { 0 }).await?;
        let block = async |s: DeviceStream| match who {
            BY_HAND => s.launch(hand_fused(&x, &w, &mut y).over(n)).await.map(|()| y),
            _ => ten_kernels(s, &x, &w).await,
        };
        graphs.push((who, stream.capture(block).await?, stream));
    }

    let peers = [BY_HAND, UNFUSED].into_iter().chain(outsider.as_ref().map(|(name, _)| *name));
    let mut race = suite.race(9, &Vec::from_iter(peers));
    while let Some(who) = race.turn() {
        let start = Instant::now();
        if let Some((_, graph, stream)) = graphs.iter().find(|(other, ..)| *other == who) {
            (1..CHAIN_REPLAYS).for_each(|_| drop(stream.replay(graph)));
            stream.replay(graph).await?;
            race.record("time", start.elapsed().as_secs_f64() / CHAIN_REPLAYS as f64);
        } else if let Some((_, seconds)) = &mut outsider {
            race.record("time", seconds()?);
        }
    }
    let expected = Vec::from_iter(x.iter().zip(&w).map(|(x, w)| ten_steps(*x, *w)));
    for (who, graph, stream) in &graphs {
        ensure!(stream.read(graph.output()).await? == expected, "{who} gave a wrong result");
    }
    suite.add(race.row(name, "time", Unit::Seconds).against(BY_HAND, Goal::AtMost(1.15)));
    Ok(())
}

#[kernel]
fn count_down(left: &mut [u32]) {
    left[0] -= 1;
}

/// A loop of 1,000 small rounds that ends on a flag, beside launching each round and reading the flag.
pub(crate) async fn flag_loop(suite: &mut Suite, device: &Device, name: &str) -> Result<()> {
    const HOST: &str = "itself, through the host";
    const ROUNDS: u32 = 1000;
    let stream = device.stream();
    let mut left = stream.zeros::<u32>(1).await?;
    let round = stream.capture(|s| s.launch(count_down(&mut left).over(1))).await?;
    let mut race = suite.race(9, &[HOST]);
    while let Some(who) = race.turn() {
        stream.fill(&mut left, ROUNDS).await?;
        let start = Instant::now();
        if who == OURS {
            stream.replay_while(&round, &left, 2 * ROUNDS as usize);
            ensure!(stream.read(&left).await? == [0], "the loop ended in the wrong round");
        } else {
            loop {
                stream.launch(count_down(&mut left).over(1));
                if stream.read(&left).await? == [0] {
                    break;
                }
            }
        }
        race.record("time", start.elapsed().as_secs_f64());
    }
    suite.add(race.row(name, "time", Unit::Seconds).against(HOST, Goal::AtMost(0.4)));
    Ok(())
}

#[kernel]
fn bump_by(step: u32, counts: &mut [u32]) {
    counts[global_id().x] += step;
}

/// Capturing 100 unfused nodes again with another scalar and buffer, and replaying them, beside
/// launching them live.
pub(crate) async fn recapture(suite: &mut Suite, device: &Device, name: &str) -> Result<()> {
    const LIVE: &str = "itself, live";
    const NODES: u32 = 100;
    const REPEATS: u32 = 60;
    async fn block(s: DeviceStream, step: u32, counts: &mut Slice<u32>) -> Result<(), Error> {
        (1..NODES).for_each(|_| drop(s.launch(bump_by(step, counts).over(BUMP_THREADS))));
        s.launch(bump_by(step, counts).over(BUMP_THREADS)).await
    }
    let stream = unfused(device).await?.stream();
    let (mut buffers, mut totals) = (Vec::new(), [0; 3]);
    for _ in totals {
        buffers.push(stream.zeros::<u32>(BUMP_THREADS).await?);
    }
    let mut race = suite.race(9, &[LIVE]);
    while let Some(who) = race.turn() {
        for step in 0..REPEATS {
            let (start, place) = (Instant::now(), step as usize % totals.len());
            let counts = &mut buffers[place];
            match who {
                OURS => stream.replay(&stream.capture(|s| block(s, step, counts)).await?).await?,
                _ => block(stream.clone(), step, counts).await?,
            }
            race.record("time", start.elapsed().as_secs_f64());
            totals[place] += NODES * step;
        }
    }
    for (counts, total) in buffers.iter().zip(totals) {
        let counts = stream.read(counts).await?;
        ensure!(counts == [total; BUMP_THREADS], "{counts:?} in place of {total}");
    }
    suite.add(race.row(name, "time", Unit::Seconds).against(LIVE, Goal::AtMost(0.7)));
    Ok(())
}

#[kernel]
fn reverse(x: &[u32], #[out] y: &mut [u32]) {
    y[global_id().x] = x[x.len() - 1 - global_id().x] + 1;
}

/// The most memory that a chain of 30 temporaries takes, during its capture or after, in temporaries.
pub(crate) async fn temporaries(suite: &mut Suite, device: &Device, name: &str) -> Result<()> {
    const LEN: usize = 1 << 22;
    let stream = device.stream();
    let x = stream.upload(Vec::from_iter(0..LEN as u32)).await?;
    let mut y = stream.zeros::<u32>(LEN).await?;
    stream.sync().await?;
    let (before, mut most) = (device.stats().bytes_in_use, 0);
    let block = async |s: DeviceStream| {
        let mut last: Option<Buffer<u32>> = None;
        for _ in 0..30 {
            let mut next = s.zeros(LEN).await?;
            most = most.max(device.stats().bytes_in_use);
            s.launch(reverse(last.as_ref().unwrap_or(&x), &mut next).over(LEN));
            last = Some(next);
        }
        s.launch(reverse(last.as_ref().unwrap_or(&x), &mut y).over(LEN)).await
    };
    let graph = stream.capture(block).await?;
    stream.replay(&graph);
    let is_right = stream.read(&y).await?.into_iter().eq((31..31 + LEN as u32).rev());
    ensure!(is_right, "the chain gave a wrong result");
    let taken = (most.max(device.stats().bytes_in_use) - before) as f64 / (4 * LEN) as f64;
    suite.add(Row::new(name, Unit::Ratio, Summary::of(&[taken])).aim(Goal::AtMost(3.0)));
    Ok(())
}
