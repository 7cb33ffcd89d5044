//! One worker's life.

use std::hint::spin_loop;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, MutexGuard, TryLockError};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use super::backoff::Backoff;
use super::board::{Board, Finished, Job};
use super::line::Line;
use super::{SPIN, Shared, WINDOW, lock};
use crate::cost::Cost;

/// How long one run of units should take at most. A more urgent job waits about this long.
const LONGEST_RUN: Duration = Duration::from_micros(200);

/// How long one run of units should take at least, to be worth claiming.
const SHORTEST_RUN: Duration = Duration::from_micros(4);

/// How long a worker stays on a job while one that is as urgent goes short.
const TURN: Duration = Duration::from_micros(500);

struct Worker<'a> {
    shared: &'a Shared,
    index: usize,
    thread: Thread,
    backoff: Backoff,
}

/// Takes jobs until the pool is dropped.
pub(super) fn serve(shared: &Shared, index: usize) {
    let worker = Worker { shared, index, thread: thread::current(), backoff: Backoff::default() };
    let mut board = worker.board();
    while !board.crew.is_dismissed {
        board.crew.arrive();
        let Some((job, line)) = board.join() else {
            board.crew.start_spinning();
            shared.publish(board);
            board = worker.idle();
            continue;
        };
        shared.publish(board);
        let is_claimed = worker.work(&job, &line);

        board = worker.board();
        board.crew.expect();
        if let Some(finished) = board.leave(&job, is_claimed)
            && is_worth_telling(finished, &line)
        {
            shared.publish(board);
            worker.tell(finished, &line);
            // This may be the last hold on the observer, whose `Drop` can come back to the board.
            drop(line);
            board = worker.board();
        }
    }
}

/// Whether the runtime waits for this, or should top the queue up before it runs dry.
fn is_worth_telling(finished: Finished, line: &Line) -> bool {
    finished.was_watched || finished.is_dry || line.news() >= u64::from(WINDOW / 2)
}

impl<'a> Worker<'a> {
    /// Takes the board's lock. All the workers want it at the edges of a job, each for a moment, and
    /// `Mutex` alone would soon put them to sleep.
    fn board(&self) -> MutexGuard<'a, Board> {
        for _ in 0..if self.shared.may_spin { 64 } else { 0 } {
            match self.shared.board.try_lock() {
                Ok(board) => return board,
                Err(TryLockError::WouldBlock) => (0..8).for_each(|_| spin_loop()),
                Err(TryLockError::Poisoned(_)) => break,
            }
        }
        lock(&self.shared.board)
    }

    /// Spins and then sleeps, until this worker is called to the board.
    fn idle(&self) -> MutexGuard<'a, Board> {
        let tickets = &self.shared.tickets.0;
        let take = || tickets.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_ok();
        if self.shared.may_spin && self.backoff.allows() {
            let since = Instant::now();
            while since.elapsed() < SPIN {
                if take() {
                    self.backoff.note(true);
                    return self.board();
                }
                (0..4).for_each(|_| spin_loop());
            }
            self.backoff.note(false);
        }
        while !take() {
            let mut board = self.board();
            if board.crew.try_sleep(self.index, &self.thread) {
                while board.crew.is_asleep(self.index) {
                    drop(board);
                    thread::park();
                    board = self.board();
                }
                return board;
            }
            // A ticket is on its way.
            drop(board);
            thread::yield_now();
        }
        self.board()
    }

    /// Runs units of a job, and says whether all are claimed. If not, another job needs this worker.
    fn work(&self, job: &Job, line: &Line) -> bool {
        let Job { point, stage, size, width, .. } = *job;
        let run = |units| {
            let mut fail = |place, fault| {
                line.shares.abandon(width);
                line.fail(point, stage.node.map(|first| first + place), fault);
            };
            // SAFETY: the board makes a job only of a command that may run, and keeps it unreached
            // until this worker leaves. A unit is claimed once, and workers have the stack.
            unsafe { stage.task.run(units, &mut fail) }
        };
        if size.units == 1 || size.cost() < Cost::SHARE * 2 {
            // Such a job has one worker, and is never left half done.
            run(0..size.units);
            return true;
        }

        let guess = Duration::from_nanos(size.unit_cost.0);
        let (mut least, mut most) = run_lengths(1, guess);
        let joined = Instant::now();
        let mut last = joined;
        for share in (0..width).map(|step| (self.index + step) % width) {
            while let Some(units) = line.shares.claim(share, least, most) {
                let count = units.end - units.start;
                run(units);
                let now = Instant::now();
                (least, most) = run_lengths(count, now - last);
                // Blocks that were quick may be followed by slow ones.
                most = most.min(count.max(least).saturating_mul(8));
                last = now;
                let starved = self.shared.starved.0.load(Relaxed);
                if starved > line.rank || (starved == line.rank && now - joined >= TURN) {
                    return false;
                }
            }
        }
        true
    }

    fn tell(&self, finished: Finished, line: &Arc<Line>) {
        let is_polled = line.polled.load(Relaxed) >= finished.point
            && self.shared.now() < line.spin_until.load(Relaxed);
        if is_polled && !finished.was_watched {
            self.shared.reminder.owe(line);
        } else {
            line.notify();
        }
    }
}

/// The fewest and the most units to claim at once, if `count` of them take `time`.
fn run_lengths(count: u64, time: Duration) -> (u64, u64) {
    let rate = count as f64 / time.as_secs_f64().max(1e-9);
    let within = |limit: Duration| ((limit.as_secs_f64() * rate) as u64).max(1);
    (within(SHORTEST_RUN), within(LONGEST_RUN))
}
