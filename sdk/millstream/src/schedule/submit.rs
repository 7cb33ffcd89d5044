//! Deciding what goes to the driver next.

use std::ops::Range;

use super::effects::{Effect, Effects};
use super::job::{Job, Step};
use super::lane::Point;
use super::state::State;
use super::{LaneId, OpId, Work};
use crate::LaunchState;

/// How many operations may be held back with only the driver's unhurried report to release them.
/// A loop that keeps its latest handle has two at times, and must not cost a watch for each.
const HELD_UNWATCHED: u64 = 2;

enum Decision {
    /// Something else will have the lane looked at again.
    Wait,
    Submit(Step),
    /// The operation needs no more commands.
    Pass,
}

impl State {
    /// Does all that can be done under the lock, until there is a command to submit.
    pub(super) fn next_job(&mut self, effects: &mut Effects) -> Option<Job> {
        while let Some(lane) = self.dirty.pop() {
            self.lane(lane).dirty = false;
            if let Some(job) = self.advance(lane, effects) {
                return Some(job);
            }
        }
        None
    }

    fn advance(&mut self, lane_id: LaneId, effects: &mut Effects) -> Option<Job> {
        loop {
            self.retire(lane_id, effects);
            let lane = self.lane(lane_id);
            lane.stall = None;
            let id = lane.op(lane.passed + 1).filter(|_| !lane.submitting && !lane.busy)?;
            match self.decide(id, effects) {
                Decision::Wait => return None,
                Decision::Submit(step) => return Some(self.start_job(id, step)),
                Decision::Pass => self.pass(id, effects),
            }
        }
    }

    fn decide(&mut self, id: OpId, effects: &mut Effects) -> Decision {
        if !self.dependencies_have_passed(id) || !self.has_program_and_gate(id) {
            return Decision::Wait;
        }
        if self.any_stale {
            self.skip_if_stale(id);
        }
        let op = &self.ops[id];
        let step = match &op.work {
            _ if op.flags.doomed || op.cursor == op.work.steps() => None,
            Work::Away => return Decision::Wait,
            Work::Host(_) => return self.start_host(id, effects),
            Work::Replay(_) => match self.next_nodes(id, effects) {
                Ok(step) => step,
                Err(wait) => return wait,
            },
            _ => Some(Step::Whole),
        };
        let step = match step {
            Some(Step::Whole) if !self.sources_are_sound(id, effects) => return Decision::Wait,
            Some(_) if self.hold(id, effects) => return Decision::Wait,
            Some(step) => step,
            // Work that doesn't run still passes its ordering on.
            None if self.waits(id).next().is_none() => return Decision::Pass,
            None if self.ops[id].flags.waits_on_host => {
                let lane = self.ops[id].at.lane;
                self.block_until_retired(id).inspect(|point| self.stall(lane, *point, effects));
                return Decision::Wait;
            }
            None => Step::Marker,
        };
        let (lane_id, stride, window) = (self.ops[id].at.lane, self.stride(), self.window);
        let lane = self.lane(lane_id);
        if lane.accepted - lane.reached >= window {
            let point = (lane.reached / stride + 1) * stride;
            self.stall(lane_id, Point { lane: lane_id, point }, effects);
            return Decision::Wait;
        }
        Decision::Submit(step)
    }

    /// Every point that is a multiple of this is wanted, so that a full window opens in parts.
    pub(super) fn stride(&self) -> u64 {
        self.window.div_ceil(4)
    }

    fn stall(&mut self, lane: LaneId, on: Point, effects: &mut Effects) {
        self.lane(lane).stall = Some(on);
        self.watch(on, effects);
    }

    /// A driver can only wait for points that it has.
    fn dependencies_have_passed(&mut self, id: OpId) -> bool {
        let op = &self.ops[id];
        let mut after = op.after.iter().copied();
        let Some(other) = after.find(|at| self.lanes[at.lane as usize].passed < at.index) else {
            return true;
        };
        let at = op.at;
        self.block(at.lane, other);
        self.op_at(other).into_iter().for_each(|other| other.flags.wanted = true);
        if at.index <= self.lane(at.lane).pushed {
            self.push(other);
        }
        false
    }

    fn has_program_and_gate(&mut self, id: OpId) -> bool {
        let op = &mut self.ops[id];
        let outcome = if let Some(program) = op.work.action().and_then(|action| action.program()) {
            program.get().map(|loaded| loaded.as_ref().err())
        } else if let Some(gate) = op.links.as_ref().and_then(|links| links.gate.as_ref()) {
            gate.get().map(|outcome| outcome.as_ref().err())
        } else {
            return true;
        };
        let Some(error) = outcome else {
            let lane = op.at.lane;
            if !std::mem::replace(&mut self.lane(lane).rechecked, true) {
                self.rechecked.push(lane);
            }
            return false;
        };
        if let Some(error) = error.cloned() {
            op.doom(error);
        }
        true
    }

    fn start_host(&mut self, id: OpId, effects: &mut Effects) -> Decision {
        let at = self.ops[id].at;
        let lane = self.lane(at.lane);
        if lane.retired + 1 < at.index {
            let last = Point { lane: at.lane, point: lane.accepted };
            self.stall(at.lane, last, effects);
        } else if let Work::Host(start) = std::mem::replace(&mut self.ops[id].work, Work::Away) {
            self.ops[id].state = LaunchState::Running;
            effects.push(Effect::Start(start, at));
        }
        Decision::Wait
    }

    /// Whether all that guarded work reads is known to be good or known to be marked.
    fn sources_are_sound(&mut self, id: OpId, effects: &mut Effects) -> bool {
        let lane = self.ops[id].at.lane;
        while let Some(&source) = self.ops[id].sources.last() {
            if self.op_at(source).is_some_and(|source| !source.flags.sure) {
                self.block(lane, source).inspect(|point| self.stall(lane, *point, effects));
                return false;
            }
            self.ops[id].sources.pop();
        }
        true
    }

    /// The next command of a replay, if it has one left.
    fn next_nodes(&mut self, id: OpId, effects: &mut Effects) -> Result<Option<Step>, Decision> {
        loop {
            let op = &mut self.ops[id];
            let Work::Replay(plan) = &op.work else { return Ok(None) };
            let Some((index, part)) = plan.part_of(op.cursor) else { return Ok(None) };
            let (lane_id, cursor, starts) = (op.at.lane, op.cursor, op.cursor == part.nodes.start);
            if starts && part.guarded {
                let lane = &self.lanes[lane_id as usize];
                if cursor > 0 && lane.reached < lane.accepted {
                    self.stall(lane_id, Point { lane: lane_id, point: lane.accepted }, effects);
                    return Err(Decision::Wait);
                }
                if !self.sources_are_sound(id, effects) {
                    return Err(Decision::Wait);
                }
            }

            let op = &mut self.ops[id];
            let Work::Replay(plan) = &op.work else { return Ok(None) };
            let part = &plan.parts[index];
            // Checked nodes may run on marked data. Their outputs are marked when the replay retires.
            let skipped =
                op.trouble.as_mut().filter(|_| part.guarded).map(|trouble| trouble.skipped(plan));
            let is_barred = |mut nodes: Range<u32>| {
                skipped.is_some_and(|skipped| {
                    nodes.any(|node| {
                        skipped[node as usize] && plan.nodes[node as usize].action.is_guarded()
                    })
                })
            };
            if starts && part.native.is_some() && !is_barred(part.nodes.clone()) {
                return Ok(Some(Step::Part(index)));
            } else if !is_barred(cursor..cursor + 1) {
                return Ok(Some(Step::Node(cursor)));
            }
            op.cursor += 1;
        }
    }

    /// Keeps work that may yet be cancelled on the host for as long as it would only wait in the
    /// driver, where it can't be. Work that is detached or awaited goes ahead, up to the window.
    fn hold(&mut self, id: OpId, effects: &mut Effects) -> bool {
        let op = &self.ops[id];
        let (at, lane) = (op.at, &self.lanes[op.at.lane as usize]);
        let pushed = at.index <= lane.pushed;
        let cancellable = op.flags.handle && !op.flags.committed && op.state == LaunchState::Queued;
        if !cancellable || (pushed && !op.flags.cancel_on_drop) {
            return false;
        }
        let urgent = pushed || lane.tail() - lane.passed > HELD_UNWATCHED;
        let ahead = if lane.reached < lane.accepted {
            Some(Point { lane: at.lane, point: lane.accepted })
        } else {
            self.block_until_retired(id)
        };
        ahead.filter(|_| urgent).inspect(|ahead| self.stall(at.lane, *ahead, effects));
        ahead.is_some()
    }

    /// The points on other queues that an operation's next command must wait for.
    pub(super) fn waits(&self, id: OpId) -> impl Iterator<Item = Point> {
        let op = &self.ops[id];
        let after = if op.flags.waited { &[] } else { &op.after[..] };
        after.iter().filter_map(|at| {
            let lane = &self.lanes[at.lane as usize];
            let point = self.ops[lane.op(at.index)?].point;
            (point > lane.reached).then_some(Point { lane: at.lane, point })
        })
    }

    /// Moves a lane past its next operation, all of whose commands the driver has.
    pub(super) fn pass(&mut self, id: OpId, effects: &mut Effects) {
        let op = &mut self.ops[id];
        let lane = &mut self.lanes[op.at.lane as usize];
        lane.passed += 1;
        op.point = lane.accepted;
        lane.want_last |=
            lane.unwanted != Some(op.at.index) && (op.flags.handle || op.flags.wanted);
        if op.state == LaunchState::Queued {
            op.state = LaunchState::Running;
        }
        // Its future now has a point to ask the driver about.
        op.waker.take().into_iter().for_each(|waker| effects.push(Effect::Wake(waker)));
        if op.flags.doomed {
            for reader in 0..op.readers.len() {
                let (reader, _) = self.ops[id].readers[reader];
                self.ops[reader].starve();
            }
        }
        self.unblock(id);
    }
}
