//! The threads that run commands.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::PoisonError;
use std::sync::atomic::Ordering;

use millstream_driver::{Cause, Error, Failure};

use crate::state::Shared;

/// How many queues can be running a command at once.
pub(crate) const WORKERS: u32 = 4;

/// Runs commands until the device is lost or closed.
pub(crate) fn serve(shared: &Shared) {
    let mut state = shared.lock();
    while !shared.stopped.load(Ordering::Relaxed) {
        let Some(number) = state.next_line() else {
            state = shared.ready.wait(state).unwrap_or_else(PoisonError::into_inner);
            continue;
        };
        let Some(line) = state.lines.get_mut(&number) else { continue };
        let Some(work) = line.pending.pop_front() else { continue };
        line.running = true;
        state.permits = state.permits.map(|left| left - 1);
        let allocated = work.is_within(&state.heap);
        let mut machine = state.spare_machines.pop().unwrap_or_default();
        if state.next_line().is_some() {
            shared.ready.notify_one();
        }
        drop(state);

        let broken =
            |text: &str| Err(Cause::Error(Error::Other(format!("internal error: {text}"))));
        let outcome = if allocated {
            // SAFETY: `submit`'s caller vouched for the command, and its waits are over.
            let run = AssertUnwindSafe(|| unsafe { work.run(&mut machine, &shared.stopped) });
            catch_unwind(run).unwrap_or_else(|_| broken("the interpreter panicked"))
        } else {
            broken("a command names memory that is not allocated")
        };

        state = shared.lock();
        state.spare_machines.push(machine);
        state.spare_buffers.push(work.buffers);
        let Some(line) = state.lines.get_mut(&number) else { continue };
        line.running = false;
        line.reached += 1;
        let failure = |cause| Failure { point: line.reached, node: None, cause };
        line.failures.extend(outcome.err().map(failure));
        let observer = line.observer.clone();
        drop(state);
        observer.notify();
        drop((observer, work.action));
        state = shared.lock();
    }
}
