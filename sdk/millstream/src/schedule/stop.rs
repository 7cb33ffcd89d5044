//! Ending work early: cancelling, aborting, and time limits.

use std::sync::{Arc, Weak};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use millstream_driver::Cause;

use super::effects::Effects;
use super::op::OpId;
use super::state::State;
use super::stream::{Fence, StreamState};
use super::{Role, Scheduler, StreamId, Work};
use crate::{Error, ErrorKind, LaunchState, Result};

/// The least time between two checks of the time limits.
const SHORTEST_SLEEP: Duration = Duration::from_micros(200);

/// Why running work is told to stop.
#[derive(Clone, Copy, Debug)]
pub(super) enum StopReason {
    Aborted,
    TimedOut(Duration),
}

impl StopReason {
    pub(super) fn error(self, work: &Work) -> Error {
        let work = work.describe();
        match self {
            Self::Aborted => Error::new(ErrorKind::Cancelled, format!("{work} was aborted")),
            Self::TimedOut(limit) => Error::new(
                ErrorKind::TimedOut,
                format!("{work} ran past its time limit of {limit:?}"),
            ),
        }
    }
}

/// The thread that enforces a device's time limits. It starts with the first work that has one.
#[derive(Default)]
pub(super) struct Watchdog {
    thread: Option<Thread>,
    /// The streams whose queues have had timed work since the last check.
    streams: Vec<StreamId>,
    /// When the next check is, unless the thread sleeps until it is woken.
    next_check: Option<Instant>,
}

impl Watchdog {
    /// Makes sure that the thread is there.
    pub(super) fn start(&mut self, scheduler: &Arc<Scheduler>) -> Result<()> {
        if self.thread.is_none() && !crate::sync::is_modelling() {
            let scheduler = Arc::downgrade(scheduler);
            let builder = thread::Builder::new().name("millstream-limits".into());
            let started = builder.spawn(move || Self::run(&scheduler)).map_err(|error| {
                let message =
                    format!("the thread that keeps time limits can't be started: {error}");
                Error::new(ErrorKind::Unavailable, message)
            })?;
            self.thread = Some(started.thread().clone());
        }
        Ok(())
    }

    fn run(scheduler: &Weak<Scheduler>) {
        while let Some(next) = scheduler.upgrade().map(|it| it.enforce_limits(Instant::now())) {
            let sleep = next.map(|next| next.saturating_duration_since(Instant::now()));
            sleep
                .map_or_else(thread::park, |sleep| thread::park_timeout(sleep.max(SHORTEST_SLEEP)));
        }
    }

    /// Has the time limit of a stream checked, whose queue has just accepted timed work. Earlier
    /// commands of that work may have `started`.
    pub(super) fn follow(
        &mut self,
        id: StreamId,
        stream: &mut StreamState,
        started: Option<Instant>,
    ) {
        if !std::mem::replace(&mut stream.is_timed, true) {
            self.streams.push(id);
        }
        let started = started.unwrap_or_else(Instant::now);
        let due = stream.settings.time_limit.and_then(|limit| started.checked_add(limit));
        if due.is_some_and(|due| self.next_check.is_none_or(|next| due < next)) {
            self.next_check = due;
            self.thread.iter().for_each(Thread::unpark);
        }
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        self.thread.iter().for_each(Thread::unpark);
    }
}

impl Scheduler {
    /// Stops the work that is past its time limit at `now`, and says when more may be.
    pub(super) fn enforce_limits(self: &Arc<Self>, now: Instant) -> Option<Instant> {
        self.update(|state, effects| {
            let mut streams = std::mem::take(&mut state.watchdog.streams);
            streams.retain(|&id| {
                let stream = &mut state.streams[id];
                stream.is_timed = !stream.in_flight.is_empty();
                stream.is_timed
            });
            let next = streams.iter().filter_map(|id| state.enforce_limit(*id, now, effects)).min();
            (state.watchdog.streams, state.watchdog.next_check) = (streams, next);
            next
        })
    }

    /// # Errors
    ///
    /// The device is lost, or work that can't be stopped is past its time limit.
    pub(crate) fn health(self: &Arc<Self>) -> Result<()> {
        self.check_alive()?;
        let (state, now) = (self.state.lock(), Instant::now());
        let overdue = state.watchdog.streams.iter().find_map(|&id| {
            let (op, deadline) = state.deadline(id)?;
            let (op, limit) = (&state.ops[op], state.streams[id].settings.time_limit?);
            let is_stuck = deadline <= now && !op.work.is_lent() && !op.work.is_stoppable();
            is_stuck.then(|| (op.work.describe(), limit))
        });
        overdue.map_or(Ok(()), |(work, limit)| {
            let message =
                format!("{work} is past its time limit of {limit:?}, and can't be stopped");
            Err(Error::new(ErrorKind::TimedOut, message))
        })
    }
}

impl State {
    /// The operation that a stream's queue is running, and since when.
    fn running(&self, id: StreamId) -> Option<(OpId, Instant)> {
        let stream = Some(&self.streams[id]).filter(|stream| !stream.in_flight.is_empty())?;
        let running = stream.queue().running()?;
        let op =
            stream.in_flight.get(running.value.checked_sub(stream.signalled + 1)? as usize)?.op;
        let started = self.ops[op].started;
        Some((op, started.map_or(running.since, |started| started.min(running.since))))
    }

    /// How long the operation that has been running the longest has run.
    pub(super) fn oldest_running(&self) -> Duration {
        let running = self.streams.ids().filter_map(|id| self.running(id));
        let started = running.filter(|(op, _)| self.waits_for_nothing(*op)).map(|(_, since)| since);
        started.min().map_or(Duration::ZERO, |since| since.elapsed())
    }

    fn waits_for_nothing(&self, id: OpId) -> bool {
        self.ops[id].dependencies.iter().all(|at| self.streams.fence(*at).is_none())
    }

    /// The timed operation that a stream's queue is running, and when its time is up.
    fn deadline(&self, id: StreamId) -> Option<(OpId, Instant)> {
        let (op, since) = self.running(id).filter(|(op, _)| self.ops[*op].flags.is_timed)?;
        Some((op, since.checked_add(self.streams[id].settings.time_limit?)?))
    }

    /// Stops a stream's running operation if its time is up, and says when to check again.
    fn enforce_limit(
        &mut self,
        id: StreamId,
        now: Instant,
        effects: &mut Effects,
    ) -> Option<Instant> {
        let limit = self.streams[id].settings.time_limit?;
        match self.deadline(id) {
            Some((_, deadline)) if deadline > now => return Some(deadline),
            Some((op, _)) => self.stop(op, StopReason::TimedOut(limit), effects),
            None => {}
        }
        // Work that has not started yet can't be due sooner than this.
        now.checked_add(limit)
    }

    /// Stops a timed operation that is between two of its commands if its time is up, and says if so.
    pub(super) fn stop_if_overdue(&mut self, id: OpId, effects: &mut Effects) -> bool {
        let op = &self.ops[id];
        let limit = self.streams[op.at.stream].settings.time_limit;
        let passed = limit.filter(|limit| op.started.is_some_and(|it| it.elapsed() >= *limit));
        passed.map(|limit| self.stop(id, StopReason::TimedOut(limit), effects)).is_some()
    }

    /// Cancels an operation if it is still queued, and says whether it is cancelled.
    pub(super) fn cancel(&mut self, id: OpId, effects: &mut Effects) -> bool {
        let op = &self.ops[id];
        if op.state == LaunchState::Queued && !op.flags.is_committed {
            let message = format!("{} was cancelled", op.work.describe());
            self.end_unsubmitted(id, Error::new(ErrorKind::Cancelled, message), effects);
            return true;
        }
        op.state == LaunchState::Cancelled
    }

    /// Cancels an operation if it is still queued, and stops it if it is running.
    pub(super) fn abort(&mut self, id: OpId, effects: &mut Effects) {
        let op = &mut self.ops[id];
        let is_the_users = matches!(op.role, Role::User | Role::Sync);
        if op.state.is_final() || op.flags.is_committed || op.flags.initialises || !is_the_users {
            return;
        }
        op.flags.is_aborted = true;
        if !self.cancel(id, effects) {
            self.stop(id, StopReason::Aborted, effects);
        }
    }

    /// Starts to abort all of a stream's operations.
    pub(super) fn abort_stream(&mut self, id: StreamId) {
        self.streams[id].aborted_to = Some(0);
        self.wake(id);
    }

    /// Goes on with a stream's abort, for as long as the budget lasts.
    #[cold]
    pub(super) fn continue_abort(&mut self, id: StreamId, effects: &mut Effects) {
        while effects.has_budget()
            && let stream = &mut self.streams[id]
            && let Some(done) = stream.aborted_to
        {
            let next = stream.entries.get(stream.count_up_to(done)).copied();
            stream.aborted_to = next.map(|entry| entry.index);
            next.and_then(|entry| entry.op).inspect(|op| self.abort(*op, effects));
            effects.spend();
        }
    }

    /// Ends an operation of which the driver has nothing.
    pub(super) fn end_unsubmitted(&mut self, id: OpId, error: Error, effects: &mut Effects) {
        let op = &mut self.ops[id];
        (op.flags.will_fail, op.cursor) = (true, 0);
        let (at, sequence) = (op.at, op.sequence);
        self.finish(id, Some(error.clone()), effects);
        self.wake(at.stream);

        // It keeps its place only if it has an ordering, or poison, to pass on from there.
        let mut outputs = self.ops[id].accesses.iter().filter(|access| access.mode.writes());
        if outputs.all(|access| self.memories[access.memory].last_user == sequence)
            && self.unretired_dependency(id).is_none()
        {
            let accesses = self.ops[id].accesses.clone();
            self.poison_unordered(&accesses, sequence, &error);
            self.streams[at.stream].withdraw(at.index);
            self.leave_stream(id, None, effects);
        }
    }

    /// Stops a running operation, which then fails with `reason` unless it has ended first.
    fn stop(&mut self, id: OpId, reason: StopReason, effects: &mut Effects) {
        let op = &mut self.ops[id];
        op.failure_state().stop.get_or_insert(reason);
        // If a batch or a rank's thread has the operation, the stop is carried out when it comes back.
        if !op.work.is_lent() && !op.flags.in_collective {
            self.carry_out_stop(id, effects);
        }
    }

    /// Does what [`stop`](Self::stop) has asked for.
    pub(super) fn carry_out_stop(&mut self, id: OpId, effects: &mut Effects) {
        let op = &mut self.ops[id];
        let Some(reason) = op.failure_state().stop else { return };
        let stream = &self.streams[op.at.stream];
        let is_submitted = op.at.index <= stream.submitted();
        match &*op.work {
            Work::HostRunning(future) => {
                let future = future.clone();
                return effects.defer(move || future.abort());
            }
            // Its host future has handed in its outcome.
            Work::Nothing => return,
            _ if op.flags.will_fail => {}
            _ if !is_submitted && !op.flags.has_sent_waits => {
                let error = reason.error(&op.work);
                return self.end_unsubmitted(id, error, effects);
            }
            // The rest of a replay is left out.
            _ if !is_submitted => {
                let rest = op.cursor..op.work.steps();
                op.failure_state().failures.push((rest, Cause::Stopped));
                op.flags.will_fail = true;
            }
            _ => {}
        }
        self.stop_commands(id, effects);
    }

    /// Tells the driver to stop those commands of an operation that it is safe to stop.
    pub(super) fn stop_commands(&mut self, id: OpId, effects: &mut Effects) {
        let op = &mut self.ops[id];
        let (stream_id, stream) = (op.at.stream, &mut self.streams[op.at.stream]);
        // Work that needs valid inputs may be behind an infallible launch on the device already (S5).
        let is_relied_on = op.flags.is_infallible && op.at.index <= stream.last_relied_on;
        if is_relied_on || std::mem::replace(&mut op.flags.is_stopping, true) {
            return;
        }
        stream.last_failing = stream.last_failing.max(op.at.index);
        let commands = stream.in_flight.iter().zip(stream.signalled + 1..stream.accepted + 1);
        // The last goes first, so that none starts because an earlier one was stopped.
        let values: Vec<_> = commands
            .filter(|(command, _)| command.op == id && op.work.can_stop(command.steps.clone()))
            .map(|(_, value)| value)
            .collect();
        for value in values.into_iter().rev() {
            effects.stop(stream.queue(), Fence { stream: stream_id, value });
        }
        self.wake(stream_id);
    }
}
