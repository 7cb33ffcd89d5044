//! `replay_while`.

use std::time::Duration;

use millstream::prelude::*;
use millstream::{DeviceKind, Result, StreamOptions};
use millstream_tests::kernels::{count_threads, increment, pick};
use millstream_tests::{device, hardware_turn};

/// Counts a round, and fails in the round `fatal`.
#[kernel]
fn tick(until: u32, fatal: u32, rounds: &mut [u32], #[out] flag: &mut [u32]) {
    rounds[0] += 1;
    assert!(rounds[0] != fatal, "round {}", rounds[0]);
    flag[0] = (rounds[0] < until) as u32;
}

struct Ticker {
    stream: DeviceStream,
    rounds: Buffer<u32>,
    flag: Buffer<u32>,
    /// Also counts the rounds, in a kernel that never fails.
    witness: Buffer<u32>,
    graph: Graph,
}

async fn ticker(stream: DeviceStream, until: u32, fatal: u32) -> Result<Ticker> {
    let (mut rounds, mut flag) = (stream.zeros(1).await?, stream.zeros(1).await?);
    let mut witness = stream.zeros(1).await?;
    let block = async |s: DeviceStream| {
        s.launch(tick(until, fatal, &mut rounds, &mut flag).over(1));
        s.launch(count_threads(&mut witness).over(1)).await
    };
    let graph = stream.capture(block).await?;
    Ok(Ticker { stream, rounds, flag, witness, graph })
}

#[tokio::test]
async fn a_loop_runs_once_and_then_until_its_flag_is_0_or_its_limit() -> Result<()> {
    let Ticker { stream, rounds, flag, graph, .. } =
        ticker(device().await.stream(), 300, 0).await?;
    for (limit, expected) in [(0, 0), (1, 1), (7, 8), (7, 15), (usize::MAX, 300), (9, 301)] {
        stream.replay_while(&graph, &flag, limit);
        assert_eq!(stream.read(&rounds).await?, [expected]);
    }
    Ok(())
}

#[tokio::test]
async fn a_fault_ends_a_loop_after_its_round_and_a_marked_input_after_the_first() -> Result<()> {
    let Ticker { stream, mut rounds, flag, witness, graph } =
        ticker(device().await.stream(), 10, 4).await?;
    let error = stream.replay_while(&graph, &flag, 100).await.unwrap_err();
    assert!(error.to_string().contains("`tick` failed: round 4"), "{error}");
    assert_eq!(stream.read(&witness).await?, [4]);
    assert_eq!(
        stream.replay_while(&graph, &flag, 100).await.unwrap_err().kind(),
        ErrorKind::Skipped
    );
    assert_eq!(stream.read(&witness).await?, [5]);

    // This failure is not yet known as the loop is enqueued.
    stream.fill(&mut rounds, 5);
    stream.launch(pick(9, &witness, &mut rounds).over(1));
    assert_eq!(
        stream.replay_while(&graph, &flag, 100).await.unwrap_err().kind(),
        ErrorKind::Skipped
    );
    stream.fill(&mut rounds, 5);
    stream.replay_while(&graph, &flag, 100).await?;
    assert_eq!(stream.read(&witness).await?, [11]);
    Ok(())
}

#[tokio::test]
async fn loops_nest_in_a_capture_and_only_a_fault_that_they_depend_on_ends_them() -> Result<()> {
    let Ticker { stream, mut rounds, flag, witness, graph } =
        ticker(device().await.stream(), 3, 0).await?;
    let (forever, mut other) = (stream.upload([1u32]).await?, stream.zeros::<u32>(1).await?);
    let middle = async |s: DeviceStream| {
        s.fill(&mut rounds, 0);
        s.replay_while(&graph, &flag, 50).await
    };
    let middle = stream.capture(middle).await?;
    let outer = async |s: DeviceStream| {
        s.launch(pick(9, &forever, &mut other).over(1));
        s.replay_while(&middle, &forever, 4).await
    };
    let outer = stream.capture(outer).await?;
    assert_eq!((graph.len(), middle.len(), outer.len()), (2, 4, 6));
    assert_eq!(outer.is_hardware(), stream.device().info().kind == DeviceKind::Cuda);
    for total in [12, 24] {
        assert!(stream.replay(&outer).await.unwrap_err().to_string().contains("`pick`"));
        assert_eq!(stream.read(&witness).await?, [total]);
    }

    let spoiled = async |s: DeviceStream| {
        s.fill(&mut rounds, 0);
        s.launch(pick(9, &forever, &mut rounds).over(1));
        s.replay_while(&graph, &flag, 50).await
    };
    stream.replay(&stream.capture(spoiled).await?).await.unwrap_err();
    assert_eq!(stream.read(&witness).await?, [25]);
    Ok(())
}

#[tokio::test]
async fn a_round_with_an_empty_grid_is_no_failure_and_the_next_one_runs() -> Result<()> {
    #[kernel]
    fn toggle(counts: &mut [u32]) {
        counts[0] = 1 - counts[0];
    }
    let stream = device().await.stream();
    let (mut counts, mut threads) = (stream.upload([1u32; 3]).await?, stream.zeros(1).await?);
    let block = async |s: DeviceStream| {
        s.launch(toggle(&mut counts).over(1));
        s.launch(count_threads(&mut threads).grid_from(&counts, 32)).await
    };
    let graph = stream.capture(block).await?;
    stream.replay_while(&graph, counts.slice(1..), 10).await?;
    assert_eq!(stream.read(&threads).await?, [5 * 32]);

    // A conditional node also holds a chain of kernels that overlap.
    let looped = stream.capture(|s| s.replay_while(&graph, counts.slice(1..), 10)).await?;
    assert_eq!(looped.is_hardware(), stream.device().info().kind == DeviceKind::Cuda);
    Ok(())
}

#[tokio::test]
async fn an_endless_loop_of_short_kernels_is_aborted_or_timed_out_and_then_runs_again() -> Result<()>
{
    let (_turn, device) = (hardware_turn().await, device().await);
    let Ticker { stream, mut rounds, mut flag, mut witness, graph } =
        ticker(device.stream(), u32::MAX, 0).await?;
    let limited = device.stream_with(StreamOptions::new().time_limit(Duration::from_millis(5)));
    for kind in [ErrorKind::TimedOut, ErrorKind::Cancelled] {
        let on = if kind == ErrorKind::TimedOut { &limited } else { &stream };
        let launch = on.replay_while(&graph, &flag, usize::MAX);
        if kind == ErrorKind::Cancelled {
            while launch.state() == LaunchState::Queued {
                tokio::task::yield_now().await;
            }
            launch.abort();
        }
        assert_eq!(launch.await.unwrap_err().kind(), kind);
        assert_eq!(stream.read(&witness).await.unwrap_err().root().kind(), kind);
        for buffer in [&mut rounds, &mut flag, &mut witness] {
            stream.fill(buffer, 0);
        }
        stream.replay_while(&graph, &flag, 3);
        assert_eq!(stream.read(&witness).await?, [3]);
    }
    Ok(())
}

#[tokio::test]
async fn a_flag_may_be_the_graphs_own_and_may_not_be_empty_or_foreign() -> Result<()> {
    let stream = device().await.stream();
    let mut y = stream.zeros::<u32>(1).await?;
    let block = async |s: DeviceStream| {
        s.launch(increment(&mut y).over(1));
        s.upload([1u32]).await
    };
    let graph = stream.capture(block).await?;
    stream.replay_while(&graph, graph.output(), 5);
    assert_eq!(stream.read(&y).await?, [5]);

    let foreign = device().await.stream().zeros::<u32>(1).await?;
    for flag in [y.slice(..0), &foreign] {
        let live = stream.replay_while(&graph, flag, 5).await.unwrap_err();
        let recorded = stream.capture(|s| s.replay_while(&graph, flag, 5)).await.unwrap_err();
        assert_eq!([live.kind(), recorded.kind()], [ErrorKind::InvalidArgument; 2]);
    }
    Ok(())
}

/// Lowers each distance to one more than its neighbour's, and counts the changes.
#[kernel]
fn relax(from: &[u32], #[out] to: &mut [u32], changes: &mut [u32]) {
    let i = global_id().x;
    to[i] = from[i].min(from[i.max(1) - 1].saturating_add(1));
    if to[i] != from[i] {
        atomic::add(changes, 1, 1);
    }
}

#[tokio::test]
async fn a_small_loop_whose_threads_use_each_others_results_is_one_warmed_kernel() -> Result<()> {
    for (len, kernels) in [(70, 1), (1025, 0)] {
        let device = device().await;
        let stream = device.stream();
        let mut distances = stream.upload(vec![u32::MAX; len]).await?;
        let (mut next, mut counts) = (stream.zeros(len).await?, stream.zeros(2).await?);
        let round = async |s: DeviceStream| {
            s.fill(&mut counts, 0);
            s.launch(relax(&distances, &mut next, &mut counts).over(len));
            s.copy(&next, &mut distances).await
        };
        let round = stream.capture(round).await?;
        let before = device.stats().compilations;
        device.warm(|s| s.replay_while(&round, counts.slice(1..), 1)).await?;
        assert_eq!(device.stats().compilations, before + kernels);

        stream.fill(distances.slice_mut(..1), 0);
        for (limit, reached) in [(9, 10), (len, len)] {
            stream.replay_while(&round, counts.slice(1..), limit);
            let expected = (0..len).map(|at| if at < reached { at as u32 } else { u32::MAX });
            assert_eq!(stream.read(&distances).await?, Vec::from_iter(expected));
        }
        assert_eq!(device.stats().compilations, before + kernels);
    }
    Ok(())
}

#[tokio::test]
async fn a_loop_that_is_one_kernel_fails_skips_and_stops_as_any_other() -> Result<()> {
    #[kernel]
    fn count(fatal: u32, rounds: &mut [u32]) {
        let i = global_id().x;
        rounds[i] = rounds[i].wrapping_add(1) | 1 << 31;
        assert!(i != 40 || rounds[i] != fatal, "round {}", rounds[i] % 16);
    }
    let (_turn, device) = (hardware_turn().await, device().await);
    let stream = device.stream();
    let limited = device.stream_with(StreamOptions::new().time_limit(Duration::from_millis(5)));
    let mut rounds = stream.zeros(50).await?;
    let failing = stream.capture(|s| s.launch(count(4 | 1 << 31, &mut rounds).over(50))).await?;
    let endless = stream.capture(|s| s.launch(count(0, &mut rounds).over(50))).await?;

    let error = stream.replay_while(&failing, &rounds, 1000).await.unwrap_err();
    let message = error.to_string();
    assert!(message.contains("`count` failed: round 4") && message.contains("loops.rs"), "{error}");
    for (on, limit, kind) in
        [(&stream, 1000, ErrorKind::Skipped), (&limited, usize::MAX, ErrorKind::TimedOut)]
    {
        let launch = on.replay_while(&endless, &rounds, limit);
        assert_eq!(launch.await.unwrap_err().kind(), kind);
        assert_eq!(stream.read(&rounds).await.unwrap_err().kind(), ErrorKind::Skipped);
        stream.fill(&mut rounds, 0).await?;
    }
    stream.replay_while(&endless, &rounds, 7).await?;
    assert_eq!(stream.read(&rounds).await?, [7 | 1 << 31; 50]);
    Ok(())
}
