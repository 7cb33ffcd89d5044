//! A queue of the check device.

use std::collections::VecDeque;
use std::sync::Arc;

use millstream_driver::{
    Advice, Error, Failure, Observer, Priority, Queue, Result, Submission, Submitted, Watch,
};

use crate::log::Event;
use crate::state::{Line, Owner, State};
use crate::work::{Action, Work};

#[derive(Debug)]
pub(crate) struct CheckQueue {
    owner: Arc<Owner>,
    number: usize,
}

impl CheckQueue {
    pub(crate) fn new(owner: Arc<Owner>, priority: Priority, observer: Arc<dyn Observer>) -> Self {
        let line = Line {
            priority,
            observer,
            pending: VecDeque::new(),
            running: false,
            reached: 0,
            reported: 0,
            failures: Vec::new(),
        };
        let mut state = owner.0.lock();
        let number = state.lines_made;
        state.lines_made += 1;
        state.lines.insert(number, line);
        drop(state);
        Self { owner, number }
    }

    fn line<'a>(&self, state: &'a mut State) -> &'a mut Line {
        state.lines.get_mut(&self.number).expect("a queue has its line until it is dropped")
    }
}

impl Queue for CheckQueue {
    unsafe fn submit(&self, submission: Submission<'_>) -> Result<Submitted> {
        let mut state = self.owner.0.lock();
        state.health()?;
        if state.faults.submissions.strikes() {
            return Err(Error::OutOfMemory);
        }
        let mut buffers = state.spare_buffers.pop().unwrap_or_default();
        let mut action = Action::new(submission.command, &mut buffers)?;
        buffers.waits.clear();
        for wait in submission.waits {
            let on = wait.queue::<Self>().number;
            buffers.waits.push((on, wait.point));
            state.log.record(Event::Wait { queue: self.number, on, commands: wait.point });
        }
        if let Some(event) = action.event(self.number) {
            state.log.record(event);
        }
        if matches!(action, Action::Launch(_)) && state.faults.launches.strikes() {
            action = Action::Sabotaged;
        }
        state.log.counts.submissions += 1;
        let serial = state.log.counts.submissions;
        let line = self.line(&mut state);
        line.pending.push_back(Work { serial, buffers, action });
        let is_first = !line.running && line.pending.len() == 1;
        drop(state);
        if is_first {
            self.owner.0.ready.notify_one();
        }
        Ok(Submitted::Accepted)
    }

    fn poll(&self, point: u64) -> Advice {
        let mut state = self.owner.0.lock();
        let is_lost = state.lost.is_some();
        let line = self.line(&mut state);
        let has_news = line.reached > line.reported || line.reached >= point;
        if is_lost || has_news { Advice::Collect } else { Advice::Park }
    }

    /// The observer hears of every point anyway.
    fn watch(&self, _: u64) -> Watch {
        Watch::MayBeReached
    }

    fn progress(&self, failures: &mut Vec<Failure>) -> Result<u64> {
        let mut state = self.owner.0.lock();
        state.health()?;
        let line = self.line(&mut state);
        failures.append(&mut line.failures);
        line.reported = line.reached;
        Ok(line.reached)
    }
}

impl Drop for CheckQueue {
    fn drop(&mut self) {
        // The observer's own `Drop` may come back to the driver, so it runs after the lock is gone.
        let line = self.owner.0.lock().lines.remove(&self.number);
        drop(line);
    }
}
