//! The real scheduler under loom: submitting, completing, cancelling, dropping and waking.

mod device;

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Waker};

use loom::thread::{Builder, JoinHandle};
use millstream_driver::{Place, Priority};

use device::{FAULTY, ModelDriver, Shared};

use super::{Access, Action, Handle, LaneId, Limits, MemoryId, Scheduler, Work};
use crate::memory::{Mode, Pool};
use crate::{ErrorKind, LaunchState};

#[derive(Clone)]
struct World {
    scheduler: Arc<Scheduler>,
    device: Arc<Shared>,
    lanes: [LaneId; 2],
    memory: MemoryId,
}

impl World {
    /// Enqueues a fill that is known by `pattern`, and does `mode` with the one allocation.
    fn fill(&self, lane: usize, pattern: u8, mode: Mode) -> Handle {
        let work = Work::Action(Action::Fill { dst: 0, bytes: 1, pattern: [pattern][..].into() });
        let access = Access { memory: self.memory, start: 0, end: 1, mode };
        self.scheduler.enqueue(self.lanes[lane], &mut Ok(work).into(), &[access])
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

fn spawn<T: Send + 'static>(run: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    Builder::new().stack_size(1 << 15).spawn(run).unwrap()
}

/// Waits for an operation, and gives the kinds of its error and of that's root.
fn wait(mut handle: Handle) -> Result<(), (ErrorKind, ErrorKind)> {
    let outcome = loom::future::block_on(poll_fn(|context| handle.poll(context)));
    outcome.error.map_or(Ok(()), |error| Err((error.kind(), error.root().kind())))
}

/// Runs `test` beside the device's thread, and then checks that nothing is left behind.
fn model(window: u32, test: fn(&World)) {
    let run = move || {
        let driver = Arc::new(ModelDriver::new(window));
        let device = driver.0.clone();
        let scheduler = Scheduler::new(driver.clone(), Pool::new(driver, Place::Device, 0));
        let limits = Limits { operations: 8, host_bytes: 1 };
        let lanes = [(); 2].map(|()| scheduler.open_lane(Priority::Normal, limits));
        let world = World { memory: scheduler.add_memory(), scheduler, device, lanes };

        let thread = world.beside(|world| world.device.run());
        test(&world);
        world.device.stop();
        thread.join().unwrap();
        world.device.report();
        world.scheduler.drop_memory(world.memory, None);
        let mut state = world.scheduler.state.lock();
        assert_eq!(state.stats.in_flight, 0);
        assert!(state.memories.is_empty(), "an access was never retired");
        assert!(state.ops.shed().is_some(), "an operation's slot was never freed");
        drop(state);
        world.device.forget_observers();
    };
    crate::sync::model(move || spawn(run).join().unwrap());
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

#[test]
fn two_tasks_are_both_woken_when_their_commands_are_accepted_under_the_lock() {
    model(1, |world| {
        world.device.machine.lock().unwrap().jots = true;
        two_tasks(world);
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
            last.look();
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
        let other = world.beside(move |_| (doubtful.cancel(), doubtful.look().0));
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
