//! Finding out how far a stream has got. This is the one place that signals a value.
//!
//! A future spins while the [forecast](crate::forecast) says that the end is near, and otherwise the
//! reactor queries the device and sleeps in turn. The device's own ways to wake a thread are later than
//! that, by tens to hundreds of microseconds.

use std::ptr;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use millstream_driver::{Advice, Cause, Error, Failure, Result};

use super::native::Completion;
use super::sync::{MutexGuard, is_modelling};
use super::{CudaQueue, NativeStream};
use crate::clock::{self, MICROSECOND, MILLISECOND, Nanos};
use crate::forecast::{Forecast, SHORTEST_SLEEP};
use crate::graph::NativeGraph;

/// How long after it is put on an idle stream a fence or a signal may take to come. Until then, its
/// absence says nothing of the work before it.
const FENCE_LATENCY: Nanos = 12 * MICROSECOND;

/// How long one poll spins before it lets other tasks run.
const LONGEST_POLL: Nanos = 40 * MICROSECOND;

/// A future that has more fences than this ahead of its own doesn't spin.
const NEAR_THE_FRONT: usize = 4;

/// The least time between two queries by spinning futures, however many there are.
const BETWEEN_POLLS: Nanos = 4 * MICROSECOND;

/// How soon the reactor comes back to a queue whose lease another thread had locked.
const LEASE_RETRY: Nanos = 100 * MICROSECOND;

/// The reactor's period for a queue that nobody waits for.
pub(super) const TICK: Nanos = MILLISECOND;

pub(super) type Lease = Option<Box<NativeStream>>;

impl CudaQueue {
    /// [`Queue::poll`](millstream_driver::Queue::poll).
    pub(super) fn advise(&self, value: u64) -> Result<Advice> {
        self.device.context.health()?;
        if self.signalled() >= value {
            return Ok(Advice::Collect);
        }
        let Some(_shared) = self.device.exclusive.try_share() else { return Ok(Advice::Park) };
        let Some(mut lease) = self.lease.try_lock() else {
            let is_near = value <= self.signalled() + NEAR_THE_FRONT as u64;
            return Ok(if is_near { Advice::Spin } else { Advice::Park });
        };
        let (now, signalled) = (clock::now(), self.signalled());
        let Some(native) = lease.as_mut().filter(|_| signalled < value) else {
            return Ok(Advice::Collect);
        };
        if native.is_lent {
            return Ok(Advice::Park);
        } else if native.polled.0 < value {
            native.polled = (value, now);
        }
        let until = native.forecast.spin_until().max(native.polled.1 + FENCE_LATENCY);
        let may_spin = !native.forecast.is_far(&self.device.history, now)
            && now < until
            && native.fences_before(value) < NEAR_THE_FRONT;
        if !may_spin && native.forecast.give_up_early_wake() {
            self.reactor.wake_by(self.plan(native, now));
        }
        let is_alone = native.accepted == value
            && self.device.exclusive.in_flight.load(Relaxed) == value - signalled;
        // With nothing else on the device, a yield would only have the executor wake another thread.
        if may_spin && is_alone {
            self.spin(lease, until.min(now + LONGEST_POLL))?;
        } else {
            if native.fenced < value {
                native.fence()?;
            }
            if now >= self.queried_at.load(Relaxed) + BETWEEN_POLLS {
                self.query(&mut lease)?;
            }
        }
        Ok(match self.has_news() || self.signalled() >= value {
            true => Advice::Collect,
            false if may_spin => Advice::Spin,
            false => Advice::Park,
        })
    }

    /// Waits without a break for the last accepted value, until the time `until` at most.
    fn spin(&self, mut lease: MutexGuard<'_, Lease>, until: Nanos) -> Result<()> {
        let Some(native) = lease.as_mut() else { return Ok(()) };
        let (value, began) = (native.accepted, clock::now());
        let may_signal = native.fenced < value && native.last_endless <= self.signalled();
        let Some(signal) = may_signal.then(|| native.signal()).flatten() else {
            native.fence()?;
            while self.query(&mut lease).map(|()| !self.has_news() && lease.is_some())?
                && clock::now() < until
            {}
            return Ok(());
        };
        drop(lease);
        loop {
            let (has_come, now) = (signal.has_come(), clock::now());
            if has_come || now >= until || self.signalled() >= value {
                let mut lease = self.lease.lock();
                let Some(native) = lease.as_mut().filter(|_| self.signalled() < value) else {
                    return Ok(());
                };
                if now >= began + FENCE_LATENCY && native.first_run().0 == value {
                    native.forecast.seen_running_at = now;
                }
                return if has_come { self.signal_up_to(&mut lease, value, now) } else { Ok(()) };
            }
            std::hint::spin_loop();
        }
    }

    /// Looks up how long the oldest commands should take, and plans the next query by that.
    pub(super) fn estimate(&self, native: &mut NativeStream, now: Nanos) {
        native.forecast.estimate = self.device.history.estimate(native.first_run().1);
        self.plan(native, now);
    }

    /// Decides when the reactor is to query next, if a value is subscribed to.
    fn plan(&self, native: &NativeStream, now: Nanos) -> Nanos {
        let time = native.forecast.next_query(&self.device.history, now);
        self.prompt_query_at.store(time, Relaxed);
        time
    }

    /// When the reactor should next query this queue.
    pub(super) fn next_query(&self) -> Nanos {
        match self.is_subscribed() {
            true => self.prompt_query_at.load(Relaxed),
            false => self.queried_at.load(Relaxed) + TICK,
        }
    }

    /// The reactor's turn at this queue, if one is due. Returns when the next is.
    pub(super) fn service(&self, now: Nanos) -> Nanos {
        let due = self.next_query();
        if now + SHORTEST_SLEEP < due {
            return due;
        }
        // Whoever holds the lease queries too. Waiting for it would hold up the other queues.
        let Some(mut lease) = self.lease.try_lock() else { return now + LEASE_RETRY };
        let history = &self.device.history;
        let ending = lease.as_mut().filter(|_| self.is_subscribed()).and_then(|native| {
            native.forecast.take_early_wake(history, now).then(|| native.first_run().0)
        });
        if let Some(value) = ending {
            lease.as_ref().map(|native| self.plan(native, now));
            drop(lease);
            if self.observer.wake_early(value) {
                return self.next_query();
            }
            lease = self.lease.lock();
        }
        lease.as_mut().map(|native| native.forecast.give_up_early_wake());
        // Only the loss of the device makes this fail, and the reactor reports that.
        let _ = self.query_and_fence(&mut lease);
        let failed =
            lease.as_mut().and_then(|it| it.forecast.take_scan(now).then(|| it.failed_nodes()));
        drop(lease);
        if self.has_news() {
            self.observer.notify();
        }
        for (value, nodes) in failed.into_iter().flatten() {
            self.observer.nodes_failed(value, &nodes);
        }
        self.next_query()
    }

    /// Queries the device, and makes sure that a later query can find what is waited for.
    fn query_and_fence(&self, lease: &mut Lease) -> Result<()> {
        let stopped = self.stops.lock().last_new();
        self.query(lease)?;
        let Some(native) = lease else { return Ok(()) };
        if let Some(stopped) = stopped {
            // A query says nothing of a command that has no fence.
            let queried = if native.is_lent { native.accepted } else { native.fenced };
            self.stops.lock().confirm_up_to(stopped.min(queried));
            let now = clock::now();
            native.forecast.expect_end(now);
            self.plan(native, now);
        }
        let wanted = self.subscribed.load(SeqCst).max(stopped.unwrap_or(0));
        let is_due = native.fences.is_empty() || wanted > native.fenced;
        self.device
            .exclusive
            .try_share()
            .filter(|_| is_due)
            .map_or(Ok(()), |_shared| native.fence())
    }

    /// Queries the fences, and signals the values that they show to be over.
    pub(super) fn query(&self, lease: &mut Lease) -> Result<()> {
        let (context, now) = (self.device.context, clock::now());
        self.queried_at.store(now, Relaxed);
        let Some(native) = lease else { return Ok(()) };
        if let Some(event) = native.stray_waits
            && context.has_happened(event)?
        {
            native.stray_waits = None;
            native.recycle(event);
        }
        // A query costs about half a launch, so try the oldest fence, then the newest, then bisect.
        let (mut over, mut pending, mut next) = (0, native.fences.len() + 1, 1);
        while over + 1 < pending {
            let has_happened = context.has_happened(native.fences[next - 1].event)?;
            *(if has_happened { &mut over } else { &mut pending }) = next;
            next = if next == 1 { pending - 1 } else { over.midpoint(pending) };
        }
        if over == 0 {
            if native.fences.front().is_some_and(|it| now >= it.recorded_at + FENCE_LATENCY) {
                native.forecast.seen_running_at = now;
            }
            self.plan(native, now);
        }
        let value = over.checked_sub(1).map_or(0, |last| native.fences[last].value);
        self.signal_up_to(lease, value, now)
    }

    /// Signals the values up to `last`, whose commands were seen to be over at `now`, and ends the
    /// lease if that leaves nothing on the stream.
    fn signal_up_to(&self, lease: &mut Lease, last: u64, now: Nanos) -> Result<()> {
        let (Some(native), before) = (lease.as_mut(), self.signalled()) else { return Ok(()) };
        debug_assert!(last <= native.accepted, "Q1");
        if last > before {
            if !is_modelling() {
                native.forecast.conclude(&self.device.history, native.first_run().1, now);
            }
            while let Some(fence) = native.fences.pop_front_if(|fence| fence.value <= last) {
                native.recycle(fence.event);
            }
            if native.fenced < last {
                (native.fenced, native.unfenced) = (last, Default::default());
            }
            self.closed.swap(last, SeqCst);
            let stops = self.has_stops.load(SeqCst).then(|| self.take_stops(last));
            let ((stops, skips), mut saw_stop) = (stops.unwrap_or_default(), false);
            for value in before + 1..=last {
                let request = stops.iter().find(|request| request.value == value);
                // A command behind one that saw its stop had not ended by then either.
                saw_stop |= request.is_some() && native.withdraw_stop(value);
                let saw_skip = skips.contains(&value) && native.withdraw_stop(value);
                let was_stopped = request.is_some_and(|it| it.was_in_time || saw_stop);
                self.complete(native, value, was_stopped, saw_skip)?;
            }
            let goes_on = last < native.accepted;
            // The next command may have started after `now`, which was read before the events were queried.
            self.started_at.store(if goes_on { clock::now() } else { 0 }, SeqCst);
            if goes_on {
                native.forecast = Forecast::starting_at(now);
                self.estimate(native, now);
            }
            self.device.exclusive.in_flight.fetch_sub(last - before, SeqCst);
            self.signalled.swap(last, SeqCst);
        }
        if native.stray_waits.is_some() {
            return Ok(());
        }
        let signalled = before.max(last);
        if native.channels.contains(&true) {
            self.release_channels(native, signalled);
        }
        if let Some(native) = lease.take_if(|native| native.accepted == signalled) {
            self.reactor.end_lease(native);
        }
        Ok(())
    }

    /// Does the host's part of a command that is over (Q4).
    fn complete(
        &self,
        native: &mut NativeStream,
        value: u64,
        was_stopped: bool,
        saw_skip: bool,
    ) -> Result<()> {
        let fail = |node, cause| {
            self.failures.lock().push(Failure { value, node, cause });
            self.has_failures.store(true, SeqCst);
        };
        // SAFETY: the command is over, and its value is signalled after this.
        if let Some(fault) = unsafe { native.take_fault(value, was_stopped) } {
            fail(None, Cause::Fault(fault));
        }
        while let Some((_, completion)) = native.completions.pop_front_if(|(at, _)| *at == value) {
            match completion {
                Completion::Release(_) => {}
                // SAFETY: the device has filled the block, and the runtime keeps the destination.
                Completion::Deliver { from, to, bytes } => unsafe {
                    ptr::copy_nonoverlapping(from.pointer(), to.pointer(), bytes);
                },
                Completion::Replay { graph, turn } => {
                    let has_failed = native.completions.front().is_some_and(|(at, _)| *at == value);
                    let report = |node, fault| fail(Some(node), Cause::Fault(fault));
                    let is_dirty = was_stopped || saw_skip || has_failed;
                    // SAFETY: the replay that had this turn is over.
                    unsafe { graph.get::<NativeGraph>().end_turn(turn, is_dirty, report) };
                }
                Completion::Fail(error @ Error::Lost(_)) => return Err(error),
                Completion::Fail(error) => fail(None, Cause::Error(error)),
            }
        }
        if was_stopped {
            fail(None, Cause::Stopped);
        }
        Ok(())
    }
}
