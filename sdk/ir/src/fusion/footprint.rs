//! What a launch does with its slices, found by running its kernel on all of its threads at once.

use crate::{
    Access, Binary, Id, Interval, Kernel, Label, Loop, Memory, Op, Region, Scalar, Space, Stmt,
    Unary, Value, abi, eval,
};

/// A function of a thread's global id: `offset`, plus each coordinate times its stride.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct AffineIndex {
    /// The stride along each axis, which is 0 where the launch has one thread.
    pub strides: [i64; 3],
    /// The value in the first thread.
    pub offset: i64,
}

/// One statement's access of a slice parameter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SliceAccess {
    /// The parameter's index.
    pub param: u32,
    /// Whether it is a plain store, and so doesn't read.
    pub is_store: bool,
    /// The scalar that each thread accesses, if that is known and the access isn't atomic.
    pub index: Option<AffineIndex>,
    /// Whether every thread makes it exactly once, unless a check fails.
    pub is_certain: bool,
}

/// What is certain of one launch, whatever its slices hold.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Footprint {
    /// Every access of a slice parameter, in source order.
    pub accesses: Vec<SliceAccess>,
    /// Whether some check might fail.
    pub may_fail: bool,
    /// The most statements that a thread runs. It is `u64::MAX` if a loop has no known bound.
    pub work: u64,
}

/// Whether a kernel's threads have nothing to do with their warps or their blocks.
pub fn can_be_fused(kernel: &Kernel) -> bool {
    let cooperates = |op: &Op| op.is_warp() || *op == Op::ThreadIndex;
    kernel.needs_blocks().is_none()
        && kernel.max_registers.is_none()
        && kernel.arrays.iter().all(|array| matches!(array.space, Space::Constant(_)))
        && !kernel.any(|stmt| matches!(stmt, Stmt::Let(_, op) if cooperates(op)))
}

impl Footprint {
    /// Analyses a launch on these `words`, with this many `threads` along each axis, of a kernel that
    /// has no tiles.
    pub fn of(kernel: &Kernel, words: &[u64], threads: [u64; 3]) -> Self {
        let known = |info: &crate::ValueInfo| match info.constant {
            Some(bits) => Known::bits(info.ty, bits),
            None => Known::any(info.ty),
        };
        let mut analysis = FootprintAnalysis {
            kernel,
            words,
            offsets: abi::offsets(&kernel.params),
            threads,
            values: kernel.values.iter().map(known).collect(),
            open_jumps: Vec::new(),
            footprint: Self::default(),
        };
        analysis.footprint.work = analysis.region(&kernel.body, Reach::All);
        analysis.footprint
    }

    /// Whether the launch, unless it fails, writes all the `scalars` of a parameter and reads none.
    pub fn overwrites(&self, param: u32, scalars: u64, threads: [u64; 3]) -> bool {
        let accesses = || self.accesses.iter().filter(|access| access.param == param);
        let stores = accesses().filter(|access| access.is_certain).filter_map(|it| it.index);
        let mut stores: Vec<_> = stores.collect();
        let Some(AffineIndex { strides, .. }) = stores.first().copied() else { return false };
        stores.retain(|index| index.strides == strides);
        stores.sort_unstable_by_key(|index| index.offset);
        stores.dedup();

        // Each axis must begin where the scalars of the axes with smaller strides end.
        let mut covered = stores.len() as u64;
        let mut axes = [0, 1, 2].map(|axis| (strides[axis], threads[axis]));
        axes.sort_unstable();
        let is_dense = axes.iter().filter(|(_, size)| *size > 1).all(|&(stride, size)| {
            let is_next = u64::try_from(stride) == Ok(covered);
            covered = covered.saturating_mul(size);
            is_next
        });
        accesses().all(|access| access.is_store)
            && stores.iter().zip(0..).all(|(index, offset)| index.offset == offset)
            && is_dense
            && covered == scalars
    }
}

impl AffineIndex {
    fn plus(self, other: Self) -> Option<Self> {
        let [x, y, z] = [0, 1, 2].map(|axis| self.strides[axis].checked_add(other.strides[axis]));
        Some(Self { strides: [x?, y?, z?], offset: self.offset.checked_add(other.offset)? })
    }

    fn times(self, factor: i64) -> Option<Self> {
        let [x, y, z] = self.strides.map(|stride| stride.checked_mul(factor));
        Some(Self { strides: [x?, y?, z?], offset: self.offset.checked_mul(factor)? })
    }

    /// The least and the greatest value in a launch of this many threads.
    fn range(self, threads: [u64; 3]) -> Interval {
        let mut range = Interval::exactly(self.offset.into());
        for (stride, size) in self.strides.into_iter().zip(threads) {
            let span = i128::from(stride) * i128::from(size - 1);
            *(if span < 0 { &mut range.low } else { &mut range.high }) += span;
        }
        range
    }
}

/// What is known of a value in every thread. Nothing is known of a float.
#[derive(Clone, Copy)]
struct Known {
    range: Interval,
    /// The value as a whole number, so its computation didn't wrap.
    affine: Option<AffineIndex>,
}

impl Known {
    fn any(ty: Scalar) -> Self {
        Self::within(Interval::all(ty))
    }

    fn bits(ty: Scalar, bits: u64) -> Self {
        let number = ty.to_int(bits & ty.mask());
        if ty.is_float() { Self::any(ty) } else { Self::within(Interval::exactly(number)) }
    }

    fn within(range: Interval) -> Self {
        let only = i64::try_from(range.low).ok().filter(|_| range.low == range.high);
        Self { range, affine: only.map(|offset| AffineIndex { offset, strides: [0; 3] }) }
    }

    /// The number that the value is in every thread.
    fn only(self) -> Option<i128> {
        (self.range.low == self.range.high).then_some(self.range.low)
    }
}

/// Which threads get to a statement, once each.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Reach {
    None,
    Some,
    All,
}

struct FootprintAnalysis<'a> {
    kernel: &'a Kernel,
    words: &'a [u64],
    offsets: Vec<usize>,
    threads: [u64; 3],
    values: Vec<Known>,
    /// The open blocks whose ends some threads may have jumped to.
    open_jumps: Vec<Label>,
    footprint: Footprint,
}

impl FootprintAnalysis<'_> {
    fn known(&self, value: Value) -> Known {
        self.values[value.index()]
    }

    /// Follows a region, and gives its [work](Footprint::work).
    fn region(&mut self, region: &Region, reach: Reach) -> u64 {
        region.iter().fold(0, |work: u64, stmt| {
            let reach = if self.open_jumps.is_empty() { reach } else { reach.min(Reach::Some) };
            work.saturating_add(self.stmt(stmt, reach)).saturating_add(1)
        })
    }

    /// Follows a statement, and gives the work inside it.
    fn stmt(&mut self, stmt: &Stmt, reach: Reach) -> u64 {
        if let Some(Access { memory: Memory::Param(param), index, .. }) = stmt.access() {
            let is_store = matches!(stmt, Stmt::Store(..));
            let is_atomic = matches!(stmt, Stmt::Let(_, op) if op.is_atomic());
            let index = self.known(index).affine.filter(|_| !is_atomic);
            let access = SliceAccess { param, is_store, index, is_certain: reach == Reach::All };
            self.footprint.accesses.push(access);
        }
        match stmt {
            Stmt::Let(value, op) => {
                let known = self.op(*op, self.kernel.ty(*value));
                known.into_iter().for_each(|known| self.values[value.index()] = known);
            }
            Stmt::Check { condition, .. } => {
                self.footprint.may_fail |=
                    reach != Reach::None && self.known(*condition).only() != Some(1);
            }
            Stmt::If { condition, then, otherwise } => {
                let (if_true, if_false) = match self.known(*condition).only() {
                    Some(0) => (Reach::None, reach),
                    Some(_) => (reach, Reach::None),
                    None => (reach.min(Reach::Some), reach.min(Reach::Some)),
                };
                return self.region(then, if_true).saturating_add(self.region(otherwise, if_false));
            }
            Stmt::Block { label, body, .. } => {
                let work = self.region(body, reach);
                self.open_jumps.retain(|open| open != label);
                return work;
            }
            Stmt::Loop(repeat) => {
                let iterations = self.count(repeat).unwrap_or(u64::MAX);
                let work = self.region(&repeat.body, reach.min(Reach::Some));
                return work.max(1).saturating_mul(iterations.max(1));
            }
            Stmt::Jump(label, _) if reach != Reach::None => self.open_jumps.push(*label),
            Stmt::Jump(..) | Stmt::Store(..) | Stmt::Barrier(_) | Stmt::Tile(_) => {}
        }
        0
    }

    /// Bounds a loop's counter, and gives the most iterations that the loop makes.
    fn count(&mut self, repeat: &Loop) -> Option<u64> {
        let counter = repeat.counter?;
        let (low, end) = (self.known(counter.start).range.low, self.known(counter.end).range.high);
        self.values[counter.value.index()] = Known::within(Interval::new(low, (end - 1).max(low)));
        u64::try_from((end - low).max(0)).ok()
    }

    fn op(&self, op: Op, ty: Scalar) -> Option<Known> {
        if ty.is_float() {
            return None;
        }
        let integer = |value| (!self.kernel.ty(value).is_float()).then(|| self.known(value));
        match op {
            Op::Param(index) => {
                Some(Known::bits(ty, *self.words.get(self.offsets[index as usize])?))
            }
            Op::Len(index) => {
                Some(Known::bits(ty, *self.words.get(self.offsets[index as usize] + 1)?))
            }
            Op::Id(Id::Global, axis) => {
                let mut id = AffineIndex::default();
                id.strides[axis as usize] = (self.threads[axis as usize] > 1).into();
                self.affine(id, ty)
            }
            Op::Unary(op @ (Unary::Not | Unary::Neg), a) => {
                Some(Known::bits(ty, eval::unary(op, ty, ty.wrap(integer(a)?.only()?))))
            }
            Op::Binary(op, a, b) => Some(self.binary(op, ty, self.known(a), self.known(b))),
            Op::Compare(op, a, b) => {
                let (of, a, b) = (self.kernel.ty(a), integer(a)?, integer(b)?);
                let exactly = |(a, b)| eval::compare(op, of, of.wrap(a), of.wrap(b));
                let truth = a.only().zip(b.only()).map(exactly);
                Some(Known::bits(ty, truth.or(Interval::compare(op, a.range, b.range))?.into()))
            }
            Op::Select(condition, a, b) => Some(match self.known(condition).only() {
                Some(truth) => self.known(if truth == 0 { b } else { a }),
                None => Known::within(self.known(a).range.union(self.known(b).range)),
            }),
            Op::Cast(a) | Op::Bitcast(a) => integer(a).map(|known| match known.range.fits(ty) {
                true => known,
                false => Known::within(known.range.wrap(ty)),
            }),
            _ => None,
        }
    }

    fn binary(&self, op: Binary, ty: Scalar, a: Known, b: Known) -> Known {
        if let Some((a, b)) = a.only().zip(b.only()) {
            return Known::bits(ty, eval::binary(op, ty, ty.wrap(a), ty.wrap(b)));
        }
        let factor = |known: Known| i64::try_from(known.only()?).ok();
        let affine = || match op {
            Binary::Add => a.affine?.plus(b.affine?),
            Binary::Sub => a.affine?.plus(b.affine?.times(-1)?),
            Binary::Mul if a.only().is_some() => b.affine?.times(factor(a)?),
            Binary::Mul => a.affine?.times(factor(b)?),
            Binary::Shl => {
                let shift = factor(b).filter(|shift| (0..ty.bits().min(63).into()).contains(shift));
                a.affine?.times(1 << shift?)
            }
            _ => None,
        };
        affine()
            .and_then(|affine| self.affine(affine, ty))
            .unwrap_or_else(|| Known::within(Interval::binary(op, ty, a.range, b.range)))
    }

    /// A value that is this whole number, unless that wraps in some thread.
    fn affine(&self, affine: AffineIndex, ty: Scalar) -> Option<Known> {
        let range = affine.range(self.threads);
        range.fits(ty).then_some(Known { range, affine: Some(affine) })
    }
}
