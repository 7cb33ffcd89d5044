//! One operation, from the time it is enqueued until its stream and its handle are done with it.

use std::ops::{Deref, DerefMut, Index, IndexMut};
use std::task::Waker;
use std::time::Instant;

use smallvec::SmallVec;

use super::poison::FailureState;
use super::{Access, Links, Output, Position, Role, Work};
use crate::telemetry::Probe;
use crate::{Error, LaunchState};

/// Names an operation's slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct OpId(u32);

#[derive(Default)]
pub(super) struct Op {
    pub(super) at: Position,
    /// Its place among all of the device's operations. A replay has one number for each node.
    pub(super) sequence: u64,
    pub(super) role: Role,
    pub(super) state: LaunchState,
    pub(super) work: WorkCell,
    pub(super) links: Option<Box<Links>>,
    pub(super) accesses: SmallVec<[Access; 4]>,
    /// What it holds of its stream's limit on host bytes.
    pub(super) host_bytes: u64,

    /// The last operation that it waits for on each other stream, and how many of those at the
    /// front are known to be submitted. One that has retired may be removed.
    pub(super) dependencies: SmallVec<[Position; 2]>,
    pub(super) submitted_dependencies: usize,
    /// If it needs valid inputs, the writers of those that might yet fail.
    pub(super) fallible_writers: SmallVec<[Position; 2]>,

    /// How many of its steps have been submitted or left out.
    pub(super) cursor: u32,
    pub(super) flags: Flags,
    /// When its first command became the queue's oldest, if it has several and a time limit.
    pub(super) started: Option<Instant>,
    pub(super) failure_state: Option<Box<FailureState>>,
    /// Its own error, and once its state is final, its outcome.
    pub(super) error: Option<Error>,
    pub(super) output: Option<Output>,
    pub(super) waker: Option<Waker>,
    pub(super) probe: Probe,
}

/// An operation's work. That holds a launch's arguments, so it has a box that stays with the slot, and
/// a batch borrows the box. Meanwhile the work reads as [`Work::Nothing`].
pub(super) struct WorkCell(Option<Box<Work>>);

impl WorkCell {
    pub(super) fn lend(&mut self) -> Box<Work> {
        self.0.take().unwrap_or_default()
    }

    pub(super) fn take_back(&mut self, work: Box<Work>) {
        self.0 = Some(work);
    }

    pub(super) fn is_lent(&self) -> bool {
        self.0.is_none()
    }
}

impl Default for WorkCell {
    fn default() -> Self {
        Self(Some(Box::default()))
    }
}

impl Deref for WorkCell {
    type Target = Work;

    fn deref(&self) -> &Work {
        self.0.as_deref().unwrap_or(const { &Work::Nothing })
    }
}

impl DerefMut for WorkCell {
    fn deref_mut(&mut self) -> &mut Work {
        self.0.get_or_insert_default()
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Flags {
    /// Its stream holds it.
    pub(super) in_stream: bool,
    /// A `Launch` holds it.
    pub(super) has_handle: bool,
    /// A rank's thread is running the step at its cursor.
    pub(super) in_collective: bool,
    pub(super) cancel_on_drop: bool,
    pub(super) abort_on_drop: bool,
    /// Other work is under way for it, so it can't be cancelled.
    pub(super) is_committed: bool,
    /// It gives a new buffer its first contents, so it can't be cancelled.
    pub(super) initialises: bool,
    /// It is a host future, or is tied to another device.
    pub(super) is_external: bool,
    /// It is a launch or a replay on a stream that has a time limit.
    pub(super) is_timed: bool,
    /// It has no checks, so once it is accepted only a stop can make it fail.
    pub(super) is_infallible: bool,
    /// It has been kept on the host so that it can still be cancelled.
    pub(super) was_held: bool,
    /// The driver has been given its waits.
    pub(super) has_sent_waits: bool,
    /// Its next command waits on the host until all the work before it has retired.
    pub(super) waits_on_host: bool,
    /// It is bound to fail and poison all its outputs, so no more of it runs.
    pub(super) will_fail: bool,
    /// It was told to abort.
    pub(super) is_aborted: bool,
    /// The driver has been told to stop it.
    pub(super) is_stopping: bool,
    /// It is a replay whose inputs have been checked since all that it follows retired.
    pub(super) has_exact_inputs: bool,
    /// Its future has been polled.
    pub(super) was_polled: bool,
    /// Someone has looked at its outcome.
    pub(super) was_seen: bool,
}

impl Op {
    pub(super) fn failure_state(&mut self) -> &mut FailureState {
        self.failure_state.get_or_insert_default()
    }

    /// Whether it has succeeded, and that is all that its future needs to know. A `sync` that has
    /// completed may yet find a failure to report.
    pub(super) fn has_only_succeeded(&self) -> bool {
        self.state == LaunchState::Completed && self.output.is_none() && self.role != Role::Sync
    }

    /// Fails it for a reason of its own, before it runs.
    pub(super) fn fail(&mut self, error: Error) {
        self.error.get_or_insert(error);
        self.flags.will_fail = true;
    }
}

/// The slots grow by this many, so a deep queue wastes no memory and no growth copies them all.
const CHUNK: usize = 32;

/// The operations. A slot is reused with its lists' capacity, so a warm launch allocates nothing.
#[derive(Default)]
pub(super) struct Ops {
    chunks: Vec<Box<[Op; CHUNK]>>,
    free: Vec<OpId>,
}

impl Ops {
    /// An empty slot.
    pub(super) fn take(&mut self) -> OpId {
        self.free.pop().unwrap_or_else(|| {
            let first = (self.chunks.len() * CHUNK) as u32;
            self.chunks.push(Box::default());
            self.free.extend((first + 1..first + CHUNK as u32).rev().map(OpId));
            OpId(first)
        })
    }

    /// Frees a slot whose work, links, error, output and waker have been taken.
    pub(super) fn give_back(&mut self, id: OpId) {
        let op = &mut self[id];
        debug_assert!(!op.flags.in_stream && !op.flags.has_handle, "S6: nothing holds a free slot");
        debug_assert!(
            op.waker.is_none() && op.failure_state.is_none(),
            "S7: no user value drops here"
        );
        op.accesses.clear();
        op.dependencies.clear();
        op.fallible_writers.clear();
        (op.cursor, op.submitted_dependencies) = (0, 0);
        (op.flags, op.started) = (Flags::default(), None);
        self.free.push(id);
    }

    pub(super) fn all_free(&self) -> bool {
        self.free.len() == self.chunks.len() * CHUNK
    }
}

impl Index<OpId> for Ops {
    type Output = Op;

    fn index(&self, OpId(id): OpId) -> &Op {
        &self.chunks[id as usize / CHUNK][id as usize % CHUNK]
    }
}

impl IndexMut<OpId> for Ops {
    fn index_mut(&mut self, OpId(id): OpId) -> &mut Op {
        &mut self.chunks[id as usize / CHUNK][id as usize % CHUNK]
    }
}

const _: () =
    assert!(size_of::<Op>() + size_of::<Work>() < 800, "a queued operation takes under 1 KiB");
