//! Accepting commands. This is the one place that puts work on a queue's stream.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use millstream_driver::{Command, Refusal, Refused, Result, Submission, Wait, accept_each};

use super::command::sign;
use super::native::{Completion, EventFence};
use super::{CudaQueue, NativeStream};
use crate::clock::{self, MICROSECOND, Nanos};
use crate::code::Native;
use crate::forecast::Forecast;

/// How often a thread that keeps submitting queries the device, if someone waits and if nobody does.
const QUERY_WHILE_SUBSCRIBED: Nanos = 20 * MICROSECOND;
const QUERY_OTHERWISE: Nanos = 200 * MICROSECOND;

impl CudaQueue {
    /// # Safety
    ///
    /// As for [`Queue::submit`](millstream_driver::Queue::submit).
    pub(super) unsafe fn submit_batch(&self, batch: &[Submission<'_>]) -> Result<(), Refused> {
        let refuse_all = |refusal| Refused { accepted: 0, refusal };
        self.device.context.health().map_err(|error| refuse_all(error.into()))?;
        let Some(_shared) = self.device.exclusive.try_submit() else {
            self.reactor.wait_in_line(self);
            return Err(refuse_all(Refusal::Busy));
        };
        let (mut lease, now) = (self.lease.lock(), clock::now());
        if lease.is_none() {
            *lease = self.reactor.lease(self, now);
            self.queried_at.store(now, Relaxed);
        }
        let native = lease.as_mut().ok_or(refuse_all(Refusal::Busy))?;
        // SAFETY: the caller vouches for the commands.
        let outcome =
            accept_each(batch, |submission| unsafe { self.accept(native, submission, now) });
        if batch.first().is_some_and(|first| first.value <= native.first_run().0) {
            self.estimate(native, now);
        }

        // A thread that keeps submitting finds its own completions, so the reactor can stay asleep.
        let period = if self.is_subscribed() { QUERY_WHILE_SUBSCRIBED } else { QUERY_OTHERWISE };
        if outcome.is_err()
            || (!native.fences.is_empty() && now >= self.queried_at.load(Relaxed) + period)
        {
            // Only the loss of the device makes this fail, and `progress` reports that.
            let _ = self.query(&mut lease);
        }
        outcome
    }

    /// # Safety
    ///
    /// As for [`Queue::submit`](millstream_driver::Queue::submit).
    unsafe fn accept(
        &self,
        native: &mut NativeStream,
        submission: &Submission<'_>,
        now: Nanos,
    ) -> Result<(), Refusal> {
        let Submission { value, waits, command, previous_is_awaited } = *submission;
        debug_assert_eq!(value, native.accepted + 1, "Q1: values are accepted in order");
        let is_replay = matches!(command, Command::Replay(_));
        let may_wait = native.accepted > self.signalled() || !waits.is_empty() || is_replay;
        let channel = may_wait.then(|| self.admit(native, submission)).transpose()?;
        debug_assert!(native.is_active, "Q8: an inactive lease accepts nothing");
        if previous_is_awaited {
            native.fence()?;
        }
        let waited = waits.iter().try_for_each(|wait| Self::wait_for(native, wait));
        // SAFETY: the caller vouches for the command.
        let issued = waited.and_then(|()| unsafe { self.issue(native, submission, channel) });
        let lent =
            issued.and_then(|job| Ok(job.map_or(Ok(()), |job| self.lend(native, value, job))?));
        if lent.is_err() && !waits.is_empty() {
            // The waits may be on the stream, and must not be left there for the next lease (Q2).
            let event = native.record()?;
            native.stray_waits.replace(event).into_iter().for_each(|older| native.recycle(older));
        }
        lent?;

        if native.accepted == self.signalled() {
            self.started_at.store(now, SeqCst);
            native.forecast = Forecast::starting_at(now);
        }
        sign(&command, &mut native.unfenced);
        native.accepted = value;
        self.device.exclusive.in_flight.fetch_add(1, SeqCst);
        let is_launch = matches!(command, Command::Launch { .. } | Command::Foreign(_));
        if is_launch && waits.is_empty() {
            native.last_launch = value;
        } else if !(matches!(command, Command::Marker) && waits.is_empty()) {
            native.last_launch = 0;
        }
        let runs_kernels = is_launch || is_replay || matches!(command, Command::Callback { .. });
        if runs_kernels || !waits.is_empty() {
            native.last_unbounded = value;
            let ends = matches!(command, Command::Launch { program, .. } if !program.get::<Native>().has_loops);
            if !(ends && waits.is_empty()) {
                native.last_endless = value;
            }
        }
        if let Some((_, Completion::Replay { turn, .. })) = native.completions.back()
            && is_replay
            && turn.needs_fence
        {
            // The command is accepted, so a failure here is reported as the loss of the device.
            let _ = native.fence();
        }
        Ok(())
    }

    /// Makes a stream wait for a value of another queue.
    fn wait_for(native: &mut NativeStream, wait: &Wait) -> Result<(), Refusal> {
        let other = wait.queue::<Self>();
        native.blocks = None;
        let mut lease = other.lease.try_lock().ok_or(Refusal::TooEarly)?;
        let Some(theirs) = lease.as_mut().filter(|_| other.signalled() < wait.value) else {
            return Ok(());
        };
        if theirs.fenced < wait.value {
            theirs.fence()?;
        }
        // A value that a job is still working on has no fence.
        let &EventFence { event, .. } =
            theirs.fences.get(theirs.fences_before(wait.value)).ok_or(Refusal::TooEarly)?;
        // SAFETY: the event is not recorded again while the other queue's lock is held.
        Ok(unsafe { other.device.context.stream_wait(native.stream, event, 0) }?)
    }
}
