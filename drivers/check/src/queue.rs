//! A queue of the check device.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use millstream_driver::{
    Advice, Error, Failure, Observer, Priority, Queue, Refusal, Refused, Result, Running,
    Submission, accept_each,
};
use millstream_ir::abi;

use crate::log::Event;
use crate::state::{CheckState, CheckTimeline, WorkerGuard};
use crate::work::{Action, Work};

#[derive(Debug)]
pub(crate) struct CheckQueue {
    owner: Arc<WorkerGuard>,
    number: usize,
}

impl CheckQueue {
    pub(crate) fn new(
        owner: Arc<WorkerGuard>,
        priority: Priority,
        observer: Arc<dyn Observer>,
    ) -> Self {
        let timeline = CheckTimeline {
            priority,
            observer,
            pending: VecDeque::new(),
            running: None,
            stop: Arc::default(),
            signalled: 0,
            reported: 0,
            failures: Vec::new(),
        };
        let mut state = owner.0.lock();
        let number = state.timelines_made;
        state.timelines_made += 1;
        state.timelines.insert(number, timeline);
        drop(state);
        Self { owner, number }
    }

    fn timeline<'a>(&self, state: &'a mut CheckState) -> &'a mut CheckTimeline {
        state.timelines.get_mut(&self.number).expect("a queue has its timeline until it is dropped")
    }

    fn accept(&self, submission: &Submission<'_>) -> Result<(), Refusal> {
        let mut state = self.owner.0.lock();
        state.health()?;
        if state.faults.submissions.strikes() {
            return Err(Error::OutOfMemory.into());
        }
        let mut buffers = state.spare_buffers.pop().unwrap_or_default();
        let mut action = Action::new(submission.command, &mut buffers)?;
        buffers.waits.clear();
        for wait in submission.waits {
            let on = wait.queue::<Self>().number;
            buffers.waits.push((on, wait.value));
            state.log.record(Event::Wait { queue: self.number, on, commands: wait.value });
        }
        if let Some(event) = action.event(self.number) {
            state.log.record(event);
        }
        if matches!(action, Action::Launch(_)) && state.faults.launches.strikes() {
            action = Action::Sabotaged;
        }
        state.log.counts.submissions += 1;
        let serial = state.log.counts.submissions;
        let timeline = self.timeline(&mut state);
        timeline.pending.push_back(Work { serial, buffers, action });
        let is_first = timeline.running.is_none() && timeline.pending.len() == 1;
        drop(state);
        if is_first {
            self.owner.0.ready.notify_one();
        }
        Ok(())
    }
}

impl Queue for CheckQueue {
    unsafe fn submit(&self, batch: &[Submission<'_>]) -> Result<(), Refused> {
        accept_each(batch, |submission| self.accept(submission))
    }

    fn poll(&self, value: u64) -> Advice {
        let mut state = self.owner.0.lock();
        let is_lost = state.lost.is_some();
        let timeline = self.timeline(&mut state);
        let has_news = timeline.signalled > timeline.reported || timeline.signalled >= value;
        if is_lost || has_news { Advice::Collect } else { Advice::Park }
    }

    /// The observer hears of every value anyway.
    fn subscribe(&self, value: u64) -> bool {
        self.timeline(&mut self.owner.0.lock()).signalled < value
    }

    fn stop(&self, value: u64) {
        let mut state = self.owner.0.lock();
        let timeline = self.timeline(&mut state);
        let first_pending = timeline.signalled + 1 + u64::from(timeline.running.is_some());
        match value.checked_sub(first_pending) {
            Some(place) => timeline.pending[place as usize].action = Action::Stopped,
            None if value > timeline.signalled => timeline.stop.store(abi::STOP, Ordering::Relaxed),
            None => {}
        }
        self.owner.0.ready.notify_one();
    }

    fn running(&self) -> Option<Running> {
        let mut state = self.owner.0.lock();
        let timeline = self.timeline(&mut state);
        Some(Running { value: timeline.signalled + 1, since: timeline.running? })
    }

    fn progress(&self, failures: &mut Vec<Failure>) -> Result<u64> {
        let mut state = self.owner.0.lock();
        state.health()?;
        let timeline = self.timeline(&mut state);
        failures.append(&mut timeline.failures);
        timeline.reported = timeline.signalled;
        Ok(timeline.signalled)
    }
}

impl Drop for CheckQueue {
    fn drop(&mut self) {
        // The observer's own `Drop` may come back to the driver, so it runs after the lock is gone.
        let timeline = self.owner.0.lock().timelines.remove(&self.number);
        drop(timeline);
    }
}
