//! The workers that have no job, and how they are called.

use std::hint::spin_loop;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use super::SPIN;
use super::sync::{AtomicUsize, Condvar, Mutex};

/// How many sleepers one thread wakes. Each of them wakes more, so that no one pays for them all.
const FAN_OUT: usize = 4;

const QUIET: usize = 0;
const ASLEEP: usize = 1;
const RUNG: usize = 2;

/// What one idle worker waits on. It has a lock of its own, so that sleepers wake side by side: on the
/// run queue's lock, each would wait for the one before it to wake and unlock.
#[derive(Debug, Default)]
pub(super) struct Doorbell {
    state: AtomicUsize,
    lock: Mutex<()>,
    alarm: Condvar,
}

impl Doorbell {
    /// Calls the worker, and says whether it also has to be [woken](Self::wake).
    pub(super) fn ring(&self) -> bool {
        self.state.swap(RUNG, Relaxed) == ASLEEP
    }

    pub(super) fn wake(&self) {
        // The worker holds the lock from when it says that it is asleep until it is.
        drop(self.lock.lock());
        self.alarm.notify_one();
    }

    /// Spins for a while, and says whether the bell has rung.
    pub(super) fn spin(&self) -> bool {
        let since = Instant::now();
        while self.state.load(Relaxed) != RUNG {
            if since.elapsed() >= SPIN {
                return false;
            }
            (0..4).for_each(|_| spin_loop());
        }
        true
    }

    /// Sleeps until the bell has rung, and readies it for the next call.
    pub(super) fn answer(&self) {
        let mut lock = self.lock.lock();
        while self.state.swap(ASLEEP, Relaxed) != RUNG {
            self.alarm.wait(&mut lock);
        }
        self.state.swap(QUIET, Relaxed);
    }

    #[cfg(test)]
    pub(super) fn is_asleep(&self) -> bool {
        self.state.load(Relaxed) == ASLEEP
    }
}

#[derive(Debug)]
pub(super) struct IdleWorkers {
    /// The workers that will look at the run queue soon.
    coming: usize,
    /// Those that wait at their doorbells, with the one whose cache is warmest last.
    waiting: Vec<usize>,
    pub(super) is_dismissed: bool,
}

impl IdleWorkers {
    /// All the workers start on their way to the run queue.
    pub(super) fn new(workers: usize) -> Self {
        Self { coming: workers, waiting: Vec::with_capacity(workers), is_dismissed: false }
    }

    /// Calls workers with `ring` until `wanted` are coming, or the fan-out is spent. Gives those that
    /// `ring` found asleep.
    pub(super) fn call(
        &mut self,
        wanted: usize,
        ring: impl Fn(usize) -> bool,
    ) -> [Option<usize>; FAN_OUT] {
        let called = std::iter::from_fn(|| {
            let index = self.waiting.pop_if(|_| self.coming < wanted)?;
            self.coming += 1;
            Some(index)
        });
        let mut sleepers = called.filter(|index| ring(*index));
        std::array::from_fn(|_| sleepers.next())
    }

    /// How many workers have no job.
    pub(super) fn free(&self) -> usize {
        self.coming + self.waiting.len()
    }

    /// Counts a worker that has left a job and will be back for another.
    pub(super) fn expect(&mut self) {
        self.coming += 1;
    }

    /// Counts a worker that was coming and is now at the run queue.
    pub(super) fn arrive(&mut self) {
        debug_assert!(self.coming > 0, "P3: a worker that arrives was counted as coming");
        self.coming -= 1;
    }

    /// Counts a worker that goes to wait at its doorbell.
    pub(super) fn add(&mut self, index: usize) {
        self.waiting.push(index);
    }
}
