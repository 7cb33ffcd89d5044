//! A queue of the CPU.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use millstream_driver::{
    Advice, Cause, Command, Failure, Observer, Priority, Queue, Refused, Result, Running,
    Submission, accept_each,
};
use millstream_ir::float_mode;

use super::run_queue::{Accepted, QueueId, Stages};
use super::timeline::Timeline;
use super::{SPIN, WorkerPool, rank};
use crate::cost::Cost;
use crate::plan::{CpuGraph, Stage};
use crate::task::Task;

#[derive(Debug)]
pub(super) struct CpuQueue {
    pool: Arc<WorkerPool>,
    id: QueueId,
    timeline: Arc<Timeline>,
}

fn stages(command: Command<'_>) -> Result<Stages> {
    match command {
        Command::Replay(graph) => Ok(Stages::Replay(graph.get::<CpuGraph>())),
        _ => Task::new(command).map(Stages::One),
    }
}

impl CpuQueue {
    pub(super) fn new(
        pool: Arc<WorkerPool>,
        priority: Priority,
        observer: Arc<dyn Observer>,
    ) -> Self {
        let timeline = Arc::new(Timeline::new(rank(priority), pool.0.doorbells.len(), observer));
        let mut run_queue = pool.0.run_queue.lock();
        let (id, places) = (run_queue.add(timeline.clone()), run_queue.places());
        drop(run_queue);
        pool.0.ticker.reserve(places);
        Self { pool, id, timeline }
    }

    /// Does a command here and now, if it may start and costs less than waking a worker, and says whether it did.
    ///
    /// # Safety
    ///
    /// As for [`Queue::submit`], and `stages` are the submission's.
    unsafe fn try_in_place(&self, submission: &Submission<'_>, stages: Stages) -> bool {
        let Submission { value, waits, .. } = *submission;
        // SAFETY: the submission borrows all that the stages point to.
        let cost = unsafe {
            match stages {
                Stages::One(task) => task.cost_in_place(),
                Stages::Replay(graph) => (*graph).cost_in_place,
            }
        };
        if cost > Cost::IN_PLACE
            || self.timeline.signalled() + 1 != value
            || waits.iter().any(|wait| wait.queue::<Self>().timeline.signalled() < wait.value)
        {
            return false;
        }
        // SAFETY: all that the command follows is over. Its cost is known, so it is not indirect
        // and needs little stack.
        float_mode::with_default(|| unsafe {
            let stop_words = stages.stop_words(&self.timeline);
            for Stage { task, node } in (0..).map_while(|index| stages.get(index)) {
                task.run(0..task.size().units, stop_words, &mut |place, fault| {
                    self.timeline.fail(value, node.map(|first| first + place), Cause::Fault(fault));
                });
            }
            stages.set_stop_words(&self.timeline, 0);
        });
        // Nobody can be waiting for or subscribed to a value that is not yet accepted.
        self.timeline.finish(value);
        self.pool.0.ticker.report_later(&self.timeline);
        true
    }
}

impl Queue for CpuQueue {
    unsafe fn submit(&self, batch: &[Submission<'_>]) -> Result<(), Refused> {
        let mut locked = None;
        let outcome = accept_each(batch, |submission| {
            let Submission { value, waits, command, .. } = *submission;
            // SAFETY: the caller vouches for the command.
            if locked.is_none() && unsafe { self.try_in_place(submission, stages(command)?) } {
                return Ok(());
            }
            let run_queue = locked.get_or_insert_with(|| self.pool.0.run_queue.lock());
            let mut buffers = run_queue.spare_buffers.pop().unwrap_or_default();
            let stages = stages(buffers.operands.keep(command, &self.timeline.stop_word))?;
            buffers.waits.extend(waits.iter().map(|wait| (wait.queue::<Self>().id, wait.value)));
            let accepted =
                Accepted { value, stages, buffers, is_subscribed: false, is_stopped: false };
            run_queue.push(self.id, accepted);
            Ok(())
        });
        locked.into_iter().for_each(|run_queue| self.pool.0.publish(run_queue));
        outcome
    }

    fn poll(&self, value: u64) -> Advice {
        let (shared, timeline) = (&self.pool.0, &self.timeline);
        if timeline.signalled() >= value {
            return Advice::Collect;
        }
        if !shared.may_spin || timeline.is_wide.load(Relaxed) {
            return Advice::Park;
        }
        let now = shared.now();
        if timeline.polled.load(Relaxed) < value {
            timeline.polled.fetch_max(value, Relaxed);
            // Had the last spin run out, it would have been cleared below.
            if timeline.spin_until.load(Relaxed) != 0 {
                timeline.backoff.note(true);
            }
            let until = if timeline.backoff.allows() { now + SPIN.as_nanos() as u64 } else { 0 };
            timeline.spin_until.store(until, Relaxed);
        }
        if now < timeline.spin_until.load(Relaxed) {
            return Advice::Spin;
        }
        if timeline.spin_until.swap(0, Relaxed) != 0 {
            timeline.backoff.note(false);
        }
        Advice::Park
    }

    fn subscribe(&self, value: u64) -> bool {
        let mut run_queue = self.pool.0.run_queue.lock();
        run_queue.command(self.id, value).map(|command| command.is_subscribed = true).is_some()
    }

    fn stop(&self, value: u64) {
        let mut run_queue = self.pool.0.run_queue.lock();
        run_queue.stop(self.id, value, |timeline| self.pool.0.ticker.report_later(timeline));
        self.pool.0.publish(run_queue);
    }

    fn skip(&self, value: u64, nodes: &[u32]) {
        self.pool.0.run_queue.lock().skip(self.id, value, nodes);
    }

    fn running(&self) -> Option<Running> {
        let value = self.timeline.signalled() + 1;
        let started_at = self.timeline.started_at.load(Relaxed).checked_sub(1)?;
        Some(Running { value, since: self.pool.0.opened + Duration::from_nanos(started_at) })
    }

    fn progress(&self, failures: &mut Vec<Failure>) -> Result<u64> {
        Ok(self.timeline.report(failures))
    }
}

impl Drop for CpuQueue {
    fn drop(&mut self) {
        self.pool.0.run_queue.lock().remove(self.id);
    }
}
