//! A thread of its own for a queue that gets launches as fast as they can be made.
//!
//! A launch keeps its thread in the driver for some microseconds, several times what the runtime needs
//! for it. So once a queue has had a run of them, with many in flight, callers only write theirs down
//! and a feeder makes them back to back. It leaves when the run ends.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use millstream_driver::{Command, Program, Result, Submission};

use super::flight::Chore;
use super::poll::BETWEEN_QUESTIONS;
use super::submit::Tail;
use super::{CudaQueue, WINDOW};
use crate::clock::{self, MICROSECOND, Nanos};

/// The launches in a row after which a queue's need of a feeder is judged.
const RUN: u32 = 32;

/// This crate's tests need a feeder however slowly they run.
const LENIENCE: Nanos = if cfg!(test) { 400 } else { 1 };

/// The longest that a run may take.
const RUN_TIME: Nanos = RUN as Nanos * 30 * MICROSECOND * LENIENCE;

/// With fewer operations in flight, their callers are waiting for results rather than for launches, and
/// a feeder would only put another thread in their way.
const THRONG: usize = 32;

/// How long a feeder waits for another launch.
const PATIENCE: Nanos = 50 * MICROSECOND * LENIENCE;

/// Counts the launches in a row that a feeder could make.
#[derive(Debug, Default)]
pub(super) struct Run {
    length: u32,
    began: Nanos,
}

#[derive(Debug, Default)]
pub(super) struct Feed {
    stage: Stage,
    batch: Batch,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Stage {
    #[default]
    Away,
    /// The feeder is waking, and callers go on launching until it has.
    Called,
    Open,
    /// It takes no more, and leaves once it has issued what it has.
    Closing,
}

/// The launches of consecutive points.
#[derive(Debug, Default)]
struct Batch {
    launches: Vec<Handed>,
    words: Vec<u64>,
}

#[derive(Debug)]
struct Handed {
    program: Program,
    words: std::ops::Range<usize>,
    point: u64,
    /// Whether a mark goes before it, and whether one goes after.
    marks: [bool; 2],
}

/// The launch, if it is one that may be made later and fail then.
fn deferrable<'a>(submission: &Submission<'a>) -> Option<(&'a Program, &'a [u64])> {
    let Command::Launch { program, words } = submission.command else { return None };
    (submission.waits.is_empty() && !submission.must_succeed).then_some((program, words))
}

impl Run {
    /// Counts a command that its caller has issued, and says whether a feeder would pay.
    #[inline]
    pub(super) fn wants_feeder(&mut self, submission: &Submission<'_>) -> bool {
        self.length = if deferrable(submission).is_some() { self.length + 1 } else { 0 };
        if self.length < RUN || submission.in_flight < THRONG {
            if self.length % RUN == 1 {
                (self.length, self.began) = (self.length.min(RUN + 1), clock::now());
            }
            return false;
        }
        self.length = 0;
        clock::now() < self.began + RUN_TIME
    }
}

impl Batch {
    fn with_room() -> Self {
        Self { launches: Vec::with_capacity(WINDOW), words: Vec::with_capacity(WINDOW * 16) }
    }
}

impl CudaQueue {
    /// Starts a feeder, unless this queue has one or the device has all that it may.
    #[cold]
    pub(super) fn call_feeder(&self) {
        let spare = &self.device.spare_feeders;
        let Some(queue) = self.me.upgrade().filter(|_| !self.fed.load(SeqCst)) else { return };
        if spare.fetch_update(SeqCst, SeqCst, |spare| spare.checked_sub(1)).is_err() {
            return;
        }
        self.feed.lock().stage = Stage::Called;
        self.fed.store(true, SeqCst);
        if self.device.spawn(move || queue.serve()).is_err() {
            self.dismiss_feeder();
        }
    }

    /// Accepts a command for the feeder, if it will have it. Anything else ends the run.
    pub(super) fn hand_over(&self, submission: &Submission<'_>) -> bool {
        let Submission { point, wanted, in_flight, .. } = *submission;
        // A feeder that has just come has no backlog yet, so this is not asked of every launch.
        let has_thinned = in_flight < THRONG / 2
            && (self.reached() + 1 == point || point.is_multiple_of(4 * u64::from(RUN)));
        let feed = &mut *self.feed.lock();
        match (feed.stage, deferrable(submission).filter(|_| !has_thinned)) {
            (Stage::Open, Some((program, words))) => {
                let start = feed.batch.words.len();
                feed.batch.words.extend_from_slice(words);
                let marks = [self.is_wanted(point - 1), wanted];
                let (program, words) = (program.clone(), start..start + words.len());
                feed.batch.launches.push(Handed { program, words, point, marks });
                self.device.load.fetch_add(1, Relaxed);
                self.accepted.store(point, SeqCst);
                return true;
            }
            (Stage::Called | Stage::Open, None) => feed.stage = Stage::Closing,
            _ => {}
        }
        false
    }

    /// How long the reactor leaves this queue alone while it is fed. Its questions slow the launches.
    pub(super) fn time_between_looks(&self) -> Nanos {
        let backlog = self.accepted.load(SeqCst).saturating_sub(self.issued.load(SeqCst));
        (2 * backlog).clamp(20, 200) * MICROSECOND
    }

    fn serve(&self) {
        // Only the device's loss ends this early, and the reactor reports that.
        let _ = self.feed_until_idle();
        self.dismiss_feeder();
        self.hand_back();
    }

    fn dismiss_feeder(&self) {
        let left = std::mem::take(&mut *self.feed.lock());
        self.fed.store(false, SeqCst);
        self.needed.store(u64::MAX, SeqCst);
        self.device.spare_feeders.fetch_add(1, SeqCst);
        drop(left);
    }

    fn feed_until_idle(&self) -> Result<()> {
        let (mut batch, room) = (Batch::with_room(), Batch::with_room());
        match &mut *self.feed.lock() {
            feed if feed.stage == Stage::Called => *feed = Feed { stage: Stage::Open, batch: room },
            _ => return Ok(()),
        }
        let mut is_over = false;
        loop {
            {
                let feed = &mut *self.feed.lock();
                if feed.batch.launches.is_empty() && (is_over || feed.stage == Stage::Closing) {
                    feed.stage = Stage::Closing;
                    return Ok(());
                }
                std::mem::swap(&mut feed.batch, &mut batch);
            }
            for launch in batch.launches.drain(..) {
                self.with_tail(|tail| self.issue_handed(tail, &launch, &batch.words))?;
            }
            batch.words.clear();
            is_over = !self.wait_for_more()?;
        }
    }

    /// Waits out a stall, and then has the end of the stream.
    fn with_tail(&self, work: impl FnOnce(&mut Tail) -> Result<()>) -> Result<()> {
        let mut pass = self.device.gate.pass();
        if pass.is_none() {
            clock::wait_until(|| {
                pass = self.device.gate.pass();
                self.device.context.health().map(|()| pass.is_some())
            })?;
        }
        work(&mut self.tail.lock())
    }

    fn issue_handed(&self, tail: &mut Tail, launch: &Handed, words: &[u64]) -> Result<()> {
        let Handed { ref program, point, marks: [before, after], .. } = *launch;
        self.device.context.health()?;
        if before {
            self.mark(tail)?;
        }
        let command = Command::Launch { program, words: &words[launch.words.clone()] };
        let lane = self.lane.get().expect("a queue is fed only once it has launched");
        // SAFETY: the command was submitted, and its point is not yet reported.
        if let Err(error) = unsafe { self.issue(tail, lane, command, point) } {
            self.flight.lock().chores.push_back((point, Chore::Fail(error)));
        }
        self.note_issued(tail, point);
        // Nobody else gets the tail for long enough to mark it.
        let is_watched =
            (self.marked.load(SeqCst) + 1..=point).contains(&self.watched.load(SeqCst));
        let is_needed = self.needed.load(SeqCst) <= point;
        if after || is_watched || is_needed {
            self.mark(tail)?;
        }
        if is_needed {
            self.needed.store(u64::MAX, SeqCst);
            self.device.reactor.retry();
        }
        Ok(())
    }

    /// Says whether another launch has come soon enough. Meanwhile it does the reactor's work.
    fn wait_for_more(&self) -> Result<bool> {
        let has_more = || self.accepted.load(SeqCst) > self.issued.load(SeqCst);
        let (since, mut now) = (clock::now(), 0);
        while !has_more() {
            let is_needed = self.busy.load(SeqCst) || self.needed.load(SeqCst) != u64::MAX;
            if is_needed || now > since + PATIENCE {
                return Ok(false);
            }
            now = clock::now();
            if now >= self.asked_at.load(Relaxed).max(since) + BETWEEN_QUESTIONS {
                self.with_tail(|tail| self.mark(tail))?;
                if self.ask()? {
                    self.observer.notify();
                }
            }
            std::hint::spin_loop();
        }
        Ok(true)
    }
}
