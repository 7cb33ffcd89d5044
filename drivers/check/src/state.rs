//! What the driver, its queues and its workers share, under one lock.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::Instant;

use millstream_driver::sync::{Condvar, Mutex, MutexGuard};
use millstream_driver::{Error, Failure, Observer, Priority, Result};

use crate::faults::Faults;
use crate::heap::Heap;
use crate::interpreter::Workspace;
use crate::log::Log;
use crate::work::{Action, Buffers, Work};

pub(crate) struct CheckDevice {
    state: Mutex<CheckState>,
    /// Signalled when a command may have become ready to start.
    pub(crate) ready: Condvar,
    /// Set once the device is lost or closed. Running kernels watch it.
    pub(crate) stopped: AtomicBool,
}

pub(crate) struct CheckState {
    /// The queues that are alive, by number.
    pub(crate) timelines: BTreeMap<usize, CheckTimeline>,
    pub(crate) timelines_made: usize,
    /// How many more commands may start, if they are being held back.
    pub(crate) permits: Option<u64>,
    pub(crate) lost: Option<String>,
    pub(crate) heap: Heap,
    pub(crate) log: Log,
    pub(crate) faults: Faults,
    /// What finished commands leave for later ones, so that a warm launch allocates nothing.
    pub(crate) spare_buffers: Vec<Buffers>,
    pub(crate) spare_machines: Vec<Workspace>,
}

/// One queue's commands.
pub(crate) struct CheckTimeline {
    pub(crate) priority: Priority,
    pub(crate) observer: Arc<dyn Observer>,
    pub(crate) pending: VecDeque<Work>,
    /// When the running command started, and that command's stop word.
    pub(crate) running: Option<Instant>,
    pub(crate) stop: Arc<AtomicU32>,
    pub(crate) signalled: u64,
    pub(crate) reported: u64,
    pub(crate) failures: Vec<Failure>,
}

impl CheckDevice {
    pub(crate) fn new() -> Self {
        let state = CheckState {
            timelines: BTreeMap::new(),
            timelines_made: 0,
            permits: None,
            lost: None,
            heap: Heap::default(),
            log: Log::new(),
            faults: Faults::default(),
            spare_buffers: Vec::new(),
            spare_machines: Vec::new(),
        };
        Self { state: Mutex::new(state), ready: Condvar::new(), stopped: AtomicBool::new(false) }
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, CheckState> {
        self.state.lock()
    }

    /// Ends the running kernels and the workers.
    pub(crate) fn stop(&self) {
        let _state = self.lock();
        self.stopped.store(true, Ordering::Relaxed);
        self.ready.notify_all();
    }
}

impl CheckState {
    pub(crate) fn health(&self) -> Result<()> {
        self.lost.clone().map_or(Ok(()), |cause| Err(Error::Lost(cause)))
    }

    /// The queue whose first command starts next: the most urgent, then the longest waiting.
    pub(crate) fn next_timeline(&self) -> Option<usize> {
        // A queue is dropped only once all of its values are signalled.
        let is_signalled = |&(on, value): &(usize, u64)| {
            self.timelines.get(&on).is_none_or(|timeline| timeline.signalled >= value)
        };
        let ready = self.timelines.iter().filter_map(|(&number, timeline)| {
            let work = timeline.pending.front().filter(|_| timeline.running.is_none())?;
            let rank = (std::cmp::Reverse(timeline.priority), work.serial, number);
            // Holding the device keeps work from starting, not stopped work from ending.
            let is_allowed = self.permits != Some(0) || matches!(work.action, Action::Stopped);
            (is_allowed && work.buffers.waits.iter().all(is_signalled)).then_some(rank)
        });
        ready.min().map(|(.., number)| number)
    }
}

/// Keeps the workers alive. The driver and each queue hold one.
pub(crate) struct WorkerGuard(pub(crate) Arc<CheckDevice>);

impl Drop for WorkerGuard {
    fn drop(&mut self) {
        self.0.stop();
    }
}

impl fmt::Debug for WorkerGuard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WorkerGuard").finish_non_exhaustive()
    }
}
