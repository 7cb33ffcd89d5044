//! The part of a queue that is read without the board's lock.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use millstream_driver::{Cause, Failure, Observer};
use millstream_ir::Fault;

use super::backoff::Backoff;
use super::lock;
use super::shares::Shares;

pub(super) struct Line {
    /// See [`rank`](super::rank).
    pub(super) rank: u8,
    /// The units of the job that is running.
    pub(super) shares: Shares,
    pub(super) reached: AtomicU64,
    /// The last point that the runtime has been given.
    reported: AtomicU64,
    /// The last point that a future has polled for, and when it is to stop spinning, or 0.
    pub(super) polled: AtomicU64,
    pub(super) spin_until: AtomicU64,
    pub(super) backoff: Backoff,
    /// Whether the running job wants every worker, so that a spinning future would slow it.
    pub(super) is_wide: AtomicBool,
    /// Whether the [`Reminder`](super::Reminder) has this on its list.
    pub(super) is_owed: AtomicBool,
    has_failures: AtomicBool,
    failures: Mutex<Vec<Failure>>,
    observer: Arc<dyn Observer>,
}

impl Line {
    pub(super) fn new(rank: u8, workers: usize, observer: Arc<dyn Observer>) -> Self {
        Self {
            rank,
            shares: Shares::new(workers),
            reached: AtomicU64::new(0),
            reported: AtomicU64::new(0),
            polled: AtomicU64::new(0),
            spin_until: AtomicU64::new(0),
            backoff: Backoff::default(),
            is_wide: AtomicBool::new(false),
            is_owed: AtomicBool::new(false),
            has_failures: AtomicBool::new(false),
            failures: Mutex::default(),
            observer,
        }
    }

    pub(super) fn reached(&self) -> u64 {
        self.reached.load(Ordering::Acquire)
    }

    /// How many points are reached and not yet reported.
    pub(super) fn news(&self) -> u64 {
        self.reached().saturating_sub(self.reported.load(Ordering::Relaxed))
    }

    /// Records a fault of the running command, unless another worker has for the same node.
    pub(super) fn fail(&self, point: u64, node: Option<u32>, fault: Fault) {
        let mut failures = lock(&self.failures);
        if failures.last().is_none_or(|last| (last.point, last.node) != (point, node)) {
            failures.push(Failure { point, node, cause: Cause::Fault(fault) });
        }
        self.has_failures.store(true, Ordering::Relaxed);
    }

    /// [`Queue::progress`](millstream_driver::Queue::progress).
    pub(super) fn report(&self, out: &mut Vec<Failure>) -> u64 {
        let reached = self.reached();
        if self.has_failures.load(Ordering::Relaxed) {
            let mut failures = lock(&self.failures);
            let due = failures.partition_point(|failure| failure.point <= reached);
            out.extend(failures.drain(..due));
            self.has_failures.store(!failures.is_empty(), Ordering::Relaxed);
        }
        self.reported.store(reached, Ordering::Relaxed);
        reached
    }

    /// Calls the observer. It wakes users' futures, and a waker's panic must not end a worker.
    pub(super) fn notify(&self) {
        let _ = catch_unwind(AssertUnwindSafe(|| self.observer.notify()));
    }
}

impl fmt::Debug for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Line").field("reached", &self.reached).finish_non_exhaustive()
    }
}
