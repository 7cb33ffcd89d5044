//! What the driver, its queues and its workers share, under one lock.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use millstream_driver::{Error, Failure, Observer, Priority, Result};

use crate::faults::Faults;
use crate::heap::Heap;
use crate::interpreter::Machine;
use crate::log::Log;
use crate::work::{Buffers, Work};

pub(crate) struct Shared {
    state: Mutex<State>,
    /// Signalled when a command may have become ready to start.
    pub(crate) ready: Condvar,
    /// Set once the device is lost or closed. Running kernels watch it.
    pub(crate) stopped: AtomicBool,
}

pub(crate) struct State {
    /// The queues that are alive, by number.
    pub(crate) lines: BTreeMap<usize, Line>,
    pub(crate) lines_made: usize,
    /// How many more commands may start, if they are being held back.
    pub(crate) permits: Option<u64>,
    pub(crate) lost: Option<String>,
    pub(crate) heap: Heap,
    pub(crate) log: Log,
    pub(crate) faults: Faults,
    /// What finished commands leave for later ones, so that a warm launch allocates nothing.
    pub(crate) spare_buffers: Vec<Buffers>,
    pub(crate) spare_machines: Vec<Machine>,
}

/// One queue's commands.
pub(crate) struct Line {
    pub(crate) priority: Priority,
    pub(crate) observer: Arc<dyn Observer>,
    pub(crate) pending: VecDeque<Work>,
    pub(crate) running: bool,
    pub(crate) reached: u64,
    pub(crate) reported: u64,
    pub(crate) failures: Vec<Failure>,
}

impl Shared {
    pub(crate) fn new() -> Self {
        let state = State {
            lines: BTreeMap::new(),
            lines_made: 0,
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

    pub(crate) fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Ends the running kernels and the workers.
    pub(crate) fn stop(&self) {
        let _state = self.lock();
        self.stopped.store(true, Ordering::Relaxed);
        self.ready.notify_all();
    }
}

impl State {
    pub(crate) fn health(&self) -> Result<()> {
        self.lost.clone().map_or(Ok(()), |cause| Err(Error::Lost(cause)))
    }

    /// The queue whose first command starts next: the most urgent, then the longest waiting.
    pub(crate) fn next_line(&self) -> Option<usize> {
        // A queue is dropped only once all of its points are reached.
        let is_reached = |&(on, point): &(usize, u64)| {
            self.lines.get(&on).is_none_or(|line| line.reached >= point)
        };
        let ready = self.lines.iter().filter_map(|(&number, line)| {
            let work = line.pending.front().filter(|_| !line.running)?;
            let rank = (std::cmp::Reverse(line.priority), work.serial, number);
            work.buffers.waits.iter().all(is_reached).then_some(rank)
        });
        ready.min().filter(|_| self.permits != Some(0)).map(|(.., number)| number)
    }
}

/// Keeps the workers alive. The driver and each queue hold one.
pub(crate) struct Owner(pub(crate) Arc<Shared>);

impl Drop for Owner {
    fn drop(&mut self) {
        self.0.stop();
    }
}

impl fmt::Debug for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Owner").finish_non_exhaustive()
    }
}
