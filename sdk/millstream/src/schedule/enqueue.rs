//! Giving an operation its place and its dependencies, in one step.

use std::sync::Arc;

use super::effects::Effects;
use super::op::OpId;
use super::state::State;
use super::{Access, Handle, Position, Request, Role, Scheduler, StreamId, Work};
use crate::collective::Turn;
use crate::hazards::Use;
use crate::{Error, ErrorKind, LaunchState, Result};

impl Scheduler {
    /// Adds an operation to a stream, and submits it if it can go at once.
    pub(crate) fn enqueue(
        self: &Arc<Self>,
        stream: StreamId,
        request: &mut Request,
        accesses: &[Access],
    ) -> Handle {
        let (health, inside) = self.prepare(request);
        let enqueue = |state: &mut State, effects: &mut Effects| {
            state.take_health(health, effects);
            state.enqueue(self, stream, request, accesses, inside, effects)
        };
        self.update_then(enqueue, |state, id, effects| Handle::new(self, state, id, effects))
    }

    /// Enqueues the work that gives a new buffer its first contents, which has no handle.
    ///
    /// # Errors
    ///
    /// It is refused.
    pub(crate) fn initialise(
        self: &Arc<Self>,
        stream: StreamId,
        request: &mut Request,
        accesses: &[Access],
    ) -> Result<()> {
        let (health, inside) = self.prepare(request);
        self.update(|state, effects| {
            state.take_health(health, effects);
            let id = state.enqueue(self, stream, request, accesses, inside, effects);
            if state.ops[id].state.is_final() {
                return state.take_outcome(id, effects).error.map_or(Ok(()), Err);
            }
            state.ops[id].flags.initialises = true;
            state.detach(id, effects);
            Ok(())
        })
    }

    /// Poisons this device's outputs of work that another device refused.
    pub(crate) fn poison(&self, accesses: &[Access], error: &Error) {
        let mut state = self.state.lock();
        let sequence = state.sequence;
        state.sequence += 1;
        state.poison_unordered(accesses, sequence, error);
    }

    /// Does the part of enqueueing that must not be under the lock. Gives the driver's health, and
    /// the host future that the caller is a part of.
    #[inline]
    fn prepare(&self, request: &mut Request) -> (millstream_driver::Result<()>, Option<Position>) {
        if request.role.is_reported() {
            request.probe = self.telemetry.operation(&request.work);
        }
        (self.driver.health(), self.inside())
    }
}

impl State {
    /// Adds an operation, which a handle holds. If it is refused, it has failed already.
    fn enqueue(
        &mut self,
        scheduler: &Arc<Scheduler>,
        stream_id: StreamId,
        request: &mut Request,
        accesses: &[Access],
        inside: Option<Position>,
        effects: &mut Effects,
    ) -> OpId {
        let settings = self.streams[stream_id].settings;
        let is_timed = settings.time_limit.is_some() && request.work.runs_kernels();
        let refusal = (self.refusal(stream_id, request, accesses, inside))
            .or_else(|| is_timed.then(|| self.watchdog.start(scheduler).err())?);

        let id = self.ops.take();
        let (op, stream) = (&mut self.ops[id], &mut self.streams[stream_id]);
        stream.holders += 1;
        op.at = Position { stream: stream_id, index: stream.tail + 1 };
        op.sequence = self.sequence;
        self.sequence += request.work.operations() as u64;
        (op.role, op.state) = (request.role, LaunchState::Queued);
        (op.flags.has_handle, op.flags.is_committed) = (true, request.committed);
        op.flags.is_timed = is_timed;
        op.flags.is_infallible =
            !is_timed && !settings.abort_on_drop && request.work.is_infallible();
        op.host_bytes = request.work.host_bytes();
        op.links = request.links.take();
        // Under this lock, a rank's turns are in the same order as its device's operations.
        op.links.iter_mut().flat_map(|links| &mut links.turns).for_each(Turn::enqueue);
        op.flags.is_external = op.links.is_some() || matches!(request.work, Work::Host(_));
        self.external += usize::from(op.flags.is_external);
        op.probe = std::mem::take(&mut request.probe);
        debug_assert!(matches!(*op.work, Work::Nothing), "S6: a free slot has no work");
        // An assignment would copy the work once more, to have it in hand while the old one is dropped.
        std::mem::forget(std::mem::replace(&mut *op.work, std::mem::take(&mut request.work)));
        self.stats.in_flight += u64::from(op.role.is_reported());
        if op.role.is_limited() {
            stream.load += 1;
            stream.host_bytes += op.host_bytes;
        }

        if let Some(error) = refusal {
            let sequence = op.sequence;
            self.poison_unordered(accesses, sequence, &error);
            self.finish(id, Some(error), effects);
            return id;
        }
        op.flags.in_stream = true;
        op.accesses.extend_from_slice(accesses);
        op.dependencies.extend(request.after.filter(|event| event.stream != stream_id));
        stream.push(id);
        // An operation's own accesses may overlap, and must not hide each other's conflicts.
        accesses.iter().for_each(|access| self.find_dependencies(id, *access));
        accesses.iter().for_each(|access| self.add_access(id, *access));
        let op = &mut self.ops[id];
        if op.dependencies.len() > 1 {
            op.dependencies.sort_unstable_by(|a, b| b.cmp(a));
            op.dependencies.dedup_by_key(|at| at.stream);
        }
        let is_unbounded = |at: &Position| self.streams[at.stream].is_unbounded();
        if op.work.runs_kernels()
            || op.flags.is_external
            || op.dependencies.iter().any(is_unbounded)
        {
            self.streams[stream_id].last_unbounded = op.at.index;
        }
        self.wake_to_submit(stream_id);
        id
    }

    fn refusal(
        &mut self,
        id: StreamId,
        request: &mut Request,
        accesses: &[Access],
        inside: Option<Position>,
    ) -> Option<Error> {
        if let Some(error) = self.lost.clone().or(request.refusal.take()) {
            return Some(error);
        }
        if request.role != Role::Internal
            && inside.is_some_and(|host| self.would_wait_for(host, id, accesses))
        {
            return Some(Error::invalid(
                "a spawned future can't enqueue work that would wait for that future to end",
            ));
        }
        let stream = &self.streams[id];
        (request.role.is_limited() && !stream.has_room(request.work.host_bytes() > 0)).then(|| {
            let message = format!(
                "the stream is full: it holds {} operations, {} cancelled ones and {} host bytes, \
                 and its limits are {} operations and {} host bytes",
                stream.load,
                stream.cancelled,
                stream.host_bytes,
                stream.settings.max_operations,
                stream.settings.max_host_bytes,
            );
            Error::new(ErrorKind::QueueFull, message)
        })
    }

    /// Finds the earlier work that one access of a new operation must wait for.
    fn find_dependencies(&mut self, id: OpId, access: Access) {
        let (op, memory) = (&mut self.ops[id], &self.memories[access.memory]);
        if memory.uses == 0 {
            return;
        }
        if memory.only_stream != Some(op.at.stream) {
            for (stream, index) in memory.hazards.conflicts(access.range(), access.mode.writes()) {
                let at = Position { stream, index };
                if stream != op.at.stream && !self.streams.has_retired(at) {
                    self.streams[stream].await_index(index);
                    op.dependencies.push(at);
                }
            }
        }
        if access.mode.reads() && matches!(&*op.work, Work::Replay(plan) if plan.may_not_end) {
            // A loop is stopped if a writer of its inputs fails, so the host must hear of all before it.
            let mut writers = memory.hazards.conflicts(access.range(), false);
            if writers.any(|(stream, index)| index > self.streams[stream].retired()) {
                self.streams[op.at.stream].await_index(op.at.index - 1);
            }
        }
        if access.mode.reads() && op.work.needs_valid_inputs() {
            for (stream, last, index) in memory.hazards.writers(access.range()) {
                let writer = &mut self.streams[stream];
                // The operation waits on the host for the writers up to `index`.
                if last > index {
                    writer.last_relied_on = writer.last_relied_on.max(last);
                }
                if index > writer.retired() {
                    op.fallible_writers.push(Position { stream, index });
                }
            }
        }
    }

    /// Records one access of a new operation, for later work to wait for.
    fn add_access(&mut self, id: OpId, access: Access) {
        let (op, memory) = (&self.ops[id], &mut self.memories[access.memory]);
        let Position { stream, index } = op.at;
        let is_only = memory.uses == 0 || memory.only_stream == Some(stream);
        memory.only_stream = is_only.then_some(stream);
        memory.uses += 1;
        memory.last_user = op.sequence;
        let (range, writes) = (access.range(), access.mode.writes());
        let new =
            Use { sequence: stream, index, range, writes, is_fallible: !op.flags.is_infallible };
        memory.hazards.add(&new, self.streams[stream].retired());
        if !memory.unordered_poison.is_empty() {
            self.inherit_poison(id, access);
        }
    }
}
