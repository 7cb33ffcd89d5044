//! What is decided under the scheduler's lock and must be done outside it.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::task::Waker;

use millstream_driver::Queue;
use smallvec::SmallVec;
use tokio::sync::Notify;

use super::stream::Fence;
use super::submitter::SubmissionThread;
use super::{Position, Scheduler, StreamId, Ticket, Work};
use crate::background::BLOCKING_POOL;
use crate::graph::ReplayPlan;
use crate::telemetry::Probe;
use crate::{Error, ErrorKind};

/// How deeply deferred calls nest before they move to a fresh stack.
const DEEPEST: u8 = 4;

pub(super) enum Effect {
    Wake(Waker),
    DropWaker(Waker),
    DropPlan(Arc<ReplayPlan>),
    /// Drops something whose `Drop` may be the user's, or may take the lock.
    Drop(Box<dyn Send>),
    /// Wakes a caller of `ready`.
    Room(Arc<Notify>),
    /// Wakes the allocations that wait for memory to go back to the pool.
    Freed,
    /// Starts the host future at this position.
    Start(Box<dyn FnOnce(Ticket) + Send>, Position),
    /// Starts a submission thread for this stream.
    StartSubmitter(StreamId),
    /// Logs a failure that nobody will look at.
    Log(Error),
    /// Reports the end of an operation that is being measured.
    Report(Probe, Option<Error>),
    Call(Box<dyn FnOnce() + Send>),
}

/// A call of [`Queue::subscribe`], perhaps after one of [`Queue::stop`].
pub(super) struct QueueRequest {
    queue: Arc<dyn Queue>,
    pub(super) at: Fence,
    stops: bool,
}

/// What one update has still to do outside the lock, and how much more it may do inside.
pub(super) struct Effects {
    list: SmallVec<[Effect; 8]>,
    pub(super) requests: SmallVec<[QueueRequest; 4]>,
    budget: usize,
    /// The stream whose submission thread makes the update, if one does.
    pub(super) submits_for: Option<StreamId>,
}

impl Effects {
    pub(super) fn new(budget: usize) -> Self {
        Self { list: SmallVec::new(), requests: SmallVec::new(), budget, submits_for: None }
    }

    pub(super) fn has_budget(&self) -> bool {
        self.budget > 0
    }

    /// Counts the submission or retirement of an operation.
    pub(super) fn spend(&mut self) {
        self.budget = self.budget.saturating_sub(1);
    }

    pub(super) fn push(&mut self, effect: Effect) {
        self.list.push(effect);
    }

    pub(super) fn defer(&mut self, call: impl FnOnce() + Send + 'static) {
        self.push(Effect::Call(Box::new(call)));
    }

    #[inline]
    pub(super) fn discard(&mut self, garbage: Option<impl Send + 'static>) {
        if let Some(garbage) = garbage {
            self.push(Effect::Drop(Box::new(garbage)));
        }
    }

    pub(super) fn subscribe(&mut self, queue: &Arc<dyn Queue>, at: Fence) {
        self.requests.push(QueueRequest { queue: queue.clone(), at, stops: false });
    }

    pub(super) fn stop(&mut self, queue: &Arc<dyn Queue>, at: Fence) {
        self.requests.push(QueueRequest { queue: queue.clone(), at, stops: true });
    }

    /// Empties `work`, which the device is not using.
    pub(super) fn dispose(&mut self, work: &mut Work) {
        if matches!(work, Work::Nothing) || work.action().is_some_and(|it| !it.is_foreign()) {
            return *work = Work::Nothing;
        }
        match std::mem::take(work) {
            Work::Replay(plan) => self.push(Effect::DropPlan(plan)),
            Work::Upload { src: host, .. } | Work::Download { dst: host, .. } => {
                self.list.extend(host.unshare().map(|owner| Effect::Drop(owner)));
            }
            other => self.discard(Some(other)),
        }
    }

    /// Makes the requests of queues, and keeps those whose values are signalled already.
    pub(super) fn make_requests(&mut self) {
        self.requests.retain(|QueueRequest { queue, at, stops }| {
            if *stops {
                queue.stop(at.value);
            }
            !queue.subscribe(at.value)
        });
    }

    /// Does all but the requests of queues.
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
            Self::DropWaker(waker) => drop(waker),
            Self::DropPlan(plan) => drop(plan),
            Self::Drop(garbage) => drop(garbage),
            Self::Room(room) => room.notify_one(),
            Self::Freed => scheduler.pool.wake(),
            Self::Start(start, at) => {
                let ticket = Ticket::new(scheduler.clone(), at);
                unnested(|| start(ticket));
            }
            Self::StartSubmitter(id) => {
                let scheduler = scheduler.clone();
                BLOCKING_POOL.detach(move || SubmissionThread::arrive(scheduler, id).run());
            }
            Self::Log(error) if error.kind() == ErrorKind::Skipped => {
                tracing::debug!(%error, "a launch that nobody awaited was skipped");
            }
            Self::Log(error) => tracing::warn!(%error, "a launch that nobody awaited failed"),
            Self::Report(probe, error) => probe.finish(error.as_ref()),
            Self::Call(call) => unnested(call),
        }
    }
}

/// Makes a call that may end an operation at once, and so lead to another such call. A long chain
/// of them, as of skipped copies between devices, moves on to a fresh stack now and then.
fn unnested(call: impl FnOnce() + Send + 'static) {
    thread_local! {
        static DEPTH: Cell<u8> = const { Cell::new(0) };
    }
    let depth = DEPTH.get();
    if depth == DEEPEST {
        return BLOCKING_POOL.detach(call);
    }
    DEPTH.set(depth + 1);
    let _ = catch_unwind(AssertUnwindSafe(call));
    DEPTH.set(depth);
}
