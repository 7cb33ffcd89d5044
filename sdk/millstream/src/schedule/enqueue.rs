//! Giving an operation its place and its hazards, in one step.

use rustc_hash::FxHashMap;

use super::effects::Effects;
use super::hazards::{Finding, Health};
use super::marks::Mark;
use super::state::State;
use super::{Access, LaneId, OpId, Position, Request, Role, Work};
use crate::sync::prefetch;
use crate::{Error, ErrorKind, LaunchState};

impl State {
    /// Adds an operation, which a handle holds. If it is refused, it has failed already. `inside`
    /// is the host future that the caller is a part of.
    pub(super) fn enqueue(
        &mut self,
        lane_id: LaneId,
        request: &mut Request,
        accesses: &[Access],
        inside: Option<Position>,
        effects: &mut Effects,
    ) -> OpId {
        self.prefetch(lane_id);
        accesses.iter().for_each(|access| prefetch(&self.memories[access.memory as usize]));
        let id = self.ops.take();
        let refusal = self.refusal(lane_id, request, accesses, inside);
        let (op, lane) = (&mut self.ops[id], &mut self.lanes[lane_id as usize]);
        lane.users += 1;
        op.at = Position { lane: lane_id, index: lane.tail() + 1 };
        op.sequence = self.sequence;
        self.sequence += u64::from(request.work.steps().max(1));
        (op.role, op.state) = (request.role, LaunchState::Queued);
        (op.flags.handle, op.flags.committed) = (true, request.committed);
        op.flags.replay = matches!(request.work, Work::Replay(_));
        op.host_bytes = request.work.host_bytes();
        op.links = request.links.take();
        op.flags.is_outside = op.links.is_some() || matches!(request.work, Work::Host(_));
        self.outside += usize::from(op.flags.is_outside);
        op.probe = std::mem::take(&mut request.probe);
        std::mem::swap(&mut op.work, &mut request.work);
        self.stats.in_flight += u64::from(op.role.is_reported());
        if op.role.is_limited() {
            lane.load += 1;
            lane.host_bytes += op.host_bytes;
        }

        if let Some(error) = refusal {
            let mark = Mark::new(op.sequence, &error);
            self.mark(accesses, &mark);
            self.finish(id, Some(error), effects);
            return id;
        }
        op.flags.queued = true;
        op.accesses.extend_from_slice(accesses);
        request.after.inspect(|event| op.wait_for(*event));
        lane.ops.push_back(id);
        accesses.iter().for_each(|access| self.enter(id, *access));
        self.touch(lane_id);
        id
    }

    /// Marks what refused work would have written.
    pub(super) fn mark(&mut self, accesses: &[Access], mark: &Mark) {
        for access in accesses.iter().filter(|access| access.mode.writes()) {
            self.memories[access.memory as usize].mark(access.range(), mark);
        }
    }

    fn refusal(
        &mut self,
        id: LaneId,
        request: &mut Request,
        accesses: &[Access],
        inside: Option<Position>,
    ) -> Option<Error> {
        if let Some(error) = self.lost.clone().or(request.refusal.take()) {
            return Some(error);
        }
        if request.role != Role::Internal
            && inside.is_some_and(|host| self.is_behind(host, id, accesses))
        {
            return Some(Error::invalid(
                "a spawned future can't enqueue work that would wait for that future to end",
            ));
        }
        let lane = &self.lanes[id as usize];
        (request.role.is_limited() && !lane.has_room(request.work.host_bytes() > 0)).then(|| {
            let message = format!(
                "the stream is full: it holds {} operations, {} cancelled ones and {} host bytes, \
                 and its limits are {} operations and {} host bytes",
                lane.load,
                lane.cancelled,
                lane.host_bytes,
                lane.limits.operations,
                lane.limits.host_bytes,
            );
            Error::new(ErrorKind::QueueFull, message)
        })
    }

    /// Whether new work would wait for the operation at `host`, however indirectly.
    #[cold]
    fn is_behind(&mut self, host: Position, lane: LaneId, accesses: &[Access]) -> bool {
        let mut todo = vec![Position { lane, index: self.lanes[lane as usize].tail() }];
        for access in accesses {
            todo.extend(self.memories[access.memory as usize].conflicts(*access));
        }
        let mut seen = FxHashMap::default();
        while let Some(at) = todo.pop() {
            if at.lane == host.lane && at.index >= host.index {
                return true;
            }
            // What has passed waits for nothing that is still on the host.
            let lane = &self.lanes[at.lane as usize];
            let cleared = if lane.cleared.0 == host { lane.cleared.1 } else { 0 };
            let seen = seen.entry(at.lane).or_insert(lane.passed.max(cleared));
            let ops = (*seen + 1..=at.index).filter_map(|index| lane.op(index));
            todo.extend(ops.flat_map(|op| &self.ops[op].after));
            *seen = at.index.max(*seen);
        }
        // Otherwise a future that fills a queue would walk all of it for each operation.
        seen.into_iter().for_each(|(lane, index)| self.lane(lane).cleared = (host, index));
        false
    }

    fn enter(&mut self, id: OpId, access: Access) {
        let ops = &mut self.ops;
        let (at, guarded) = (ops[id].at, ops[id].work.is_guarded());
        self.memories[access.memory as usize].enter((id, at), access, |finding| match finding {
            Finding::Conflict(other) => ops[id].wait_for(other),
            Finding::Input(_, Health::Good) => {}
            Finding::Input(part, Health::Marked(mark)) => {
                ops[id].trouble().inputs.push((part, mark.clone()));
                ops[id].starve();
            }
            Finding::Input(part, &Health::Pending(source)) => {
                let by_range = ops[id].flags.replay || ops[source].flags.replay;
                let source = &mut ops[source];
                if by_range || source.readers.last().is_none_or(|(reader, _)| *reader != id) {
                    source.readers.push((id, part));
                }
                let (source, doomed) = (source.at, source.flags.doomed);
                if doomed {
                    ops[id].starve();
                }
                if guarded && ops[id].sources.last() != Some(&source) {
                    ops[id].sources.push(source);
                }
            }
        });
    }
}
