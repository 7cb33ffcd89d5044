//! Keeps the process from exiting under a running compiler.
//!
//! `exit` destroys LLVM's statics while other threads still run, and a compiler that then uses one
//! crashes the process. So exiting waits for the compilations under way, and stops new ones.

use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

/// Longer than a kernel within the limits takes to compile.
const PATIENCE: Duration = Duration::from_secs(60);

/// How many compilers run, and whether the process is exiting.
static STATE: Mutex<(usize, bool)> = Mutex::new((0, false));
static CHANGED: Condvar = Condvar::new();

/// Runs a compiler, unless the process is exiting, in which case it never returns.
pub(crate) fn delay_exit<T>(compile: impl FnOnce() -> T) -> T {
    struct Running;
    impl Drop for Running {
        fn drop(&mut self) {
            // Handlers run last to first, so this one goes before the statics made until now.
            register();
            STATE.lock().unwrap_or_else(PoisonError::into_inner).0 -= 1;
            CHANGED.notify_all();
        }
    }
    let state = STATE.lock().unwrap_or_else(PoisonError::into_inner);
    let state = CHANGED.wait_while(state, |(_, exiting)| *exiting);
    state.unwrap_or_else(PoisonError::into_inner).0 += 1;
    register();
    let _running = Running;
    compile()
}

/// Has the main thread wait for the compilers as it ends. That comes before any handler of `exit`,
/// even those of statics that the first compilation is still making.
// SAFETY: the section holds functions for the loader to call, and this one only sets a thread-local.
#[cfg(target_os = "linux")]
#[used]
#[unsafe(link_section = ".init_array")]
static AT_START: extern "C" fn() = {
    struct Watch;
    impl Drop for Watch {
        fn drop(&mut self) {
            wait_for_compilers();
        }
    }
    thread_local! {
        static WATCH: Watch = const { Watch };
    }
    extern "C" fn watch() {
        // SAFETY: neither call has a precondition. Another thread gets here if it loads a library.
        if unsafe { libc::gettid() == libc::getpid() } {
            let _ = WATCH.try_with(|_| ());
        }
    }
    watch
};

fn register() {
    #[cfg(unix)]
    {
        use std::sync::atomic::{AtomicUsize, Ordering};
        static CALLS: AtomicUsize = AtomicUsize::new(0);
        if (CALLS.fetch_add(1, Ordering::Relaxed) + 1).is_power_of_two() {
            // SAFETY: the handler is a plain function that doesn't unwind.
            unsafe { libc::atexit(wait_for_compilers) };
        }
    }
}

extern "C" fn wait_for_compilers() {
    let mut state = STATE.lock().unwrap_or_else(PoisonError::into_inner);
    if !std::mem::replace(&mut state.1, true) {
        drop(CHANGED.wait_timeout_while(state, PATIENCE, |(running, _)| *running > 0));
    }
}
