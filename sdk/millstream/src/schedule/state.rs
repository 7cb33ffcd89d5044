//! All that the scheduler's lock guards.

use std::collections::BTreeSet;
use std::sync::Arc;

use millstream_driver::{self as driver, Failure, Priority, Queue};
use slab::Slab;
use smallvec::SmallVec;

use super::effects::{Effect, Effects};
use super::hazards::Hazards;
use super::lane::{Lane, Point};
use super::op::{Op, Ops};
use super::successes::Successes;
use super::{LaneId, MemoryId, OpId, Position, Work};
use crate::memory::Pool;
use crate::sync::prefetch;
use crate::{Error, Stats};

/// Nothing here blocks or calls a user's code. A driver is called only to read its progress, or to
/// have it write a command down.
///
/// Each cache line that a launch writes has to come from the core that launched last, while the
/// lock is held. So those fields lie together, first, and off the line of the lock itself.
#[repr(C, align(128))]
pub(super) struct State {
    /// The lanes where something may have become possible.
    pub(super) dirty: SmallVec<[LaneId; 4]>,
    /// The next operation's sequence number.
    pub(super) sequence: u64,
    /// The operations that are [outside](super::op::Flags::is_outside) and have not ended.
    pub(super) outside: usize,
    /// Room for a queue's report.
    pub(super) failures: Vec<Failure>,
    pub(super) stats: Stats,
    pub(super) ops: Ops,

    pub(super) lanes: Vec<Lane>,
    pub(super) memories: Slab<Hazards>,
    /// The memories that only work still holds, by size.
    pub(super) orphans: BTreeSet<(u64, MemoryId)>,
    /// Whether a buffer has ever failed to get its first contents.
    pub(super) any_stale: bool,
    pub(super) pool: Arc<Pool>,
    pub(super) successes: Successes,
    /// The most unreported commands on a queue.
    pub(super) window: u64,
    /// The lanes that wait for a compiler or another device.
    pub(super) rechecked: Vec<LaneId>,
    /// The lanes with no users, by priority.
    spare: [Vec<LaneId>; 3],

    pub(super) lost: Option<Error>,
    /// No stream can be made any more.
    closed: bool,
}

impl State {
    pub(super) fn new(pool: Arc<Pool>, window: u32) -> Self {
        Self {
            ops: Ops::default(),
            lanes: Vec::new(),
            memories: Slab::new(),
            orphans: BTreeSet::new(),
            any_stale: false,
            outside: 0,
            pool,
            successes: Successes::default(),
            window: window.max(1).into(),
            sequence: 0,
            stats: Stats::default(),
            dirty: SmallVec::new(),
            rechecked: Vec::new(),
            spare: Default::default(),
            failures: Vec::new(),
            lost: None,
            closed: false,
        }
    }

    pub(super) fn lane(&mut self, id: LaneId) -> &mut Lane {
        &mut self.lanes[id as usize]
    }

    /// Asks for the cache lines that any work on a lane writes.
    #[inline]
    pub(super) fn prefetch(&self, id: LaneId) {
        prefetch(&self.lanes[id as usize]);
        prefetch(&self.dirty);
        prefetch(&self.stats);
    }

    /// The operation at a position, unless it has retired.
    pub(super) fn op_at(&mut self, at: Position) -> Option<&mut Op> {
        self.lanes[at.lane as usize].op(at.index).map(|id| &mut self.ops[id])
    }

    pub(super) fn touch(&mut self, id: LaneId) {
        if !std::mem::replace(&mut self.lane(id).dirty, true) {
            self.dirty.push(id);
        }
    }

    /// Has `lane` looked at again when the operation at `at` passes or retires. Returns the point
    /// at which that is over, which means something only if it has passed.
    pub(super) fn block(&mut self, lane: LaneId, at: Position) -> Option<Point> {
        let op = self.op_at(at)?;
        if op.blocked.last() != Some(&lane) && !op.blocked.contains(&lane) {
            op.blocked.push(lane);
        }
        Some(Point { lane: at.lane, point: op.point })
    }

    /// [Blocks](Self::block) an operation's lane on the first that it waits for and that has not
    /// retired, if there is one.
    #[inline]
    pub(super) fn block_until_retired(&mut self, id: OpId) -> Option<Point> {
        let Op { at, after, .. } = &self.ops[id];
        let other = after.iter().find(|at| self.lanes[at.lane as usize].retired < at.index)?;
        self.block(at.lane, *other)
    }

    pub(super) fn unblock(&mut self, id: OpId) {
        while let Some(lane) = self.ops[id].blocked.pop() {
            self.touch(lane);
        }
    }

    /// Asks to hear promptly when a point is reached.
    pub(super) fn watch(&mut self, at: Point, effects: &mut Effects) {
        let lane = self.lane(at.lane);
        if at.point > lane.reached && at.point != lane.watched {
            lane.watched = at.point;
            effects.watches.push((lane.queue().clone(), at));
        }
    }

    /// A lane with one user, which has no queue yet if it is new.
    pub(super) fn take_lane(&mut self, priority: Priority) -> LaneId {
        let id = self.spare[priority as usize].pop().unwrap_or_else(|| {
            self.lanes.push(Lane::default());
            (self.lanes.len() - 1) as LaneId
        });
        (self.lane(id).priority, self.lane(id).users) = (priority, 1);
        id
    }

    pub(super) fn leave_lane(&mut self, id: LaneId, effects: &mut Effects) {
        let lane = &mut self.lanes[id as usize];
        lane.users -= 1;
        if lane.users == 0 {
            effects.discard(lane.take_unreported());
            if self.closed {
                effects.discard(lane.queue.take());
            } else {
                self.spare[lane.priority as usize].push(id);
            }
        }
    }

    /// Lets go of each queue once it is idle. Their observers are what keeps the scheduler alive.
    pub(super) fn close(&mut self, effects: &mut Effects) {
        self.closed = true;
        for id in std::mem::take(&mut self.spare).into_iter().flatten() {
            effects.discard(self.lane(id).queue.take());
        }
    }

    /// The slots and the unused queues, to drop outside the lock, if no operation has a slot.
    pub(super) fn shed(&mut self) -> Option<(Ops, Vec<Arc<dyn Queue>>)> {
        let (slots, mut queues) = (self.ops.shed()?, Vec::new());
        for lane in &mut self.lanes {
            lane.ops.shrink_to_fit();
            lane.sent.shrink_to_fit();
            (lane.stall, lane.blocker) = (None, None);
            if lane.users == 0 {
                queues.extend(lane.queue.take());
                (lane.accepted, lane.reached, lane.watched) = (0, 0, 0);
            }
        }
        Some((slots, queues))
    }

    /// Frees an operation's slot if neither its lane nor a handle has it.
    pub(super) fn free_op(&mut self, id: OpId, effects: &mut Effects) {
        let op = &mut self.ops[id];
        if !op.flags.queued && !op.flags.handle {
            effects.discard(op.error.take());
            effects.discard(op.output.take());
            let lane = op.at.lane;
            self.ops.give_back(id);
            self.leave_lane(lane, effects);
        }
    }

    /// Has a full lane's work go ahead, and asks to hear promptly when some of it is over.
    pub(super) fn hurry(&mut self, id: LaneId, effects: &mut Effects) {
        let lane = self.lane(id);
        let (index, next) = (lane.tail(), lane.reached + 1);
        if next <= lane.accepted {
            self.watch(Point { lane: id, point: next }, effects);
        }
        self.push(Position { lane: id, index });
    }

    #[inline]
    pub(super) fn take_health(&mut self, health: driver::Result<()>, effects: &mut Effects) {
        if let Err(error) = health {
            self.lose(&Error::driver(error), effects);
        }
    }

    /// Ends every operation, and leaks what the device may still touch.
    #[cold]
    pub(super) fn lose(&mut self, error: &Error, effects: &mut Effects) {
        if self.lost.is_some() {
            return;
        }
        self.lost = Some(error.clone());
        self.pool.lose(error.clone());
        effects.push(Effect::Freed);
        for id in 0..self.lanes.len() as LaneId {
            effects.push(Effect::Room(self.lane(id).room.clone()));
            let lane = self.lane(id);
            (lane.retired, lane.passed) = (lane.tail(), lane.tail());
            for op in std::mem::take(&mut lane.ops) {
                let Op { work, cursor, flags, .. } = &mut self.ops[op];
                if *cursor > 0 {
                    abandon(std::mem::take(work));
                }
                flags.queued = false;
                self.finish(op, Some(error.clone()), effects);
                self.free_op(op, effects);
            }
        }
        let memories: Vec<_> = self.memories.iter().map(|(id, _)| id).collect();
        for id in memories {
            if std::mem::take(&mut self.memories[id].uses) > 0 {
                std::mem::forget(self.memories[id].owner.take());
            }
            self.free_memory(id as MemoryId, effects);
        }
    }
}

/// Lets go of work that a lost device was given, but not of the memory that it may touch: the
/// host's, or whatever a library's call owns.
pub(super) fn abandon(work: Work) {
    if work.host_bytes() > 0 || work.is_guarded() {
        std::mem::forget(work);
    }
}
