//! The latest operations to succeed, which their handles can find without the lock.

use std::sync::Arc;
use std::sync::atomic::{
    AtomicU64,
    Ordering::{Acquire, Release},
};

const ENTRIES: usize = 1024;

/// Sequence numbers, each in the entry that it shares with every 1,024th. One that has been
/// overwritten is only slower to find out about.
#[derive(Clone)]
pub(super) struct Successes(Arc<[AtomicU64; ENTRIES]>);

impl Default for Successes {
    fn default() -> Self {
        Self(Arc::new([const { AtomicU64::new(u64::MAX) }; ENTRIES]))
    }
}

impl Successes {
    pub(super) fn add(&self, sequence: u64) {
        self.0[sequence as usize % ENTRIES].store(sequence, Release);
    }

    pub(super) fn has(&self, sequence: u64) -> bool {
        self.0[sequence as usize % ENTRIES].load(Acquire) == sequence
    }
}
