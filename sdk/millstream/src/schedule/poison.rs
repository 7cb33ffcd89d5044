//! Poison: which ranges hold nothing good, and why. The documentation calls it a failure mark.

use std::ops::Range;

use millstream_driver::Cause;
use rangemap::RangeMap;
use rustc_hash::{FxHashMap, FxHashSet};

use super::effects::Effects;
use super::op::{Op, OpId};
use super::state::State;
use super::stop::StopReason;
use super::{Access, Action, MemoryId, Work};
use crate::Error;

/// The first cause of a range's being bad.
#[derive(Clone, Debug)]
pub(super) struct Poison {
    /// The number of the operation that failed. Of several poisons, the earliest is passed on.
    sequence: u64,
    root: Error,
}

impl Poison {
    pub(super) fn new(sequence: u64, error: &Error) -> Self {
        Self { sequence, root: error.root().clone() }
    }
}

impl PartialEq for Poison {
    fn eq(&self, other: &Self) -> bool {
        self.sequence == other.sequence
    }
}

pub(super) type PoisonMap = RangeMap<u64, Poison>;

/// The poison of several allocations.
type PoisonMaps = FxHashMap<MemoryId, PoisonMap>;

/// Copies the poison of `range` from one map onto another.
fn overlay(from: &PoisonMap, range: Range<u64>, to: &mut PoisonMap) {
    for (part, poison) in from.overlapping(&range) {
        to.insert(part.start.max(range.start)..part.end.min(range.end), poison.clone());
    }
}

/// What has gone wrong around one operation.
#[derive(Default)]
pub(super) struct FailureState {
    /// The unordered poison that its ranges had when it was enqueued.
    inherited: PoisonMaps,
    /// What the driver reported, and for which of its steps.
    pub(super) failures: Vec<(Range<u32>, Cause)>,
    /// The errors of those of its steps that are collective calls.
    pub(super) collective_errors: Vec<(u32, Error)>,
    /// The nodes of a replay that are known to have failed before their command is over.
    pub(super) failed_so_far: FxHashSet<u32>,
    /// How many of all those failures have had the loops that follow from them stopped.
    pub(super) followed: usize,
    /// Why it was told to stop, if it was.
    pub(super) stop: Option<StopReason>,
    /// Which nodes of a replay are skipped, as far as is known.
    pub(super) skipped: Vec<bool>,
}

/// What running an operation's steps one at a time comes to.
pub(super) struct Propagation {
    /// The error of the first step that fails or is skipped.
    pub(super) error: Option<Error>,
    /// Whether each step is skipped, at least in part, and whether it is skipped or fails.
    pub(super) skipped: Vec<bool>,
    pub(super) failed: Vec<bool>,
    /// The poison that the operation's ranges are left with.
    poison: PoisonMaps,
}

impl State {
    /// Poisons what refused or withdrawn work would have written.
    pub(super) fn poison_unordered(&mut self, accesses: &[Access], sequence: u64, error: &Error) {
        for access in accesses.iter().filter(|access| access.mode.writes()) {
            let memory = &mut self.memories[access.memory];
            memory.unordered_poison.insert(access.range(), Poison::new(sequence, error));
            memory.last_user = sequence;
        }
    }

    /// Gives a new operation the unordered poison of one of its ranges.
    #[cold]
    pub(super) fn inherit_poison(&mut self, id: OpId, access: Access) {
        let (op, unordered) =
            (&mut self.ops[id], &mut self.memories[access.memory].unordered_poison);
        if unordered.overlaps(&access.range()) {
            let inherited = op.failure_state().inherited.entry(access.memory).or_default();
            overlay(unordered, access.range(), inherited);
            if access.mode.writes() {
                unordered.remove(access.range());
            }
        }
    }

    /// Whether an operation reads poison, as far as retired work shows.
    #[inline]
    pub(super) fn reads_poison(&self, op: &Op) -> bool {
        op.accesses.iter().filter(|access| access.mode.reads()).any(|access| {
            let inherited =
                op.failure_state.as_ref().and_then(|it| it.inherited.get(&access.memory));
            let mut maps = inherited.into_iter().chain([&self.memories[access.memory].poison]);
            maps.any(|map| !map.is_empty() && map.overlaps(&access.range()))
        })
    }

    /// The error for an operation that might show an earlier buffer's contents.
    #[inline]
    pub(super) fn exposes_uninitialised(&self, op: &Op) -> Option<Error> {
        let replaces = matches!(
            *op.work,
            Work::Upload { .. } | Work::Action(Action::Fill { .. } | Action::Copy { .. })
        );
        let mut exposed = op.accesses.iter().filter(|access| access.mode.reads() || !replaces);
        exposed.find_map(|access| {
            let map = Some(&self.memories[access.memory].uninitialised).filter(|it| !it.is_empty());
            let (_, poison) = map?.overlapping(access.range()).next()?;
            Some(Error::skipped(&poison.root, None))
        })
    }

    /// Follows poison through an operation's steps. All the work before it has retired.
    pub(super) fn propagate(&self, op: &Op) -> Propagation {
        self.propagate_from(op, true)
    }

    /// Follows an operation's own failures through its steps, and if `inputs` the poison of those too.
    #[cold]
    pub(super) fn propagate_from(&self, op: &Op, inputs: bool) -> Propagation {
        let mut poison = PoisonMaps::default();
        for access in &op.accesses {
            let map = poison.entry(access.memory).or_default();
            if inputs {
                overlay(&self.memories[access.memory].poison, access.range(), map);
            }
        }
        for (memory, inherited) in
            op.failure_state.iter().flat_map(|failure_state| &failure_state.inherited)
        {
            overlay(inherited, 0..u64::MAX, poison.entry(*memory).or_default());
        }
        let failures = op.failure_state.iter().flat_map(|failure_state| &failure_state.failures);
        let mut causes = FxHashMap::<u32, &Cause>::default();
        for (steps, cause) in failures.filter(|(_, cause)| *cause != Cause::Stopped) {
            for step in steps.clone() {
                // In a loop, a launch may fail after it has had an empty grid.
                let first = causes.entry(step).or_insert(cause);
                *first = if first.is_empty_grid() { cause } else { first };
            }
        }

        let errors = op.failure_state.iter().flat_map(|it| &it.collective_errors);
        let errors: FxHashMap<_, _> = errors.map(|(step, error)| (*step, error)).collect();
        // The driver gives the cause of each of these before the operation retires.
        let unknown = Cause::Kernel("a check failed".into());
        for step in op.failure_state.iter().flat_map(|it| &it.failed_so_far) {
            causes.entry(*step).or_insert(&unknown);
        }

        let mut propagation =
            Propagation { error: None, skipped: Vec::new(), failed: Vec::new(), poison };
        let Work::Replay(plan) = &*op.work else {
            propagation.follow(
                op.sequence,
                op.work.action(),
                &op.accesses,
                causes.get(&0).copied(),
                errors.get(&0).copied(),
            );
            return propagation;
        };
        let mut sequences = op.sequence..;
        for (node, step) in plan.nodes.iter().zip(0..) {
            propagation.skipped.push(false);
            propagation.failed.push(false);
            for ((place, recorded), sequence) in
                node.recorded().iter().enumerate().zip(&mut sequences)
            {
                // A kernel's mistake is that of one recorded node, and a driver's error is that of all.
                let is_own =
                    |cause: &&Cause| place == node.blamed() || matches!(cause, Cause::Error(_));
                let cause = causes.get(&step).copied().filter(is_own);
                let error = errors.get(&step).copied();
                propagation.follow(
                    sequence,
                    Some(&recorded.action),
                    &recorded.accesses,
                    cause,
                    error,
                );
            }
        }
        propagation
    }

    /// Gives a retiring operation's outputs their poison, or clears it, and returns its error.
    ///
    /// Its own error counts first, then its having been stopped, then poison in its inputs, and last
    /// what the driver reported.
    #[cold]
    pub(super) fn settle_poison(&mut self, id: OpId, effects: &mut Effects) -> Option<Error> {
        let op = &self.ops[id];
        let stopped = op.failure_state.as_ref().and_then(|failure_state| {
            let mut causes = failure_state.failures.iter().map(|(_, cause)| cause);
            failure_state.stop.filter(|_| causes.any(|cause| *cause == Cause::Stopped))
        });
        let own = op.error.clone().or_else(|| Some(stopped?.error(&op.work)));
        let may_have_failed =
            own.is_none() && (op.failure_state.is_some() || self.reads_poison(op));
        let propagation = may_have_failed.then(|| self.propagate(op));
        for access in op.accesses.iter().filter(|access| access.mode.writes()) {
            let map = &mut self.memories[access.memory].poison;
            if !map.is_empty() {
                map.remove(access.range());
            }
            if let Some(error) = &own {
                map.insert(access.range(), Poison::new(op.sequence, error));
            } else if let Some(propagation) = &propagation {
                overlay(&propagation.poison[&access.memory], access.range(), map);
            }
        }
        effects.discard(self.ops[id].failure_state.take());
        own.or_else(|| propagation?.error)
    }
}

impl Propagation {
    /// Takes one recorded operation of the last step, which failed if there is a driver's `cause` or a
    /// collective call's `error`.
    fn follow(
        &mut self,
        sequence: u64,
        action: Option<&Action>,
        accesses: &[Access],
        cause: Option<&Cause>,
        error: Option<&Error>,
    ) {
        let reads = accesses.iter().enumerate().filter(|(_, access)| access.mode.reads());
        let inputs = reads.flat_map(|(place, access)| {
            let parts = self.poison.get(&access.memory).map(|map| map.overlapping(access.range()));
            parts.into_iter().flatten().map(move |(_, poison)| (place, poison))
        });
        let input = inputs.min_by_key(|(_, poison)| poison.sequence);
        let fails =
            input.is_some() || error.is_some() || cause.is_some_and(|cause| !cause.is_empty_grid());
        self.skipped.last_mut().into_iter().for_each(|skipped| *skipped |= input.is_some());
        self.failed.last_mut().into_iter().for_each(|failed| *failed |= fails);
        let poison = match (input, cause) {
            (Some((place, poison)), _) => {
                let name = || action?.describe_access(place);
                self.error.get_or_insert_with(|| Error::skipped(&poison.root, name()));
                Some(poison.clone())
            }
            // No thread ran, so the outputs are as good or as bad as they were.
            (None, Some(cause)) if cause.is_empty_grid() => return,
            (None, Some(cause)) => {
                let error = super::work::explain(cause, action);
                let poison = Poison::new(sequence, &error);
                self.error.get_or_insert(error);
                Some(poison)
            }
            (None, None) => error.map(|error| {
                self.error.get_or_insert_with(|| error.clone());
                Poison::new(sequence, error)
            }),
        };
        for access in accesses.iter().filter(|access| access.mode.writes()) {
            let map = self.poison.entry(access.memory).or_default();
            match &poison {
                Some(poison) => map.insert(access.range(), poison.clone()),
                None => map.remove(access.range()),
            }
        }
    }
}
