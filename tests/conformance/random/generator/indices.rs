//! Integers that are functions of ids and arguments, which the CPU's compiler treats symbolically.

use millstream_ir::{Axis, Binary, Compare, Id, Op, Scalar, Unary, Value};

use super::{Generator, INTEGERS, Spread};

impl Generator<'_> {
    pub(super) fn index_type(&mut self) -> Scalar {
        use Scalar::{I32, I64, U8, U32, U64};
        let any = self.rng.pick(&INTEGERS);
        self.rng.pick(&[U64, U64, U64, U32, U32, I32, I32, I64, U8, any])
    }

    /// The number of a place in a box, counting along x first, or along z first if `transposed`.
    fn linear(&mut self, id: Id, extent: [u64; 3], ty: Scalar, transposed: bool) -> Value {
        let mut number = self.b.int(ty, 0);
        for axis in if transposed { [0, 1, 2] } else { [2, 1, 0] } {
            if extent[axis] > 1 {
                let (place, length) =
                    (self.b.id(id, Axis::ALL[axis]), self.number(ty, extent[axis]));
                let (before, place) = (self.b.mul(number, length), self.b.cast(place, ty));
                number = self.b.add(before, place);
            }
        }
        number
    }

    /// A number below the launch's count of threads that no other thread has.
    pub(super) fn thread(&mut self, ty: Scalar, transposed: bool) -> Value {
        self.linear(Id::Global, self.shape.extent(), ty, transposed)
    }

    /// The same within a block.
    pub(super) fn thread_in_block(&mut self, ty: Scalar, transposed: bool) -> Value {
        if !transposed && self.rng.one_in(3) {
            let index = self.b.op(Op::ThreadIndex, Scalar::U32);
            return self.b.cast(index, ty);
        }
        self.linear(Id::Local, self.shape.variant.block.map(u64::from), ty, transposed)
    }

    pub(super) fn block(&mut self) -> Value {
        self.linear(Id::Block, self.shape.size, Scalar::U64, false)
    }

    pub(super) fn index(&mut self, ty: Scalar, spread: Spread, depth: u32) -> Value {
        self.expression(ty, spread, |g| {
            let Some(depth) = depth.checked_sub(1) else { return g.index_leaf(ty, spread) };
            let kind = g.rng.below(24);
            if kind < 4 {
                let from = g.index_type();
                let inner = g.index(from, spread, depth + u32::from(kind == 0));
                return g.b.cast(inner, ty);
            }
            let a = g.index(ty, spread, depth);
            let (op, number) = match kind {
                4..7 => (Binary::Add, g.rng.within(-40..40)),
                7 | 8 => (Binary::Add, g.rng.near_wrap()),
                9 | 10 => (Binary::Mul, g.rng.pick(&[2, 2, 3, 4, 7, 16, 33, 0, 1, -1, -1, -2, -5])),
                11 => (Binary::Mul, g.rng.near_wrap() >> g.rng.below(6)),
                12..15 => {
                    let divisor = g.rng.pick(&[1, 2, 3, 4, 8, 10, 16, 32, 48, 64, 100, 256, -3]);
                    (g.rng.pick(&[Binary::Div, Binary::Rem]), divisor)
                }
                15 => (g.rng.pick(&[Binary::Shl, Binary::Shr]), g.rng.pick(&[1, 2, 4, 5, 6, 27])),
                16 => {
                    let op = g.rng.pick(&[Binary::And, Binary::Or, Binary::Xor]);
                    (op, g.rng.pick(&[1, 3, 15, 16, 31, 63, 255, -2, -32]))
                }
                17 | 18 => (g.rng.pick(&[Binary::Min, Binary::Max]), g.bound()),
                _ => return g.combined(a, spread, depth),
            };
            let b = g.any_number(ty, number);
            g.b.binary(op, a, b)
        })
    }

    /// A number that ids often pass within a warp.
    fn bound(&mut self) -> i128 {
        match self.rng.below(5) {
            0 => self.rng.near_wrap() + self.rng.below(40) as i128,
            1 => self.rng.within(-3..self.shape.extent()[0] as i128 + 3),
            2 => self.rng.pick(&[0, 1, 16, 31, 32, 64]),
            _ => self.rng.within(-5..45),
        }
    }

    fn combined(&mut self, a: Value, spread: Spread, depth: u32) -> Value {
        use Binary::{Add, Max, Min, Mul, Sub};
        let ty = self.b.ty(a);
        match self.rng.below(9) {
            0 => {
                let [low, high] = [self.bound(), self.bound() + 20].map(|n| self.any_number(ty, n));
                let raised = self.b.max(a, low);
                self.b.min(raised, high)
            }
            1 => {
                let top = self.bound();
                let top = self.any_number(ty, top);
                self.b.sub(top, a)
            }
            2 => {
                let abs = if ty.is_signed() { Unary::Abs } else { Unary::Neg };
                self.b.unary(self.rng.pick(&[abs, Unary::Neg, Unary::Not]), a)
            }
            3 | 4 => {
                let agreeing = self.rng.pick(&[spread, Spread::Uniform]);
                let condition = self.index_comparison(agreeing, depth.min(1));
                let b = self.index(ty, spread, depth);
                self.b.select(condition, a, b)
            }
            _ => {
                let other = self.rng.pick(&[spread, Spread::Uniform]);
                let b = self.index(ty, other, depth);
                self.b.binary(self.rng.pick(&[Add, Add, Add, Sub, Sub, Mul, Min, Max]), a, b)
            }
        }
    }

    pub(super) fn index_comparison(&mut self, spread: Spread, depth: u32) -> Value {
        let ty = self.index_type();
        let mut a = self.index(ty, spread, depth);
        let bound = self.bound();
        let mut b = if self.rng.one_in(5) {
            self.index(ty, spread, depth)
        } else {
            self.any_number(ty, bound)
        };
        if self.rng.one_in(4) {
            // Both sides move to where the type wraps.
            let shift = self.rng.pick(&[ty.max_int(), -1]) - self.rng.within(0..50);
            let shift = self.any_number(ty, shift);
            [a, b] = [a, b].map(|side| self.b.add(side, shift));
        }
        let (a, b) = if self.rng.one_in(2) { (a, b) } else { (b, a) };
        let (lt, le) = (Compare::Lt, Compare::Le);
        self.b.compare(self.rng.pick(&[lt, lt, lt, le, le, Compare::Eq, Compare::Ne]), a, b)
    }

    fn index_leaf(&mut self, ty: Scalar, spread: Spread) -> Value {
        let axis = self.rng.pick(&[Axis::X, Axis::X, Axis::X, Axis::X, Axis::Y, Axis::Y, Axis::Z]);
        let counters = self.scope.counters.iter().filter(|(_, its)| spread.allows(*its));
        let counter = self.rng.any(counters.map(|&(counter, _)| counter));
        let variables = self.variables.iter().filter(|v| v.is_index && spread.allows(v.spread));
        let var = self.rng.any(variables.map(|variable| variable.var));
        let (has_blocks, small) = (self.shape.has_blocks(), self.rng.within(0..12));
        let found = match (self.rng.below(14), counter, var) {
            (0..3, Some(counter), _) => counter,
            (3..6, _, Some(var)) => self.b.get(var),
            (6, ..) if has_blocks => {
                self.b.id(self.rng.pick(&[Id::Block, Id::Block, Id::BlockDim, Id::GridDim]), axis)
            }
            (7..10, ..) if has_blocks && spread == Spread::Uniform => self.block(),
            _ if spread == Spread::Uniform => self.any_number(ty, small),
            (7 | 8, ..) if has_blocks => self.b.id(Id::Local, axis),
            (9, ..) if has_blocks => self.thread_in_block(ty, false),
            (10, ..) => self.b.lane(),
            (11, ..) => self.thread(ty, false),
            _ => self.b.id(Id::Global, axis),
        };
        self.b.cast(found, ty)
    }
}
