//! Accepting commands. This is the one place that puts work on a queue's stream.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use millstream_driver::{Command, Refusal, Refused, Result, Submission, Wait, accept_each};

use super::command::{BlockingJob, sign};
use super::native::{Completion, EventFence};
use super::{CudaQueue, NativeStream};
use crate::clock::{self, MICROSECOND, Nanos};
use crate::code::Native;
use crate::forecast::Forecast;

/// Past this many commands on the device, any launch might find a hardware channel full and block.
const IN_FLIGHT_LIMIT: u64 = 768;

/// The commands that a queue may have on the device even then, so that none starves.
const FAIR_SHARE: u64 = 4;

/// The largest upload that the driver writes into a compute channel, without a copy engine.
const INLINE_UPLOAD: u64 = 32 << 10;

/// The largest download that a kernel makes, where a copy engine's would have to wait on the host.
const KERNEL_DOWNLOAD: u64 = 64 << 10;

/// How often a thread that keeps submitting queries the device, if someone waits and if nobody does.
const QUERY_WHILE_SUBSCRIBED: Nanos = 20 * MICROSECOND;
const QUERY_OTHERWISE: Nanos = 200 * MICROSECOND;

/// A kind of the hardware channels that all streams share.
///
/// A command that waits on the device, behind a kernel or for another stream, blocks its channel for
/// as long. Only an event and a programmatic launch don't. While the other channels are in use, the
/// driver deals new streams to the blocked ones too. So only a few queues at a time may have commands
/// waiting, no copy waits for what may never end, and the rest wait on the host.
#[derive(Clone, Copy, Debug)]
pub(super) enum Channel {
    Compute,
    Copy,
}

impl Channel {
    pub(super) const ALL: [Self; 2] = [Self::Compute, Self::Copy];

    /// How many queues may block one. An H100 has eight compute channels, and four for copies each way.
    pub(super) const SHARES: [usize; 2] = [6, 2];

    /// The channel for a command, given whether it comes straight after a replay that may be running.
    fn of(command: &Command<'_>, follows_replay: bool) -> Self {
        match *command {
            // Held on the host, it would hold up the rest of its stream, and leave the device idle. The
            // replay already counts as blocking a compute channel.
            Command::Download { src, dst, bytes }
                if follows_replay
                    && !dst.pinned
                    && bytes <= KERNEL_DOWNLOAD
                    && (src | bytes).is_multiple_of(4) =>
            {
                Self::Compute
            }
            Command::Download { .. } => Self::Copy,
            Command::Upload { bytes, .. } if bytes > INLINE_UPLOAD => Self::Copy,
            _ => Self::Compute,
        }
    }
}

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
        let channel = self.admit(native, submission)?;
        let is_replay = matches!(command, Command::Replay(_));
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
        let runs_kernels = is_replay
            || matches!(
                command,
                Command::Launch { .. } | Command::Foreign(_) | Command::Callback { .. }
            );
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

    /// Decides whether a command may go on the device now, and through which channel.
    fn admit(
        &self,
        native: &mut NativeStream,
        submission: &Submission<'_>,
    ) -> Result<Channel, Refusal> {
        if native.is_lent {
            return Err(Refusal::Busy);
        }
        let signalled = self.signalled();
        let is_over_limit = self.device.exclusive.in_flight.load(Relaxed) >= IN_FLIGHT_LIMIT;
        if is_over_limit && native.accepted - signalled >= FAIR_SHARE {
            return Err(Refusal::TooEarly);
        }
        let follows_replay = matches!(
            native.completions.back(),
            Some((value, Completion::Replay { .. })) if *value == native.accepted && *value > signalled
        );
        let has_waits = !submission.waits.is_empty();
        let channel = Channel::of(&submission.command, follows_replay && !has_waits);
        if matches!(channel, Channel::Copy) && (has_waits || native.last_endless > signalled) {
            return Err(Refusal::TooEarly);
        }
        let is_behind =
            native.last_unbounded > signalled && !matches!(submission.command, Command::Marker);
        // A graph's nodes wait for each other wherever the replay waits.
        let is_replay = matches!(submission.command, Command::Replay(_));
        if has_waits || is_behind || is_replay {
            let holds = &mut native.channels[channel as usize];
            *holds = *holds || self.reactor.take_channel(channel);
            if !*holds && (has_waits || is_behind) {
                return Err(Refusal::TooEarly);
            }
        }
        Ok(channel)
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

    /// Gives the stream to a job, which finishes the command at `value` on a worker thread.
    fn lend(&self, native: &mut NativeStream, value: u64, job: BlockingJob) -> Result<()> {
        native.fence()?;
        let (queue, stream) = (self.me.upgrade(), native.stream);
        let spawned = self.device.spawn(move || {
            let outcome = job(stream);
            queue.inspect(|queue| queue.take_back(value, outcome));
        });
        match spawned {
            Ok(()) => native.is_lent = true,
            // A replay has taken its turn, which ends only as its value is signalled.
            Err(error) if native.completions.back().is_some_and(|(last, _)| *last == value) => {
                native.completions.push_back((value, Completion::Fail(error)));
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Takes the stream back from a job.
    fn take_back(&self, value: u64, outcome: Result<()>) {
        let mut lease = self.lease.lock();
        if let Some(native) = lease.as_mut() {
            debug_assert!(native.is_lent && native.accepted == value, "Q3: the job was alone");
            native.completions.extend(outcome.err().map(|error| (value, Completion::Fail(error))));
            (native.is_lent, native.blocks) = (false, None);
            // Only the loss of the device makes these fail, and `progress` reports that.
            if self.device.exclusive.try_share().is_some_and(|_shared| native.fence().is_ok()) {
                let _ = self.query(&mut lease);
            }
        }
        drop(lease);
        self.observer.notify();
    }
}
