//! The lock that guards the runtime's state.
//!
//! It ignores poisoning, since a `Drop` must not panic. In this crate's own tests, one that is made
//! inside a loom model is loom's, so the models run the real scheduler.

#[cfg(test)]
pub(crate) use modelled::{Mutex, MutexGuard, model};
#[cfg(not(test))]
pub(crate) use {plain::Mutex, std::sync::MutexGuard};

/// Starts to bring a value into this core's cache, to be written.
///
/// What a busy lock guards was last written by another core. Asked for together as the lock is
/// taken, its lines come in about the time of one.
#[inline]
pub(crate) fn prefetch<T>(value: &T) {
    for offset in (0..size_of::<T>()).step_by(64) {
        let _line = std::ptr::from_ref(value).wrapping_byte_add(offset);
        // SAFETY: the instruction is a hint, which changes nothing and can't fault.
        #[cfg(target_arch = "x86_64")]
        unsafe {
            std::arch::asm!("prefetchw [{}]", in(reg) _line, options(nostack, readonly, preserves_flags));
        }
    }
}

mod plain {
    use std::sync::{MutexGuard, PoisonError};

    #[derive(Debug, Default)]
    pub(crate) struct Mutex<T>(std::sync::Mutex<T>);

    impl<T> Mutex<T> {
        pub(crate) fn new(value: T) -> Self {
            Self(std::sync::Mutex::new(value))
        }

        #[inline]
        pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
            // A poisoned lock's error holds its guard, so that has to go first.
            let guard = self.0.try_lock().ok();
            guard.unwrap_or_else(|| self.lock_contended())
        }

        /// The lock is held for well under a microsecond, and a thread that sleeps on it loses tens.
        /// Each try takes its cache line from the holder, and each change of hands all that it guards,
        /// so the tries are far apart.
        #[cold]
        fn lock_contended(&self) -> MutexGuard<'_, T> {
            for attempt in 0..16 {
                (0..4 << attempt.min(4)).for_each(|_| std::hint::spin_loop());
                if let Ok(guard) = self.0.try_lock() {
                    return guard;
                }
            }
            self.0.lock().unwrap_or_else(PoisonError::into_inner)
        }
    }
}

#[cfg(test)]
mod modelled {
    use std::cell::Cell;
    use std::ops::{Deref, DerefMut};

    thread_local! {
        // All of a model's threads run on the one thread of the system that started it.
        static MODELLING: Cell<bool> = const { Cell::new(false) };
    }

    pub(crate) struct MutexGuard<'a, T>(Box<dyn DerefMut<Target = T> + 'a>);

    impl<T> Deref for MutexGuard<'_, T> {
        type Target = T;

        fn deref(&self) -> &T {
            &self.0
        }
    }

    impl<T> DerefMut for MutexGuard<'_, T> {
        fn deref_mut(&mut self) -> &mut T {
            &mut self.0
        }
    }

    #[derive(Debug)]
    pub(crate) enum Mutex<T> {
        Plain(super::plain::Mutex<T>),
        Loom(loom::sync::Mutex<T>),
    }

    impl<T> Mutex<T> {
        pub(crate) fn new(value: T) -> Self {
            if MODELLING.get() {
                Self::Loom(loom::sync::Mutex::new(value))
            } else {
                Self::Plain(super::plain::Mutex::new(value))
            }
        }

        pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
            MutexGuard(match self {
                Self::Plain(mutex) => Box::new(mutex.lock()),
                Self::Loom(mutex) => Box::new(mutex.lock().unwrap()),
            })
        }
    }

    impl<T: Default> Default for Mutex<T> {
        fn default() -> Self {
            Self::new(T::default())
        }
    }

    /// Runs `test` in every interleaving that has at most two preemptions, or as many as
    /// `LOOM_MAX_PREEMPTIONS` says.
    pub(crate) fn model(test: impl Fn() + Send + Sync + 'static) {
        let mut builder = loom::model::Builder::new();
        builder.preemption_bound.get_or_insert(2);
        MODELLING.set(true);
        builder.check(test);
        MODELLING.set(false);
    }
}

#[cfg(test)]
mod tests {
    use std::panic::{catch_unwind, resume_unwind};
    use std::time::Duration;

    use super::plain::Mutex;

    #[test]
    fn a_lock_can_be_taken_after_a_panic_under_it() {
        let (sender, taken) = std::sync::mpsc::channel();
        std::thread::spawn(move || {
            let mutex = Mutex::new(7);
            let _ = catch_unwind(|| {
                let _held = mutex.lock();
                resume_unwind(Box::new(()))
            });
            sender.send(*mutex.lock())
        });
        assert_eq!(taken.recv_timeout(Duration::from_secs(20)), Ok(7));
    }
}
