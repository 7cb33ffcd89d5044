//! Gives up spinning where it doesn't pay.
//!
//! A spin is wasted behind long work, and does harm if the thread that it waits for needs the same
//! core: then an await costs two whole spins, several times what sleeping would.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// At worst, one wait in two to this power still spins, to see whether that pays again.
const MOST_DOUBLINGS: u32 = 8;

/// Threads that share one may lose each other's updates, which only changes when they next spin.
#[derive(Debug, Default)]
pub(super) struct Backoff {
    failures: AtomicU32,
    skips: AtomicU32,
}

impl Backoff {
    /// Whether the wait that begins now should spin.
    pub(super) fn allows(&self) -> bool {
        self.skips.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_err()
    }

    /// Notes how a spin ended. One failure alone changes nothing.
    pub(super) fn note(&self, paid: bool) {
        let failures = self.failures.load(Relaxed);
        self.skips.store(if paid { 0 } else { (1 << failures) - 1 }, Relaxed);
        self.failures.store(if paid { 0 } else { MOST_DOUBLINGS.min(failures + 1) }, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spins_that_fail_grow_rare_and_one_that_pays_brings_them_back() {
        let backoff = Backoff::default();
        let fail = |_: &u32| backoff.allows().then(|| backoff.note(false)).is_some();
        let spun: Vec<u32> = (0..800).filter(fail).collect();
        assert_eq!(spun, [0, 1, 3, 7, 15, 31, 63, 127, 255, 511, 767]);
        backoff.note(true);
        assert_eq!((0..3).filter(fail).count(), 2);
    }
}
