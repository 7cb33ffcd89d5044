//! Starts a kernel's first tile loads while the kernel before it is still running.
//!
//! A block that has been launched early may not read what that kernel writes until it ends. The launch
//! says which matrices are *settled*, because that kernel doesn't write them, and those are loaded at
//! once. In a chain of small products, that hides the weights' latency and keeps memory busy.

use std::collections::HashSet;

use millstream_ir::{Counter, Op, Stmt, Value};

use super::Emitter;
use super::pipeline::Loads;
use super::schedule::Pipeline;
use crate::text::Hint;

/// A kernel's first pipelined loop, whose windows follow from the arguments and the block's id alone.
pub(in crate::gpu) struct FirstPipeline {
    /// The operations before the loop that touch no memory, in order.
    setup: Vec<(Value, Op)>,
    counter: Counter,
    pipeline: Pipeline,
}

impl Emitter<'_> {
    /// Starts the first stages' loads of the matrices that the kernel before this one doesn't write.
    pub(in crate::gpu) fn start_settled_loads(&mut self, first: &FirstPipeline) {
        let &FirstPipeline { ref setup, counter, ref pipeline } = first;
        for &(value, op) in setup {
            let result = self.op(op, self.kernel.ty(value));
            self.define(value, result);
        }
        let (any, done) = (self.f.is_nonzero(self.tiles.settled), self.f.block());
        self.f.require(any, done, Hint::None);
        let ring = self.tiles.rings[&counter.value].uncounted(&mut self.f);
        self.start_pipeline(pipeline, ring, counter, Loads::Settled);
        self.f.enter(done);
    }

    /// Starts the first stages' other loads. The statements before the loop then overlap with them all.
    pub(in crate::gpu) fn start_unsettled_loads(&mut self, first: &FirstPipeline) {
        let FirstPipeline { counter, pipeline, .. } = first;
        let ring = self.tiles.rings[&counter.value];
        self.tiles.started = Some(self.start_pipeline(pipeline, ring, *counter, Loads::Unsettled));
    }

    /// The first pipelined loop, if its ring can be filled before the kernel does anything else.
    pub(in crate::gpu) fn first_pipeline(&self) -> Option<FirstPipeline> {
        self.uses_tma().then_some(())?;
        let is_loop = |stmt: &Stmt| matches!(stmt, Stmt::Loop(repeat) if self.is_pipelined(repeat));
        let place = self.kernel.body.iter().position(is_loop)?;
        let Stmt::Loop(repeat) = &self.kernel.body[place] else { return None };
        let counter = repeat.counter?;
        let pipeline = self.tiles.schedule.pipelines.get(&counter.value)?;

        let mut known = HashSet::from([counter.value]);
        let is_known = |known: &HashSet<Value>, value: Value| {
            known.contains(&value) || self.kernel.constant(value).is_some()
        };
        let mut learn = |&(value, op): &(Value, Op)| {
            op.is_pure() && op.operands().all(|from| is_known(&known, from)) && known.insert(value)
        };
        let lets = self.kernel.body[..place].iter().filter_map(|stmt| match *stmt {
            Stmt::Let(value, op) => Some((value, op)),
            _ => None,
        });
        let setup = lets.filter(&mut learn).collect();
        pipeline.prelude.iter().all(learn).then_some(())?;
        let windows = pipeline.loads.iter().flat_map(|(_, window, _)| [window.origin, window.end]);
        let mut needed = windows.flatten().chain([counter.start, counter.end, counter.step]);
        needed.all(|value| is_known(&known, value)).then_some(())?;

        // An earlier tile in shared memory may have the ring's bytes.
        let is_shared = |tile| self.tiles.placement.is_shared(tile);
        let shares =
            |stmt: &Stmt| stmt.tile_op().and_then(|op| op.written()).is_some_and(is_shared);
        let is_ring_free = !self.kernel.body[..place].iter().any(|stmt| stmt.any(&shares));
        is_ring_free.then(|| FirstPipeline { setup, counter, pipeline: pipeline.clone() })
    }
}
