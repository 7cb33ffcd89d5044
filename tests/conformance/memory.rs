//! The pool, its limit, and large transfers.

use futures::poll;
use millstream::DeviceOptions;
use millstream::prelude::*;
use millstream_tests::kernels::{increment, slow_copy};
use millstream_tests::{Gate, device, device_with, with_slow_kernel};

const MIB: usize = 1 << 20;

#[tokio::test]
async fn asking_for_too_much_fails_with_the_sizes_and_nothing_else() {
    let device = device().await;
    let stream = device.stream();
    let too_much = device.info().memory_total as usize + 1;
    let errors = [
        (stream.zeros::<u8>(too_much).await.unwrap_err(), too_much.to_string()),
        (
            stream.zeros::<u64>(usize::MAX).await.unwrap_err(),
            format!("{} elements of 8 bytes", usize::MAX),
        ),
        (device.pinned::<u16>(usize::MAX / 2 + 1).await.unwrap_err(), (1u128 << 64).to_string()),
    ];
    for (error, size) in errors {
        assert!(
            error.kind() == ErrorKind::OutOfMemory && error.to_string().contains(&size),
            "{error:?}"
        );
    }
    assert_eq!(stream.read(&*stream.upload([1u8]).await.unwrap()).await.unwrap(), [1]);
}

#[tokio::test]
async fn running_out_waits_for_pending_frees_and_only_for_those() {
    let device = device_with(DeviceOptions::new().no_cache().memory_limit(10 * MIB as u64)).await;
    let (held, stream) = (device.stream(), device.stream());
    let kept = stream.zeros::<u8>(3 * MIB).await.unwrap();
    let gate = Gate::on(&held);
    drop(held.zeros::<u8>(6 * MIB).await.unwrap());
    assert_eq!(stream.zeros::<u8>(8 * MIB).await.unwrap_err().kind(), ErrorKind::OutOfMemory);

    let mut waiting = Box::pin(stream.zeros::<u8>(7 * MIB));
    assert!(poll!(&mut waiting).is_pending());
    drop(gate);
    let all_that_is_left = waiting.await.unwrap();
    assert_eq!(stream.zeros::<u8>(1).await.unwrap_err().kind(), ErrorKind::OutOfMemory);
    let stats = device.stats();
    assert_eq!([stats.bytes_in_use, stats.bytes_reserved], [10 * MIB as u64; 2]);
    drop((kept, all_that_is_left));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 16)]
async fn requests_one_after_another_share_one_block_until_trim_gives_it_back() {
    let device = device().await;
    // Clearing 250 GiB is a moment's work for a GPU alone.
    let bytes = if device.info().kind == millstream::DeviceKind::Cuda { 256 * MIB } else { MIB };
    for _ in 0..1000 {
        let stream = device.stream();
        let request = async move { stream.read(stream.zeros::<u8>(bytes).await?.slice(..1)).await };
        assert_eq!(tokio::spawn(request).await.unwrap().unwrap(), [0]);
        assert_eq!(device.stats().bytes_reserved, bytes as u64);
    }
    device.trim().await.unwrap();
    assert_eq!(device.stats().bytes_reserved, 0);
}

#[tokio::test]
async fn requests_of_ever_new_sizes_dont_pile_up_in_the_pool() {
    let device = device().await;
    let stream = device.stream();
    for mib in (8..=40).step_by(2) {
        let buffer = stream.zeros::<u8>(mib * MIB).await.unwrap();
        stream.sync().await.unwrap();
        drop(buffer);
    }
    assert!(device.stats().bytes_reserved <= (60 + 64) * MIB as u64, "{:?}", device.stats());
}

#[tokio::test]
async fn an_allocation_that_is_abandoned_gives_its_memory_back() {
    let device = device().await;
    let stream = device.stream();
    for mib in 1..10 {
        let _ = poll!(Box::pin(stream.zeros::<u8>(mib * MIB)));
    }
    while device.stats().bytes_reserved > 0 {
        stream.sync().await.unwrap();
        device.trim().await.unwrap();
    }
    assert_eq!(device.stats().bytes_in_use, 0);
}

#[tokio::test]
async fn the_executor_runs_on_through_large_transfers_and_a_load_behind_a_long_kernel() {
    let large = if device().await.info().kind == millstream::DeviceKind::Cuda {
        1024 * MIB
    } else {
        32 * MIB
    };
    let data: std::sync::Arc<[u8]> = vec![7u8; large].into();
    with_slow_kernel(async |rounds| {
        let device = device().await;
        let (stream, other) = (device.stream(), device.stream());
        let (x, mut y) =
            (stream.zeros::<u32>(1).await.unwrap(), stream.zeros::<u32>(1).await.unwrap());
        let (mut buffer, mut z) =
            (stream.zeros(large).await.unwrap(), other.zeros(1).await.unwrap());
        stream.launch(slow_copy(1, &x, &mut y).over(1)).await.unwrap();

        let slow = stream.launch(slow_copy(rounds, &x, &mut y).over(1));
        stream.write(&mut buffer, data.clone());
        let mut work =
            futures::future::join(stream.read(&buffer), other.launch(increment(&mut z).over(1)));
        // This is the runtime's only thread, so no call or poll has waited if it gets through these.
        for _ in 0..100 {
            if poll!(&mut work).is_ready() {
                return false;
            }
            tokio::spawn(async {}).await.unwrap();
        }
        let in_time = !slow.state().is_final();
        let (read, loaded) = work.await;
        assert!(read.unwrap() == *data && loaded.is_ok());
        in_time
    })
    .await;
}

#[tokio::test]
async fn a_streams_temporaries_share_memory_with_no_await_between_them() {
    let device = device().await;
    let (stream, other) = (device.stream(), device.stream());
    let gate = Gate::on(&stream);
    let mut reads = Vec::new();
    for round in 0..100 {
        let mut temporary = stream.upload(vec![round; 1024 - round as usize]).await.unwrap();
        stream.launch(increment(&mut temporary).over(1));
        reads.push(stream.read(temporary.slice(..2)));
    }
    assert_eq!(device.stats().bytes_reserved, 4096);

    // Another stream doesn't take it, since that would have to wait.
    assert_eq!(other.read(&other.zeros::<u32>(1024).await.unwrap()).await.unwrap(), [0; 1024]);
    drop(gate);
    for (read, round) in reads.into_iter().zip(0..) {
        assert_eq!(read.await.unwrap(), [round + 1, round]);
    }
    assert_eq!(device.stats().bytes_in_use, 0);
}

#[tokio::test]
async fn requests_that_outrun_the_device_queue_behind_a_gibibyte_of_dropped_memory() {
    let device = Device::open("check").await.unwrap();
    let control = millstream::check::Control::of(&device).unwrap();
    control.hold();
    for _ in 0..100 {
        drop(device.stream().zeros::<u8>(256 * MIB).await.unwrap());
    }
    assert_eq!(device.stats().bytes_reserved, 1024 * MIB as u64);
    control.lose("there is no need to clear them");
}

#[tokio::test]
async fn a_request_never_queues_behind_dropped_memory_that_waits_for_a_host_future() {
    let device = Device::open("check").await.unwrap();
    let control = millstream::check::Control::of(&device).unwrap();
    control.hold();
    let (stuck, free) = (device.stream(), device.stream());
    let gate = Gate::on(&stuck);
    drop(stuck.zeros::<u8>(1024 * MIB).await.unwrap());
    // The gate might only open once this request is over.
    let _buffer = free.zeros::<u8>(1024 * MIB).await.unwrap();
    assert_eq!(device.stats().bytes_reserved, 2048 * MIB as u64);
    control.lose("there is no need to clear them");
    drop(gate);
}
