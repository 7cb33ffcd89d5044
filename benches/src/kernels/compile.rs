//! From source to a kernel that is ready to launch.

use std::time::Instant;

use anyhow::{Result, ensure};
use millstream::{Device, DeviceOptions, DeviceStream};

use super::Problem;
use crate::harness::{Goal, Row, Suite, Summary, Unit};

/// A size at which every problem's launch takes next to no time.
const SMALL: usize = 256;

/// Adds the rows of a cold compile on `cpu` or `gpu`, beside a peer's, and of a hit in the cache. A GPU
/// also gets one for a first launch, which waits only for a draft.
pub(crate) async fn race_compiler(
    suite: &mut Suite,
    kind: &str,
    problem: &Problem,
    n: usize,
    mut peer: Option<(&'static str, impl FnMut() -> Result<()>)>,
) -> Result<()> {
    let name = format!("{kind}/compile/{}", problem.name);
    if !suite.wants(&name) {
        return Ok(());
    }
    let device = if kind == "gpu" { "cuda:0" } else { kind };
    let peers: Vec<_> = peer.iter().map(|peer| peer.0).collect();
    let (mut race, mut cold, mut cached) = (suite.race(5, &peers), Vec::new(), Vec::new());
    while let Some(who) = race.turn() {
        if let Some((_, compile)) = peer.as_mut().filter(|peer| peer.0 == who) {
            let start = Instant::now();
            compile()?;
            let seconds = start.elapsed().as_secs_f64();
            ["time", "first launch"].into_iter().for_each(|what| race.record(what, seconds));
        } else {
            let cache = tempfile::tempdir()?;
            let options = DeviceOptions::new().cache_dir(cache.path().join("kernels"));
            cold.push(warm(device, problem, n, options.clone(), 1).await?);
            race.record("time", cold[cold.len() - 1]);
            cached.push(warm(device, problem, n, options, 0).await?);
            if kind == "gpu" {
                race.record("first launch", first_launch(device, problem).await?);
            }
        }
    }
    let against =
        |row, most| peers.iter().fold(row, |row: Row, peer| row.against(peer, Goal::AtMost(most)));
    let row = race.row(format!("{name}/cold"), "time", Unit::Seconds);
    if kind == "gpu" {
        suite.add(row);
        suite.add(against(
            race.row(format!("{name}/first-launch"), "first launch", Unit::Seconds),
            1.0,
        ));
    } else {
        suite.add(against(row, 0.5));
    }
    let row = Row::new(format!("{name}/cached"), Unit::Seconds, Summary::of(&cached));
    let itself = "itself, cold";
    suite.add(row.beside(itself, Summary::of(&cold)).against(itself, Goal::AtMost(0.1)));
    Ok(())
}

/// The seconds from a first launch to its end, on a newly opened device with no disk cache.
async fn first_launch(device: &str, problem: &Problem) -> Result<f64> {
    let device = Device::open_with(device, DeviceOptions::new().no_cache()).await?;
    let (stream, data) = (device.stream(), problem.data(SMALL));
    let (a, b) = (stream.upload(data.a).await?, stream.upload(data.b).await?);
    let mut out = stream.upload(data.out).await?;
    stream.sync().await?;
    let start = Instant::now();
    stream.launch((problem.call)(SMALL, &a, &b, &mut out)).await?;
    let seconds = start.elapsed().as_secs_f64();
    // The final code must not still be compiling in the next turn.
    device
        .warm(async |dry: DeviceStream| dry.launch((problem.call)(SMALL, &a, &b, &mut out)).await)
        .await?;
    Ok(seconds)
}

/// The seconds that a newly opened device takes to ready a kernel.
async fn warm(
    device: &str,
    problem: &Problem,
    n: usize,
    options: DeviceOptions,
    compilations: u64,
) -> Result<f64> {
    let device = Device::open_with(device, options).await?;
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
