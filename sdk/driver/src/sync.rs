//! The locks and atomics of the runtime and the drivers.
//!
//! The locks spin briefly before they sleep, and a panic doesn't poison them, since no `Drop` in
//! Millstream may panic. A crate's own tests swap this module for `modelled`.

pub use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

pub use parking_lot::{Condvar, MutexGuard, RwLock, RwLockReadGuard};

/// How often a contended lock is tried before its thread sleeps, which adds up to about 150 µs.
const SPINS: u32 = 80;

/// `parking_lot`'s mutex, with a longer spin. That one soon yields and sleeps, and waking a thread takes
/// tens of microseconds, where these locks are held for about one. It also hands a busy lock to a sleeper
/// now and then, so the spin has to outlast a wake-up, or every other thread would go to sleep in turn.
#[derive(Debug, Default)]
pub struct Mutex<T>(parking_lot::Mutex<T>);

impl<T> Mutex<T> {
    /// An unlocked mutex.
    pub const fn new(value: T) -> Self {
        Self(parking_lot::Mutex::new(value))
    }

    /// Takes the lock if it is free.
    #[inline]
    pub fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        self.0.try_lock()
    }

    /// Blocks until it has the lock.
    #[inline]
    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.try_lock().unwrap_or_else(|| self.lock_contended())
    }

    /// Each try takes a cache line from the holder, so the tries are far apart.
    #[cold]
    fn lock_contended(&self) -> MutexGuard<'_, T> {
        let spin = |attempt: u32| {
            (0..4 << attempt.min(4)).for_each(|_| std::hint::spin_loop());
            self.try_lock()
        };
        (0..SPINS).find_map(spin).unwrap_or_else(|| self.0.lock())
    }
}

/// Whether the caller runs inside a loom model, where real time must not steer it.
#[inline]
pub fn is_modelling() -> bool {
    false
}
