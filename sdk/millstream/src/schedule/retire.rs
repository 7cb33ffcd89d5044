//! Hearing from the driver, and ending operations in the order of their dependencies.

use super::effects::{Effect, Effects};
use super::lane::Lane;
use super::marks::{Mark, Marks};
use super::op::Op;
use super::state::State;
use super::{LaneId, OpId, Role, Work, explain};
use crate::sync::prefetch;
use crate::{Error, LaunchState};

/// How many of the operations that end together are fetched ahead. A cache holds only so many.
const PREFETCHED: usize = 16;

impl State {
    /// Takes in what a lane's queue has to report.
    pub(super) fn collect(&mut self, id: LaneId, effects: &mut Effects) {
        let lane = &mut self.lanes[id as usize];
        let Some(queue) = lane.queue.as_ref().filter(|_| self.lost.is_none()) else { return };
        let reached = match queue.progress(&mut self.failures) {
            Ok(reached) => reached,
            Err(error) => return self.lose(&Error::driver(error), effects),
        };
        for failure in self.failures.drain(..) {
            let sent = lane.sent[(failure.point - lane.reached - 1) as usize];
            let nodes = match failure.node {
                Some(node) => sent.node + node..sent.node + node + 1,
                None => sent.node..sent.end,
            };
            self.ops[sent.op].trouble().failures.push((nodes, failure.cause));
        }
        if reached > lane.reached {
            let over = lane.sent.drain(..(reached - lane.reached) as usize);
            over.take(PREFETCHED).for_each(|sent| prefetch(&self.ops[sent.op]));
            lane.reached = reached;
            self.touch(id);
        }
    }

    /// Retires the operations at the front of a lane that are over.
    pub(super) fn retire(&mut self, lane_id: LaneId, effects: &mut Effects) {
        loop {
            let lane = &mut self.lanes[lane_id as usize];
            lane.blocker = None;
            let Some(&id) = lane.ops.front().filter(|_| lane.retired < lane.passed) else { return };
            let op = &self.ops[id];
            if op.point > lane.reached {
                return;
            }
            // What it waited for is over too, but may not have said whether it failed.
            if let Some(blocker) = self.block_until_retired(id) {
                self.watch(blocker, effects);
                self.lane(lane_id).blocker = Some(blocker);
                return;
            }
            self.lane(lane_id).ops.pop_front();
            self.lane(lane_id).retired += 1;
            self.settle(id, effects);
        }
    }

    /// Gives an operation its outcome, and passes its marks to its ranges and their readers.
    fn settle(&mut self, id: OpId, effects: &mut Effects) {
        let op = &mut self.ops[id];
        let (error, marks) = if op.error.is_some() || op.trouble.is_some() {
            let (error, marks) = verdict(op);
            for reader in 0..op.readers.len() {
                let (reader, input) = self.ops[id].readers[reader];
                marks.within(&input, |part, mark| {
                    self.ops[reader].trouble().inputs.push((part, mark.clone()));
                    self.ops[reader].starve();
                });
            }
            (error, marks)
        } else {
            (None, Marks::None)
        };
        let at = self.ops[id].at;
        while let Some(access) = self.ops[id].accesses.pop() {
            self.memories[access.memory as usize].leave((id, at), access, &marks);
            self.free_memory(access.memory, effects);
        }
        if self.ops[id].state == LaunchState::Cancelled {
            self.make_room(at.lane, effects, |lane| lane.cancelled -= 1);
        }
        self.ops[id].flags.queued = false;
        self.unblock(id);
        self.finish(id, error, effects);
        let op = &mut self.ops[id];
        // A handle needs no slot to report a bare success. A `sync` may yet find a failure.
        let is_bare = op.output.is_none() && op.role != Role::Sync;
        if op.state == LaunchState::Completed && is_bare && std::mem::take(&mut op.flags.handle) {
            self.successes.add(op.sequence);
        }
        self.free_op(id, effects);
    }

    /// Makes an operation's state final, unless it is, and tells whoever waits.
    pub(super) fn finish(&mut self, id: OpId, error: Option<Error>, effects: &mut Effects) {
        let op = &mut self.ops[id];
        if op.state.is_final() {
            return;
        }
        self.outside -= usize::from(op.flags.is_outside);
        op.state = match error {
            // Only a cancelled operation ends while it still has its place.
            Some(_) if op.flags.queued => LaunchState::Cancelled,
            Some(_) => LaunchState::Failed,
            None => LaunchState::Completed,
        };
        if matches!(op.work, Work::Download { .. })
            && let Work::Download { dst, .. } = std::mem::take(&mut op.work)
        {
            op.output = Some(dst.into_owner());
        }
        effects.dispose(&mut op.work);
        if let Some(probe) = op.probe.take() {
            effects.push(Effect::Report(probe, error.clone()));
        }
        op.waker.take().into_iter().for_each(|waker| effects.push(Effect::Wake(waker)));
        if let Some(then) = op.links.take().and_then(|links| links.then) {
            effects.push(Effect::Then(then, error.clone().map_or(Ok(()), Err)));
        }
        effects.discard(std::mem::replace(&mut op.error, error));

        let (lane, host_bytes, cancelled) = (op.at.lane, op.host_bytes, op.flags.queued);
        if op.role.is_reported() {
            self.stats.in_flight -= 1;
            self.stats.completed += u64::from(op.error.is_none());
            if let Some(error) = op.error.as_ref().filter(|_| !cancelled) {
                self.stats.failed += 1;
                effects.discard(self.lanes[lane as usize].remember(op.sequence, error.clone()));
                if !op.flags.handle {
                    effects.push(Effect::Log(error.clone()));
                }
            }
        }
        let limited = op.role.is_limited();
        self.make_room(lane, effects, |lane| {
            lane.cancelled += usize::from(cancelled);
            if limited {
                lane.load -= 1;
                lane.host_bytes -= host_bytes;
            }
        });
    }

    fn make_room(&mut self, id: LaneId, effects: &mut Effects, change: impl FnOnce(&mut Lane)) {
        let lane = self.lane(id);
        let was_full = !lane.has_room(true);
        change(lane);
        if was_full && lane.has_room(true) {
            effects.push(Effect::Room(lane.room.clone()));
        }
    }
}

/// An operation's own refusal counts first, then a marked input, then what the driver said.
#[cold]
fn verdict(op: &Op) -> (Option<Error>, Marks) {
    let own = |error: Error| {
        let mark = Mark::new(op.sequence, &error);
        (Some(error), Marks::All(mark))
    };
    let Some(trouble) = op.trouble.as_ref().filter(|_| op.error.is_none()) else {
        return op.error.clone().map(own).unwrap_or_default();
    };
    if let Work::Replay(plan) = &op.work {
        let walk = trouble.walk(plan, op.sequence);
        (walk.error, walk.marks)
    } else if let Some(mark) = trouble.first_mark() {
        (Some(Error::skipped(&mark.root)), Marks::All(mark.clone()))
    } else {
        let failure = trouble.failures.first();
        failure.map(|(_, cause)| own(explain(cause, op.work.action()))).unwrap_or_default()
    }
}
