//! Checks, loads, stores and atomics.
//!
//! A warp writes only what its active lanes name. It may read a whole run that lies inside the
//! slice, active or not, and discard the rest.

use millstream_ir::{
    Access, Atomic, Binary, Fault, Kernel, Memory, Op, Param, Reduce, Scalar, SiteId, Space, Value,
    Variant,
};

use super::runs::Runs;
use super::values::Form;
use super::{ALL_LANES, Emitter, LANES};
use crate::text::{Function, Hint, Place, Ty, Val};

/// The widest stride that is loaded as one vector and then shuffled.
const WIDEST_STRIDE: i128 = 4;

/// The address of each of the kernel's arrays. A private one holds, for each warp and index, the
/// scalars of the 32 lanes side by side.
pub(super) fn arrays(f: &mut Function, kernel: &Kernel, variant: &Variant) -> Vec<Val> {
    let warps =
        if kernel.any(|stmt| stmt.is_barrier()) { variant.threads().div_ceil(LANES) } else { 1 };
    let address = |array: &millstream_ir::Array| match &array.space {
        Space::Private => {
            f.stack_array(array.ty, u64::from(array.len) * u64::from(warps * LANES), 64)
        }
        Space::Shared => f.stack_array(array.ty, array.len.into(), 64),
        Space::Constant(values) => f.global(array.ty, array.len, 0, values),
    };
    kernel.arrays.iter().map(address).collect()
}

impl Emitter<'_> {
    pub(super) fn check(&mut self, condition: Value, site: SiteId, values: &[Value]) {
        let (passed, lane) = if let Form::Flags(flags) = self.form(condition) {
            let sure = self.f.all(flags.all);
            let (passed, failed) = (self.f.unless(sure), self.f.block());
            let culprit = self.f.slot(Scalar::U32);
            self.each_lane(self.mask, &[condition], |this, lane, args| {
                this.f.set(culprit, lane);
                this.f.require(args[0], failed, Hint::Likely);
            });
            self.f.goto(passed);
            self.f.enter(failed);
            (passed, self.f.get(culprit))
        } else if self.whole_ty(condition).lanes() == 1 {
            let holds = self.whole(condition);
            (self.f.unless(holds), self.first_lane(self.mask))
        } else {
            let holds = self.bits(condition);
            let fails = self.f.not(holds);
            let failing = self.f.and(self.mask, fails);
            let none = self.f.eq(failing, Val::u32(0));
            (self.f.unless(none), self.first_lane(failing))
        };
        let values = self.lane_values(values, lane);
        for (n, value) in [Val::u64(Fault::code_of(site))].into_iter().chain(values).enumerate() {
            let word = self.f.word_of(value);
            let place = self.f.element(self.fault, Scalar::U64, Val::u64(n as u64));
            self.f.store(place, word);
        }
        self.f.terminate(format_args!("ret void"));
        self.f.enter(passed);
    }

    fn is_private(&self, memory: Memory) -> bool {
        self.kernel.space(memory) == Some(&Space::Private)
    }

    /// The place of the scalar that `lane` means by `index`.
    fn place(&mut self, memory: Memory, mut index: Val, lane: Val) -> Place {
        let base = match memory {
            Memory::Param(n) => {
                let address = self.words[self.offsets[n as usize]];
                self.f.instruction(Ty::Pointer(0), format_args!("inttoptr {address} to ptr"))
            }
            Memory::Array(n) => self.arrays[n as usize],
        };
        if self.is_private(memory) {
            let warp = if self.phase.has_barriers { self.phase.warp } else { Val::u32(0) };
            let (warp, lane) = (self.f.cast(warp, Scalar::U64), self.f.cast(lane, Scalar::U64));
            let len = self.scalars_in(memory);
            let first = self.f.mul(warp, len);
            let row = self.f.add(first, index);
            let row = self.f.mul(row, Val::u64(LANES.into()));
            index = self.f.add(row, lane);
        }
        let place = self.f.element(base, self.kernel.memory_ty(memory), index);
        Place { scopes: Some((self.scopes)(memory)), ..place }
    }

    fn scalars_in(&mut self, memory: Memory) -> Val {
        match memory {
            Memory::Array(n) => Val::u64(self.kernel.arrays[n as usize].len.into()),
            Memory::Param(n) => {
                let Param::Slice { width, .. } = self.kernel.params[n as usize] else {
                    unreachable!("only a slice is indexed")
                };
                self.f.mul(self.words[self.offsets[n as usize] + 1], Val::u64(width.into()))
            }
        }
    }

    fn read(&mut self, memory: Memory, index: Val, lane: Val, lanes: u32) -> Val {
        let place = self.place(memory, index, lane);
        self.f.load(Ty::Number(self.kernel.memory_ty(memory), lanes), place)
    }

    pub(super) fn load(&mut self, at: Access) -> Val {
        let (memory, first) = (at.memory, Val::u32(0));
        let loaded = match self.form(at.index) {
            Form::Whole(index) if index.lanes() == 1 => {
                self.read(memory, index, first, if self.is_private(memory) { LANES } else { 1 })
            }
            Form::Runs(runs) if !self.is_private(memory) && is_loadable(&runs) => {
                let guard = self.may_read(memory, &runs);
                self.guarded(
                    guard,
                    |this| this.load_runs(memory, &runs),
                    |this| this.load_lanes(at),
                )
            }
            Form::Whole(_) if self.features.gather && !self.is_private(memory) => self.gather(at),
            _ => self.load_lanes(at),
        };
        if self.kernel.is_mutable(memory) { self.f.freeze(loaded) } else { loaded }
    }

    /// Whether every lane of the runs, active or not, lies in `memory`.
    fn may_read(&mut self, memory: Memory, runs: &Runs) -> Val {
        if self.mask == ALL_LANES {
            return runs.guard;
        }
        let len = self.scalars_in(memory);
        let rising = if runs.step() == Some(-1) { self.reversed(runs) } else { runs.clone() };
        let inside: Vec<Val> =
            (0..runs.bases.len()).map(|n| self.run_below(&rising, n, len)).collect();
        self.f.all(inside.into_iter().chain([runs.guard]))
    }

    /// The same places as runs with a stride of -1, each from its other end.
    fn reversed(&mut self, runs: &Runs) -> Runs {
        let back = Val::u64((runs.width() - 1).into());
        let bases = runs.bases.iter().map(|&base| self.f.sub(base, back)).collect();
        Runs { guard: runs.guard, bases, stride: Val::u64(1) }
    }

    fn load_runs(&mut self, memory: Memory, runs: &Runs) -> Val {
        let (width, step) = (runs.width(), runs.step().unwrap_or(1));
        let rising = if step < 0 { self.reversed(runs) } else { runs.clone() };
        let (step, falls) = (step.unsigned_abs() as u32, step < 0);
        let load = |&base: &Val| {
            let all = self.read(memory, base, Val::u32(0), step * (width - 1) + 1);
            match (step, falls) {
                (0, _) => self.f.splat(all, width),
                (1, false) => all,
                (_, true) => self.f.shuffle(all, all, (0..width).rev()),
                (_, false) => self.f.shuffle(all, all, (0..width).map(|lane| lane * step)),
            }
        };
        let parts: Vec<Val> = rising.bases.iter().map(load).collect();
        self.f.concat(&parts)
    }

    fn load_lanes(&mut self, at: Access) -> Val {
        let ty = self.kernel.memory_ty(at.memory);
        self.by_lanes(self.mask, &[at.index], ty, |this, lane, args| {
            this.read(at.memory, args[0], lane, 1)
        })
    }

    fn gather(&mut self, at: Access) -> Val {
        let scalar = self.kernel.memory_ty(at.memory);
        if scalar.bits() < 32 {
            return self.load_lanes(at);
        }
        let (ty, element) = (Ty::Number(scalar, LANES), Ty::from(scalar));
        let (base, index) =
            (self.place(at.memory, Val::u64(0), Val::u32(0)).pointer, self.whole(at.index));
        let pointers =
            self.f.instruction(ty, format_args!("getelementptr {element}, {base}, {index}")).bare();
        let (mask, other) =
            (self.f.unpack_mask(self.mask), self.f.splat(Val::bits(scalar, 0), LANES));
        let name = format!("llvm.masked.gather.{}.v32p0", ty.suffix());
        self.f.declare(format!("{ty} @{name}(<32 x ptr>, i32, {}, {ty})", mask.ty));
        let args = format_args!("<32 x ptr> {pointers}, i32 {}, {mask}, {other}", scalar.bytes());
        self.f.instruction(ty, format_args!("call {ty} @{name}({args})"))
    }

    pub(super) fn store(&mut self, at: Access, value: Value) {
        let memory = at.memory;
        match self.form(at.index) {
            Form::Whole(index) if index.lanes() == 1 && self.is_private(memory) => {
                let (old, new) = (self.read(memory, index, Val::u32(0), LANES), self.whole(value));
                let (blended, place) =
                    (self.blend(new, old), self.place(memory, index, Val::u32(0)));
                self.f.store(place, blended);
            }
            Form::Whole(index) if index.lanes() == 1 => {
                let lane = self.first_lane(self.mask);
                let (value, place) =
                    (self.lane_values(&[value], lane)[0], self.place(memory, index, lane));
                self.f.store(place, value);
            }
            Form::Runs(runs) if runs.step() == Some(1) && !self.is_private(memory) => {
                self.store_runs(at, &runs, value);
            }
            _ => self.store_lanes(at, value),
        }
    }

    fn store_runs(&mut self, at: Access, runs: &Runs, value: Value) {
        let (vector, width) = (self.vector(value), runs.width());
        let [partial, scattered, done] = [(); 3].map(|()| self.f.block());
        let part =
            |f: &mut Function, of: Val, n: u32| f.shuffle(of, of, n * width..(n + 1) * width);
        self.f.require(runs.guard, scattered, Hint::Likely);
        let full = self.f.eq(self.mask, ALL_LANES);
        self.f.require(full, partial, Hint::Likely);
        for (n, &base) in (0..).zip(&runs.bases) {
            let (place, part) =
                (self.place(at.memory, base, Val::u32(0)), part(&mut self.f, vector, n));
            self.f.store(place, part);
        }
        self.f.goto(done);
        self.f.enter(partial);
        if self.features.masked_bits.is_some_and(|bits| vector.scalar().bits() >= bits) {
            let mask = self.f.unpack_mask(self.mask);
            for (n, &base) in (0..).zip(&runs.bases) {
                let place = self.place(at.memory, base, Val::u32(0));
                let [values, mask] = [vector, mask].map(|of| part(&mut self.f, of, n));
                let name = format!("llvm.masked.store.{}.p0", values.ty.suffix());
                self.f.call_void(&name, &[values, place.pointer, Val::u32(place.align), mask]);
            }
            self.f.goto(done);
        }
        self.f.enter(scattered);
        self.store_lanes(at, value);
        self.f.enter(done);
    }

    fn store_lanes(&mut self, at: Access, value: Value) {
        self.each_lane(self.mask, &[at.index, value], |this, lane, args| {
            let place = this.place(at.memory, args[0], lane);
            this.f.store(place, args[1]);
        });
    }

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

fn is_loadable(runs: &Runs) -> bool {
    runs.step().is_some_and(|step| (-1..=WIDEST_STRIDE).contains(&step))
}
