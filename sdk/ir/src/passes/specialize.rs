//! Readies a kernel for one variant on one kind of target.

use super::lockstep::Lockstep;
use super::replay::Replay;
use super::unroll::Unroll;
use crate::{
    Axis, Builder, Divergence, Geometry, Id, Interval, Kernel, Op, Scalar, Value, Variant,
};

/// A target's own way to compute an operation, or `None` to keep it.
type Expand<'a> = &'a dyn Fn(&mut Builder, Op) -> Option<Value>;

/// What a target wants of [`specialize`].
#[derive(Clone, Copy)]
#[allow(missing_debug_implementations, reason = "it holds a function")]
pub struct Tailoring<'a> {
    /// The most statements that a loop may be unrolled into, to keep a private array in registers.
    pub unroll_budget: u64,
    /// Whether a warp's lanes run in step. If so, no counter's bounds differ between lanes.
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
    replay.keep_checks = variant.checked;
    let inside = ids.inside_launch(&mut replay.builder);
    replay.builder.begin_if(inside);
    let mut builder = replay.run();
    builder.end_if();
    let mut built = builder.finish_as_built();

    // The first round promotes, and the second drops the loop parameters that this made needlessly.
    // Folding only ever makes more values uniform, so no round undoes what the third does to loops.
    for round in 0..if lockstep { 4 } else { 3 } {
        let mut replay = Replay::new(&built.0, builder_like(&built.0));
        if round == 0 {
            replay.promote_arrays();
        }
        replay.lockstep = (lockstep && round == 2).then(|| Lockstep {
            divergence: Divergence::in_lockstep(&built.0),
            defs: built.0.definitions(),
        });
        built = replay.run().finish_as_built();
    }
    Specialized { kernel: built.0, intervals: built.1 }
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
