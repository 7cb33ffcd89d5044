//! Finding out how far the stream has got.

use std::ptr;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use millstream_driver::{Advice, Cause, Error, Failure, Result};

use super::CudaQueue;
use super::flight::Chore;
use crate::clock::{self, MILLISECOND, Nanos};
use crate::graph::NativeGraph;
use crate::knobs::KNOBS;
use crate::reactor::Round;

/// How often the reactor looks at a queue that nobody waits for.
const TICK: Nanos = MILLISECOND;

/// How long it follows an idle queue, so that a busy service's submissions needn't wake it.
const LINGER: Nanos = 20 * MILLISECOND;

impl CudaQueue {
    fn has_news(&self) -> bool {
        self.reached() > self.collected.load(SeqCst)
    }

    /// Has the reactor look at this queue now.
    pub(super) fn hurry(&self) {
        self.look_at.store(0, SeqCst);
        self.device.reactor.wake();
    }

    /// What a future that waits for `point` should do.
    pub(super) fn advise(&self, point: u64) -> Result<Advice> {
        let device = self.device;
        device.context.health()?;
        if self.reached() >= point {
            return Ok(Advice::Collect);
        }
        let Some(_pass) = device.gate.pass() else { return Ok(Advice::Park) };
        if self.marked.load(SeqCst) < point {
            if self.issued.load(SeqCst) < point {
                return Ok(Advice::Park);
            }
            let Some(mut tail) = self.tail.try_lock() else { return Ok(Advice::Spin) };
            self.mark(&mut tail)?;
        }
        let Some(forecast) = self.flight.lock().forecast(point) else {
            // Another thread is about to publish the point.
            return Ok(Advice::Spin);
        };
        let mut now = clock::now();
        let reached = self.reached();
        let alone = self.accepted.load(SeqCst) == point
            && device.load.load(Relaxed) <= point.saturating_sub(reached);
        if alone && now >= forecast.start + KNOBS.fresh {
            // The future has yielded once and nothing else is going on, so it asks without a break
            // for as long as a launch takes.
            let until = now + if forecast.is_near(now) { KNOBS.burst } else { 0 };
            while !self.ask()? && now < until {
                now = clock::now();
            }
        } else if now >= self.asked_at.load(Relaxed) + KNOBS.gap {
            self.ask()?;
        }
        Ok(if self.reached() > reached || self.has_news() {
            Advice::Collect
        } else if forecast.is_near(now) {
            Advice::Spin
        } else {
            Advice::Park
        })
    }

    /// Asks the device, unless another thread is doing so, and says whether the queue has moved.
    pub(super) fn ask(&self) -> Result<bool> {
        let Some(_asker) = self.asker.try_lock() else { return Ok(false) };
        let (count, first) = {
            let flight = self.flight.lock();
            let Some(first) = flight.marks.front() else { return Ok(false) };
            (flight.marks.len(), first.event)
        };
        let (context, now) = (&self.device.context, clock::now());
        self.asked_at.store(now, Relaxed);
        if !context.is_reached(first)? {
            self.flight.lock().pending_at = now;
            return Ok(false);
        }
        // A question costs about half a launch, so try the newest mark and then bisect.
        let (mut over, mut pending, mut next) = (1, count + 1, count);
        while over + 1 < pending {
            let event = self.flight.lock().marks[next - 1].event;
            *(if context.is_reached(event)? { &mut over } else { &mut pending }) = next;
            next = over.midpoint(pending);
        }
        self.retire(over, now)?;
        Ok(true)
    }

    /// Publishes the oldest `count` marks, which were seen to be reached at `now`.
    fn retire(&self, count: usize, now: Nanos) -> Result<()> {
        let (device, before) = (self.device, self.reached());
        let mut flight = self.flight.lock();
        let start = flight.started_at().unwrap_or(now);
        let (least, most) = (flight.pending_at.saturating_sub(start), now.saturating_sub(start));
        let mut last = before;
        for index in 0..count {
            let Some(mark) = flight.marks.pop_front() else { break };
            // Of a later mark, all that is known is that it took no longer than they all did.
            if index == 0 || mark.expected > most {
                let least = if index == 0 { least } else { 0 };
                device.history.learn(mark.signature, mark.expected, least, most);
            }
            flight.spare_events.push_back(mark.event);
            last = mark.point;
        }
        flight.moved_at = now;
        for point in before + 1..=last {
            // SAFETY: the command is over, and only the asker gets here.
            if let Some(fault) = self.lane.get().and_then(|lane| unsafe { lane.take_fault(point) })
            {
                flight.failures.push(Failure { point, node: None, cause: Cause::Fault(fault) });
            }
            while let Some((_, chore)) = flight.chores.pop_front_if(|(at, _)| *at == point) {
                drop(flight);
                let failures = self.finish(point, chore)?;
                flight = self.flight.lock();
                flight.failures.extend(failures);
            }
        }
        if !flight.failures.is_empty() {
            self.failed.store(true, SeqCst);
        }
        device.load.fetch_sub(last - before, Relaxed);
        self.reached.store(last, SeqCst);
        Ok(())
    }

    fn finish(&self, point: u64, chore: Chore) -> Result<Vec<Failure>> {
        let mut failures = Vec::new();
        match chore {
            Chore::Release(_) => {}
            // SAFETY: the device has filled the block, and the runtime keeps the destination.
            Chore::Deliver { from, to, bytes } => unsafe {
                ptr::copy_nonoverlapping(from.pointer(), to.pointer(), bytes);
            },
            Chore::Replay { graph, area } => {
                let report = |node, fault| {
                    failures.push(Failure { point, node: Some(node), cause: Cause::Fault(fault) });
                };
                // SAFETY: the replay that had this area is over.
                unsafe { graph.get::<NativeGraph>().end_turn(area, report) };
            }
            Chore::Fail(error @ Error::Lost(_)) => return Err(error),
            Chore::Fail(error) => {
                failures.push(Failure { point, node: None, cause: Cause::Error(error) });
            }
        }
        Ok(failures)
    }

    /// The reactor's look at this queue. Gives when to look again, or `None` once it is long idle.
    pub(crate) fn tend(&self, round: Round) -> Option<Nanos> {
        let (planned, now) = (self.look_at.load(SeqCst), clock::now());
        if now < planned && !round.retry {
            return Some(planned);
        }
        // A `hurry` from here on is not lost.
        self.look_at.store(Nanos::MAX, SeqCst);
        let watched = self.watched.load(SeqCst);
        let neglected = now >= self.asked_at.load(Relaxed) + TICK / 2;
        if (watched > self.reached() || neglected) && self.look(watched).is_err() {
            return Some(now);
        }
        // News that a spinning future has just found is its own to collect.
        let owed = neglected || watched > self.collected.load(SeqCst);
        if (owed && self.has_news()) || self.busy.load(SeqCst) {
            self.notify();
        }

        let (now, reached) = (clock::now(), self.reached());
        let next = if self.watched.load(SeqCst) > reached {
            let flight = self.flight.lock();
            match flight.forecast(flight.first_watched.max(reached + 1)) {
                Some(forecast) => forecast.next_look(now, round.lateness),
                // A job or a stall hurries the reactor when it ends.
                None if self.issued.load(SeqCst) <= reached => now + TICK,
                None if self.device.gate.pass().is_none() => now + TICK,
                None if self.issued.load(SeqCst) < flight.first_watched => now + TICK,
                None => now,
            }
        } else if self.is_idle() && now >= self.asked_at.load(Relaxed) + LINGER {
            self.look_at.store(0, SeqCst);
            return None;
        } else {
            now + TICK
        };
        Some(self.look_at.fetch_min(next, SeqCst).min(next))
    }

    /// Marks what is watched, or else makes sure that the queue will be seen to run dry, and asks.
    fn look(&self, watched: u64) -> Result<bool> {
        let moved = self.ask()?;
        let marked = self.marked.load(SeqCst);
        if (watched > marked || marked == self.reached())
            && marked < self.issued.load(SeqCst)
            && let Some(_pass) = self.device.gate.pass()
            && let Some(mut tail) = self.tail.try_lock()
        {
            self.mark(&mut tail)?;
            drop(tail);
            return self.ask();
        }
        Ok(moved)
    }
}
