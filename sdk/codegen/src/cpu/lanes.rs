//! Scalarisation, the fallback for any operation: a rolled loop over the active lanes.

use std::collections::HashMap;

use millstream_ir::{Binary, Op, Scalar, Unary, Value};

use super::affine::Affine;
use super::values::Form;
use super::{ALL_LANES, Emitter, LANES};
use crate::text::{Hint, Place, Ty, Val};

/// How a loop over lanes reads one of its values.
enum Source {
    /// From a vector of this type, spilled here.
    Spilled(Scalar, Val),
    Computed,
}

impl Emitter<'_> {
    /// The values in one lane, or in a vector of lanes. Symbolic ones are computed from their
    /// operands, so they are right whatever their guards say.
    pub(super) fn lane_values(&mut self, values: &[Value], lane: Val) -> Vec<Val> {
        let mut done = HashMap::new();
        values.iter().map(|&value| self.in_lane(value, lane, &mut done)).collect()
    }

    fn in_lane(&mut self, value: Value, lane: Val, done: &mut HashMap<Value, Val>) -> Val {
        if let Some(&earlier) = done.get(&value) {
            return earlier;
        }
        let result = match (self.form(value), self.indices.definition(value)) {
            (Form::Materialized(materialized), _) => self.f.lane(materialized, lane),
            (Form::Affine(affine), _) if lane.lanes() > 1 && self.is_narrow(value) => {
                let low = self.low_word(value, lane, done);
                self.f.cast(low, affine.ty())
            }
            _ => self.compute_in_lane(value, lane, done),
        };
        done.insert(value, result);
        result
    }

    /// The low 32 bits of an integer in each of `lanes`. Where those follow from the operands' low bits,
    /// they take half the registers that a 64-bit value would.
    pub(super) fn low_word(
        &mut self,
        value: Value,
        lanes: Val,
        done: &mut HashMap<Value, Val>,
    ) -> Val {
        use Binary::{Add, And, Mul, Or, Sub, Xor};
        let is_wide = self.kernel.ty(value).bits() == 64;
        let whole = match (self.form(value), self.indices.definition(value)) {
            (Form::Materialized(materialized), _) => self.f.lane(materialized, lanes),
            (Form::Affine(affine), _) if is_wide && affine.is_exact() => {
                let [base, stride] =
                    [affine.bases[0], affine.stride].map(|it| self.f.cast(it, Scalar::U32));
                let offset = self.f.mul(lanes, stride);
                self.f.add(base, offset)
            }
            (_, Some(Op::Binary(op @ (Add | Sub | Mul | And | Or | Xor), a, b))) if is_wide => {
                let operands = [a, b].map(|operand| self.low_word(operand, lanes, done));
                let [a, b] = operands.map(|operand| self.f.splat(operand, lanes.lanes()));
                self.f.binary(op, a, b)
            }
            _ => self.compute_in_lane(value, lanes, done),
        };
        self.f.cast(whole, Scalar::U32)
    }

    /// A symbolic value in one lane, or in a vector of lanes.
    fn compute_in_lane(&mut self, value: Value, lane: Val, done: &mut HashMap<Value, Val>) -> Val {
        match (self.form(value), self.indices.definition(value)) {
            (Form::Affine(affine), _) if affine.is_exact() => {
                let lane = self.f.cast(lane, affine.ty());
                let offset = self.f.mul(lane, affine.stride);
                self.f.add(affine.bases[0], offset)
            }
            // The position of a map's element.
            (Form::Affine(affine), None) => {
                let every_lane = self.spread(&affine);
                if lane.lanes() > 1 { every_lane } else { self.f.lane(every_lane, lane) }
            }
            (_, op) => {
                let op = op.expect("a symbolic value is the result of an operation");
                let args: Vec<Val> = op.operands().map(|v| self.in_lane(v, lane, done)).collect();
                self.f.apply(op, self.kernel.ty(value), &args)
            }
        }
    }

    /// Runs `body` with each lane in `mask`, which is not empty, and its `values` (up to three).
    pub(super) fn each_lane(
        &mut self,
        mask: Val,
        values: &[Value],
        body: impl FnOnce(&mut Self, Val, &[Val]),
    ) {
        let sources: Vec<Source> =
            values.iter().enumerate().map(|(n, &value)| self.source(value, n)).collect();
        self.lane_loops += 1;
        let dense = mask == ALL_LANES;
        let slot = self.f.slot_with(if dense { Val::u32(0) } else { mask });
        let (head, done) = (self.f.loop_head(), self.f.block());
        let state = self.f.get(slot);
        let lane = if dense { state } else { self.f.intrinsic("cttz", &[state, Val::TRUE]) };
        let mut computed = HashMap::new();
        let read = |(&value, source): (&Value, &Source)| match *source {
            Source::Computed => self.in_lane(value, lane, &mut computed),
            Source::Spilled(ty, array) => {
                let place = self.f.element(array, ty, lane);
                let held = self.f.load(ty.into(), place);
                self.f.cast(held, self.kernel.ty(value))
            }
        };
        let args: Vec<Val> = values.iter().zip(&sources).map(read).collect();
        body(self, lane, &args);
        let (next, last) = if dense {
            (self.f.add(state, Val::u32(1)), LANES)
        } else {
            let below = self.f.sub(state, Val::u32(1));
            (self.f.and(state, below), 0)
        };
        self.f.set(slot, next);
        let more = self.f.ne(next, Val::u32(last));
        self.f.branch(more, head, done, Hint::Rolled);
        self.f.enter(done);
    }

    fn source(&mut self, value: Value, scratch: usize) -> Source {
        if !matches!(self.form(value), Form::Materialized(materialized) if materialized.lanes() > 1)
        {
            return Source::Computed;
        }
        let vector = match self.kernel.ty(value) {
            Scalar::Bool => self.cast_vector(value, Scalar::U8),
            _ if self.is_narrow(value) => self.cast_vector(value, Scalar::U32),
            _ => self.materialize(value),
        };
        self.f.store(Place::new(self.scratch[scratch], 64), vector);
        Source::Spilled(vector.scalar(), self.scratch[scratch])
    }

    /// A vector of what `body` gives in each lane of `mask`; the others hold any value.
    pub(super) fn by_lanes(
        &mut self,
        mask: Val,
        values: &[Value],
        ty: Scalar,
        body: impl FnOnce(&mut Self, Val, &[Val]) -> Val,
    ) -> Val {
        let (stored, out) = (if ty == Scalar::Bool { Scalar::U8 } else { ty }, self.scratch[3]);
        self.each_lane(mask, values, |this, lane, args| {
            let result = body(this, lane, args);
            let (result, place) = (this.f.cast(result, stored), this.f.element(out, stored, lane));
            this.f.store(place, result);
        });
        let vector = self.f.load(Ty::Number(stored, LANES), Place::new(out, 64));
        let vector = self.f.freeze(vector);
        self.f.cast(vector, ty)
    }

    /// Emits both versions of a computation: `fast` runs if `guard` holds, and `slow` if not.
    pub(super) fn versioned(
        &mut self,
        guard: Val,
        fast: impl FnOnce(&mut Self) -> Val,
        slow: impl FnOnce(&mut Self) -> Val,
    ) -> Val {
        if let Some(truth) = guard.constant() {
            return if truth == 1 { fast(self) } else { slow(self) };
        }
        let (rare, done) = (self.f.block(), self.f.block());
        self.f.require(guard, rare, Hint::Likely);
        let result = fast(self);
        let slot = self.f.slot_with(result);
        self.f.goto(done);
        self.f.enter(rare);
        let result = slow(self);
        self.f.set(slot, result);
        self.f.enter(done);
        self.f.get(slot)
    }

    /// An affine value as a vector. It is right only while the value's guard holds.
    pub(super) fn spread(&mut self, affine: &Affine) -> Val {
        let width = affine.width();
        let bases: Vec<Val> = affine.bases.iter().map(|&base| self.f.splat(base, width)).collect();
        let bases = self.f.concat(&bases);
        let places = self.f.constants(affine.ty(), (0..LANES).map(|lane| (lane % width).into()));
        let offsets = self.f.binary(Binary::Mul, places, affine.stride);
        self.f.add(bases, offsets)
    }

    pub(super) fn affine_as_vector(&mut self, value: Value, affine: &Affine) -> Val {
        let emitted = self.emitted_mut(value);
        if let Some(vector) = emitted.vector {
            return vector;
        }
        let hole = emitted.hole;
        let back = self.f.fill(hole);
        // Most 64-bit ids are small, and LLVM can drop a widening that nothing needs.
        let ty = if self.is_narrow(value) { Scalar::U32 } else { affine.ty() };
        let affine = self.cast_affine(affine, ty).expect("a narrowing cast stays affine");
        let vector = self.versioned(
            affine.guard,
            |this| this.spread(&affine),
            |this| {
                if this.is_permuted(value) {
                    let vector = this.recomputed(value);
                    return this.f.cast(vector, ty);
                }
                this.by_lanes(ALL_LANES, &[value], ty, |this, _, args| this.f.cast(args[0], ty))
            },
        );
        let vector = self.f.cast(vector, self.kernel.ty(value));
        self.f.resume(back);
        self.emitted_mut(value).vector = Some(vector);
        vector
    }

    /// The first active lane.
    pub(super) fn first_lane(&mut self, mask: Val) -> Val {
        if mask == ALL_LANES { Val::u32(0) } else { self.f.unary(Unary::TrailingZeros, mask) }
    }

    /// Does a pure operation in each active lane in turn.
    pub(super) fn op_by_lanes(&mut self, op: Op, ty: Scalar) -> Val {
        let operands: Vec<Value> = op.operands().collect();
        self.by_lanes(self.mask, &operands, ty, |this, _, args| this.f.apply(op, ty, args))
    }
}
