//! Readies a kernel for one variant on one kind of target.

use super::accumulate::promote_accumulators;
use super::aggregate::{self, aggregate_atomics};
use super::coarsen::{Coarsening, coarsen_threads};
use super::fold;
use super::hoist::hoist_checks;
use super::lockstep::make_counters_uniform;
use super::merge::merge_stores;
use super::promote::promote_arrays;
use super::target::{Expand, expand_ops, fix_geometry, remove_checks};
use super::unroll::unroll_loops;
use super::while_loops::{has_while_loop, reshape_while_loops};
use crate::{Builder, Interval, Kernel, Variant};

/// What a target wants of [`specialize`].
#[derive(Clone, Copy)]
#[allow(missing_debug_implementations, reason = "it holds a function")]
pub struct TargetOptions<'a> {
    /// The most statements that a loop may be unrolled into, to keep a private array in registers.
    pub unroll_budget: u64,
    /// Whether a warp's lanes run in step. If so, no counter's bounds differ between lanes. If
    /// not, the kernel can be launched as [`Coarsening`] says.
    pub lockstep: bool,
    /// Gives the target's own way to compute an operation, or `None` to keep it.
    pub expand: Expand<'a>,
}

/// A kernel that is fit only for the variant that it was made for.
///
/// It has no `Id::Global` or `Id::BlockDim`, and no checks if the variant has none. Threads past
/// the end of a launch that is sized by threads do nothing.
#[derive(Debug)]
pub struct Specialized {
    /// The kernel. Its parameters and sites are the original's.
    pub kernel: Kernel,
    /// The bounds of each integer value, in the threads that compute it.
    pub intervals: Vec<Interval>,
}

/// Fixes the block's shape, drops the checks that can't fail, and reshapes loops for the target.
pub fn specialize(kernel: &Kernel, variant: &Variant, options: TargetOptions<'_>) -> Specialized {
    let TargetOptions { unroll_budget, lockstep, expand } = options;
    let mut latest = Specialized { kernel: kernel.clone(), intervals: Vec::new() };
    let mut run = |name: &str, pass: &dyn Fn(&Kernel, Builder) -> Builder| {
        let mut builder = Builder::like(&latest.kernel);
        builder.use_bounds(*variant);
        let (kernel, intervals) = pass(&latest.kernel, builder).finish_as_built();
        debug_assert_eq!(crate::verify::well_formed(&kernel), Ok(()), "after `{name}`:\n{kernel}");
        latest = Specialized { kernel, intervals };
    };

    if !variant.checked {
        run("remove_checks", &remove_checks);
    }
    run("fix_geometry", &|kernel, builder| fix_geometry(kernel, builder, variant));
    if !lockstep && !kernel.is_draft && has_while_loop(kernel) {
        run("reshape_while_loops", &reshape_while_loops);
    }
    run("unroll_loops", &|kernel, builder| unroll_loops(kernel, builder, unroll_budget));
    run("expand_ops", &|kernel, builder| expand_ops(kernel, builder, expand));
    run("promote_arrays", &promote_arrays);
    if lockstep {
        run("merge_stores", &merge_stores);
    } else {
        run("fold", &fold);
    }
    if lockstep || !kernel.is_draft {
        run("hoist_checks", &hoist_checks);
    }
    run("promote_accumulators", &promote_accumulators);
    if lockstep {
        // Folding only ever makes more values uniform, so it can't undo this pass.
        run("make_counters_uniform", &make_counters_uniform);
    } else if let Some(coarsening) = Coarsening::of(kernel, variant) {
        run("coarsen_threads", &|kernel, builder| {
            coarsen_threads(kernel, builder, variant, coarsening)
        });
    } else if aggregate::has_candidate(kernel) {
        run("aggregate_atomics", &aggregate_atomics);
    }
    run("fold", &fold);
    latest
}
