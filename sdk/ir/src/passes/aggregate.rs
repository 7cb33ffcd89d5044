//! Warp aggregation: where a warp's lanes all update one address, they combine their values first, and
//! one lane makes the atomic operation.
//!
//! No result can show that, if nothing reads the old value and the operation is exact in any order.
//! NVIDIA's assembler does it for 32-bit integers, so those are left to it.

use super::{Pass, Rewriter};
use crate::{
    Access, Atomic, Builder, Divergence, Kernel, Op, Reduce, Scalar, Scope, Stmt, Unary, Value,
};

pub(super) fn aggregate_atomics(kernel: &Kernel, builder: Builder) -> Builder {
    let pass = Aggregate { divergence: Divergence::of(kernel), used: kernel.used_values() };
    Rewriter::new(kernel, builder, pass).run()
}

/// Whether [`aggregate_atomics`] might change the kernel.
pub(super) fn has_candidate(kernel: &Kernel) -> bool {
    !kernel.has_tiles() && kernel.any(|stmt| candidate(kernel, stmt).is_some())
}

/// An atomic operation whose operands a reduction can combine.
struct Candidate {
    result: Value,
    op: Atomic,
    at: Access,
    operand: Value,
    reduce: Reduce,
}

fn candidate(kernel: &Kernel, stmt: &Stmt) -> Option<Candidate> {
    let Stmt::Let(result, Op::Atomic(op, at, operand)) = *stmt else { return None };
    let ty = kernel.ty(operand);
    let reduce = match op {
        Atomic::Add if ty.is_int() => Reduce::Sum,
        Atomic::Min => Reduce::Min,
        Atomic::Max => Reduce::Max,
        _ => return None,
    };
    (ty.is_float() || ty.bits() == 64).then_some(Candidate { result, op, at, operand, reduce })
}

struct Aggregate {
    divergence: Divergence,
    used: Vec<bool>,
}

impl Pass for Aggregate {
    fn stmt(rewriter: &mut Rewriter<'_, Self>, stmt: &Stmt) {
        let Self { divergence, used } = &rewriter.pass;
        let found = candidate(rewriter.old, stmt).filter(|Candidate { result, at, .. }| {
            !used[result.index()] && divergence.value(at.index) != Scope::Thread
        });
        let Some(Candidate { op, at, operand, reduce, .. }) = found else {
            return rewriter.copy_stmt(stmt);
        };
        let at =
            Access { memory: rewriter.memory(at.memory), index: rewriter.value(at.index), ..at };
        let operand = rewriter.value(operand);
        let b = &mut rewriter.builder;
        let (total, yes) = (b.op(Op::Reduce(reduce, operand), b.ty(operand)), b.bool(true));
        let active = b.op(Op::Ballot(yes), Scalar::U32);
        let (first, lane) = (b.unary(Unary::TrailingZeros, active), b.lane());
        let is_first = b.eq(lane, first);
        b.begin_if(is_first);
        b.atomic(op, at, total);
        b.end_if();
    }
}
