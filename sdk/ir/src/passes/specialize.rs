//! Readies a kernel for one variant on one kind of target.

use super::group::{blocks_per_group, in_groups};
use super::lockstep::Lockstep;
use super::merge::Tails;
use super::replay::{Keep, Replay};
use super::unroll::Unroll;
use crate::{Axis, Builder, Geometry, Id, Interval, Kernel, Op, Scalar, Value, Variant};

/// A target's own way to compute an operation, or `None` to keep it.
type Expand<'a> = &'a dyn Fn(&mut Builder, Op) -> Option<Value>;

/// What a target wants of [`specialize`].
#[derive(Clone, Copy)]
#[allow(missing_debug_implementations, reason = "it holds a function")]
pub struct Tailoring<'a> {
    /// The most statements that a loop may be unrolled into, to keep a private array in registers.
    pub unroll_budget: u64,
    /// Whether a warp's lanes run in step. If so, no counter's bounds differ between lanes. If
    /// not, the kernel can be launched as [`blocks_per_group`] says.
    pub lockstep: bool,
    /// Gives the target's own way to compute an operation, or `None` to keep it.
    pub expand: Expand<'a>,
}

/// A kernel that is fit only for the variant that it was made for.
///
/// It has no [`Id::Global`] or [`Id::BlockDim`], and no checks if the variant has none. Threads past
/// the end of a launch that is sized by threads do nothing.
#[derive(Debug)]
pub struct Specialized {
    /// The kernel. Its parameters and sites are the original's.
    pub kernel: Kernel,
    /// The bounds of each integer value, in the threads that compute it.
    pub intervals: Vec<Interval>,
}

/// Fixes the block's shape, drops the checks that can't fail, and reshapes loops for the target.
pub fn specialize(kernel: &Kernel, variant: &Variant, tailoring: Tailoring<'_>) -> Specialized {
    let Tailoring { unroll_budget, lockstep, expand } = tailoring;
    let builder_like = |kernel: &Kernel| {
        let mut builder = Builder::like(kernel);
        builder.use_bounds(*variant);
        builder
    };
    let ids = Ids { variant, expand };
    let rewrite = |builder: &mut Builder, op: Op, _: Scalar| match op {
        Op::Id(id, axis) => Some(ids.get(builder, id, axis)),
        _ => expand(builder, op),
    };

    let mut replay = Replay::new(kernel, builder_like(kernel));
    replay.rewrite = &rewrite;
    replay.unroll = Some(Unroll::new(kernel, unroll_budget));
    replay.keep = if variant.checked { Keep::All } else { Keep::NoChecks };
    let inside = ids.inside_launch(&mut replay.builder);
    replay.builder.begin_if(inside);
    let mut builder = replay.run();
    builder.end_if();
    let mut built = builder.finish_as_built();

    let group = if lockstep { 1 } else { blocks_per_group(kernel, variant) };
    let reshape = match group {
        _ if lockstep => Round::Lockstep,
        1 => Round::Tidy,
        _ => Round::Group,
    };
    let merge = if lockstep { Round::Merge } else { Round::Tidy };
    for round in [Round::Promote, merge, Round::Hoist, Round::Tidy, reshape, Round::Tidy] {
        let old = &built.0;
        let defs;
        let mut replay = Replay::new(old, builder_like(old));
        match round {
            Round::Promote => replay.promote_arrays(),
            Round::Merge => {
                defs = old.definitions();
                replay.tails = Some(Tails { kernel: old, defs: &defs });
            }
            Round::Hoist => replay.hoist = true,
            Round::Lockstep => replay.lockstep = Some(Lockstep::new(old)),
            Round::Tidy | Round::Group => {}
        }
        let builder =
            if round == Round::Group { in_groups(replay, variant, group) } else { replay.run() };
        built = builder.finish_as_built();
    }
    Specialized { kernel: built.0, intervals: built.1 }
}

/// One replay of the kernel. Each leaves dead code, and needless loop parameters, for the next.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Round {
    Promote,
    Merge,
    Hoist,
    /// Folding only ever makes more values uniform, so no later round undoes this one.
    Lockstep,
    Group,
    Tidy,
}

struct Ids<'a> {
    variant: &'a Variant,
    expand: Expand<'a>,
}

impl Ids<'_> {
    fn get(&self, b: &mut Builder, id: Id, axis: Axis) -> Value {
        let threads = self.variant.block[axis as usize];
        match id {
            Id::BlockDim => b.u64(threads.into()),
            Id::Local if threads == 1 => b.u64(0),
            Id::Block if self.variant.most_blocks(axis as usize) == 1 => b.u64(0),
            Id::Global => {
                let [block, size, local] =
                    [Id::Block, Id::BlockDim, Id::Local].map(|id| self.get(b, id, axis));
                let first = b.mul(block, size);
                b.add(first, local)
            }
            _ => (self.expand)(b, Op::Id(id, axis)).unwrap_or_else(|| b.id(id, axis)),
        }
    }

    /// Whether the thread is one of those that were asked for.
    fn inside_launch(&self, b: &mut Builder) -> Value {
        let mut inside = b.bool(true);
        if matches!(self.variant.geometry, Geometry::Over { .. } | Geometry::OverLarge) {
            for axis in Axis::ALL.into_iter().filter(|&axis| self.variant.block[axis as usize] > 1)
            {
                let (place, size) = (self.get(b, Id::Global, axis), b.id(Id::Size, axis));
                let below = b.lt(place, size);
                inside = b.and(inside, below);
            }
        }
        inside
    }
}
