//! From source to a kernel that is ready to launch.

use std::time::Instant;

use anyhow::{Result, ensure};
use millstream::{Device, DeviceOptions, DeviceStream};

use super::Problem;
use crate::harness::{Row, Suite, Summary, Target, Unit};

/// Adds the rows of a cold compile on `cpu` or `gpu`, beside a peer's, and of a hit in the cache.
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
            race.record("time", start.elapsed().as_secs_f64());
        } else {
            let cache = tempfile::tempdir()?;
            let options = DeviceOptions::new().cache_dir(cache.path().join("kernels"));
            cold.push(warm(device, problem, n, options.clone(), 1).await?);
            race.record("time", cold[cold.len() - 1]);
            cached.push(warm(device, problem, n, options, 0).await?);
        }
    }
    let row = race.row(format!("{name}/cold"), "time", Unit::Seconds);
    suite.add(peers.iter().fold(row, |row, peer| row.against(peer, Target::AtMost(0.5))));
    let row = Row::new(format!("{name}/cached"), Unit::Seconds, Summary::of(&cached));
    let itself = "itself, cold";
    suite.add(row.beside(itself, Summary::of(&cold)).against(itself, Target::AtMost(0.1)));
    Ok(())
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
