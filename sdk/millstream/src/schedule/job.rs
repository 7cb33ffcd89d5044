//! One submission, which is made outside the lock unless the driver only writes it down.

use std::sync::Arc;

use millstream_driver::{self as driver, Cause, Command, Queue, Submission, Submitted, Wait};
use smallvec::SmallVec;

use super::effects::Effects;
use super::lane::{Point, Sent};
use super::state::{State, abandon};
use super::{Action, LaneId, OpId, Work};
use crate::{Error, LaunchState};

/// Which of an operation's commands to submit.
#[derive(Clone, Copy, Debug)]
pub(super) enum Step {
    /// One that only carries its waits.
    Marker,
    /// Its only one.
    Whole,
    /// This node of a replay.
    Node(u32),
    /// The driver's graph for this part of a replay.
    Part(usize),
}

pub(super) struct Job {
    op: OpId,
    lane: LaneId,
    step: Step,
    /// On loan from the operation.
    work: Work,
    queue: Arc<dyn Queue>,
    point: u64,
    waits: SmallVec<[Wait; 2]>,
    wanted: bool,
    want_previous: bool,
    must_succeed: bool,
    in_flight: usize,
}

impl Job {
    pub(super) fn submit(&self) -> driver::Result<Submitted> {
        // SAFETY: see `submission`.
        unsafe { self.queue.submit(self.submission()) }
    }

    /// Submits the command if the driver only has to write it down, which it may under the lock.
    /// This comes before every `submit`.
    pub(super) fn jot(&self) -> bool {
        if self.want_previous {
            self.queue.want(self.point - 1);
        }
        // SAFETY: see `submission`.
        unsafe { self.queue.jot(&self.submission()) }
    }

    /// The stream checked the command against its buffers. The operation's accesses keep device
    /// memory alive, and its work keeps host memory alive, until it retires, which is after its
    /// point is reported. Its hazards are earlier on this lane or are in `waits`.
    #[inline]
    fn submission(&self) -> Submission<'_> {
        let command = match (&self.work, self.step) {
            (Work::Action(action), Step::Whole) => action.command(),
            (Work::Upload { src, dst }, Step::Whole) => {
                Command::Upload { src: src.host(), dst: *dst, bytes: src.len() }
            }
            (Work::Download { src, dst }, Step::Whole) => {
                Command::Download { src: *src, dst: dst.host(), bytes: dst.len() }
            }
            (Work::Timestamp(timestamp), Step::Whole) => Command::Timestamp(timestamp),
            (Work::Replay(plan), Step::Node(node)) => plan.nodes[node as usize].action.command(),
            (Work::Replay(plan), Step::Part(part)) => {
                plan.parts[part].native.as_ref().map_or(Command::Marker, Command::Replay)
            }
            _ => Command::Marker,
        };
        let Self { point, wanted, must_succeed, in_flight, .. } = *self;
        Submission { point, waits: &self.waits, command, wanted, must_succeed, in_flight }
    }

    /// Where the operation's cursor is once this step is dealt with.
    fn end(&self, cursor: u32) -> u32 {
        match (&self.work, self.step) {
            (Work::Replay(plan), Step::Part(part)) => plan.parts[part].nodes.end,
            (_, Step::Marker) => cursor,
            _ => cursor + 1,
        }
    }
}

impl State {
    pub(super) fn start_job(&mut self, id: OpId, step: Step) -> Job {
        let wait = |at: Point| Wait {
            queue: self.lanes[at.lane as usize].queue().clone(),
            point: at.point,
        };
        let mut waits = SmallVec::new();
        self.waits(id).for_each(|at| waits.push(wait(at)));

        let stride = self.stride();
        let lane = &mut self.lanes[self.ops[id].at.lane as usize];
        let previous =
            lane.unwanted.and_then(|index| lane.op(index)).filter(|previous| *previous != id);
        let want_previous = previous.is_some_and(|previous| {
            let flags = self.ops[previous].flags;
            lane.reached < lane.accepted && (lane.want_last || flags.handle || flags.wanted)
        });
        (lane.submitting, lane.notified) = (true, false);

        let op = &mut self.ops[id];
        if op.state == LaunchState::Queued {
            op.state = LaunchState::Running;
        }
        let mut job = Job {
            op: id,
            lane: op.at.lane,
            step,
            must_succeed: match &op.work {
                // Only a refusal that comes at once keeps the guarded nodes after it from running.
                Work::Replay(plan) => plan.guarded,
                _ => op.is_sure(),
            },
            in_flight: lane.ops.len(),
            work: std::mem::take(&mut op.work),
            queue: lane.queue().clone(),
            point: lane.accepted + 1,
            waits,
            wanted: false,
            want_previous,
        };
        // The driver may report the point before `submit` has returned.
        let end = job.end(op.cursor);
        lane.sent.push_back(Sent { op: id, node: op.cursor, end });
        // Only launches gain from having nothing between them. Other work is often another
        // stream's input, which shouldn't have to wait for whatever follows it.
        let is_last = end >= job.work.steps();
        let is_launch = matches!(job.work, Work::Action(Action::Launch { .. }) | Work::Replay(_));
        job.wanted =
            job.point.is_multiple_of(stride) || (is_last && (op.flags.wanted || !is_launch));
        job
    }

    pub(super) fn finish_job(
        &mut self,
        job: &mut Job,
        outcome: driver::Result<Submitted>,
        effects: &mut Effects,
    ) {
        self.prefetch(job.lane);
        if let Err(lost @ driver::Error::Lost(_)) = &outcome {
            self.lose(&Error::driver(lost.clone()), effects);
        }
        if self.lost.is_some() {
            return abandon(std::mem::take(&mut job.work));
        }
        let (stride, window) = (self.stride(), self.window);
        let op = &mut self.ops[job.op];
        let (lane_id, end) = (job.lane, job.end(op.cursor));
        let lane = &mut self.lanes[lane_id as usize];
        std::mem::swap(&mut op.work, &mut job.work);
        lane.submitting = false;
        match outcome {
            Ok(Submitted::Accepted) => {
                lane.accepted = job.point;
                (lane.unwanted, lane.want_last) = ((!job.wanted).then_some(op.at.index), false);
                (op.cursor, op.flags.waited) = (end, true);
                op.flags.sure = op.is_sure();
                let half_full = 2 * (lane.accepted - lane.reached) > window;
                if op.cursor == op.work.steps() {
                    if self.any_stale && !matches!(job.step, Step::Marker) {
                        self.clear_stale(job.op);
                    }
                    self.pass(job.op, effects);
                }
                // Hearing of an earlier point now keeps the window from ever closing on a fast device.
                if half_full && job.point.is_multiple_of(stride) {
                    self.watch(Point { lane: lane_id, point: job.point - stride }, effects);
                }
                // Operations that retire on the thread that made them stay in its cache.
                self.collect(lane_id, effects);
            }
            Ok(Submitted::Busy) => {
                lane.sent.pop_back();
                lane.busy = !lane.notified;
            }
            Err(_) if matches!(job.step, Step::Marker) => {
                lane.sent.pop_back();
                op.flags.waits_on_host = true;
            }
            Err(error) if op.flags.is_birth => {
                lane.sent.pop_back();
                self.note_stale(job.op, Error::driver(error));
            }
            Err(error) => {
                lane.sent.pop_back();
                let nodes = std::mem::replace(&mut op.cursor, end)..end;
                op.trouble().failures.push((nodes, Cause::Error(error)));
                op.starve();
            }
        }
        self.touch(lane_id);
    }
}
