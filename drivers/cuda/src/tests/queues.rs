use std::sync::Arc;
use std::sync::mpsc::{Sender, channel};
use std::time::Duration;

use futures::executor::block_on;
use millstream_driver::sync::Mutex;
use millstream_driver::{
    Advice, Callback, Cause, Command, Driver, Error, Failure, Host, Observer, Priority, Refusal,
    Submission,
};
use millstream_ir::Fault;

use super::fake::FAULTY;
use super::{Gpu, GpuClient, VARIANT, cell, empty_kernel, peek, words};
use crate::hardware::WINDOW;

pub(super) fn host(bytes: &mut [u8]) -> Host {
    Host { address: bytes.as_mut_ptr().expose_provenance(), pinned: false }
}

#[test]
fn work_is_reported_whether_it_is_polled_subscribed_to_or_ignored() {
    let without_signals = Gpu::of::<13_000, 90>(&["cuStreamWriteValue32_v2"]).unwrap();
    for gpu in [Gpu::new(), without_signals] {
        let (mut client, cell) = (gpu.client(), cell(0));
        client.launch(1, cell, false);
        while client.queue.poll(1) != Advice::Collect {}
        assert_eq!(client.queue.progress(&mut Vec::new()), Ok(1));
        client.launch(2, cell, false);
        client.finish().unwrap();
        client.launch(3, cell, false);
        client.await_report(3).unwrap();
        assert_eq!(peek(cell), 123);
    }
}

#[test]
fn an_awaited_value_is_reported_ahead_of_slow_work_and_a_future_soon_parks() {
    let (gpu, cell) = (Gpu::new(), cell(0));
    let mut client = gpu.client();
    gpu.state().held = true;
    client.launch(1, cell, false);
    client.launch(2, cell, true);
    client.await_report(1).unwrap();
    while client.queue.poll(2) != Advice::Park {}
    assert_eq!((client.queue.progress(&mut Vec::new()), peek(cell)), (Ok(1), 1));
    gpu.state().held = false;
    client.finish().unwrap();
}

#[test]
fn a_polled_value_is_never_reported_early_and_brings_its_fault() {
    let gpu = Gpu::new();
    let mut client = gpu.client();
    for value in 1..=20 {
        let (cell, mut failures) = (cell(value % 2 * FAULTY), Vec::new());
        gpu.state().held = value % 3 == 0;
        client.launch(1, cell, true);
        if value % 3 == 0 {
            assert_ne!(client.queue.poll(value), Advice::Collect);
            gpu.state().held = false;
        }
        while client.queue.poll(value) != Advice::Collect {}
        assert_eq!(client.queue.progress(&mut failures), Ok(value));
        assert_eq!((peek(cell) % 10, failures.len() as u64), (1, value % 2));
    }
}

#[test]
fn new_queues_make_no_streams_and_take_turns_at_those_that_a_slow_kernel_leaves() {
    let (gpu, total) = (Gpu::new(), cell(0));
    let (mut slow, streams) = (gpu.client(), gpu.state().streams.len());
    gpu.state().held = true;
    slow.launch(1, cell(0), true);
    let mut clients: Vec<_> = (0..200).map(|_| gpu.client()).collect();
    clients.iter_mut().for_each(|client| client.launch(0, total, false));
    assert!(clients.iter().all(|client| client.finish() == Ok(Vec::new())));
    assert_eq!((slow.queue.progress(&mut Vec::new()), gpu.state().streams.len()), (Ok(0), streams));
}

#[test]
fn only_a_few_queues_may_have_commands_waiting_behind_a_kernel() {
    let (gpu, mut memory) = (Gpu::new(), [0; 8]);
    let download = Command::Download { src: cell(0), dst: host(&mut memory), bytes: 8 };
    let copy = Command::Copy { src: cell(0), dst: cell(0), bytes: 8 };
    gpu.state().held = true;
    let mut clients = [(); 10].map(|()| gpu.client());
    clients.iter_mut().for_each(|client| client.launch(0, cell(0), true));
    for (command, allowed) in [(copy, 5), (download, 2)] {
        let outcomes = clients.each_mut().map(|client| client.offer(command, &[]));
        let expected =
            std::array::from_fn(|at| if at < allowed { Ok(()) } else { Err(Refusal::TooEarly) });
        assert_eq!(outcomes, expected);
    }
    gpu.state().held = false;
    clients.iter().for_each(|client| drop(client.finish().unwrap()));
    gpu.state().held = true;
    clients[9].launch(0, cell(0), true);
    assert_eq!(clients[9].offer(copy, &[]), Ok(()));
}

/// An observer that sends its queue's priority whenever it is notified.
struct Tagged(Priority, Sender<Priority>);

impl Observer for Tagged {
    fn notify(&self) {
        let _ = self.1.send(self.0);
    }
}

/// Holds the GPU, and gives a queue with a kernel that can't end and a queue that waits for that kernel.
fn block_a_channel(gpu: &Gpu) -> [GpuClient; 2] {
    let [mut slow, mut waiting] = [(); 2].map(|()| gpu.client());
    gpu.state().held = true;
    slow.launch(0, cell(0), true);
    while waiting.offer(Command::Marker, &[slow.here()]).is_err() {}
    [slow, waiting]
}

#[test]
fn beside_a_queue_that_waits_for_another_no_more_queues_start_than_have_channels() {
    let gpu = Gpu::new();
    let [_slow, mut waiting] = block_a_channel(&gpu);
    let launch = Command::Launch { program: &gpu.probe, words: &words(0, cell(0), true) };
    let mut clients = [(); 40].map(|()| gpu.client());

    // However long another process keeps the GPU, the kernels stay in their channels.
    gpu.state().is_descheduled = true;
    let (first, rest) = clients.split_at_mut(5);
    assert!(first.iter_mut().all(|client| client.offer(launch, &[]).is_ok()));
    first.iter().for_each(|client| while client.queue.poll(1) != Advice::Park {});
    assert_eq!(rest[0].offer(launch, &[]), Err(Refusal::Busy));
    assert_eq!(waiting.offer(launch, &[]), Err(Refusal::TooEarly));
    assert!(rest[0].rings.recv_timeout(Duration::from_millis(50)).is_err());

    // They may also stay there through a time slice that is just long enough for one heartbeat.
    gpu.state().short_time_slice = 1;
    assert!(rest[0].rings.recv_timeout(Duration::from_millis(50)).is_err());

    // Once they run, they leave room for others, and so may put no more on their streams.
    gpu.state().is_descheduled = false;
    rest.iter_mut().for_each(|client| client.submit(launch));
    assert_eq!(first[0].offer(Command::Marker, &[]), Err(Refusal::TooEarly));
    gpu.state().held = false;
    clients.iter().chain([&waiting]).for_each(|client| drop(client.finish().unwrap()));
    gpu.state().held = true;
    gpu.state().is_descheduled = true;
    clients.iter_mut().for_each(|client| client.submit(launch));
}

#[test]
fn beside_a_queue_that_waits_for_another_urgent_queues_are_called_from_the_line_first() {
    let gpu = Gpu::new();
    let _blocked = block_a_channel(&gpu);
    gpu.state().is_descheduled = true;
    let mut others = [(); 5].map(|()| gpu.client());
    others.iter_mut().for_each(|client| client.launch(0, cell(0), true));
    let (sender, called) = channel();
    let _line = [Priority::Low, Priority::High, Priority::Normal].map(|priority| {
        let queue = gpu.driver.queue(priority, Arc::new(Tagged(priority, sender.clone())));
        // SAFETY: a marker touches no memory.
        let refused = unsafe { queue.submit(&[Submission::new(1, &[], Command::Marker)]) };
        assert_eq!(refused.unwrap_err().refusal, Refusal::Busy);
        queue
    });
    gpu.state().is_descheduled = false;
    let order = [(); 3].map(|()| called.recv_timeout(Duration::from_secs(30)).unwrap());
    assert_eq!(order, [Priority::High, Priority::Normal, Priority::Low]);
}

#[test]
fn a_kernel_gives_back_its_channel_once_the_one_before_it_is_over() {
    let gpu = Gpu::new();
    let launch = Command::Launch { program: &gpu.probe, words: &words(0, cell(0), true) };
    gpu.state().held = true;
    for mut client in [(); 12].map(|()| gpu.client()) {
        gpu.state().is_descheduled = true;
        client.launch(0, cell(0), false);
        let second = Submission { previous_is_awaited: true, ..Submission::new(2, &[], launch) };
        let marker = Submission::new(3, &[], Command::Marker);
        // SAFETY: cells are never freed.
        assert!(unsafe { client.queue.submit(&[second, marker]) }.is_ok());
        gpu.state().is_descheduled = false;
        assert_eq!(client.await_report(1), Ok(Vec::new()));
    }
}

#[test]
fn a_refused_launch_that_left_a_step_behind_a_kernel_keeps_its_channel() {
    let gpu = Gpu::new();
    let launch = Command::Launch { program: &gpu.probe, words: &words(0, cell(0), false) };
    let mut refused = gpu.client();
    // Every fault slot of its stream then has to be armed again before its next launch.
    (0..WINDOW).for_each(|_| refused.launch(0, cell(FAULTY), false));
    refused.finish().unwrap();
    gpu.state().held = true;
    refused.launch(0, cell(0), true);
    gpu.state().probe_refusal = 1;
    assert!(matches!(refused.offer(launch, &[]), Err(Refusal::Failed(_))));
    gpu.state().probe_refusal = 0;

    let mut others = [(); 5].map(|()| gpu.client());
    others.iter_mut().for_each(|client| client.launch(0, cell(0), true));
    let accepted = others.iter_mut().filter_map(|client| client.offer(launch, &[]).ok());
    assert_eq!(accepted.count(), 4);
}

#[test]
fn beside_a_queue_that_waits_for_another_a_lease_takes_no_more_while_queues_are_in_line() {
    let gpu = Gpu::new();
    let [mut slow, waiting] = block_a_channel(&gpu);
    let mut last = gpu.client();
    gpu.state().is_descheduled = true;
    let mut others = [(); 5].map(|()| gpu.client());
    others.iter_mut().for_each(|client| client.launch(0, cell(0), true));
    assert_eq!(last.offer(Command::Marker, &[]), Err(Refusal::Busy));

    // The reactor's next round sees the line. These are too few to reach the in-flight limit.
    let refusal = (0..500).find_map(|_| {
        std::thread::sleep(Duration::from_millis(10));
        slow.offer(Command::Marker, &[]).err()
    });
    assert_eq!(refusal, Some(Refusal::TooEarly));
    gpu.state().held = false;
    gpu.state().is_descheduled = false;
    last.submit(Command::Marker);
    slow.submit(Command::Marker);
    others.iter().chain([&slow, &waiting, &last]).for_each(|it| drop(it.finish().unwrap()));
}

#[test]
fn a_large_transfer_behind_a_kernel_takes_no_thread() {
    let (gpu, mut back) = (Gpu::new(), vec![0; 9 << 20]);
    let (mut client, src) = (gpu.client(), gpu.allocate(9 << 20));
    gpu.state().held = true;
    client.launch(0, cell(0), true);
    let download = Command::Download { src, dst: host(&mut back), bytes: 9 << 20 };
    assert_eq!(client.offer(download, &[]), Err(Refusal::TooEarly));
}

#[test]
fn a_queue_waits_for_another_and_a_third_does_not() {
    let (gpu, shared, own) = (Gpu::new(), cell(0), cell(0));
    let [mut first, mut second, mut third] = [(); 3].map(|()| gpu.client());
    gpu.state().held = true;
    first.launch(1, shared, true);
    let launch = Command::Launch { program: &gpu.probe, words: &words(2, shared, false) };
    // The offer is too early whenever the reactor is querying the first queue.
    while second.offer(launch, &[first.here()]).is_err() {}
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
    let mut client = gpu.client();
    for faulty in [&[3, 4][..], &[3], &[], &[4]] {
        let first = client.value;
        for index in 0..WINDOW as u64 {
            client.launch(
                index % 10,
                cell(if faulty.contains(&index) { FAULTY } else { 0 }),
                false,
            );
        }
        let failures = client.finish().unwrap().into_iter();
        let found: Vec<_> = failures.map(|failure| (failure.value, failure.cause)).collect();
        let fault = |index| Cause::Fault(Fault::new(1, [10 * FAULTY + index, 0, 0]));
        let expected: Vec<_> = faulty.iter().map(|&at| (first + at + 1, fault(at))).collect();
        assert_eq!(found, expected);
    }
}

#[test]
fn transfers_of_every_size_come_back_whole_from_behind_slow_work() {
    let gpu = Gpu::new();
    let mut client = gpu.client();
    for size in [1, 1, 4097, 256 << 10, (256 << 10) + 1, (9 << 20) + 13] {
        let mut sent: Vec<u8> = (0..size).map(|index| (index % 251) as u8).collect();
        let (mut back, address, bytes) = (vec![0; size], gpu.allocate(size), size as u64);
        gpu.state().held = true;
        client.launch(0, cell(0), true);
        let upload = Command::Upload { src: host(&mut sent), dst: address, bytes };
        let offered = client.offer(upload, &[]);
        // A job that waited for the launch would hold a thread for as long.
        assert!(size <= 256 << 10 || offered == Err(Refusal::TooEarly));
        gpu.state().held = false;
        if offered.is_err() {
            client.submit(upload);
        }
        client.submit(Command::Download { src: address, dst: host(&mut back), bytes });
        assert_eq!(client.finish(), Ok(Vec::new()));
        assert!(sent == back, "{size} bytes");
    }
}

#[test]
fn the_waits_of_a_refused_command_delay_neither_a_stop_nor_a_report_of_the_work_before_it() {
    let gpu = Gpu::new();
    let (mut client, mut other) = (gpu.client(), gpu.client());
    gpu.state().held = true;
    client.launch(1, cell(0), true);
    other.launch(1, cell(0), true);
    gpu.state().refusal = 1;
    let refused = Command::Launch { program: &gpu.probe, words: &words(1, cell(0), false) };
    assert!(client.offer(refused, &[other.here()]).is_err());
    gpu.state().refusal = 0;
    client.queue.stop(1);
    assert_eq!(client.finish().unwrap()[0].cause, Cause::Stopped);
    gpu.state().held = false;
    assert_eq!(other.finish(), Ok(Vec::new()));
}

#[test]
fn a_stop_reaches_the_device_while_every_call_to_the_driver_is_held_up() {
    let (gpu, shared) = (Gpu::new(), cell(0));
    let mut client = gpu.client();
    gpu.state().held = true;
    client.launch(1, shared, true);
    client.launch(2, shared, false);
    let (mut driver, queue) = (gpu.state(), client.queue.clone());
    std::thread::scope(|scope| {
        scope.spawn(|| client.launch(3, shared, false));
        queue.stop(1);
        driver.run();
        assert_eq!(peek(shared), 2);
        drop(driver);
    });
    let failures = client.finish().unwrap();
    assert_eq!(failures, [Failure { value: 1, node: None, cause: Cause::Stopped }]);
    assert_eq!(peek(shared), 23);
}

#[test]
fn a_launch_that_ended_unnoticed_before_its_stop_keeps_its_outcome_and_so_does_the_slots_next() {
    let (gpu, shared) = (Gpu::new(), cell(0));
    let mut client = gpu.client();
    client.launch(1, shared, false);
    gpu.state().run();
    client.queue.stop(1);
    assert_eq!(client.finish(), Ok(Vec::new()));
    (0..WINDOW).for_each(|_| client.launch(0, cell(0), false));
    assert_eq!((client.finish(), peek(shared)), (Ok(Vec::new()), 1));
}

#[test]
fn an_upload_that_cant_be_staged_fails_and_hides_the_earlier_contents() {
    let gpu = Gpu::new();
    let (mut client, mut sent, mut memory) = (gpu.client(), vec![1; 9 << 20], vec![2; 9 << 20]);
    client.submit(Command::Marker);
    gpu.state().shortage = 2;
    let dst = host(&mut memory).address as u64;
    client.submit(Command::Upload { src: host(&mut sent), dst, bytes: 9 << 20 });
    assert_eq!(client.finish().unwrap()[0].cause, Cause::Error(Error::OutOfMemory));
    assert!(memory == vec![0; 9 << 20]);
}

#[test]
fn a_pattern_of_any_length_fills_its_range_and_no_more() {
    let gpu = Gpu::new();
    let mut client = gpu.client();
    for (length, offset) in [(1, 3), (3, 3), (4, 4), (4, 1), (8, 8), (1028, 0), (9001, 0)] {
        let pattern: Vec<u8> = (0..length).map(|index| (index % 251 + 1) as u8).collect();
        let mut memory = vec![0; offset + 5 * length + 9];
        let dst = (host(&mut memory).address + offset) as u64;
        client.submit(Command::Fill { dst, bytes: 5 * length as u64, pattern: &pattern });
        client.finish().unwrap();
        assert!(memory == [vec![0; offset], pattern.repeat(5), vec![0; 9]].concat(), "{length}");
    }
}

#[test]
fn work_behind_a_blocked_callback_is_turned_away_and_the_callbacks_panic_is_its_own() {
    let (gpu, (release, released)) = (Gpu::new(), channel::<()>());
    let released = Mutex::new(released);
    let callback = Callback(Arc::new(move |_, words| {
        released.lock().recv().unwrap_err();
        panic!("word {}", words[0])
    }));
    let [mut client, mut other] = [(); 2].map(|()| gpu.client());
    other.submit(Command::Marker);
    client.submit(Command::Callback { callback: &callback, words: &[7] });
    assert_eq!(client.offer(Command::Marker, &[]), Err(Refusal::Busy));
    assert_eq!(other.offer(Command::Marker, &[client.here()]), Err(Refusal::TooEarly));
    drop(release);
    other.submit_after(Command::Marker, &[client.here()]);
    client.submit(Command::Marker);
    let [failure] = &client.finish().unwrap()[..] else { panic!("one failure") };
    let error = Error::Other("the library call panicked: word 7".into());
    assert_eq!((failure.value, &failure.cause), (1, &Cause::Error(error)));
    assert_eq!(other.finish(), Ok(Vec::new()));
}

#[test]
fn an_exclusive_section_turns_work_away_until_it_ends() {
    let gpu = Gpu::new();
    let mut client = gpu.client();
    client.submit(Command::Marker);
    let during = gpu.driver.device.exclusive.run(|| client.offer(Command::Marker, &[]));
    assert_eq!(during, Err(Refusal::Busy));
    client.sleep();
    assert_eq!(client.offer(Command::Marker, &[]), Ok(()));
}

#[test]
fn a_load_waits_for_slow_work_without_stopping_other_queues() {
    let gpu = Gpu::new();
    let [mut slow, mut quick] = [(); 2].map(|()| gpu.client());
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
fn a_dropped_program_is_unloaded_only_while_no_kernel_runs() {
    let gpu = Gpu::new();
    let program = block_on(gpu.driver.load(&empty_kernel(), VARIANT, b"cubin")).unwrap();
    let (mut client, loaded) = (gpu.client(), gpu.state().modules);
    gpu.state().held = true;
    client.launch(1, cell(0), true);
    drop(program);
    gpu.driver.device.finish_disposals();
    assert_eq!(gpu.state().modules, loaded);
    gpu.state().held = false;
    block_on(gpu.driver.trim()).unwrap();
    assert_eq!(gpu.state().modules, loaded - 1);
}

#[test]
fn a_device_at_its_in_flight_limit_turns_deep_queues_away_but_not_shallow_ones() {
    let gpu = Gpu::new();
    let [mut first, mut second, mut third] = [(); 3].map(|()| gpu.client());
    gpu.state().held = true;
    (0..WINDOW).for_each(|_| first.launch(0, cell(0), true));
    second.launch(0, cell(0), true);
    while second.offer(Command::Marker, &[]) == Ok(()) {}
    assert_eq!(second.value, 256);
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
    let mut clients = [(); 4].map(|()| gpu.client());
    clients.iter_mut().for_each(|client| client.launch(0, cell(0), true));
    gpu.state().error = 719;
    let lost = clients[0].await_report(1).unwrap_err();
    assert!(matches!(&lost, Error::Lost(why) if why.contains("719")), "{lost}");
    gpu.state().error = 700;
    for client in &mut clients {
        assert_eq!(client.await_report(1).as_ref(), Err(&lost));
        assert_eq!(client.offer(Command::Marker, &[]), Err(lost.clone().into()));
    }
    assert_eq!(gpu.driver.health(), Err(lost));
}
