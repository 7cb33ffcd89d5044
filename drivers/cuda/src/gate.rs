//! Keeps callers' threads out of the driver while a call is under way that would hold them up.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

/// One closer, in a word whose low half counts passes.
const CLOSER: u64 = 1 << 32;

#[derive(Debug, Default)]
pub(crate) struct Gate(AtomicU64);

/// Leave to make quick calls.
#[derive(Debug)]
pub(crate) struct Pass<'a>(&'a Gate);

/// Keeps the gate closed. Several may exist at once.
#[derive(Debug)]
pub(crate) struct Closed<'a>(&'a Gate);

impl Gate {
    #[inline]
    pub(crate) fn pass(&self) -> Option<Pass<'_>> {
        let before = self.0.fetch_add(1, SeqCst);
        let pass = Pass(self);
        (before < CLOSER).then_some(pass)
    }

    /// Refuses new passes, and waits until those that are out have come back.
    pub(crate) fn close(&self) -> Closed<'_> {
        self.0.fetch_add(CLOSER, SeqCst);
        while !self.0.load(SeqCst).is_multiple_of(CLOSER) {
            std::thread::yield_now();
        }
        Closed(self)
    }
}

impl Drop for Pass<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.0.fetch_sub(1, SeqCst);
    }
}

impl Drop for Closed<'_> {
    fn drop(&mut self) {
        self.0.0.fetch_sub(CLOSER, SeqCst);
    }
}
