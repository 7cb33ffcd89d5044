//! What the driver was asked.

use std::collections::VecDeque;
use std::sync::Arc;

/// How many of the latest events the log keeps.
pub const LOG_CAPACITY: usize = 1 << 14;

/// One thing that the driver was asked to do. Queues are numbered from 0 in the order of making.
// `millstream::check` exports this, so its compatibility promise covers it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant describes its fields")]
pub enum Event {
    /// Reserve `bytes` of memory, whether or not that then worked.
    #[non_exhaustive]
    Allocate { bytes: u64 },
    /// Give `bytes` of memory back.
    #[non_exhaustive]
    Free { bytes: u64 },
    /// Compile the kernel with this name.
    #[non_exhaustive]
    Compile { kernel: Arc<str> },
    /// Load the kernel with this name.
    #[non_exhaustive]
    Load { kernel: Arc<str> },
    /// Run the kernel with this name on `queue`, with `threads` along each axis of a block.
    #[non_exhaustive]
    Launch { queue: usize, kernel: Arc<str>, threads: [u32; 3] },
    /// Fill `bytes` of memory on `queue`.
    #[non_exhaustive]
    Fill { queue: usize, bytes: u64 },
    /// Copy `bytes` within the device on `queue`.
    #[non_exhaustive]
    Copy { queue: usize, bytes: u64 },
    /// Copy `bytes` from the host on `queue`.
    #[non_exhaustive]
    Upload { queue: usize, bytes: u64 },
    /// Copy `bytes` to the host on `queue`.
    #[non_exhaustive]
    Download { queue: usize, bytes: u64 },
    /// Hold the next command of `queue` until the queue `on` has done `commands` commands.
    #[non_exhaustive]
    Wait { queue: usize, on: usize, commands: u64 },
}

/// How often the driver was asked each thing since it was opened.
// `millstream::check` exports this, so its compatibility promise covers it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counts {
    /// Requests for memory.
    pub allocations: u64,
    /// Returns of memory.
    pub frees: u64,
    /// Kernels compiled.
    pub compiles: u64,
    /// Kernels loaded.
    pub loads: u64,
    /// Kernels launched.
    pub launches: u64,
    /// Waits of one queue for another.
    pub waits: u64,
    /// Commands of every kind that a queue accepted.
    pub submissions: u64,
}

/// The latest events, and the counts of all.
#[derive(Debug)]
pub(crate) struct Log {
    pub(crate) events: VecDeque<Event>,
    pub(crate) counts: Counts,
}

impl Log {
    pub(crate) fn new() -> Self {
        Self { events: VecDeque::with_capacity(LOG_CAPACITY), counts: Counts::default() }
    }

    pub(crate) fn record(&mut self, event: Event) {
        match event {
            Event::Allocate { .. } => self.counts.allocations += 1,
            Event::Free { .. } => self.counts.frees += 1,
            Event::Compile { .. } => self.counts.compiles += 1,
            Event::Load { .. } => self.counts.loads += 1,
            Event::Launch { .. } => self.counts.launches += 1,
            Event::Wait { .. } => self.counts.waits += 1,
            _ => {}
        }
        if self.events.len() == LOG_CAPACITY {
            self.events.pop_front();
        }
        self.events.push_back(event);
    }
}
