//! Compiled code, and the time to compile it, beside the same algorithms elsewhere.

use std::time::Instant;

use anyhow::Result;
use millstream::Device;

use super::ispc::{self, Ispc};
use super::native;
use super::pocl::Pocl;
use crate::harness::{Goal, Suite, Unit, in_huge_pages};
use crate::kernels::{Data, HISTOGRAM, MANDELBROT, NBODY, PROBLEMS, Problem, race_compiler};

const POCL: &str = "PoCL";
/// ISPC with each of its targets.
const ISPC: [&str; 2] = ["ISPC, first target", "ISPC, second target"];

/// The size at which each problem is timed, and a small one for PoCL's first launch.
const SIZES: [(usize, usize); 9] = [
    (1 << 24, 256),
    (1 << 24, 256),
    (1 << 24, 256),
    (4096, 256),
    (4096, 32),
    (1024, 16),
    (1024, 32),
    (1 << 24, 1 << 14),
    (8192, 256),
];

struct Peers {
    pocl: Option<Pocl>,
    ispc: Vec<Ispc>,
}

pub(super) async fn run(suite: &mut Suite, device: &Device) {
    let pocl = Pocl::open().map_err(|why| suite.skip(POCL, why)).ok();
    let ispc = ispc::targets().into_iter().map(Ispc::build).collect::<Result<Vec<_>>>();
    let mut peers =
        Peers { pocl, ispc: ispc.map_err(|why| suite.skip("ISPC", why)).unwrap_or_default() };
    peers.pocl.iter().for_each(|pocl| suite.describe(format!("{POCL}: {}", pocl.version)));
    if !peers.ispc.is_empty() {
        suite.describe(format!("ISPC's targets: {}", ispc::targets().join(", ")));
    }
    let problems = || PROBLEMS.iter().chain([&MANDELBROT, &HISTOGRAM, &NBODY]).zip(SIZES);
    for (problem, (n, _)) in problems() {
        let name = format!("cpu/kernel/{}", problem.name);
        if suite.wants(&name) {
            let outcome = measure(suite, device, &mut peers, &name, problem, n).await;
            suite.conclude(&name, outcome);
        }
    }
    suite.add_mean("cpu/kernel", SIZES.len(), POCL, Goal::AtMost(0.25));
    for (problem, (n, small)) in problems() {
        let data = problem.data(small);
        let theirs = peers.pocl.as_mut().map(|pocl| (POCL, || pocl.prepare(problem, &data)));
        let outcome = race_compiler(suite, "cpu", problem, n, theirs).await;
        suite.conclude("cpu/compile", outcome);
    }
}

async fn measure(
    suite: &mut Suite,
    device: &Device,
    peers: &mut Peers,
    name: &str,
    problem: &Problem,
    n: usize,
) -> Result<()> {
    /// Runs a peer's kernel, and gives the seconds that it took.
    type Run<'a> = Box<dyn FnMut() -> Result<f64> + Send + 'a>;
    let (stream, data) = (device.stream(), &problem.data(n));
    let [a, b, mut out] = problem.prepare(&stream, data).await?;

    let mut rivals: Vec<(&'static str, Option<Goal>, Run<'_>)> = Vec::new();
    if let Some(pocl) = &mut peers.pocl {
        pocl.prepare(problem, data)?;
        problem.check(POCL, data, &pocl.output()?)?;
        rivals.push((POCL, Some(Goal::AtMost(1.05)), Box::new(|| pocl.run())));
    }
    for (who, ispc) in ISPC.into_iter().zip(&peers.ispc).filter(|(_, ispc)| ispc.has(problem.name))
    {
        let run = checked(who, problem, data, |out| ispc.run(problem.name, data, out))?;
        rivals.push((who, Some(Goal::AtMost(1.15)), Box::new(run)));
    }
    if let Some((who, target, code)) = native::peer_for(problem.name) {
        let run = checked(who, problem, data, move |out| {
            code(data, out);
            Ok(())
        })?;
        rivals.push((who, target, Box::new(run)));
    }

    let mut race = suite.race(31, &rivals.iter().map(|rival| rival.0).collect::<Vec<_>>());
    while let Some(who) = race.turn() {
        let start = Instant::now();
        let seconds = match rivals.iter_mut().find(|rival| rival.0 == who) {
            Some((.., run)) => run()?,
            None => {
                stream.launch((problem.call)(n, &a, &b, &mut out)).await?;
                start.elapsed().as_secs_f64()
            }
        };
        race.record("time", seconds);
    }
    let row = race.row(name, "time", Unit::Seconds);
    let targets = rivals.iter().filter_map(|rival| Some((rival.0, rival.1?)));
    suite.add(targets.fold(row, |row, (who, target)| row.against(who, target)));
    Ok(())
}

/// Checks what `fill` makes of the output, and gives a function that times it.
fn checked<F: Fn(&mut [f32]) -> Result<()>>(
    who: &str,
    problem: &Problem,
    data: &Data,
    fill: F,
) -> Result<impl FnMut() -> Result<f64> + use<F>> {
    let mut out = in_huge_pages(data.out.iter().copied());
    fill(&mut out)?;
    problem.check(who, data, &out)?;
    Ok(move || {
        let start = Instant::now();
        fill(&mut out).map(|()| start.elapsed().as_secs_f64())
    })
}
