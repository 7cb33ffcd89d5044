//! Reshapes loops for a target that runs a warp's lanes in step.
//!
//! Where each lane counts from its own start by the same step, the loop carries one distance for the
//! whole warp instead, and the lane's count is its start plus that.

use super::replay::Replay;
use crate::{Binary, Counter, Divergence, Kernel, Loop, Op, Scope, Value, Var};

#[derive(Debug)]
pub(super) struct Lockstep {
    pub(super) divergence: Divergence,
    defs: Vec<Option<Op>>,
}

impl Lockstep {
    pub(super) fn new(kernel: &Kernel) -> Self {
        Self { divergence: Divergence::in_lockstep(kernel), defs: kernel.definitions() }
    }

    /// What a loop adds to an integer parameter in each round, if only the start differs by lane.
    pub(super) fn step_of(&self, repeat: &Loop, param: usize) -> Option<Value> {
        let (this, varies) = (repeat.params[param], |v| self.divergence.value(v) == Scope::Thread);
        let step = match self.defs[repeat.next[param].index()]? {
            Op::Binary(Binary::Add, a, step) | Op::Binary(Binary::Add, step, a) if a == this => {
                step
            }
            _ => return None,
        };
        (varies(repeat.first[param]) && !varies(step)).then_some(step)
    }
}

impl Replay<'_> {
    /// Replays a `for` whose bounds differ by lane as a plain loop that each lane jumps out of.
    pub(super) fn divergent_for(
        &mut self,
        counter: Counter,
        [start, end, step]: [Value; 3],
        mut round: impl FnMut(&mut Self),
    ) {
        let b = &mut self.builder;
        let (ty, exit) = (b.ty(start), b.begin_block());
        let leave_unless = |b: &mut crate::Builder, condition: Value| {
            b.begin_if(condition);
            b.begin_else();
            b.jump(exit);
            b.end_if();
        };
        let any = b.lt(start, end);
        leave_unless(b, any);
        let span = b.sub(end, start);
        let (span, step) = (b.cast(span, ty.unsigned()), b.cast(step, ty.unsigned()));
        let zero = b.constant(ty.unsigned(), 0);
        let distance: Var = b.var(zero);
        b.begin_loop();
        let gone = b.release(distance);
        let more = b.lt(gone, span);
        leave_unless(b, more);
        let offset = b.cast(gone, ty);
        let count = b.add(start, offset);
        self.rename(counter.value, count);
        round(self);
        let b = &mut self.builder;
        let (further, most) = (b.add(gone, step), b.int(ty.unsigned(), -1));
        // A distance that is below the span has room for one more.
        let wrapped =
            if b.as_constant(step) == Some(1) { b.bool(false) } else { b.lt(further, gone) };
        let further = b.select(wrapped, most, further);
        b.set(distance, further);
        b.end_loop();
        b.end_block();
    }
}
