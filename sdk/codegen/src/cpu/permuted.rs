//! Indices such as `i ^ distance` and `i & mask`, whose other operand is known only at run time.
//!
//! These are [affine](super::affine) only if that operand leaves a warp's low bits alone. Most guards
//! fail in a few warps, which can then go a lane at a time. This one fails in all or none, so its
//! fallback is vector code too.

use std::collections::HashMap;

use millstream_ir::{Access, Binary, Op, Scalar, Value};

use super::values::Form;
use super::{ALL_LANES, Emitter, LANES};
use crate::text::{Ty, Val};

impl Emitter<'_> {
    /// Whether a symbolic value is made by such an operation, and can be computed with vectors.
    pub(super) fn is_permuted(&mut self, value: Value) -> bool {
        let is_bitwise = |this: &Self, op| match op {
            Op::Binary(Binary::And | Binary::Or | Binary::Xor, a, b) => {
                this.kernel.ty(a).is_int() && this.kernel.constant(b).is_none()
            }
            _ => false,
        };
        self.is_made_by(value, &is_bitwise) && !self.divides(value)
    }

    /// Whether computing a symbolic value takes a division, which has no vector instruction.
    pub(super) fn divides(&mut self, value: Value) -> bool {
        self.is_made_by(value, &|_, op| matches!(op, Op::Binary(Binary::Div | Binary::Rem, ..)))
    }

    /// Whether recomputing a symbolic value takes an operation that passes `test`.
    fn is_made_by(&mut self, value: Value, test: &impl Fn(&Self, Op) -> bool) -> bool {
        match (self.form(value), self.indices.definition(value)) {
            (Form::Affine(affine), _) if affine.is_exact() => false,
            (Form::Materialized(_), _) | (_, None) => false,
            (_, Some(op)) => {
                test(self, op) || op.operands().any(|from| self.is_made_by(from, test))
            }
        }
    }

    /// A symbolic value in every lane, whatever its guard says.
    pub(super) fn recomputed(&mut self, value: Value) -> Val {
        let lanes = self.f.constants(Scalar::U32, 0..LANES.into());
        let vector = self.lane_values(&[value], lanes)[0];
        self.f.splat(vector, LANES)
    }

    /// Loads at a permuted index. Each register's lanes usually lie in one aligned window of that
    /// size, and are then one load and one shuffle.
    pub(super) fn load_permuted(&mut self, at: Access) -> Val {
        let scattered = |this: &mut Self| {
            let indices = this.recomputed(at.index);
            this.load_scattered(at, indices)
        };
        let ty = self.kernel.memory_ty(at.memory);
        let (width, instruction) = match (self.features.vector_bits, ty.bits()) {
            (512, 32) => (16, "llvm.x86.avx512.permvar.si.512"),
            (256, 32) => (8, "llvm.x86.avx2.permd"),
            _ => return scattered(self),
        };
        // An active lane's index is below the length, so 32 bits of it do in a slice that short.
        let (len, lanes) =
            (self.scalars_in(at.memory), self.f.constants(Scalar::U32, 0..LANES.into()));
        let narrow = self.low_word(at.index, lanes, &mut HashMap::new());
        let windows = self.f.and(narrow, Val::u32(!(width - 1)));
        let firsts = self.f.shuffle(windows, windows, (0..LANES).map(|lane| lane / width * width));
        let is_inside = self.f.eq(windows, firsts);
        let is_inside = self.f.pack_mask(is_inside);
        let conditions =
            [self.f.eq(is_inside, ALL_LANES), self.f.le(len, Val::u64(u32::MAX.into()))];
        let (mut guard, mut starts) = (self.f.all(conditions), Vec::new());
        for first in (0..LANES).step_by(width as usize) {
            let start = self.f.lane(windows, Val::u32(first));
            let start = self.f.cast(start, Scalar::U64);
            let fits = self.stays_below(start, Val::u64((width - 1).into()), len);
            guard = self.f.and(guard, fits);
            starts.push((first, start));
        }
        let shuffled = |this: &mut Self| {
            let part = |&(first, start): &(u32, Val)| {
                let window = this.read(at.memory, start, Val::u32(0), width);
                let f = &mut this.f;
                let args = [
                    f.bitcast(window, Scalar::U32),
                    f.shuffle(narrow, narrow, first..first + width),
                ];
                let picked = f.call(Ty::Number(Scalar::U32, width), instruction, &args);
                f.bitcast(picked, ty)
            };
            let parts: Vec<Val> = starts.iter().map(part).collect();
            this.f.concat(&parts)
        };
        self.versioned(guard, shuffled, scattered)
    }
}
