//! Queues whose launches are made by a feeder.

use std::sync::atomic::Ordering::SeqCst;

use millstream_driver::{Cause, Command, Error, Submission, Submitted};

use super::fake::FAULTY;
use super::{Gpu, Line, cell, peek, words};

/// A line that is thronged, on a device that may have one feeder.
fn thronged(gpu: &Gpu) -> Line {
    gpu.driver.device.spare_feeders.store(1, SeqCst);
    Line { in_flight: 100, ..gpu.line() }
}

/// Launches until a feeder takes the launch of `digit`, and runs `then` while it can't make that.
/// Gives the launch's cell.
fn hand_over(gpu: &Gpu, line: &mut Line, digit: u64, then: impl FnOnce(&mut Line)) -> u64 {
    let (program, target, mut then) = (&line.probe.clone(), cell(0), Some(then));
    for _ in 0..10_000 {
        for _ in 0..100 {
            line.launch(0, cell(0), false);
            // Only a feeder accepts work during a stall.
            gpu.driver.device.stall(|| {
                let launch = Command::Launch { program, words: &words(digit, target, false) };
                if line.offer(launch, &[]) == Ok(Submitted::Accepted) {
                    then.take().unwrap()(line);
                }
            });
            if then.is_none() {
                return target;
            }
            std::thread::yield_now();
        }
        line.finish().unwrap();
    }
    panic!("no feeder came");
}

fn await_feeders_leaving(gpu: &Gpu, line: &Line) {
    while gpu.driver.device.spare_feeders.load(SeqCst) == 0 {
        line.bell.wait();
    }
}

#[test]
fn fed_launches_keep_their_order_and_their_faults_and_the_feeder_leaves() {
    let (gpu, mut faulty) = (Gpu::new(), 0);
    let (mut line, order) = (thronged(&gpu), cell(0));
    let first = hand_over(&gpu, &mut line, 7, |line| {
        (1..=3).for_each(|digit| line.launch(digit, order, false));
        line.launch(0, cell(FAULTY), false);
        faulty = line.point;
    });
    line.submit(Command::Marker);
    line.launch(4, order, false);
    let failed: Vec<_> = line.finish().unwrap().iter().map(|failure| failure.point).collect();
    assert_eq!((peek(first), peek(order), failed), (7, 1234, vec![faulty]));
    assert!(gpu.state().background_launches >= 5);
    await_feeders_leaving(&gpu, &line);
}

#[test]
fn a_wanted_point_among_fed_launches_is_reported_ahead_of_slow_work() {
    let (gpu, mut wanted) = (Gpu::new(), 0);
    let mut line = thronged(&gpu);
    gpu.state().held = true;
    hand_over(&gpu, &mut line, 0, |line| {
        wanted = line.point;
        line.queue.want(wanted);
        line.launch(0, cell(0), true);
    });
    line.await_report(wanted).unwrap();
    assert_eq!(line.queue.progress(&mut Vec::new()), Ok(wanted));
    gpu.state().held = false;
    line.await_report(wanted + 1).unwrap();
}

#[test]
fn another_queue_waits_for_a_launch_that_the_feeder_has_yet_to_make() {
    let (gpu, shared) = (Gpu::new(), cell(0));
    let (mut line, mut other) = (thronged(&gpu), gpu.line());
    other.submit(Command::Marker);
    hand_over(&gpu, &mut line, 0, |line| {
        (0..200).for_each(|_| line.launch(0, cell(0), false));
        line.launch(1, shared, false);
    });
    let launch = Command::Launch { program: &gpu.probe, words: &words(2, shared, false) };
    other.submit_after(launch, &[line.here()]);
    other.finish().unwrap();
    assert_eq!(peek(shared), 12);
}

#[test]
fn a_fed_launch_that_is_refused_fails_at_its_own_point() {
    let gpu = Gpu::new();
    let mut line = thronged(&gpu);
    let target = hand_over(&gpu, &mut line, 7, |_| gpu.state().refusal = 2);
    let failure = line.finish().unwrap().pop().unwrap();
    assert_eq!((failure.point, failure.cause), (line.point, Cause::Error(Error::OutOfMemory)));
    gpu.state().refusal = 0;
    line.launch(1, target, false);
    assert_eq!((line.finish(), peek(target)), (Ok(Vec::new()), 1));
}

#[test]
fn a_launch_that_must_succeed_is_never_put_off() {
    let gpu = Gpu::new();
    hand_over(&gpu, &mut thronged(&gpu), 0, |line| {
        let command = Command::Launch { program: &gpu.probe, words: &words(0, cell(0), false) };
        let usual = Submission { in_flight: 100, ..Submission::new(line.point + 1, &[], command) };
        // SAFETY: the cell is leaked.
        let submitted = unsafe { line.queue.submit(Submission { must_succeed: true, ..usual }) };
        assert_eq!(submitted, Ok(Submitted::Busy));
    });
}

#[test]
fn only_a_feeder_takes_a_launch_under_the_runtimes_lock_and_none_after_a_loss() {
    let (gpu, target) = (Gpu::new(), cell(0));
    let jot = |line: &mut Line, digit| {
        let command = Command::Launch { program: &gpu.probe, words: &words(digit, target, false) };
        let usual = Submission { in_flight: 100, ..Submission::new(line.point + 1, &[], command) };
        // SAFETY: the cell is leaked.
        let is_taken = unsafe { line.queue.jot(&usual) };
        line.point += u64::from(is_taken);
        is_taken
    };
    let mut line = thronged(&gpu);
    line.submit(Command::Marker);
    assert!(!jot(&mut line, 1));
    hand_over(&gpu, &mut line, 0, |line| assert!(jot(line, 2) && jot(line, 3)));
    assert_eq!((line.finish(), peek(target)), (Ok(Vec::new()), 23));
    hand_over(&gpu, &mut line, 0, |line| {
        gpu.driver.device.context.lose("the test says so".into());
        assert!(!jot(line, 4));
    });
}

#[test]
fn launches_with_few_in_flight_stay_on_their_callers_thread() {
    let gpu = Gpu::new();
    let mut line = Line { in_flight: 8, ..thronged(&gpu) };
    line.submit(Command::Marker);
    let before = gpu.state().background_launches;
    for _ in 0..20 {
        (0..400).for_each(|_| line.launch(0, cell(0), false));
        line.finish().unwrap();
    }
    assert_eq!(gpu.state().background_launches, before);
}

#[test]
fn a_feeder_leaves_a_lost_device() {
    let gpu = Gpu::new();
    let mut line = thronged(&gpu);
    hand_over(&gpu, &mut line, 0, |_| gpu.state().error = 719);
    assert!(matches!(line.finish(), Err(Error::Lost(_))));
    await_feeders_leaving(&gpu, &line);
}
