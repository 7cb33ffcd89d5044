//! What is decided under the scheduler's lock and must be done outside it.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::task::Waker;

use millstream_driver::Queue;
use smallvec::SmallVec;
use tokio::sync::Notify;

use super::lane::Point;
use super::{Position, Scheduler, Ticket, Work};
use crate::background::CHORES;
use crate::graph::Plan;
use crate::telemetry::Probe;
use crate::{Error, ErrorKind, Result};

pub(super) enum Effect {
    Wake(Waker),
    Forget(Waker),
    Room(Arc<Notify>),
    /// Memory went back to the pool, and someone waits for that.
    Freed,
    Start(Box<dyn FnOnce(Ticket) + Send>, Position),
    Then(Box<dyn FnOnce(Result<()>) + Send>, Result<()>),
    /// A failure that nobody will look at.
    Log(Error),
    /// The end of an operation that is being measured.
    Report(Probe, Option<Error>),
    Plan(Arc<Plan>),
    /// Something whose `Drop` may be the user's, or may take the lock.
    Discard(Box<dyn Send>),
}

#[derive(Default)]
pub(super) struct Effects {
    list: SmallVec<[Effect; 16]>,
    pub(super) watches: SmallVec<[(Arc<dyn Queue>, Point); 2]>,
}

impl Effects {
    pub(super) fn push(&mut self, effect: Effect) {
        self.list.push(effect);
    }

    pub(super) fn discard(&mut self, garbage: Option<impl Send + 'static>) {
        if let Some(garbage) = garbage {
            self.push(Effect::Discard(Box::new(garbage)));
        }
    }

    /// Empties `work`, which the device is not using.
    pub(super) fn dispose(&mut self, work: &mut Work) {
        if matches!(work, Work::Nothing | Work::Action(_)) {
            return *work = Work::Nothing;
        }
        match std::mem::take(work) {
            Work::Replay(plan) => self.push(Effect::Plan(plan)),
            // Dropped now, so whoever sees the transfer end finds their `Arc` unshared.
            Work::Upload { src, .. } if src.is_shared() => {}
            Work::Upload { src: host, .. } | Work::Download { dst: host, .. } => {
                self.push(Effect::Discard(host.into_owner()));
            }
            other => self.discard(Some(other)),
        }
    }

    /// Does all but the watches.
    #[inline]
    pub(super) fn run(&mut self, scheduler: &Arc<Scheduler>) {
        if !self.list.is_empty() {
            for effect in self.list.drain(..) {
                // A user's waker or `Drop` that panics must not strand the work of others.
                let _ = catch_unwind(AssertUnwindSafe(|| effect.run(scheduler)));
            }
        }
    }
}

impl Effect {
    fn run(self, scheduler: &Arc<Scheduler>) {
        match self {
            Self::Wake(waker) => waker.wake(),
            Self::Forget(waker) => drop(waker),
            Self::Room(room) => room.notify_one(),
            Self::Freed => scheduler.pool.wake(),
            Self::Start(start, at) => {
                let ticket = Ticket::new(scheduler.clone(), at);
                unnested(|| start(ticket));
            }
            Self::Then(then, outcome) => unnested(|| then(outcome)),
            Self::Log(error) if error.kind() == ErrorKind::Skipped => {
                tracing::debug!(%error, "a launch that nobody awaited was skipped");
            }
            Self::Log(error) => tracing::warn!(%error, "a launch that nobody awaited failed"),
            Self::Report(probe, error) => probe.finish(error.as_ref()),
            Self::Plan(plan) => drop(plan),
            Self::Discard(garbage) => drop(garbage),
        }
    }
}

/// Does something that may end an operation at once, and so lead to another such thing. A long
/// chain of them, as of skipped copies between devices, moves on to a fresh stack now and then.
fn unnested(effect: impl FnOnce() + Send + 'static) {
    thread_local! {
        static DEPTH: Cell<u8> = const { Cell::new(0) };
    }
    let depth = DEPTH.get();
    if depth == 4 {
        return CHORES.detach(effect);
    }
    DEPTH.set(depth + 1);
    let _ = catch_unwind(AssertUnwindSafe(effect));
    DEPTH.set(depth);
}
