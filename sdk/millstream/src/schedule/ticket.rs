//! A host future's claim on its place in a stream.

use std::cell::Cell;
use std::sync::Arc;

use super::{Output, Position, Scheduler, Work};
use crate::{Error, Result};

thread_local! {
    /// The scheduler's address and the position of the host future that this thread is polling.
    static INSIDE: Cell<Option<(usize, Position)>> = const { Cell::new(None) };
}

/// Holds up a lane until it is handed in or dropped.
pub(crate) struct Ticket {
    scheduler: Arc<Scheduler>,
    at: Position,
    outcome: Option<Result<Output>>,
}

impl Ticket {
    pub(super) fn new(scheduler: Arc<Scheduler>, at: Position) -> Self {
        Self { scheduler, at, outcome: None }
    }

    /// Runs a part of the future, so that the scheduler can tell what it enqueues.
    pub(crate) fn enter<T>(&self, poll: impl FnOnce() -> T) -> T {
        struct Restore(Option<(usize, Position)>);
        impl Drop for Restore {
            fn drop(&mut self) {
                INSIDE.set(self.0);
            }
        }
        let _restore =
            Restore(INSIDE.replace(Some((Arc::as_ptr(&self.scheduler).addr(), self.at))));
        poll()
    }

    pub(crate) fn hand_in(mut self, outcome: Result<Output>) {
        self.outcome = Some(outcome);
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let outcome = self.outcome.take().unwrap_or_else(|| {
            Err(Error::other("the spawned future was dropped, because its executor is gone"))
        });
        self.scheduler.update(|state, effects| {
            let Some(op) = state.op_at(self.at) else { return effects.discard(Some(outcome)) };
            op.work = Work::Nothing;
            match outcome {
                Ok(output) => op.output = Some(output),
                Err(error) => op.error = Some(error),
            }
            state.touch(self.at.lane);
        });
    }
}

impl Scheduler {
    /// The position of this scheduler's host future that the caller is a part of.
    pub(crate) fn inside(&self) -> Option<Position> {
        let (scheduler, at) = INSIDE.get()?;
        (scheduler == std::ptr::from_ref(self).addr()).then_some(at)
    }
}
