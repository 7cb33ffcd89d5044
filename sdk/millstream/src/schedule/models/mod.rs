//! The real scheduler under loom: submitting, completing, cancelling, aborting and waking.

mod device;

use std::future::poll_fn;
use std::sync::{Arc, LazyLock};
use std::task::{Context, Waker};
use std::time::{Duration, Instant};

use futures::executor::block_on;
use loom::thread::JoinHandle;
use millstream_driver::modelled::spawn;
use millstream_driver::{Place, Priority};

use device::{ENDLESS, FAULTY, ModelDriver, ModelShared};

use super::submitter::SubmissionThread;
use super::{Access, Action, Handle, MemoryId, Scheduler, Settings, StreamId, Work};
use crate::memory::{Mode, Pool};
use crate::program::ProgramCell;
use crate::{Device, ErrorKind, LaunchState};

const SETTINGS: Settings = Settings {
    priority: Priority::Normal,
    max_operations: 8,
    max_host_bytes: 1,
    time_limit: None,
    abort_on_drop: false,
};

/// Code for the models' launches, which their driver never looks at.
static PROGRAM: LazyLock<Arc<ProgramCell>> = LazyLock::new(|| {
    let device = block_on(Device::open("check")).unwrap();
    let mut call = nothing().grid(1, 1);
    let form = call.form().unwrap().unwrap();
    let cell = device.programs().cell(&call.source, call.options(), form).unwrap();
    block_on(cell.wait()).unwrap();
    cell
});

#[crate::kernel]
fn nothing() {}

#[derive(Clone)]
struct World {
    scheduler: Arc<Scheduler>,
    device: Arc<ModelShared>,
    streams: [StreamId; 2],
    memory: MemoryId,
}

impl World {
    /// Enqueues a fill that is known by `pattern`, and does `mode` with the one allocation.
    fn fill(&self, stream: usize, pattern: u8, mode: Mode) -> Handle {
        let work = Work::Action(Action::Fill { dst: 0, bytes: 1, pattern: [pattern][..].into() });
        let access = Access { memory: self.memory, start: 0, end: 1, mode };
        self.scheduler.enqueue(self.streams[stream], &mut Ok(work).into(), &[access])
    }

    /// Enqueues a launch that is known by `name`, and overwrites the one allocation.
    fn launch(&self, stream: usize, name: u8) -> Handle {
        let (program, words) = (PROGRAM.clone(), [name.into()][..].into());
        let work = Work::Action(Action::Launch {
            program,
            words,
            with_console: Default::default(),
            unchecked: false,
        });
        let access = Access { memory: self.memory, start: 0, end: 1, mode: Mode::Overwrite };
        self.scheduler.enqueue(self.streams[stream], &mut Ok(work).into(), &[access])
    }

    fn ran(&self) -> Vec<u8> {
        self.device.machine.lock().unwrap().ran.clone()
    }

    fn beside<T: Send + 'static>(
        &self,
        run: impl FnOnce(World) -> T + Send + 'static,
    ) -> JoinHandle<T> {
        let world = self.clone();
        spawn(move || run(world))
    }
}

/// Waits for an operation, and gives the kinds of its error and of that's root.
fn wait(mut handle: Handle) -> Result<(), (ErrorKind, ErrorKind)> {
    let outcome = loom::future::block_on(poll_fn(|context| handle.poll(context)));
    outcome.error.map_or(Ok(()), |error| Err((error.kind(), error.root().kind())))
}

/// Runs `test` beside the device's thread, and then checks that nothing is left behind.
fn model(window: u32, test: fn(&World)) {
    LazyLock::force(&PROGRAM);
    let run = move || {
        let driver = Arc::new(ModelDriver::new(window));
        let device = driver.0.clone();
        let scheduler = Scheduler::new(driver.clone(), Pool::new(driver, Place::Device, 0));
        let streams = [(); 2].map(|()| scheduler.open_stream(SETTINGS));
        let world = World { memory: scheduler.add_memory(None), scheduler, device, streams };

        let thread = world.beside(|world| world.device.run());
        test(&world);
        world.device.stop();
        thread.join().unwrap();
        world.device.report();
        world.scheduler.drop_memory(world.memory, None);
        let state = world.scheduler.state.lock();
        assert_eq!(state.stats.in_flight, 0);
        assert!(state.memories.is_empty(), "an access was never retired");
        assert!(state.ops.all_free(), "an operation's slot was never freed");
        drop(state);
        world.device.forget_observers();
    };
    millstream_driver::modelled::model(2, run);
}

fn two_tasks(world: &World) {
    let other = world.beside(|world| wait(world.fill(0, 1, Mode::Read)));
    assert_eq!(wait(world.fill(0, 2, Mode::Read)), Ok(()));
    assert_eq!(other.join().unwrap(), Ok(()));
    assert_eq!(world.ran().len(), 2);
}

#[test]
fn two_tasks_on_one_stream_are_both_woken() {
    model(1, two_tasks);
}

/// Runs `test` while the first stream has a submission thread that takes two turns.
fn beside_submitter(world: &World, test: impl FnOnce()) {
    world.scheduler.state.lock().streams[world.streams[0]].holders += 1;
    let submitter = SubmissionThread::arrive(world.scheduler.clone(), world.streams[0]);
    let thread = spawn(move || {
        submitter.take_turn();
        submitter.take_turn();
        submitter.leave();
    });
    test();
    thread.join().unwrap();
}

#[test]
fn a_future_gets_its_own_outcome_whenever_the_submission_thread_leaves() {
    model(4, |world| {
        beside_submitter(world, || {
            let (faulty, good) = (world.fill(0, FAULTY, Mode::Read), world.fill(0, 2, Mode::Read));
            assert_eq!(wait(good), Ok(()));
            assert_eq!(wait(faulty), Err((ErrorKind::Kernel, ErrorKind::Kernel)));
        });
    });
}

#[test]
fn a_handle_may_be_dropped_before_the_submission_thread_reads_its_message() {
    model(4, |world| {
        beside_submitter(world, || {
            let _ = world.fill(0, 1, Mode::Read).poll(&Context::from_waker(Waker::noop()));
        });
    });
}

#[test]
fn work_that_the_driver_wont_queue_waits_on_the_host_and_keeps_its_order() {
    model(4, |world| {
        world.device.machine.lock().unwrap().queues_nothing = true;
        drop(world.fill(0, 1, Mode::Overwrite));
        drop(world.fill(0, 2, Mode::Update));
        assert_eq!(wait(world.fill(1, 3, Mode::Read)), Ok(()));
        assert_eq!(world.ran(), [1, 2, 3]);
    });
}

#[test]
fn a_launch_that_is_only_held_goes_to_the_device_when_the_work_ahead_ends() {
    model(4, |world| {
        drop(world.fill(0, 1, Mode::Read));
        let _held = world.fill(0, 2, Mode::Read);
        while world.ran() != [1, 2] {
            loom::thread::yield_now();
        }
    });
}

#[test]
fn an_abort_at_any_moment_ends_an_endless_launch_and_skips_its_reader() {
    model(4, |world| {
        drop(world.fill(0, 1, Mode::Read));
        let endless = world.launch(0, ENDLESS);
        endless.abort_on_drop();
        let reader = world.fill(1, 3, Mode::Read);
        let other = world.beside(|_| drop(endless));
        assert_eq!(wait(reader), Err((ErrorKind::Skipped, ErrorKind::Cancelled)));
        other.join().unwrap();
    });
}

#[test]
fn an_aborted_launch_keeps_its_outcome_exactly_when_it_ran() {
    model(4, |world| {
        let launch = world.launch(0, 1);
        launch.abort();
        let outcome = wait(launch);
        let cancelled = Err((ErrorKind::Cancelled, ErrorKind::Cancelled));
        assert_eq!(outcome, if world.ran() == [1] { Ok(()) } else { cancelled });
    });
}

#[test]
fn dropping_a_stream_that_aborts_ends_its_launch_even_from_inside_a_submission() {
    model(4, |world| {
        let mut world = world.clone();
        world.streams[0] =
            world.scheduler.open_stream(Settings { abort_on_drop: true, ..SETTINGS });
        world.device.machine.lock().unwrap().busy = true;
        let endless = world.launch(0, ENDLESS);
        world.scheduler.close_stream(world.streams[0]);
        assert_eq!(wait(endless), Err((ErrorKind::Cancelled, ErrorKind::Cancelled)));
    });
}

#[test]
fn a_time_limit_stops_the_endless_launch_and_spares_the_work_behind_it() {
    model(4, |world| {
        let (mut world, limit) = (world.clone(), Duration::from_secs(3600));
        world.streams[0] =
            world.scheduler.open_stream(Settings { time_limit: Some(limit), ..SETTINGS });
        let endless = world.launch(0, ENDLESS);
        let watchdog =
            world.beside(move |world| world.scheduler.enforce_limits(Instant::now() + 2 * limit));
        assert_eq!(wait(world.fill(0, 2, Mode::Overwrite)), Ok(()));
        assert_eq!(wait(endless), Err((ErrorKind::TimedOut, ErrorKind::TimedOut)));
        watchdog.join().unwrap();
    });
}

#[test]
fn a_future_that_moves_to_another_task_while_it_spins_wakes_that_one() {
    model(1, |world| {
        world.device.machine.lock().unwrap().spins = true;
        let mut handle = world.fill(0, 1, Mode::Read);
        if handle.poll(&Context::from_waker(Waker::noop())).is_pending() {
            assert_eq!(wait(handle), Ok(()));
        }
        assert_eq!(world.ran(), [1]);
    });
}

#[test]
fn looking_at_a_launch_never_does_another_threads_work() {
    model(1, |world| {
        drop(world.fill(0, 1, Mode::Read));
        drop(world.fill(1, 2, Mode::Read));
        drop(world.fill(0, 3, Mode::Overwrite));
        drop(world.fill(0, 4, Mode::Read));
        let last = world.fill(1, 5, Mode::Read);
        let other = world.beside(|world| {
            last.status();
            last.cancel_on_drop();
            let submitters = &world.device.machine.lock().unwrap().submitters;
            assert!(!submitters.contains(&loom::thread::current().id()));
            last
        });
        assert_eq!(wait(other.join().unwrap()), Ok(()));
    });
}

#[test]
fn a_failure_reaches_a_reader_on_another_stream() {
    model(4, |world| {
        let writer = world.fill(0, FAULTY, Mode::Overwrite);
        let other = world.beside(|_| drop(writer));
        assert_eq!(
            wait(world.fill(1, 2, Mode::Read)),
            Err((ErrorKind::Skipped, ErrorKind::Kernel))
        );
        assert_eq!(world.ran()[0], FAULTY);
        other.join().unwrap();
    });
}

#[test]
fn work_runs_exactly_when_cancelling_it_fails_and_passes_its_order_on_either_way() {
    model(4, |world| {
        drop(world.fill(0, 1, Mode::Read));
        let doubtful = world.fill(1, 2, Mode::Overwrite);
        let last = world.fill(1, 3, Mode::Overwrite);
        let other = world.beside(move |_| (doubtful.cancel(), doubtful.status().0));
        assert_eq!(wait(last), Ok(()));
        let (cancelled, state) = other.join().unwrap();
        assert_eq!(cancelled, state == LaunchState::Cancelled);
        assert_eq!(world.ran(), if cancelled { &[1, 3][..] } else { &[1, 2, 3] });
    });
}

#[test]
fn a_reader_is_skipped_exactly_when_dropping_its_writer_cancelled_that() {
    model(4, |world| {
        drop(world.fill(0, 1, Mode::Read));
        let writer = world.fill(0, 2, Mode::Overwrite);
        writer.cancel_on_drop();
        let reader = world.fill(1, 3, Mode::Read);
        let other = world.beside(|_| drop(writer));
        match wait(reader) {
            Ok(()) => assert_eq!(world.ran(), [1, 2, 3]),
            Err(kinds) => {
                assert_eq!(kinds, (ErrorKind::Skipped, ErrorKind::Cancelled));
                assert!(!world.ran().contains(&2));
            }
        }
        other.join().unwrap();
    });
}

#[test]
fn a_busy_queue_is_tried_again_whenever_it_calls_back() {
    model(4, |world| {
        world.device.machine.lock().unwrap().busy = true;
        assert_eq!(wait(world.fill(0, 1, Mode::Update)), Ok(()));
        assert_eq!(world.ran(), [1]);
    });
}

#[test]
fn a_loss_at_any_moment_resolves_every_future() {
    model(1, |world| {
        let other = world.beside(|world| world.device.lose());
        drop(world.fill(0, 1, Mode::Overwrite));
        match wait(world.fill(1, 2, Mode::Read)) {
            Ok(()) => assert_eq!(world.ran(), [1, 2]),
            Err((kind, _)) => assert_eq!(kind, ErrorKind::DeviceLost),
        }
        other.join().unwrap();
    });
}
