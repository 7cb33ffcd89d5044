//! Admitting commands, and marking their points with events.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use millstream_driver::{Error, Queue, Result, Submission, Submitted};

use super::CudaQueue;
use super::command::Outcome;
use super::feed::Run;
use super::flight::{Chore, Mark};
use super::lane::Lane;
use crate::clock::{self, MICROSECOND, Nanos};
use crate::library::types::{EVENT_UNTIMED, Stream};
use crate::pace::Signature;

/// Streams share a few hardware queues, so past this many commands on the device, any launch might
/// find its own full and block.
const CROWD: u64 = 768;

/// The commands that a queue may have on a crowded device, so that none starves.
const FAIR_SHARE: u64 = 4;

/// How often a thread that keeps submitting asks how far the device has got.
const BETWEEN_LOOKS: Nanos = 200 * MICROSECOND;

/// The end of the stream.
#[derive(Debug, Default)]
pub(super) struct Tail {
    /// Whether a job has the stream, or is making it.
    pub(super) lent: bool,
    /// Why the stream couldn't be made, until a submission reports it.
    refusal: Option<Error>,
    /// The commands since the last mark.
    pub(super) signature: Signature,
    /// When the first of them was issued.
    issued_at: Nanos,
    /// The blocks of the last step, if it was a launch.
    pub(super) blocks: Option<u64>,
    run: Run,
}

impl CudaQueue {
    /// # Safety
    ///
    /// As for [`Queue::submit`].
    pub(super) unsafe fn try_submit(&self, submission: Submission<'_>) -> Result<Submitted> {
        let (device, point) = (self.device, submission.point);
        device.context.health()?;
        let (last, reached) = (point - 1, self.reached());
        if self.is_crowded_out(point) {
            let busy = self.turn_away();
            self.watch(reached + (last - reached) / 2);
            return Ok(busy);
        }
        if self.fed.load(SeqCst) && self.hand_over(&submission) {
            return Ok(Submitted::Accepted);
        }
        let Some(_pass) = device.gate.pass() else { return Ok(self.turn_away()) };
        let Some(lane) = self.lane.get() else { return self.make_lane() };
        if self.is_turned_away(|| Ok(self.issued.load(SeqCst) >= last))? {
            return Ok(Submitted::Busy);
        }
        for wait in submission.waits {
            if self.is_turned_away(|| wait.queue::<Self>().hold_back(lane.stream, wait.point))? {
                return Ok(Submitted::Busy);
            }
        }

        let mut tail = self.tail.lock();
        if self.is_wanted(last) {
            self.mark(&mut tail)?;
        }
        if !submission.waits.is_empty() {
            tail.blocks = None;
        }
        // SAFETY: the caller vouches for the command.
        let job = match unsafe { self.issue(&mut tail, lane, submission.command, point) }? {
            Outcome::Issued => None,
            Outcome::Pending(chore) => {
                self.flight.lock().chores.push_back((point, chore));
                None
            }
            Outcome::Deferred(job) => Some(job),
            Outcome::Busy => return Ok(self.turn_away()),
        };
        if let Some(job) = job {
            // Nothing can be marked while the job has the stream.
            self.mark(&mut tail)?;
            let (queue, stream) = (self.me.upgrade(), lane.stream);
            device.spawn(move || {
                let result = job(stream);
                queue.inspect(|queue| queue.finish_job(point, result));
            })?;
            tail.lent = true;
        }
        device.load.fetch_add(1, Relaxed);
        self.accepted.store(point, SeqCst);
        if !tail.lent {
            self.note_issued(&mut tail, point);
            if submission.wanted {
                // The command is accepted, so a failure here is reported as the device's loss.
                let _ = self.mark(&mut tail);
            }
        }
        let wants_feeder = tail.run.wants_feeder(&submission);
        drop(tail);
        if wants_feeder {
            self.call_feeder();
        }
        // A thread that keeps submitting finds its own completions, so the reactor can stay asleep.
        if (reached + 1..point).contains(&self.marked.load(SeqCst).min(last))
            && clock::now() >= self.asked_at.load(Relaxed) + BETWEEN_LOOKS
        {
            let _ = self.ask();
        }
        Ok(Submitted::Accepted)
    }

    /// Whether `point` would be more than this queue's share of a crowded device.
    pub(super) fn is_crowded_out(&self, point: u64) -> bool {
        point - self.reached() > FAIR_SHARE && self.device.load.load(Relaxed) >= CROWD
    }

    /// Whether the `last` accepted point is to be marked before another command follows it.
    pub(super) fn is_wanted(&self, last: u64) -> bool {
        self.wanted.load(SeqCst).max(self.watched.load(SeqCst)) >= last
    }

    fn turn_away(&self) -> Submitted {
        self.busy.store(true, SeqCst);
        Submitted::Busy
    }

    /// Turns a submission away unless a job or a feeder has got so far that it `can_go`.
    #[inline]
    fn is_turned_away(&self, can_go: impl Fn() -> Result<bool>) -> Result<bool> {
        if can_go()? {
            return Ok(false);
        }
        let _ = self.turn_away();
        // That thread may have ended, and called the observer, before the flag was set.
        Ok(!can_go()?)
    }

    pub(super) fn note_issued(&self, tail: &mut Tail, point: u64) {
        if self.marked.load(SeqCst) + 1 == point {
            tail.issued_at = clock::now();
            if self.reached() + 1 == point {
                self.asked_at.store(tail.issued_at, Relaxed);
            }
        }
        self.issued.store(point, SeqCst);
    }

    fn make_lane(&self) -> Result<Submitted> {
        let mut tail = self.tail.lock();
        if let Some(error) = tail.refusal.take() {
            return Err(error);
        }
        if !tail.lent
            && self.lane.get().is_none()
            && let Some(queue) = self.me.upgrade()
        {
            self.device.spawn(move || {
                queue.flight.lock().reserve();
                let lane = Lane::new(queue.device, queue.priority);
                let mut tail = queue.tail.lock();
                tail.refusal = lane.map(|lane| queue.lane.get_or_init(|| lane)).err();
                tail.lent = false;
                drop(tail);
                queue.notify();
            })?;
            tail.lent = true;
        }
        Ok(self.turn_away())
    }

    fn finish_job(&self, point: u64, result: Result<()>) {
        let mut tail = self.tail.lock();
        if let Err(error) = result {
            self.flight.lock().chores.push_back((point, Chore::Fail(error)));
        }
        (tail.lent, tail.blocks) = (false, None);
        self.note_issued(&mut tail, point);
        // Either fails only with the device, which the observer then hears of.
        let marked = self.mark(&mut tail);
        drop(tail);
        let _ = marked.and_then(|()| self.ask());
        self.hand_back();
    }

    /// Makes another queue's `stream` wait for `point`, unless a job has yet to issue it or a
    /// feeder to mark it.
    fn hold_back(&self, stream: Stream, point: u64) -> Result<bool> {
        if self.fed.load(SeqCst) && self.marked.load(SeqCst) < point {
            self.needed.fetch_min(point, SeqCst);
            return Ok(false);
        }
        if self.issued.load(SeqCst) < point {
            return Ok(false);
        }
        if self.marked.load(SeqCst) < point {
            self.mark(&mut self.tail.lock())?;
        }
        // If the event is reused meanwhile, it stands for a later point, which is allowed.
        let event = self.flight.lock().covering(point).map(|mark| mark.event);
        if let Some(event) = event {
            // SAFETY: the wait keeps this queue, and so its events, alive.
            unsafe { self.device.context.stream_wait(stream, event, 0) }?;
        }
        Ok(true)
    }

    /// Puts an event behind all that is issued, unless there is one. A failure loses the device,
    /// since nothing could then tell when that work is over.
    pub(super) fn mark(&self, tail: &mut Tail) -> Result<()> {
        let (point, before) = (self.issued.load(SeqCst), self.marked.load(SeqCst));
        let Some(lane) = self.lane.get().filter(|_| point > before) else { return Ok(()) };
        let context = &self.device.context;
        let spare = self.flight.lock().spare_events.pop_front();
        let event = spare
            .map_or_else(|| context.new_event(EVENT_UNTIMED), Ok)
            // SAFETY: the event and the stream are this queue's.
            .and_then(|event| unsafe { context.event_record(event, lane.stream) }.map(|()| event))
            .map_err(|error| context.lose(error.to_string()))?;
        let signature = std::mem::take(&mut tail.signature);
        let expected = self.device.history.expect(signature).max((point - before) * MICROSECOND);
        let mut flight = self.flight.lock();
        let total = flight.marks.back().map_or(0, |mark| mark.total) + expected;
        let issued_at = tail.issued_at;
        flight.marks.push_back(Mark { point, event, signature, issued_at, expected, total });
        self.marked.store(point, SeqCst);
        Ok(())
    }
}
