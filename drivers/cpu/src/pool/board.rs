//! Which command each queue is at, and which of them want workers.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::crew::Crew;
use super::line::Line;
use crate::plan::{Plan, Stage};
use crate::task::{Operands, Size, Task};

/// A queue's place on the board, and a number that no other queue has had.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct SlotId {
    index: usize,
    serial: u64,
}

/// A command that has been accepted.
#[derive(Debug)]
pub(super) struct Work {
    pub(super) point: u64,
    pub(super) stages: Stages,
    pub(super) buffers: Buffers,
    /// Whether the observer is to hear of it at once.
    pub(super) is_watched: bool,
}

/// The parts of a command whose size varies, which later commands use again.
#[derive(Debug, Default)]
pub(super) struct Buffers {
    pub(super) operands: Operands,
    /// The points of other queues that it still waits for.
    pub(super) waits: Vec<(SlotId, u64)>,
}

/// The tasks of one command, of which there is at least one.
#[derive(Clone, Copy, Debug)]
pub(super) enum Stages {
    One(Task),
    Replay(*const Plan),
}

// SAFETY: a plan is immutable and `Sync`.
unsafe impl Send for Stages {}

impl Stages {
    /// # Safety
    ///
    /// The command is not yet reported, so its graph is alive.
    pub(super) unsafe fn get(self, index: usize) -> Option<Stage> {
        match self {
            Self::One(task) => (index == 0).then_some(Stage { task, node: None }),
            // SAFETY: the caller vouches for it.
            Self::Replay(plan) => unsafe { &*plan }.stages.get(index).copied(),
        }
    }
}

/// The stage that a queue is at.
#[derive(Clone, Copy, Debug)]
pub(super) struct Job {
    pub(super) slot: usize,
    pub(super) point: u64,
    pub(super) stage: Stage,
    pub(super) size: Size,
    /// How many shares its units are in.
    pub(super) width: usize,
}

/// A command that is over.
#[derive(Clone, Copy, Debug)]
pub(super) struct Finished {
    pub(super) point: u64,
    pub(super) was_watched: bool,
    /// Whether its queue has nothing that can run now.
    pub(super) is_dry: bool,
}

#[derive(Debug, Default)]
struct Slot {
    /// `None` while the slot is free.
    line: Option<Arc<Line>>,
    serial: u64,
    /// The commands that are not over, the running one first.
    pending: VecDeque<Work>,
    /// How many stages of the first command are over.
    stages_done: usize,
    job: Option<Job>,
    /// How many workers are on the job, and how many more it could use.
    working: usize,
    wanted: usize,
    /// Whether every unit of the job has been claimed.
    is_claimed: bool,
    is_listed: bool,
    /// The slots whose first command waits for a point of this one.
    waiters: Vec<(usize, u64)>,
}

#[derive(Debug)]
pub(super) struct Board {
    pub(super) crew: Crew,
    pub(super) spare_buffers: Vec<Buffers>,
    slots: Vec<Slot>,
    free_slots: Vec<usize>,
    serial: u64,
    /// For each rank from 1, the slots that take turns at getting a worker. Some no longer want one.
    turns: [VecDeque<usize>; 3],
    /// For each rank from 1, how many more workers its jobs could use.
    wanted: [usize; 3],
    workers: usize,
}

impl Board {
    pub(super) fn new(workers: usize) -> Self {
        Self {
            crew: Crew::new(workers),
            spare_buffers: Vec::new(),
            slots: Vec::new(),
            free_slots: Vec::new(),
            serial: 0,
            turns: Default::default(),
            wanted: [0; 3],
            workers,
        }
    }

    pub(super) fn slots(&self) -> usize {
        self.slots.len()
    }

    pub(super) fn add(&mut self, line: Arc<Line>) -> SlotId {
        let index = self.free_slots.pop().unwrap_or_else(|| {
            self.slots.push(Slot::default());
            self.slots.len() - 1
        });
        self.serial += 1;
        self.slots[index] = Slot { line: Some(line), serial: self.serial, ..Slot::default() };
        SlotId { index, serial: self.serial }
    }

    /// Forgets a queue whose commands are all over. The caller still holds its line.
    pub(super) fn remove(&mut self, id: SlotId) {
        if std::mem::take(&mut self.slots[id.index]).is_listed {
            self.turns.iter_mut().for_each(|turns| turns.retain(|&index| index != id.index));
        }
        self.free_slots.push(id.index);
    }

    pub(super) fn wanted(&self) -> usize {
        self.wanted.iter().sum()
    }

    /// The highest rank that wants a worker, or 0.
    pub(super) fn most_urgent(&self) -> u8 {
        self.wanted.iter().rposition(|&wanted| wanted > 0).map_or(0, |index| index as u8 + 1)
    }

    pub(super) fn push(&mut self, id: SlotId, work: Work) {
        self.slots[id.index].pending.push_back(work);
        if self.slots[id.index].pending.len() == 1 {
            self.start(id.index);
        }
    }

    pub(super) fn watch(&mut self, id: SlotId, point: u64) {
        let pending = &mut self.slots[id.index].pending;
        let place = pending.front().and_then(|first| point.checked_sub(first.point));
        if let Some(work) = place.and_then(|place| pending.get_mut(place as usize)) {
            work.is_watched = true;
        }
    }

    /// Puts a worker on the most urgent job whose turn it is.
    pub(super) fn join(&mut self) -> Option<(Job, Arc<Line>)> {
        let rank = self.most_urgent().checked_sub(1)?;
        loop {
            let index = self.turns[usize::from(rank)].pop_front()?;
            let slot = &mut self.slots[index];
            slot.is_listed = false;
            if let Some(wanted) = slot.wanted.checked_sub(1) {
                slot.working += 1;
                let joined = slot.job.zip(slot.line.clone());
                self.set_wanted(index, wanted);
                return joined;
            }
        }
    }

    /// Takes a worker off its job. If that ends the job, the queue moves on.
    pub(super) fn leave(&mut self, job: &Job, is_claimed: bool) -> Option<Finished> {
        let slot = &mut self.slots[job.slot];
        slot.working -= 1;
        slot.is_claimed |= is_claimed;
        let is_over = slot.is_claimed && slot.working == 0;
        let wanted = if slot.is_claimed { 0 } else { slot.wanted + 1 };
        self.set_wanted(job.slot, wanted);
        if is_over { self.advance(job.slot) } else { None }
    }

    fn line(&self, index: usize) -> &Line {
        self.slots[index].line.as_ref().expect("a slot that has work is in use")
    }

    fn set_wanted(&mut self, index: usize, wanted: usize) {
        let rank = usize::from(self.line(index).rank) - 1;
        let slot = &mut self.slots[index];
        self.wanted[rank] = self.wanted[rank] - slot.wanted + wanted;
        slot.wanted = wanted;
        if wanted > 0 && !std::mem::replace(&mut slot.is_listed, true) {
            self.turns[rank].push_back(index);
        }
    }

    /// Goes on from a job that is over.
    fn advance(&mut self, index: usize) -> Option<Finished> {
        let slot = &mut self.slots[index];
        slot.job = None;
        slot.stages_done += 1;
        // SAFETY: the command is not reached, let alone reported.
        if unsafe { slot.pending.front()?.stages.get(slot.stages_done) }.is_some() {
            self.start(index);
            return None;
        }
        slot.stages_done = 0;
        let Work { point, buffers, is_watched, .. } = slot.pending.pop_front()?;
        self.spare_buffers.push(buffers);
        self.line(index).is_wide.store(false, Ordering::Relaxed);
        self.line(index).reached.store(point, Ordering::Release);
        self.start(index);

        let mut place = 0;
        while let Some(&(waiter, awaited)) = self.slots[index].waiters.get(place) {
            if awaited <= point {
                self.slots[index].waiters.swap_remove(place);
                self.start(waiter);
            } else {
                place += 1;
            }
        }
        Some(Finished { point, was_watched: is_watched, is_dry: self.slots[index].job.is_none() })
    }

    /// Makes a job of the next stage of a queue's first command, or has it wait for another queue.
    fn start(&mut self, index: usize) {
        let next_wait = |slot: &mut Slot| slot.pending.front_mut()?.buffers.waits.pop();
        while let Some((on, point)) = next_wait(&mut self.slots[index]) {
            // A queue is dropped only once all of its points are reached.
            if self.slots[on.index].serial == on.serial && self.line(on.index).reached() < point {
                return self.slots[on.index].waiters.push((index, point));
            }
        }
        let (slot, line) = (&self.slots[index], self.line(index));
        let Some(&Work { point, stages, .. }) = slot.pending.front() else { return };
        // SAFETY: the command is not reported, and all that it follows is over.
        let (stage, size) = unsafe {
            let Some(Stage { task, node }) = stages.get(slot.stages_done) else { return };
            let task = task.resolve().unwrap_or_else(|fault| {
                line.fail(point, node, fault);
                Task::Nothing
            });
            (Stage { task, node }, task.size())
        };
        let width = size.width().min(self.workers as u64) as usize;
        line.shares.deal(size.units, width);
        line.is_wide.store(width == self.workers && width > 1, Ordering::Relaxed);
        let slot = &mut self.slots[index];
        (slot.job, slot.is_claimed) = (Some(Job { slot: index, point, stage, size, width }), false);
        self.set_wanted(index, width);
    }
}
