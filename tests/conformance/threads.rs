//! A process that can start no more threads.

#![cfg(target_os = "linux")]

use std::time::Duration;

use futures::executor::block_on;
use millstream::{Device, ErrorKind};
use millstream_tests::{child, role, succeeded};

/// Leaves room for small allocations, but not for the stack of one of the runtime's threads.
fn refuse_threads() {
    let pages = std::fs::read_to_string("/proc/self/statm").unwrap();
    let pages: u64 = pages.split(' ').next().unwrap().parse().unwrap();
    // SAFETY: the first call has no precondition, and the second only reads the limit.
    unsafe {
        let bytes = pages * libc::sysconf(libc::_SC_PAGESIZE) as u64 + (32 << 20);
        let limit = libc::rlimit { rlim_cur: bytes, rlim_max: bytes };
        assert_eq!(libc::setrlimit(libc::RLIMIT_AS, &limit), 0);
    }
}

#[test]
fn with_no_thread_to_be_had_opening_fails_and_an_open_device_goes_on() {
    match role().as_deref() {
        None => {
            ["before", "after"].into_iter().for_each(|role| _ = succeeded(child(role).output()))
        }
        Some("before") => {
            refuse_threads();
            let error = block_on(Device::open("check")).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Unavailable);
            assert!(error.to_string().contains("thread"), "{error}");
        }
        Some(_) => block_on(async {
            let device = Device::open("check").await.unwrap();
            let buffer = device.stream().upload([1u8]).await.unwrap();
            assert_eq!(device.stream().read(&buffer).await.unwrap(), [1]);
            // A pool that let idle threads go would have none by now.
            std::thread::sleep(Duration::from_secs(3));
            refuse_threads();
            drop(buffer);
            device.trim().await.unwrap();
            assert_eq!(device.stats().bytes_reserved, 0);
        }),
    }
}
