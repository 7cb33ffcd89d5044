//! Failure marks: which ranges hold nothing good, and why.

use std::ops::Range;

use millstream_driver::Cause;
use rustc_hash::FxHashMap;

use super::{Access, MemoryId, explain};
use crate::Error;
use crate::graph::Plan;
use crate::range_map::RangeMap;

/// The first cause of a range's being bad.
#[derive(Clone, Debug)]
pub(super) struct Mark {
    /// The number of the operation that failed. Of several marks, the earliest is passed on.
    pub(super) sequence: u64,
    pub(super) root: Error,
}

impl Mark {
    pub(super) fn new(sequence: u64, error: &Error) -> Self {
        Self { sequence, root: error.root().clone() }
    }
}

impl PartialEq for Mark {
    fn eq(&self, other: &Self) -> bool {
        self.sequence == other.sequence
    }
}

/// What has gone wrong around one operation.
#[derive(Default)]
pub(super) struct Trouble {
    /// The parts of its inputs that are marked.
    pub(super) inputs: Vec<(Access, Mark)>,
    /// What the driver reported, for which of a replay's nodes.
    pub(super) failures: Vec<(Range<u32>, Cause)>,
    /// Which nodes are skipped, and how many inputs and failures that was worked out from.
    skipped: (usize, Vec<bool>),
}

/// The marks that an operation leaves on what it writes.
#[derive(Default)]
pub(super) enum Marks {
    #[default]
    None,
    All(Mark),
    Ranges(FxHashMap<MemoryId, RangeMap<Option<Mark>>>),
}

impl Marks {
    /// Visits the marked parts of `access`.
    pub(super) fn within(&self, access: &Access, mut visit: impl FnMut(Access, &Mark)) {
        match self {
            Self::None => {}
            Self::All(mark) => visit(*access, mark),
            Self::Ranges(ranges) => {
                let parts = ranges.get(&access.memory).map(|map| map.within(access.range()));
                for (Range { start, end }, mark) in parts.into_iter().flatten() {
                    mark.iter().for_each(|mark| visit(Access { start, end, ..*access }, mark));
                }
            }
        }
    }
}

/// What running a plan's nodes one at a time would have come to.
pub(super) struct Walk {
    pub(super) error: Option<Error>,
    pub(super) marks: Marks,
    skipped: Vec<bool>,
}

impl Trouble {
    pub(super) fn first_mark(&self) -> Option<&Mark> {
        self.inputs.iter().map(|(_, mark)| mark).min_by_key(|mark| mark.sequence)
    }

    /// Whether each node of a replay is skipped, as far as is known.
    pub(super) fn skipped(&mut self, plan: &Plan) -> &[bool] {
        let known = self.inputs.len() + self.failures.len();
        if self.skipped.0 != known {
            self.skipped = (known, self.walk(plan, 0).skipped);
        }
        &self.skipped.1
    }

    /// Follows the marks through a replay whose first node has the number `sequence`.
    pub(super) fn walk(&self, plan: &Plan, sequence: u64) -> Walk {
        let mut marks = FxHashMap::<MemoryId, RangeMap<Option<Mark>>>::default();
        for (access, mark) in &self.inputs {
            let map = marks.entry(access.memory).or_default();
            map.replace(access.range(), Some(mark.clone()), |_, _| ());
        }
        let failed = self
            .failures
            .iter()
            .flat_map(|(nodes, cause)| nodes.clone().map(move |node| (node, cause)));
        let failed: FxHashMap<u32, &Cause> = failed.collect();

        let (mut error, mut skipped) = (None, Vec::with_capacity(plan.nodes.len()));
        for (node, index) in plan.nodes.iter().zip(0..) {
            let reads = node.accesses.iter().filter(|access| access.mode.reads());
            let inherited = reads
                .filter_map(|access| Some(marks.get(&access.memory)?.within(access.range())))
                .flatten()
                .filter_map(|(_, mark)| mark.as_ref())
                .min_by_key(|mark| mark.sequence)
                .cloned();
            skipped.push(inherited.is_some());
            if let Some(mark) = &inherited {
                error.get_or_insert_with(|| Error::skipped(&mark.root));
            }
            let mark = inherited.or_else(|| {
                let own = explain(failed.get(&index)?, Some(&node.action));
                error.get_or_insert_with(|| own.clone());
                Some(Mark::new(sequence + u64::from(index), &own))
            });
            for access in node.accesses.iter().filter(|access| access.mode.writes()) {
                let map = marks.entry(access.memory).or_default();
                map.replace(access.range(), mark.clone(), |_, _| ());
            }
        }
        Walk { error, marks: Marks::Ranges(marks), skipped }
    }
}
