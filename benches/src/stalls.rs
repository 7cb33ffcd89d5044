//! How long one call or poll holds up the executor, when there is a great deal of work behind it.

use std::future::poll_fn;
use std::pin::pin;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use millstream::prelude::*;

use crate::harness::{Goal, Row, Suite, Summary, Unit};
use crate::kernels::{BUMP_THREADS, bump};
use crate::service::collatz;

const OPERATIONS: usize = 100_000;
const ROUNDS: usize = 3;

/// Runs a future, and gives the seconds that its longest poll took too.
async fn longest_poll<T>(future: impl Future<Output = T>) -> (T, f64) {
    let (mut future, mut longest) = (pin!(future), Duration::ZERO);
    let timed = poll_fn(|context| {
        let start = Instant::now();
        let polled = future.as_mut().poll(context);
        longest = longest.max(start.elapsed());
        polled
    });
    (timed.await, longest.as_secs_f64())
}

/// Adds the rows under `name`, such as "gpu/stall".
pub(crate) async fn run(suite: &mut Suite, device: &Device, name: &str) -> Result<()> {
    let stream = device.stream();
    let mut counts = stream.zeros::<u32>(BUMP_THREADS).await?;
    stream.launch(collatz(1, &mut counts).over(1)).await?;
    let bump_all = |stream: &DeviceStream, counts: &mut Slice<u32>| {
        (0..OPERATIONS).for_each(|_| drop(stream.launch(bump(counts).grid(1, BUMP_THREADS))));
    };
    let graph = stream
        .capture(async |s| {
            bump_all(&s, &mut counts);
            Ok(())
        })
        .await?;

    let (mut skips, mut replays, mut warms) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        let endless = stream.launch(collatz(0, &mut counts).over(1));
        bump_all(&stream, &mut counts);
        let skip = async {
            endless.abort();
            stream.read(&counts).await
        };
        let (read, seconds) = longest_poll(skip).await;
        ensure!(read.is_err_and(|it| it.kind() == ErrorKind::Skipped), "nothing was skipped");
        skips.push(seconds);

        stream.fill(&mut counts, 0).await?;
        let (replayed, seconds) = longest_poll(async { stream.replay(&graph).await }).await;
        replayed?;
        let is_right = stream.read(&counts).await? == [OPERATIONS as u32; BUMP_THREADS];
        ensure!(is_right, "the replay's counts are wrong");
        replays.push(seconds);

        let handler =
            async |s: DeviceStream| s.read(&s.zeros::<u8>(1 << 30).await?).await.map(drop);
        let (warmed, seconds) = longest_poll(device.warm(handler)).await;
        warmed?;
        warms.push(seconds);
    }
    for (row, times) in [
        ("skip 100,000 launches", skips),
        ("replay 100,000 nodes", replays),
        ("warm a 1 GiB read", warms),
    ] {
        let row = Row::new(format!("{name}/{row}"), Unit::Seconds, Summary::of(&times));
        suite.add(row.aim(Goal::AtMost(0.002)));
    }
    Ok(())
}
