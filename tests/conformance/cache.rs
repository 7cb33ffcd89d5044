//! The disk cache, and tuning.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use millstream::prelude::*;
use millstream::{DeviceOptions, Result};
use millstream_tests::kernels::{accumulate, increment, pick, slow_copy};
use millstream_tests::{child, device, device_name, role, succeeded};

/// The device under test, unless that is the check device, which makes no code to keep.
async fn compiling_device(options: DeviceOptions) -> Device {
    let name = Some(device_name()).filter(|name| name != "check");
    Device::open_with(name.as_deref().unwrap_or("cpu"), options).await.unwrap()
}

/// Runs `kernels` different programs, checks their results, and gives the compilations.
async fn run(options: DeviceOptions, kernels: usize) -> u64 {
    let stream = compiling_device(options).await.stream();
    for threads in 1..=kernels {
        let mut y = stream.zeros::<u32>(threads).await.unwrap();
        stream.launch(increment(&mut y).grid(1, threads));
        assert_eq!(stream.read(&y).await.unwrap(), vec![1; threads]);
    }
    stream.device().stats().compilations
}

fn entries(cache: &Path) -> Vec<PathBuf> {
    let folder = fs::read_dir(cache.join("kernels-v1")).unwrap();
    folder.map(|entry| entry.unwrap().path()).collect()
}

#[tokio::test]
async fn processes_share_a_cache_and_a_later_one_compiles_nothing() {
    if role().is_some() {
        return println!("compiled {}.", run(DeviceOptions::new(), 2).await);
    }
    let cache = tempfile::tempdir().unwrap();
    let command = || {
        let mut command = child("user");
        command.env("MILLSTREAM_CACHE", cache.path()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    };
    let children: Vec<_> = (0..8).map(|_| command().spawn().unwrap()).collect();
    children.into_iter().for_each(|child| drop(succeeded(child.wait_with_output())));
    assert_eq!(entries(cache.path()).len(), 2);
    assert!(succeeded(command().output()).contains("compiled 0."));
    assert!(succeeded(command().env("MILLSTREAM_CACHE", "off").output()).contains("compiled 2."));

    // Code for one CPU is not given to another.
    if cfg!(target_arch = "x86_64") {
        let on = |level| {
            succeeded(
                command().env("MILLSTREAM_DEVICE", "cpu").env("MILLSTREAM_CPU", level).output(),
            )
        };
        assert!(on("x86-64").contains("compiled 2.") && on("x86-64-v2").contains("compiled 2."));
        assert!(on("x86-64").contains("compiled 0."));
    }
}

#[tokio::test]
async fn a_damaged_entry_is_compiled_again_and_replaced() {
    let cache = tempfile::tempdir().unwrap();
    let options = || DeviceOptions::new().cache_dir(cache.path());
    assert_eq!(run(options(), 2).await, 2);
    let [entry, other] = entries(cache.path()).try_into().unwrap();
    let good = fs::read(&entry).unwrap();
    let mut flipped = good.clone();
    flipped[good.len() / 2] ^= 1;
    for damaged in [&good[..good.len() - 1], &good[..5], &[], &flipped, &fs::read(other).unwrap()] {
        fs::write(&entry, damaged).unwrap();
        assert_eq!(run(options(), 2).await, 1);
        assert_eq!(run(options(), 2).await, 0);
    }
}

#[cfg(unix)]
#[tokio::test]
async fn the_cache_is_private_and_one_that_cant_be_trusted_or_written_only_costs_time() {
    use std::os::unix::fs::PermissionsExt;
    let cache = tempfile::tempdir().unwrap();
    let (options, folder) =
        (|| DeviceOptions::new().cache_dir(cache.path()), cache.path().join("kernels-v1"));
    let set_mode = |mode| fs::set_permissions(&folder, fs::Permissions::from_mode(mode)).unwrap();
    assert_eq!(run(options(), 1).await, 1);
    let entry = entries(cache.path()).remove(0);
    for path in [&folder, &entry] {
        assert_eq!(fs::metadata(path).unwrap().permissions().mode() & 0o077, 0);
    }

    set_mode(0o777);
    assert_eq!(run(options(), 1).await, 1);
    set_mode(0o500);
    assert_eq!(run(options(), 2).await, 1);
    set_mode(0o700);
    assert_eq!(run(DeviceOptions::new().cache_dir(entry), 1).await, 1);
}

#[tokio::test]
async fn the_cache_keeps_to_its_limit() {
    let cache = tempfile::tempdir().unwrap();
    let limit = 64 << 10;
    assert_eq!(run(DeviceOptions::new().cache_dir(cache.path()).cache_limit(limit), 8).await, 8);
    let entries = entries(cache.path());
    let bytes: u64 = entries.iter().map(|entry| fs::metadata(entry).unwrap().len()).sum();
    assert!((1..=4).contains(&entries.len()) && bytes <= limit, "{entries:?}");
}

#[tokio::test]
async fn tuning_changes_no_data_and_later_launches_and_processes_use_its_winner() -> Result<()> {
    let cache = tempfile::tempdir().unwrap();
    let open =
        async || compiling_device(DeviceOptions::new().cache_dir(cache.path())).await.stream();
    let stream = open().await;
    let (x, mut y) =
        (stream.upload(vec![1u32; 5000]).await?, stream.upload(vec![2u32; 5000]).await?);
    let tuned = stream.tune(accumulate(&x, &mut y).over(5000)).await?;
    assert!(
        tuned.trials.len() > 1
            && tuned.trials.iter().all(|trial| trial.time >= tuned.trials[tuned.best].time)
    );
    assert_eq!(stream.read(&y).await?, [2; 5000]);

    for stream in [stream, open().await] {
        let (x, mut y) = (stream.zeros(5000).await?, stream.zeros(5000).await?);
        let block = stream.block_for(accumulate(&x, &mut y).over(4500)).await?;
        assert_eq!(block, tuned.trials[tuned.best].block);
        assert_eq!(stream.block_for(accumulate(&x, &mut y).over(10)).await?, tuned.trials[0].block);
    }
    Ok(())
}

#[tokio::test]
async fn a_launch_has_the_tuned_block_shape() -> Result<()> {
    use millstream::check::{Control, Event};
    let device = Device::open("check").await?;
    let (stream, control) = (device.stream(), Control::of(&device)?);
    let mut y = stream.zeros::<u32>(64).await?;
    let tuned = stream.tune(increment(&mut y).over(64)).await?;
    control.take_log();
    stream.launch(increment(&mut y).over(64)).await?;
    let best = tuned.trials[tuned.best].block.map(|size| size as u32);
    assert!(matches!(control.take_log()[..], [Event::Launch { threads, .. }] if threads == best));
    Ok(())
}

#[tokio::test]
async fn fastest_times_the_callers_own_variants_on_scratch_copies() -> Result<()> {
    let stream = device().await.stream();
    let (x, mut y) = (stream.upload([1u32]).await?, stream.zeros::<u32>(1).await?);
    let candidates =
        [300, 1, 20].map(|rounds| slow_copy(rounds, &x, &mut y).grid(1, 1).candidate());
    let tuned = stream.fastest(candidates).await?;
    assert!(
        tuned.trials.len() == 3
            && tuned.trials.iter().all(|trial| trial.time >= tuned.trials[tuned.best].time)
    );

    assert_eq!(stream.fastest([]).await.unwrap_err().kind(), ErrorKind::InvalidArgument);
    assert_eq!(
        stream.tune(increment(&mut y).grid(1, 1)).await.unwrap_err().kind(),
        ErrorKind::InvalidArgument
    );
    assert_eq!(
        stream.tune(pick(9, &x, &mut y).over(1)).await.unwrap_err().kind(),
        ErrorKind::Kernel
    );
    assert_eq!(stream.read(&y).await?, [0]);
    stream.sync().await
}
