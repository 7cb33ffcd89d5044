//! A queue of the CPU.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};

use millstream_driver::{
    Advice, Command, Failure, Observer, Priority, Queue, Result, Submission, Submitted, Watch,
};

use super::board::{SlotId, Stages, Work};
use super::line::Line;
use super::{Pool, SPIN, lock, rank};
use crate::cost::Cost;
use crate::plan::{Plan, Stage};
use crate::task::Task;

#[derive(Debug)]
pub(super) struct CpuQueue {
    pool: Arc<Pool>,
    slot: SlotId,
    line: Arc<Line>,
}

fn stages(command: Command<'_>) -> Result<Stages> {
    match command {
        Command::Replay(graph) => Ok(Stages::Replay(graph.get::<Plan>())),
        _ => Task::new(command).map(Stages::One),
    }
}

impl CpuQueue {
    pub(super) fn new(pool: Arc<Pool>, priority: Priority, observer: Arc<dyn Observer>) -> Self {
        let line = Arc::new(Line::new(rank(priority), pool.0.workers, observer));
        let mut board = lock(&pool.0.board);
        let (slot, slots) = (board.add(line.clone()), board.slots());
        drop(board);
        pool.0.reminder.reserve(slots);
        Self { pool, slot, line }
    }

    /// Does a command here and now, if it may start and is a trifle, and says whether it did.
    ///
    /// # Safety
    ///
    /// As for [`Queue::submit`], and `stages` are the submission's.
    unsafe fn try_in_place(&self, submission: &Submission<'_>, stages: Stages) -> bool {
        let Submission { point, waits, .. } = *submission;
        // SAFETY: the submission borrows all that the stages point to.
        let cost = unsafe {
            match stages {
                Stages::One(task) => task.cost_in_place(),
                Stages::Replay(plan) => (*plan).cost_in_place,
            }
        };
        if cost > Cost::TRIFLE
            || self.line.reached() + 1 != point
            || waits.iter().any(|wait| wait.queue::<Self>().line.reached() < wait.point)
        {
            return false;
        }
        // SAFETY: all that the command follows is over. Its cost is known, so it is not indirect
        // and needs little stack.
        unsafe {
            for Stage { task, node } in (0..).map_while(|index| stages.get(index)) {
                task.run(0..task.size().units, &mut |place, fault| {
                    self.line.fail(point, node.map(|first| first + place), fault);
                });
            }
        }
        // Nobody can be waiting for or watching a point that is not yet accepted.
        self.line.reached.store(point, Release);
        self.pool.0.reminder.owe(&self.line);
        true
    }
}

impl Queue for CpuQueue {
    unsafe fn submit(&self, submission: Submission<'_>) -> Result<Submitted> {
        let borrowed = stages(submission.command)?;
        // SAFETY: the caller vouches for the command.
        if unsafe { self.try_in_place(&submission, borrowed) } {
            return Ok(Submitted::Accepted);
        }
        let mut board = lock(&self.pool.0.board);
        let mut buffers = board.spare_buffers.pop().unwrap_or_default();
        let stages = stages(buffers.operands.keep(submission.command))?;
        let waits = submission.waits.iter().map(|wait| (wait.queue::<Self>().slot, wait.point));
        buffers.waits.extend(waits);
        board.push(self.slot, Work { point: submission.point, stages, buffers, is_watched: false });
        self.pool.0.publish(board);
        Ok(Submitted::Accepted)
    }

    fn poll(&self, point: u64) -> Advice {
        let (shared, line) = (&self.pool.0, &self.line);
        if line.reached() >= point {
            return Advice::Collect;
        }
        if !shared.may_spin || line.is_wide.load(Relaxed) {
            return Advice::Park;
        }
        let now = shared.now();
        if line.polled.load(Relaxed) < point {
            line.polled.fetch_max(point, Relaxed);
            // Had the last spin run out, it would have been cleared below.
            if line.spin_until.load(Relaxed) != 0 {
                line.backoff.note(true);
            }
            let until = if line.backoff.allows() { now + SPIN.as_nanos() as u64 } else { 0 };
            line.spin_until.store(until, Relaxed);
        }
        if now < line.spin_until.load(Relaxed) {
            return Advice::Spin;
        }
        if line.spin_until.swap(0, Relaxed) != 0 {
            line.backoff.note(false);
        }
        Advice::Park
    }

    fn watch(&self, point: u64) -> Watch {
        lock(&self.pool.0.board).watch(self.slot, point);
        Watch::MayBeReached
    }

    fn progress(&self, failures: &mut Vec<Failure>) -> Result<u64> {
        Ok(self.line.report(failures))
    }
}

impl Drop for CpuQueue {
    fn drop(&mut self) {
        lock(&self.pool.0.board).remove(self.slot);
    }
}
