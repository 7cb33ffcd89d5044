//! `Device::utilization`.

use std::sync::Arc;
use std::task::Context;
use std::time::{Duration, Instant};

use futures::{Stream, StreamExt};
use millstream::{DeviceKind, Sample, Unavailable};
use millstream_tests::device;

fn is_portable<S: Stream<Item = Sample> + Send + Sync + Unpin + 'static>(samples: S) -> S {
    samples
}

#[tokio::test]
async fn samples_describe_the_hardware_that_computes_and_carry_its_stats() {
    let device = device().await;
    let stream = device.stream();
    let _buffer = stream.zeros::<u8>(1 << 20).await.unwrap();
    stream.sync().await.unwrap();

    let sample = device.utilization(Duration::from_millis(250)).next().await.unwrap();
    assert_eq!(sample.stats, device.stats());
    assert_eq!(sample.stats.bytes_in_use, 1 << 20);
    if device.info().kind == DeviceKind::Check {
        assert_eq!((sample.busy, sample.memory_total), (Err(Unavailable::NoCard), None));
        return;
    }
    match sample.busy {
        Ok(percent) => assert!((0.0..=100.0).contains(&percent), "{sample:?}"),
        // MIG and some sandboxes keep no figure, though they give the memory.
        Err(why) => assert!(matches!(why, Unavailable::NoCounter { .. }), "{sample:?}"),
    }
    let (used, total) = (sample.memory_used.unwrap(), sample.memory_total.unwrap());
    assert!(0 < used && used <= total, "{sample:?}");
    if device.info().kind == DeviceKind::Cuda && sample.busy.is_ok() {
        // NVML's total includes what the driver keeps for itself.
        let ratio = device.info().memory_total as f64 / total as f64;
        assert!((0.9..=1.0).contains(&ratio), "{sample:?} is not of {:?}", device.info());
    }
}

#[test]
fn the_stream_outlives_its_handle_needs_no_runtime_and_raises_a_zero_period() {
    let start = Instant::now();
    let samples = is_portable(futures::executor::block_on(device()).utilization(Duration::ZERO));
    let times: Vec<_> =
        futures::executor::block_on_stream(samples).take(3).map(|it| it.at).collect();
    assert!(times[0] < times[1] && times[1] < times[2]);
    assert!(times[2] - start >= Duration::from_millis(60));
}

#[tokio::test]
async fn a_waker_that_panics_ends_no_other_streams_samples() {
    struct Panics;
    impl std::task::Wake for Panics {
        fn wake(self: Arc<Self>) {
            std::panic::resume_unwind(Box::new(()));
        }
    }
    let device = device().await;
    let [mut bad, good] = [(); 2].map(|()| device.utilization(Duration::ZERO));
    let waker = Arc::new(Panics).into();
    while bad.poll_next_unpin(&mut Context::from_waker(&waker)).is_ready() {}
    let samples = tokio::time::timeout(Duration::from_secs(20), good.take(3).count());
    assert_eq!(samples.await, Ok(3));
}
