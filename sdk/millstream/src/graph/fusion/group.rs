//! Which consecutive launches may be one kernel.
//!
//! In a group, every slice that is written is *owned*: each thread accesses only scalars that no other
//! thread does, and the same ones in every member. So a thread may run all the members in turn.
//!
//! A failed check ends the whole fused kernel. So at most one member may fail, and then only if a live
//! run would mark, or never read, all that the group writes.

use millstream_ir::fusion::AffineIndex;
use millstream_ir::{Param, abi};

use super::Lifetimes;
use super::member::{FusionMember, SMALL_LAUNCH};
use crate::graph::Node;
use crate::memory::Mode;
use crate::schedule::Access;

/// The most statements in a fused kernel, and that one of its threads runs. LLVM's time grows faster
/// than the first, and heavier launches gain nothing from being fused.
const MOST_STATEMENTS: usize = 1024;

/// The most slices and argument words in a fused kernel.
const MOST_SLICES: usize = 48;
const MOST_WORDS: usize = 400;

pub(super) struct Group<'a> {
    pub(super) lifetimes: &'a Lifetimes,
    /// The members and their nodes, which the caller adds once they are admitted.
    pub(super) members: Vec<FusionMember>,
    pub(super) nodes: Vec<Node>,
    pub(super) totals: Totals,
    /// The threads of the largest member.
    pub(super) threads: [u64; 3],
    /// The place of the member that may fail.
    pub(super) fallible: Option<usize>,
    /// Whether a member stands for a fill that was dropped only because that member always runs.
    must_finish: bool,
}

/// The slices, statements and argument words of a fused kernel, over all the launches in it.
#[derive(Default)]
pub(super) struct Totals {
    pub(super) slices: Vec<GroupSlice>,
    pub(super) statements: usize,
    /// The argument words other than the slices'.
    words: usize,
}

/// A range that members have as a slice.
#[derive(Clone, Copy)]
pub(super) struct GroupSlice {
    /// The range, with what the members together do to it.
    pub(super) access: Access,
    pub(super) param: Param,
    /// Its address and its length.
    pub(super) words: [u64; 2],
    /// The threads of the largest member that has it.
    pub(super) threads: [u64; 3],
    indices: Indices,
    /// Whether a live run would mark it if the fallible member failed.
    is_suspect: bool,
}

/// The scalars of a slice that a thread accesses.
#[derive(Clone, Copy)]
enum Indices {
    None,
    /// Those from `first` to `last`, which have the same strides.
    Affine {
        first: AffineIndex,
        last: i64,
    },
    Unknown,
}

impl Indices {
    fn with(self, index: Option<AffineIndex>) -> Self {
        match (self, index) {
            (Self::None, Some(first)) => Self::Affine { first, last: first.offset },
            (Self::Affine { first, last }, Some(new)) if new.strides == first.strides => {
                let first = if new.offset < first.offset { new } else { first };
                Self::Affine { first, last: last.max(new.offset) }
            }
            _ => Self::Unknown,
        }
    }

    /// Whether no two of this many threads access one scalar.
    fn are_owned(self, threads: [u64; 3]) -> bool {
        let Self::Affine { first, last } = self else { return matches!(self, Self::None) };
        let mut axes = [0, 1, 2].map(|axis| (first.strides[axis].unsigned_abs(), threads[axis]));
        axes.sort_unstable();
        // Each axis must step past all that the axes with smaller strides reach.
        let mut reach = last.abs_diff(first.offset);
        axes.into_iter().filter(|(_, size)| *size > 1).all(|(stride, size)| {
            let is_past = stride > reach;
            reach = reach.saturating_add(stride.saturating_mul(size - 1));
            is_past
        })
    }
}

impl GroupSlice {
    pub(super) fn is(&self, access: &Access) -> bool {
        self.access.memory == access.memory && self.access.range() == access.range()
    }

    /// Adds a member's use of the same range, unless that sees other elements there.
    fn merge(&mut self, other: &Self) -> Option<()> {
        let (Param::Slice { ty, width, mutable }, Param::Slice { mutable: also, .. }) =
            (self.param, other.param)
        else {
            return None;
        };
        (other.param == Param::Slice { ty, width, mutable: also }).then_some(())?;
        self.param = Param::Slice { ty, width, mutable: mutable || also };
        if self.access.mode != other.access.mode {
            self.access.mode = Mode::Update;
        }
        self.threads = self.threads.max(other.threads);
        Some(())
    }
}

impl<'a> Group<'a> {
    pub(super) fn new(lifetimes: &'a Lifetimes) -> Self {
        Self {
            lifetimes,
            members: Vec::new(),
            nodes: Vec::new(),
            totals: Totals::default(),
            threads: [1; 3],
            fallible: None,
            must_finish: false,
        }
    }

    /// Fills and copies alone are left to the device.
    pub(super) fn is_worth_fusing(&self) -> bool {
        self.members.len() > 1 && self.members.iter().any(|member| !member.is_transfer)
    }

    /// Takes in what a new last member does and returns `true`, unless it can't be one.
    pub(super) fn admit(&mut self, member: &FusionMember, node: &Node) -> bool {
        let is_small = |threads: [u64; 3]| matches!(threads, [..=SMALL_LAUNCH, 1, 1]);
        let dropped_fills = &node.recorded()[..node.recorded().len() - 1];
        let must_finish = dropped_fills.iter().flat_map(|fill| &fill.accesses).any(|filled| {
            self.lifetimes.get(&filled.memory).is_none_or(|it| it.last_overwrite > member.index)
        });
        let fits = self.members.is_empty()
            || self.threads == member.threads
            || (is_small(self.threads) && is_small(member.threads));
        if !fits || !self.keeps_failures_exact(member, dropped_fills, must_finish) {
            return false;
        }
        let Some(totals) = self.totals.with(member).filter(Totals::writes_are_owned) else {
            return false;
        };

        self.totals = totals;
        self.threads = self.threads.max(member.threads);
        self.must_finish |= must_finish;
        self.fallible = self.fallible.or(member.footprint.may_fail.then_some(self.members.len()));
        if self.fallible.is_some() {
            let writes = |slice: &&mut GroupSlice| node.writes().any(|access| slice.is(access));
            self.totals.slices.iter_mut().filter(writes).for_each(|slice| slice.is_suspect = true);
        }
        true
    }

    /// Whether a failure would still leave unfinished only what a live run marks or never reads.
    fn keeps_failures_exact(
        &self,
        member: &FusionMember,
        fills: &[Node],
        must_finish: bool,
    ) -> bool {
        let accesses = || member.slices.iter().map(|(_, access)| access);
        match (self.fallible, member.footprint.may_fail) {
            (None, false) => true,
            (Some(_), true) => false,
            // A live run would skip the member.
            (Some(_), false) => {
                let is_filled =
                    |it: &Access| fills.iter().any(|fill| fill.accesses[0].memory == it.memory);
                let is_suspect =
                    |it: &Access| self.totals.slices.iter().any(|s| s.is_suspect && s.is(it));
                !must_finish
                    && accesses().any(|it| it.mode.reads() && is_suspect(it) && !is_filled(it))
            }
            // The earlier members have written only temporaries that end here, or stay marked.
            (None, true) => {
                !self.must_finish
                    && self.totals.written().all(|slice| {
                        let is_marked = accesses().any(|it| it.mode.writes() && slice.is(it));
                        self.lifetimes.get(&slice.access.memory).is_some_and(|lifetime| {
                            let last =
                                if is_marked { lifetime.last_overwrite } else { lifetime.last_use };
                            last <= member.index
                        })
                    })
            }
        }
    }
}

impl Totals {
    /// The slices that some member writes.
    pub(super) fn written(&self) -> impl Iterator<Item = &GroupSlice> {
        self.slices.iter().filter(|slice| slice.access.mode.writes())
    }

    /// Whether no two threads access one scalar of a slice that is written.
    fn writes_are_owned(&self) -> bool {
        self.written().all(|slice| slice.indices.are_owned(slice.threads))
    }

    /// The totals with one more member, unless they would be too large, or a slice that is written
    /// would overlap another.
    pub(super) fn with(&self, member: &FusionMember) -> Option<Self> {
        let statements = usize::try_from(member.footprint.work).ok()?.checked_add(self.statements);
        let statements = statements.filter(|&statements| statements <= MOST_STATEMENTS)?;
        // The slices that members share have their words once.
        let words = self.words + member.words.len() - abi::HEADER - 2 * member.slices.len() + 1;
        let (mut slices, offsets) = (self.slices.clone(), abi::offsets(&member.kernel.params));
        for &(param, access) in &member.slices {
            let word = offsets[param as usize];
            let new = GroupSlice {
                access,
                param: member.kernel.params[param as usize],
                words: [member.words[word], member.words[word + 1]],
                threads: member.threads,
                indices: Indices::None,
                is_suspect: false,
            };
            let mut slice = new;
            let place = slices.iter().position(|slice| slice.is(&access));
            if let Some(place) = place {
                slice = slices.remove(place);
                slice.merge(&new)?;
            }
            let own = member.footprint.accesses.iter().filter(|it| it.param == param);
            slice.indices = own.fold(slice.indices, |indices, it| indices.with(it.index));
            let is_written = slice.access.mode.writes();
            let conflicts = |other: &GroupSlice| {
                (is_written || other.access.mode.writes())
                    && other.access.memory == access.memory
                    && other.access.start < access.end
                    && access.start < other.access.end
            };
            if slices.iter().any(conflicts) {
                return None;
            }
            slices.insert(place.unwrap_or(slices.len()), slice);
        }
        let fits = slices.len() <= MOST_SLICES && words + 2 * slices.len() <= MOST_WORDS;
        fits.then_some(Self { slices, statements, words })
    }
}
