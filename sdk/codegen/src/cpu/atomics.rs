//! Atomic operations, a lane at a time.

use millstream_ir::{Atomic, Binary, Memory, Op, Reduce, Value};

use super::{Emitter, LANES};
use crate::text::{Ty, Val};

impl Emitter<'_> {
    pub(super) fn atomic(&mut self, result: Value, op: Op) -> Val {
        let (at, ty) = (op.access().expect("an atomic has an access"), self.kernel.ty(result));
        let operands: Vec<Value> = op.operands().collect();
        let update = |this: &mut Self, lane, args: &[Val]| this.update(op, at.memory, lane, args);
        if self.used[result.index()] {
            return self.by_lanes(self.mask, &operands, ty, update);
        }
        let reduce = match op {
            Op::Atomic(Atomic::Add, ..) if ty.is_int() => Some(Reduce::Sum),
            Op::Atomic(Atomic::Min, ..) => Some(Reduce::Min),
            Op::Atomic(Atomic::Max, ..) => Some(Reduce::Max),
            _ => None,
        };
        if let Some(reduce) = reduce.filter(|_| self.whole_ty(at.index).lanes() == 1) {
            let args = [self.whole(at.index), self.reduce(reduce, operands[1])];
            update(self, Val::u32(0), &args);
        } else {
            self.each_lane(self.mask, &operands, |this, lane, args| _ = update(this, lane, args));
        }
        Val::undefined(Ty::Number(ty, LANES))
    }

    /// One lane's atomic operation. A block has one host thread, so shared memory needs no lock.
    fn update(&mut self, op: Op, memory: Memory, lane: Val, args: &[Val]) -> Val {
        let place = self.place(memory, args[0], lane);
        if matches!(memory, Memory::Param(_)) {
            return match op {
                Op::Atomic(op, ..) => self.f.atomic(op, place.pointer, args[1], ""),
                _ => self.f.compare_exchange(place.pointer, args[1], args[2], ""),
            };
        }
        let old = self.f.load(args[1].ty, place);
        let new = if let Op::Atomic(op, ..) = op {
            op.binary().map_or(args[1], |op: Binary| self.f.binary(op, old, args[1]))
        } else {
            let expected = self.f.same_bits(old, args[1]);
            self.f.select(expected, args[2], old)
        };
        self.f.store(place, new);
        old
    }
}
