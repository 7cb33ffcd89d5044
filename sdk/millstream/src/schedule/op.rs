//! One operation, from the time it is enqueued until both its lane and its handle are done with it.

use std::ops::{Index, IndexMut};
use std::task::Waker;

use smallvec::SmallVec;

use super::marks::Trouble;
use super::{Access, Action, LaneId, Links, OpId, Output, Position, Role, Work};
use crate::sync::prefetch;
use crate::telemetry::Probe;
use crate::{Error, LaunchState};

/// Neighbours belong to different threads, so they share no cache line.
#[derive(Default)]
#[repr(align(64))]
pub(super) struct Op {
    pub(super) at: Position,
    /// Its place among all of the device's operations. A replay has one number for each node.
    pub(super) sequence: u64,
    pub(super) role: Role,
    pub(super) state: LaunchState,
    pub(super) work: Work,
    pub(super) links: Option<Box<Links>>,
    pub(super) accesses: SmallVec<[Access; 4]>,
    /// What it holds of its lane's limit on host bytes.
    pub(super) host_bytes: u64,

    /// The last operation that it waits for on each other lane.
    pub(super) after: SmallVec<[Position; 2]>,
    /// If it is guarded, the operations that make what it reads.
    pub(super) sources: SmallVec<[Position; 2]>,
    /// Who reads which of the ranges that it writes. None of them retires before it does.
    pub(super) readers: SmallVec<[(OpId, Access); 3]>,
    /// The lanes that can't go on until it passes or retires.
    pub(super) blocked: SmallVec<[LaneId; 4]>,

    /// How many of its steps have been submitted or skipped.
    pub(super) cursor: u32,
    /// Once it has passed, the point on its lane's queue at which it is over.
    pub(super) point: u64,
    pub(super) flags: Flags,
    pub(super) trouble: Option<Box<Trouble>>,
    /// Its own error, and once its state is final, its outcome.
    pub(super) error: Option<Error>,
    pub(super) output: Option<Output>,
    pub(super) waker: Option<Waker>,
    pub(super) probe: Probe,
    /// While the slot is free, the free one after it.
    next: Option<OpId>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Flags {
    /// Its lane holds it.
    pub(super) queued: bool,
    /// A `Launch` holds it, and needs its slot.
    pub(super) handle: bool,
    pub(super) cancel_on_drop: bool,
    pub(super) committed: bool,
    pub(super) replay: bool,
    /// A future or an event waits for it.
    pub(super) wanted: bool,
    /// The driver has been given its waits.
    pub(super) waited: bool,
    /// The driver has refused to take them alone, so the host waits in its place.
    pub(super) waits_on_host: bool,
    /// It gives a new buffer its first contents.
    pub(super) is_birth: bool,
    /// It is a host future, or is tied to another device.
    pub(super) is_outside: bool,
    /// It is bound to fail and mark all its outputs, so it needn't run.
    pub(super) doomed: bool,
    /// It is bound to succeed, so guarded work needn't wait for it to retire.
    pub(super) sure: bool,
    /// Someone has looked at its outcome.
    pub(super) seen: bool,
}

impl Op {
    pub(super) fn trouble(&mut self) -> &mut Trouble {
        self.trouble.get_or_insert_default()
    }

    /// Whether it is bound to succeed once the driver has accepted it.
    pub(super) fn is_sure(&self) -> bool {
        // A doomed launch may have no code to ask about.
        !self.flags.doomed && self.work.action().is_some_and(Action::is_sure)
    }

    /// Fails it for a reason of its own, before it runs.
    pub(super) fn doom(&mut self, error: Error) {
        self.error.get_or_insert(error);
        self.flags.doomed = true;
    }

    /// Notes that work which it reads from is bound to fail. A replay may still do a part.
    pub(super) fn starve(&mut self) {
        self.flags.doomed |= !self.flags.replay;
    }

    pub(super) fn wait_for(&mut self, other: Position) {
        if other.lane != self.at.lane {
            match self.after.iter_mut().find(|known| known.lane == other.lane) {
                Some(known) => known.index = known.index.max(other.index),
                None => self.after.push(other),
            }
        }
    }
}

const CHUNK: usize = 32;

/// The operations. Slots are reused with their lists' capacity, and grow by small chunks, so a warm
/// launch allocates nothing and a deep queue wastes nothing.
#[derive(Default)]
#[repr(C)]
pub(super) struct Ops {
    /// The first free slot. The list runs through the slots, which their takers touch anyway.
    free: Option<OpId>,
    used: usize,
    chunks: Vec<Box<[Op]>>,
}

impl Ops {
    pub(super) fn take(&mut self) -> OpId {
        let id = self.free.unwrap_or_else(|| self.grow());
        prefetch(&self[id]);
        (self.free, self.used) = (self[id].next, self.used + 1);
        id
    }

    pub(super) fn get(&self, id: OpId) -> Option<&Op> {
        self.chunks.get(id as usize / CHUNK).map(|chunk| &chunk[id as usize % CHUNK])
    }

    /// Adds a chunk of free slots, and gives the first.
    fn grow(&mut self) -> OpId {
        let first = (self.chunks.len() * CHUNK) as OpId;
        let successors = (first + 1..first + CHUNK as OpId).map(Some).chain([None]);
        self.chunks.push(successors.map(|next| Op { next, ..Op::default() }).collect());
        first
    }

    /// Frees a slot whose work, links, error, output and waker have been taken.
    pub(super) fn give_back(&mut self, id: OpId) {
        let op = &mut self[id];
        op.accesses.clear();
        op.after.clear();
        op.sources.clear();
        op.readers.clear();
        op.blocked.clear();
        (op.cursor, op.flags, op.trouble) = (0, Flags::default(), None);
        self[id].next = self.free.replace(id);
        self.used -= 1;
    }

    /// All the slots, to drop, if none is in use.
    pub(super) fn shed(&mut self) -> Option<Self> {
        (self.used == 0).then(|| std::mem::take(self))
    }
}

impl Index<OpId> for Ops {
    type Output = Op;

    fn index(&self, id: OpId) -> &Op {
        &self.chunks[id as usize / CHUNK][id as usize % CHUNK]
    }
}

impl IndexMut<OpId> for Ops {
    fn index_mut(&mut self, id: OpId) -> &mut Op {
        &mut self.chunks[id as usize / CHUNK][id as usize % CHUNK]
    }
}

const _: () = assert!(size_of::<Op>() < 900, "a queued operation takes under 1 KiB");
