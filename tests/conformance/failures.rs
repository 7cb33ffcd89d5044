//! A launch's life, and how a failure stays with its data.

use millstream::prelude::*;
use millstream_tests::kernels::{accumulate, increment, pick, slow_copy, successor};
use millstream_tests::{Gate, device, with_slow_kernel};

async fn buffers<const N: usize>(stream: &DeviceStream) -> [Buffer<u32>; N] {
    let buffers = futures::future::try_join_all([(); N].map(|()| stream.zeros(8))).await;
    buffers.unwrap().try_into().unwrap()
}

#[tokio::test]
async fn a_pipeline_awaits_its_last_step_and_hears_the_first_cause() {
    let stream = device().await.stream();
    let [x, mut y, mut z, mut unrelated] = buffers(&stream).await;
    stream.launch(pick(99, &x, &mut y).over(8));
    stream.launch(increment(&mut unrelated).over(8));
    stream.launch(accumulate(&y, &mut z).over(8));

    let error = stream.read(&z).await.unwrap_err();
    assert_eq!((error.kind(), error.root().kind()), (ErrorKind::Skipped, ErrorKind::Kernel));
    let cause = error.root().to_string();
    assert!(["`pick`", "99", "kernels.rs:"].iter().all(|part| cause.contains(part)), "{cause}");
    assert_eq!(stream.read(&unrelated).await.unwrap(), [1; 8]);
    assert_eq!(stream.read(&x).await.unwrap(), [0; 8]);
    stream.sync().await.unwrap();
    assert_eq!(stream.device().stats().failed, 3);
    stream.device().health().unwrap();
}

#[tokio::test]
async fn a_mark_covers_its_range_until_that_is_overwritten() {
    let stream = device().await.stream();
    let [x, mut y] = buffers(&stream).await;
    stream.launch(pick(99, &x, y.slice_mut(1..6)).over(5));
    assert_eq!(stream.read(y.slice(6..)).await.unwrap(), [0, 0]);

    stream.fill(y.slice_mut(1..2), 5);
    stream.write(y.slice_mut(2..3), [6]);
    stream.copy(x.slice(..1), y.slice_mut(3..4));
    stream.launch(successor(&x, y.slice_mut(4..5)).over(1));
    stream.launch(increment(y.slice_mut(5..6)).over(1));
    assert_eq!(stream.read(y.slice(..5)).await.unwrap(), [0, 5, 6, 0, 1]);
    assert_eq!(stream.read(&y).await.unwrap_err().root().kind(), ErrorKind::Kernel);
}

#[tokio::test]
async fn sync_gives_each_failure_that_no_future_has_once_and_in_order() {
    let stream = device().await.stream();
    let [x, mut a, mut b, mut c, mut d] = buffers(&stream).await;
    let gate = Gate::on(&stream);
    assert!(stream.fill(&mut d, 1).cancel());
    let awaited = stream.launch(pick(10, &x, &mut a).over(1));
    stream.launch(pick(20, &x, &mut b).over(1));
    stream.launch(increment(&mut b).over(1));
    stream.write(&mut c, [1]);
    drop(gate);

    awaited.await.unwrap_err();
    assert!(stream.sync().await.unwrap_err().to_string().contains("20"));
    let timed = stream.time(async |_| Ok(())).await;
    assert_eq!(timed.unwrap_err().kind(), ErrorKind::InvalidArgument);
    stream.sync().await.unwrap();
}

#[tokio::test]
async fn end_states_are_final() {
    let stream = device().await.stream();
    let [x, mut good, mut bad, mut never] = buffers(&stream).await;
    let gate = Gate::on(&stream);
    let mut completed = stream.launch(increment(&mut good).over(8));
    let mut failed = stream.launch(pick(99, &x, &mut bad).over(8));
    let mut cancelled = stream.launch(increment(&mut never).over(8));
    assert!(
        [&completed, &failed, &cancelled]
            .iter()
            .all(|launch| launch.state() == LaunchState::Queued)
    );
    assert!(failed.failure().is_none() && cancelled.cancel());
    assert_eq!((&mut cancelled).await.unwrap_err().kind(), ErrorKind::Cancelled);
    drop(gate);

    (&mut completed).await.unwrap();
    (&mut failed).await.unwrap_err();
    assert!(!completed.cancel() && !failed.cancel() && cancelled.cancel());
    assert_eq!(
        [&completed, &failed, &cancelled]
            .map(|launch| (launch.state(), launch.failure().map(|error| error.kind()))),
        [
            (LaunchState::Completed, None),
            (LaunchState::Failed, Some(ErrorKind::Kernel)),
            (LaunchState::Cancelled, Some(ErrorKind::Cancelled)),
        ]
    );
    assert_eq!(stream.read(&never).await.unwrap_err().root().kind(), ErrorKind::Cancelled);
}

#[tokio::test]
async fn a_launch_that_succeeded_long_ago_says_so_and_touches_no_later_work() {
    let stream = device().await.stream();
    let [mut y] = buffers(&stream).await;
    let old: Vec<_> = (0..3000).map(|_| stream.launch(increment(&mut y).over(8))).collect();
    stream.sync().await.unwrap();
    stream.device().trim().await.unwrap();
    assert!(old.iter().all(|launch| launch.state() == LaunchState::Completed));

    let gate = Gate::on(&stream);
    let new: Vec<_> = (0..3000).map(|_| stream.launch(increment(&mut y).over(8))).collect();
    for (index, launch) in old.into_iter().enumerate() {
        assert!(!launch.cancel() && launch.failure().is_none());
        match index % 2 {
            0 => drop(launch.cancel_on_drop()),
            _ => launch.await.unwrap(),
        }
    }
    assert!(new.iter().all(|launch| launch.state() == LaunchState::Queued));
    drop(gate);
    futures::future::try_join_all(new).await.unwrap();
    assert_eq!(stream.read(&y).await.unwrap(), [6000; 8]);
}

#[tokio::test]
async fn launches_that_are_dropped_behind_a_slow_one_never_run() {
    let device = device().await;
    let stream = device.stream();
    let [x, mut y, mut live] = buffers(&stream).await;
    let mut outputs = stream.zeros::<u32>(100).await.unwrap();
    // Both kernels are known to be quick.
    stream.launch(slow_copy(1, &x, &mut y).over(1));
    stream.launch(successor(&x, &mut live).over(1)).await.unwrap();
    with_slow_kernel(async |rounds| {
        let before = device.stats();
        let slow = stream.launch(slow_copy(rounds, &x, &mut y).over(1));
        let launch = |index| {
            stream.launch(successor(&x, outputs.slice_mut(index..=index)).over(1)).cancel_on_drop()
        };
        let mut launches: Vec<_> = (0..100).map(launch).collect();
        for launch in &mut launches {
            let _ = futures::poll!(launch);
        }
        drop(launches);
        let in_time = !slow.state().is_final();

        stream.launch(increment(&mut live).over(1)).await.unwrap();
        let after = device.stats();
        assert!(
            !in_time || (after.completed - before.completed, after.failed) == (2, 0),
            "{after:?}"
        );
        in_time
    })
    .await;
    for index in 0..100 {
        let error = stream.read(outputs.slice(index..=index)).await.unwrap_err();
        assert_eq!(error.root().kind(), ErrorKind::Cancelled);
    }
}

#[kernel]
fn gather(indices: &[u32], x: &[u32], #[out] y: &mut [u32]) {
    y[0] = x[indices[0] as usize];
}

#[kernel]
fn wild_index_then_fail(x: &[u32], indices: &mut [u32]) {
    indices[0] = u32::MAX;
    indices[1] = x[99];
}

#[tokio::test]
async fn an_unchecked_launch_never_starts_on_a_failed_producers_output() {
    let device = device().await;
    let (stream, other) = (device.stream(), device.stream());
    let [x, mut indices, mut y] = buffers(&stream).await;
    let mut pipeline = |first: &DeviceStream, second: &DeviceStream| {
        first.fill(&mut indices, 0);
        first.launch(wild_index_then_fail(&x, &mut indices).over(1));
        // SAFETY: the producer fails, so this never runs. If it did, it would read 16 GiB past `x`.
        second.launch(unsafe { gather(&indices, &x, &mut y).over(1).unchecked() })
    };
    for second in [&stream, &other, &stream] {
        assert_eq!(pipeline(&stream, second).await.unwrap_err().root().kind(), ErrorKind::Kernel);
    }
    let graph = stream.capture(|s| pipeline(&s, &s)).await.unwrap();
    assert_eq!(stream.replay(&graph).await.unwrap_err().kind(), ErrorKind::Kernel);
    assert_eq!(stream.read(&y).await.unwrap_err().kind(), ErrorKind::Skipped);
    device.health().unwrap();
}
