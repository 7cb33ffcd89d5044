//! The commands that one call gives to a driver's queue, outside the scheduler's lock.

use std::ops::Range;
use std::sync::Arc;

use millstream_driver::{
    self as driver, Cause, Command, Queue, Refusal, Refused, Submission, Wait,
};
use smallvec::SmallVec;

use super::effects::Effects;
use super::op::OpId;
use super::poison::Poison;
use super::state::{State, abandon};
use super::stream::{Fence, InFlight, Submitter};
use super::{Action, StreamId, Work, submitter};
use crate::{Error, LaunchState};

/// The most commands in a batch. The first one's future can't poll until all are accepted.
const LONGEST: usize = 16;

/// Which of an operation's commands to submit.
#[derive(Clone, Copy, Debug)]
pub(super) enum CommandKind {
    /// One that only carries its waits.
    Marker,
    /// Its only one.
    Whole,
    /// This node of a replay.
    Node(u32),
    /// The driver's graph for this part of a replay.
    Part(usize),
}

/// One command of a batch.
struct Item {
    op: OpId,
    step: CommandKind,
    /// On loan from the operation.
    work: Box<Work>,
    previous_is_awaited: bool,
}

/// A stream keeps its batch between submissions, so that making one allocates nothing.
pub(super) struct Batch {
    stream: StreamId,
    queue: Arc<dyn Queue>,
    /// The timeline value and the waits of the first command. The others have no waits.
    first_value: u64,
    waits: Vec<Wait>,
    items: Vec<Item>,
}

impl Item {
    #[inline]
    fn command(&self) -> Command<'_> {
        match (&*self.work, self.step) {
            (Work::Action(action), CommandKind::Whole) => action.command(),
            (Work::Upload { src, dst }, CommandKind::Whole) => {
                Command::Upload { src: src.host(), dst: *dst, bytes: src.len() }
            }
            (Work::Download { src, dst }, CommandKind::Whole) => {
                Command::Download { src: *src, dst: dst.host(), bytes: dst.len() }
            }
            (Work::Timestamp(timestamp), CommandKind::Whole) => Command::Timestamp(timestamp),
            (Work::Replay(plan), CommandKind::Node(node)) => {
                match plan.nodes[node as usize].action {
                    Action::ReadFlag { flag } => {
                        let address = plan.loops[&(node + 1)].flag.as_ptr().expose_provenance();
                        let dst = driver::Host { address, pinned: false };
                        Command::Download { src: flag, dst, bytes: size_of::<u32>() as u64 }
                    }
                    ref action => action.command(),
                }
            }
            (Work::Replay(plan), CommandKind::Part(part)) => {
                plan.parts[part].native.as_ref().map_or(Command::Marker, Command::Replay)
            }
            _ => Command::Marker,
        }
    }

    /// Only launches gain from having no fence between them. Other work is often another stream's
    /// input, which shouldn't have to wait for whatever follows it.
    fn is_always_awaited(&self) -> bool {
        !matches!(*self.work, Work::Action(Action::Launch { .. }) | Work::Replay(_))
    }

    /// The steps that the command runs, if the operation's cursor is at `cursor`.
    fn steps(&self, cursor: u32) -> Range<u32> {
        match (&*self.work, self.step) {
            (Work::Replay(plan), CommandKind::Part(part)) => plan.parts[part].nodes.clone(),
            (_, CommandKind::Marker) => cursor..cursor,
            _ => cursor..cursor + 1,
        }
    }
}

impl Batch {
    pub(super) fn submit(&self) -> Result<(), Refused> {
        let submission = |place: usize| Submission {
            value: self.first_value + place as u64,
            waits: if place == 0 { &self.waits } else { &[] },
            command: self.items[place].command(),
            previous_is_awaited: self.items[place].previous_is_awaited,
        };
        let submissions: &[_] = match self.items.len() {
            1 => &[submission(0)],
            count => &SmallVec::<[_; LONGEST]>::from_iter((0..count).map(submission)),
        };
        // SAFETY: the stream checked each command against its buffers. An operation's accesses keep
        // device memory alive, and its work keeps host memory alive, until it retires, which is after
        // its value is reported. Its conflicts are earlier on this stream or are in `waits`.
        unsafe { self.queue.submit(submissions) }
    }
}

impl State {
    /// Makes a batch of a stream's next command, and of the operations behind it that need no checks.
    pub(super) fn start_batch(
        &mut self,
        first: OpId,
        step: CommandKind,
        effects: &mut Effects,
    ) -> Box<Batch> {
        let op = &self.ops[first];
        debug_assert!(
            !op.work.needs_valid_inputs() || op.flags.will_fail || op.fallible_writers.is_empty(),
            "S5: no writer of the inputs can still fail"
        );
        let (id, is_whole) = (op.at.stream, matches!(step, CommandKind::Whole));
        let stream = &mut self.streams[id];
        debug_assert!(!stream.is_submitting, "S3: one batch at a time");
        debug_assert!(!stream.has_thread() || effects.submits_for == Some(id), "S8");
        (stream.is_submitting, stream.was_notified) = (true, false);
        let mut batch = stream.spare_batch.take().unwrap_or_else(|| {
            let (queue, waits, items) = (stream.queue().clone(), Vec::with_capacity(2), Vec::new());
            Box::new(Batch { stream: id, queue, first_value: 0, waits, items })
        });
        batch.first_value = stream.accepted + 1;
        let is_awaited = stream.last_value_is_awaited;
        for fence in self.waits(first) {
            let queue = self.streams[fence.stream].queue().clone();
            batch.waits.push(Wait { queue, value: fence.value });
        }

        self.lend(first, step, is_awaited, &mut batch);
        while is_whole && let Some((op, is_awaited)) = self.follower(&batch) {
            self.lend(op, CommandKind::Whole, is_awaited, &mut batch);
        }
        if !is_whole {
            effects.spend();
        }
        batch
    }

    /// The operation behind a batch, if that can join it, and whether the value before it is awaited.
    #[inline]
    fn follower(&self, batch: &Batch) -> Option<(OpId, bool)> {
        let (stream, count) = (&self.streams[batch.stream], batch.items.len());
        let id = stream.unsubmitted(count)?.op?;
        let has_room = count < LONGEST && (stream.in_flight.len() as u64) < self.window;
        let is_awaited =
            stream.unsubmitted(count - 1)?.is_awaited || batch.items.last()?.is_always_awaited();
        (has_room && self.needs_only_its_turn(id) && !self.is_cancellable(id))
            .then_some((id, is_awaited))
    }

    /// Whether an operation is one command that is loaded, has good inputs and waits for no other stream.
    #[inline]
    pub(super) fn needs_only_its_turn(&self, id: OpId) -> bool {
        let op = &self.ops[id];
        let stream = &self.streams[op.at.stream];
        let is_loaded =
            |action: &Action| action.program().is_none_or(|it| it.get().is_some_and(Result::is_ok));
        op.work.action().is_some_and(|action| !action.needs_valid_inputs() && is_loaded(action))
            && op.dependencies.is_empty()
            && op.links.is_none()
            && !(op.flags.will_fail || op.flags.waits_on_host)
            && stream.last_failing <= stream.retired()
            && self.is_clean(op)
    }

    /// Moves an operation's work into a batch.
    fn lend(&mut self, id: OpId, step: CommandKind, previous_is_awaited: bool, batch: &mut Batch) {
        let (stream, stride) = (&self.streams[batch.stream], self.stride());
        let previous = batch.first_value - 1 + batch.items.len() as u64;
        let has_handle = |last: &InFlight| last.op != id && self.ops[last.op].flags.has_handle;
        // A time limit runs from the end of the command before, and an abort spares what has ended.
        // A launch that may never end is stopped if the work before it turns out to have failed.
        let may_not_end = matches!(step, CommandKind::Whole | CommandKind::Node(_))
            && self.ops[id].work.action_at(self.ops[id].cursor).is_some_and(Action::may_not_end);
        let previous_is_awaited = previous_is_awaited
            || may_not_end
            || previous & (stride - 1) == 0
            || stream.settings.time_limit.is_some()
            || stream.settings.abort_on_drop
            || stream.in_flight.back().is_some_and(has_handle);
        let op = &mut self.ops[id];
        if op.state == LaunchState::Queued {
            op.state = LaunchState::Running;
        }
        let item = Item { op: id, step, work: op.work.lend(), previous_is_awaited };
        // The driver may report the value before `submit` has returned.
        let in_flight = &mut self.streams[batch.stream].in_flight;
        in_flight.push_back(InFlight { op: id, steps: item.steps(op.cursor) });
        debug_assert!(in_flight.len() as u64 <= self.window, "S3: at most a window is unreported");
        batch.items.push(item);
    }

    /// Takes a batch back from the driver.
    pub(super) fn finish_batch(
        &mut self,
        mut batch: Box<Batch>,
        outcome: Result<(), Refused>,
        effects: &mut Effects,
    ) {
        if let Err(Refused { refusal: Refusal::Failed(lost @ driver::Error::Lost(_)), .. }) =
            &outcome
        {
            self.lose(&Error::driver(lost.clone()), effects);
        }
        if self.lost.is_some() {
            return batch.items.into_iter().for_each(|item| abandon(*item.work, effects));
        }
        let (id, count) = (batch.stream, batch.items.len());
        let (accepted, mut refusal) =
            outcome.map_or_else(|it| (it.accepted, Some(it.refusal)), |()| (count, None));
        let stream = &mut self.streams[id];
        stream.in_flight.truncate(stream.in_flight.len() - (count - accepted));
        stream.is_submitting = false;
        for (place, item) in batch.items.drain(..).enumerate() {
            let (steps, is_awaited) =
                (item.steps(self.ops[item.op].cursor), item.is_always_awaited());
            self.ops[item.op].work.take_back(item.work);
            if place < accepted {
                self.streams[id].last_value_is_awaited = is_awaited;
                self.accept(item.op, steps, effects);
            } else if let Some(refusal) = refusal.take() {
                self.refuse(item.op, steps, refusal);
            }
            // What could not be done while the batch had the work.
            if self.ops[item.op].failure_state.is_some() {
                self.carry_out_stop(item.op, effects);
                self.stop_skipped_nodes(item.op, effects);
            }
        }
        if let Submitter::Callers { count, .. } = &mut self.streams[id].submitter {
            *count += accepted;
            if *count >= submitter::RUN {
                self.consider_submitter(id, effects);
            }
        }
        batch.waits.clear();
        self.streams[id].spare_batch = Some(batch);
        self.collect(id, effects);
        self.wake(id);
    }

    /// Notes that the driver has accepted the command for some steps of an operation.
    fn accept(&mut self, id: OpId, steps: Range<u32>, effects: &mut Effects) {
        let (stride, op) = (self.stride(), &mut self.ops[id]);
        let (stream_id, stream) = (op.at.stream, &mut self.streams[op.at.stream]);
        stream.accepted += 1;
        (op.cursor, op.flags.has_sent_waits, op.flags.waits_on_host) = (steps.end, true, false);
        let (value, unreported) =
            (stream.accepted, stream.accepted.saturating_sub(stream.signalled));
        if op.flags.is_timed {
            self.watchdog.follow(stream_id, stream, op.started);
        }
        if op.cursor == op.work.steps() && !steps.is_empty() {
            for access in op.accesses.iter().filter(|access| access.mode.writes()) {
                let uninitialised = &mut self.memories[access.memory].uninitialised;
                if !uninitialised.is_empty() {
                    uninitialised.remove(access.range());
                }
            }
            self.mark_submitted(id, effects);
        }
        // Hearing of an earlier value now keeps the window from ever closing on a fast device.
        if 2 * unreported > self.window && value.is_multiple_of(stride) {
            self.subscribe(Fence { stream: stream_id, value: value - stride }, effects);
        }
    }

    /// Notes that the driver has refused the command for some steps of an operation.
    fn refuse(&mut self, id: OpId, steps: Range<u32>, refusal: Refusal) {
        let op = &mut self.ops[id];
        match refusal {
            Refusal::Busy => {
                let stream = &mut self.streams[op.at.stream];
                stream.is_busy = !stream.was_notified;
            }
            Refusal::TooEarly => op.flags.waits_on_host = true,
            // The host does the waiting that the marker would have done.
            Refusal::Failed(_) if steps.is_empty() => op.flags.waits_on_host = true,
            Refusal::Failed(error) if op.flags.initialises => {
                op.fail(Error::driver(error));
                for (access, error) in op.accesses.iter().zip(op.error.iter().cycle()) {
                    let poison = Poison::new(op.sequence, error);
                    self.memories[access.memory].uninitialised.insert(access.range(), poison);
                }
            }
            Refusal::Failed(error) => {
                op.cursor = steps.end;
                // A later node that needs valid inputs must not run on what this one didn't make.
                if op.work.needs_valid_inputs() && op.cursor < op.work.steps() {
                    op.fail(Error::driver(error.clone()));
                }
                op.failure_state().failures.push((steps, Cause::Error(error)));
                op.flags.will_fail |= op.cursor == op.work.steps();
            }
        }
    }
}
