use std::sync::Arc;
use std::sync::mpsc::channel;
use std::task::Wake;

use futures::executor::block_on;
use millstream_driver::{
    Advice, Callback, Cause, Command, Driver, Error, Host, Observer, Submitted,
};
use millstream_ir::Fault;

use super::fake::FAULTY;
use super::{Bell, Gpu, VARIANT, cell, empty_kernel, peek, words};
use crate::clock::MILLISECOND;
use crate::code::Native;
use crate::lock::Lock;
use crate::pace::Signature;
use crate::queue::WINDOW;

fn host(bytes: &mut [u8]) -> Host {
    Host { address: bytes.as_mut_ptr().expose_provenance(), pinned: false }
}

#[test]
fn work_is_reported_whether_it_is_polled_watched_or_ignored() {
    let (gpu, cell) = (Gpu::new(), cell(0));
    let mut line = gpu.line();
    line.launch(1, cell, false);
    while line.queue.poll(1) != Advice::Collect {}
    assert_eq!(line.queue.progress(&mut Vec::new()), Ok(1));
    line.launch(2, cell, false);
    line.finish().unwrap();
    line.launch(3, cell, false);
    line.await_report(3).unwrap();
    assert_eq!(peek(cell), 123);
}

#[test]
fn a_wanted_point_is_reported_ahead_of_slow_work_and_a_future_soon_parks() {
    let (gpu, cell) = (Gpu::new(), cell(0));
    let mut line = gpu.line();
    gpu.state().held = true;
    line.launch(1, cell, false);
    line.queue.want(1);
    line.launch(2, cell, true);
    line.await_report(1).unwrap();
    while line.queue.poll(2) != Advice::Park {}
    assert_eq!((line.queue.progress(&mut Vec::new()), peek(cell)), (Ok(1), 1));
    gpu.state().held = false;
    line.finish().unwrap();
}

#[test]
fn a_polled_point_is_never_reported_early_and_brings_its_fault() {
    let gpu = Gpu::new();
    let mut line = gpu.line();
    for point in 1..=20 {
        let (cell, mut failures) = (cell(point % 2 * FAULTY), Vec::new());
        gpu.state().held = point % 3 == 0;
        line.launch(1, cell, true);
        if point % 3 == 0 {
            assert_ne!(line.queue.poll(point), Advice::Collect);
            gpu.state().held = false;
        }
        while line.queue.poll(point) != Advice::Collect {}
        assert_eq!(line.queue.progress(&mut failures), Ok(point));
        assert_eq!((peek(cell) % 10, failures.len() as u64), (1, point % 2));
    }
}

#[test]
fn a_parked_future_is_woken_before_known_work_ends_and_its_waker_is_let_go() {
    struct Alarm(Bell);
    impl Wake for Alarm {
        fn wake(self: Arc<Self>) {
            self.0.notify();
        }
    }
    let (gpu, cell) = (Gpu::new(), cell(0));
    let (mut line, alarm) = (gpu.line(), Arc::new(Alarm(Bell::default())));
    let (words, mut signature) = (words(0, cell, true), Signature::default());
    signature.add(gpu.probe.get::<Native>().identity, &words[..3], &words[4..]);
    let long = 500 * MILLISECOND;
    (0..2).for_each(|_| gpu.driver.device.history.learn(signature, 0, long, long));

    gpu.state().held = true;
    line.launch(0, cell, true);
    while line.queue.poll(1) != Advice::Park {}
    line.queue.remind(1, &alarm.clone().into());
    line.queue.watch(1);
    alarm.0.wait();
    assert_eq!(line.queue.progress(&mut Vec::new()), Ok(0));
    // The future never asks again, and the point is reported all the same.
    gpu.state().held = false;
    line.await_report(1).unwrap();
    assert_eq!(Arc::strong_count(&alarm), 1);
}

#[test]
fn a_queue_waits_for_another_and_a_third_does_not() {
    let (gpu, shared, own) = (Gpu::new(), cell(0), cell(0));
    let [mut first, mut second, mut third] = [(); 3].map(|()| gpu.line());
    gpu.state().held = true;
    first.launch(1, shared, true);
    let launch = Command::Launch { program: &gpu.probe, words: &words(2, shared, false) };
    second.submit_after(launch, &[first.here()]);
    third.launch(3, own, false);
    third.finish().unwrap();
    assert_eq!([peek(shared), peek(own)], [0, 3]);
    gpu.state().held = false;
    second.finish().unwrap();
    assert_eq!(peek(shared), 12);
}

#[test]
fn each_fault_is_its_own_launchs_and_its_slot_works_again() {
    let gpu = Gpu::new();
    let mut line = gpu.line();
    for faulty in [&[3, 4][..], &[3], &[], &[4]] {
        let first = line.point;
        for index in 0..WINDOW as u64 {
            line.launch(index % 10, cell(if faulty.contains(&index) { FAULTY } else { 0 }), false);
        }
        let failures = line.finish().unwrap().into_iter();
        let found: Vec<_> = failures.map(|failure| (failure.point, failure.cause)).collect();
        let fault = |index| Cause::Fault(Fault { code: 1, values: [10 * FAULTY + index, 0, 0] });
        let expected: Vec<_> = faulty.iter().map(|&at| (first + at + 1, fault(at))).collect();
        assert_eq!(found, expected);
    }
}

#[test]
fn transfers_of_every_size_come_back_whole_from_behind_slow_work() {
    let gpu = Gpu::new();
    let mut line = gpu.line();
    for size in [1, 1, 4097, 256 << 10, (256 << 10) + 1, (9 << 20) + 13] {
        let mut sent: Vec<u8> = (0..size).map(|index| (index % 251) as u8).collect();
        let (mut back, address, bytes) = (vec![0; size], gpu.allocate(size), size as u64);
        gpu.state().held = true;
        line.launch(0, cell(0), true);
        line.submit(Command::Upload { src: host(&mut sent), dst: address, bytes });
        gpu.state().held = false;
        line.submit(Command::Download { src: address, dst: host(&mut back), bytes });
        assert_eq!(line.finish(), Ok(Vec::new()));
        assert!(sent == back, "{size} bytes");
    }
}

#[test]
fn an_upload_that_cant_be_staged_fails_and_hides_the_earlier_contents() {
    let gpu = Gpu::new();
    let (mut line, mut sent, mut memory) = (gpu.line(), vec![1; 9 << 20], vec![2; 9 << 20]);
    line.submit(Command::Marker);
    gpu.state().shortage = 2;
    let dst = host(&mut memory).address as u64;
    line.submit(Command::Upload { src: host(&mut sent), dst, bytes: 9 << 20 });
    assert_eq!(line.finish().unwrap()[0].cause, Cause::Error(Error::OutOfMemory));
    assert!(memory == vec![0; 9 << 20]);
}

#[test]
fn a_pattern_of_any_length_fills_its_range_and_no_more() {
    let gpu = Gpu::new();
    let mut line = gpu.line();
    for (length, offset) in [(1, 3), (3, 3), (4, 4), (4, 1), (8, 8), (1028, 0), (9001, 0)] {
        let pattern: Vec<u8> = (0..length).map(|index| (index % 251 + 1) as u8).collect();
        let mut memory = vec![0; offset + 5 * length + 9];
        let dst = (host(&mut memory).address + offset) as u64;
        line.submit(Command::Fill { dst, bytes: 5 * length as u64, pattern: &pattern });
        line.finish().unwrap();
        assert!(memory == [vec![0; offset], pattern.repeat(5), vec![0; 9]].concat(), "{length}");
    }
}

#[test]
fn work_behind_a_blocked_callback_is_turned_away_and_the_callbacks_panic_is_its_own() {
    let (gpu, (release, released)) = (Gpu::new(), channel::<()>());
    let released = Lock::new(released);
    let callback = Callback(Arc::new(move |_, words| {
        released.lock().recv().unwrap_err();
        panic!("word {}", words[0])
    }));
    let [mut line, mut other] = [(); 2].map(|()| gpu.line());
    other.submit(Command::Marker);
    line.submit(Command::Callback { callback: &callback, words: &[7] });
    assert_eq!(line.offer(Command::Marker, &[]), Ok(Submitted::Busy));
    assert_eq!(other.offer(Command::Marker, &[line.here()]), Ok(Submitted::Busy));
    drop(release);
    other.submit_after(Command::Marker, &[line.here()]);
    line.submit(Command::Marker);
    let [failure] = &line.finish().unwrap()[..] else { panic!("one failure") };
    let error = Error::Other("the library call panicked: word 7".into());
    assert_eq!((failure.point, &failure.cause), (1, &Cause::Error(error)));
    assert_eq!(other.finish(), Ok(Vec::new()));
}

#[test]
fn a_stall_turns_work_away_until_it_ends() {
    let gpu = Gpu::new();
    let mut line = gpu.line();
    line.submit(Command::Marker);
    let during = gpu.driver.device.stall(|| line.offer(Command::Marker, &[]));
    assert_eq!(during, Ok(Submitted::Busy));
    line.bell.wait();
    assert_eq!(line.offer(Command::Marker, &[]), Ok(Submitted::Accepted));
}

#[test]
fn a_load_waits_for_slow_work_without_stopping_other_queues() {
    let gpu = Gpu::new();
    let [mut slow, mut quick] = [(); 2].map(|()| gpu.line());
    gpu.state().held = true;
    slow.launch(1, cell(0), true);
    let before = gpu.state().modules;
    std::thread::scope(|scope| {
        let load = scope.spawn(|| block_on(gpu.driver.load(&empty_kernel(), VARIANT, b"cubin")));
        for _ in 0..200 {
            quick.launch(0, cell(0), false);
            quick.finish().unwrap();
        }
        let during = gpu.state().modules;
        gpu.state().held = false;
        let program = load.join().unwrap().unwrap();
        assert_eq!([during, gpu.state().modules], [before, before + 1]);
        drop(program);
    });
    block_on(gpu.driver.trim()).unwrap();
    assert_eq!(gpu.state().modules, before);
}

#[test]
fn a_crowded_device_turns_deep_queues_away_but_not_shallow_ones() {
    let gpu = Gpu::new();
    let [mut first, mut second, mut third] = [(); 3].map(|()| gpu.line());
    gpu.state().held = true;
    (0..WINDOW).for_each(|_| first.launch(0, cell(0), true));
    second.launch(0, cell(0), true);
    while second.offer(Command::Marker, &[]) == Ok(Submitted::Accepted) {}
    assert_eq!(second.point, 256);
    third.launch(0, cell(0), false);
    third.finish().unwrap();
    gpu.state().held = false;
    second.submit(Command::Marker);
    second.finish().unwrap();
}

#[test]
fn every_queue_hears_of_a_loss_and_the_first_cause_is_kept() {
    let gpu = Gpu::new();
    gpu.state().held = true;
    let mut lines = [(); 4].map(|()| gpu.line());
    lines.iter_mut().for_each(|line| line.launch(0, cell(0), true));
    gpu.state().error = 719;
    let lost = lines[0].await_report(1).unwrap_err();
    assert!(matches!(&lost, Error::Lost(why) if why.contains("719")), "{lost}");
    gpu.state().error = 700;
    for line in &mut lines {
        assert_eq!(line.await_report(1).as_ref(), Err(&lost));
        assert_eq!(line.offer(Command::Marker, &[]).as_ref(), Err(&lost));
    }
    assert_eq!(gpu.driver.health(), Err(lost));
}
