//! One warp's registers, and the steps that it takes.

use millstream_driver::Cause;
use millstream_ir::tile::Map;
use millstream_ir::{Access, Atomic, Counter, Fault, Id, Op, Scalar, Value, eval};

use super::code::{Code, FlatStmt, Moves};
use super::lanes::{self, Lanes, each};
use super::memory::{Private, Store, Touch};
use super::races::{ANY_THREAD, AccessKind};
use super::{Block, report};

/// Why a warp has stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Pause {
    /// All of its lanes are at the barrier before the step with this index.
    Barrier(usize),
    /// All of its lanes are at the tile statement of the step with this index.
    Tile(usize),
    Done,
}

#[derive(Debug, Default)]
pub(super) struct Warp {
    /// The index in its block of the thread in lane 0.
    first: u32,
    /// The lanes that the launch has.
    present: u32,
    active: u32,
    /// The index of the step to take next.
    next: usize,
    lots: Vec<u32>,
    values: Vec<Lanes>,
    /// Values on their way through a `Move`.
    moving: Vec<Lanes>,
    private: Private,
    /// Whether the lanes are running a tile's closure, on behalf of the whole block.
    in_closure: bool,
}

impl Warp {
    /// Gets ready for any number of runs of `code`.
    pub(super) fn prepare(&mut self, code: &Code) {
        self.values.clear();
        self.values.extend(code.values.iter().map(|info| [info.constant.unwrap_or(0); 32]));
        self.lots.clear();
        self.lots.resize(code.lots, 0);
    }

    /// Becomes the warp of `block` that starts at thread `first`.
    pub(super) fn start(&mut self, block: &Block<'_>, first: u32) {
        self.present = block.lanes_from(first);
        (self.first, self.active, self.next) = (first, self.present, 0);
        self.in_closure = false;
        self.private.reset(&block.code.kernel);
    }

    /// Runs up to the next barrier, or the end.
    pub(super) fn run(&mut self, block: &Block<'_>, store: &mut Store) -> Result<Pause, Cause> {
        loop {
            if self.active == 0 {
                self.next = block.code.revivals[self.next];
            }
            let Some(step) = block.code.steps.get(self.next) else { return Ok(Pause::Done) };
            self.next += 1;
            match *step {
                FlatStmt::Let(value, op) => {
                    let ty = block.code.ty(value);
                    self.values[value.index()] = self.evaluate(op, ty, block, store)?;
                }
                FlatStmt::Store(at, value) => {
                    let new = self.values[value.index()];
                    self.access(at, AccessKind::Write, block, store, |lane, _| Some(new[lane]))?;
                }
                FlatStmt::Check { condition, site, ref values } => {
                    if let Some(lane) = each(self.active & !self.holds(condition)).next() {
                        let shown = |n: usize| values.get(n).map_or(0, |&v| self.get(v)[lane]);
                        let (code, values) = (Fault::code_of(site), std::array::from_fn(shown));
                        let thread =
                            [0, 1, 2].map(|axis| block.id(Id::Global, axis, self.thread(lane)));
                        return Err(Cause::Fault(Fault { code, values, thread }));
                    }
                }
                FlatStmt::Barrier if self.active == self.present => {
                    return Ok(Pause::Barrier(self.next));
                }
                FlatStmt::Tile { after, .. } if self.active == self.present => {
                    return Ok(Pause::Tile(std::mem::replace(&mut self.next, after) - 1));
                }
                FlatStmt::Barrier | FlatStmt::Tile { .. } => {
                    return Err(report::missed_barrier(block));
                }
                FlatStmt::EndClosure => return Ok(Pause::Done),
                FlatStmt::Move(ref moves) => self.assign(moves, self.active),
                FlatStmt::Split(condition, lot) => self.leave(!self.holds(condition), lot),
                FlatStmt::Swap(lot) => std::mem::swap(&mut self.active, &mut self.lots[lot]),
                FlatStmt::Leave(lot) => self.leave(self.active, lot),
                FlatStmt::Join(lot) => self.active |= std::mem::take(&mut self.lots[lot]),
                FlatStmt::Count { counter, advance, ref results, lot } => {
                    let over = self.count(counter, advance, block)?;
                    self.assign(results, over);
                    self.leave(over, lot);
                }
                FlatStmt::Repeat(top) => {
                    block.still_wanted()?;
                    self.next = top;
                }
            }
        }
    }

    /// Runs a map's closure, which starts at the step with index `first`, for up to 32 elements.
    pub(super) fn run_closure(
        &mut self,
        map: &Map,
        first: usize,
        positions: &[[u32; 2]],
        block: &Block<'_>,
        store: &mut Store,
    ) -> Result<Lanes, Cause> {
        for (axis, value) in map.position.into_iter().enumerate() {
            let lanes = self.values[value.index()].iter_mut().zip(positions);
            lanes.for_each(|(lane, position)| *lane = position[axis].into());
        }
        let paused = (self.active, self.next, false);
        (self.active, self.next, self.in_closure) =
            (u32::MAX >> (32 - positions.len()), first, true);
        self.run(block, store)?;
        (self.active, self.next, self.in_closure) = paused;
        Ok(*self.get(map.result))
    }

    /// A value that every thread of the block has computed, and agrees on.
    pub(super) fn uniform(&self, value: Value) -> u64 {
        self.get(value)[0]
    }

    fn get(&self, value: Value) -> &Lanes {
        &self.values[value.index()]
    }

    fn thread(&self, lane: usize) -> u32 {
        self.first + lane as u32
    }

    fn holds(&self, condition: Value) -> u32 {
        lanes::ballot(self.get(condition), self.active)
    }

    fn leave(&mut self, lanes: u32, lot: usize) {
        self.lots[lot] |= self.active & lanes;
        self.active &= !lanes;
    }

    fn assign(&mut self, moves: &Moves, lanes: u32) {
        if lanes == 0 {
            return;
        }
        self.moving.clear();
        self.moving.extend(moves.iter().map(|(_, from)| self.values[from.index()]));
        for ((to, _), new) in moves.iter().zip(&self.moving) {
            let to = &mut self.values[to.index()];
            each(lanes).for_each(|lane| to[lane] = new[lane]);
        }
    }

    /// Sets each active lane's count, and gives the lanes whose count has run out.
    fn count(&mut self, counter: Counter, advance: bool, block: &Block<'_>) -> Result<u32, Cause> {
        let ty = block.code.ty(counter.value);
        let mut over = 0;
        for lane in each(self.active) {
            let number = |value| ty.to_int(self.get(value)[lane]);
            let count = match self.get(counter.step)[lane] {
                _ if !advance => number(counter.start),
                0 => return Err(report::endless_loop(block, self.thread(lane))),
                step => number(counter.value) + i128::from(step),
            };
            over |= u32::from(count >= number(counter.end)) << lane;
            self.values[counter.value.index()][lane] = ty.wrap(count);
        }
        Ok(over)
    }

    #[inline(always)]
    fn map(&self, mut f: impl FnMut(usize) -> u64) -> Lanes {
        let mut result = [0; 32];
        for lane in each(self.active) {
            result[lane] = f(lane);
        }
        result
    }

    /// Performs an operation whose result has type `ty`.
    fn evaluate(
        &mut self,
        op: Op,
        ty: Scalar,
        block: &Block<'_>,
        store: &mut Store,
    ) -> Result<Lanes, Cause> {
        let Block { code, words, .. } = block;
        let typed = |value| (code.ty(value), self.get(value));
        Ok(match op {
            Op::Element(tile, row, column) => {
                let mut elements = [0; 32];
                for lane in each(self.active) {
                    let position = [row, column].map(|value| self.get(value)[lane]);
                    elements[lane] = store.tiles.get(&code.kernel, tile, position)?;
                }
                elements
            }
            Op::Param(n) => [words[code.offsets[n as usize]] & ty.mask(); 32],
            Op::Len(n) => [words[code.offsets[n as usize] + 1]; 32],
            Op::Id(id, axis) => self.map(|lane| block.id(id, axis as usize, self.thread(lane))),
            Op::ThreadIndex => self.map(|lane| self.thread(lane).into()),
            Op::Unary(op, a) => {
                let (ty, a) = typed(a);
                self.map(|lane| eval::unary(op, ty, a[lane]))
            }
            Op::Binary(op, a, b) => {
                let (a, b) = (self.get(a), self.get(b));
                self.map(|lane| eval::binary(op, ty, a[lane], b[lane]))
            }
            Op::Compare(op, a, b) => {
                let ((ty, a), b) = (typed(a), self.get(b));
                self.map(|lane| eval::compare(op, ty, a[lane], b[lane]).into())
            }
            Op::Dot(a, b, c) => {
                let [a, b, c] = [a, b, c].map(|value| self.get(value));
                self.map(|lane| eval::dot(a[lane], b[lane], c[lane]))
            }
            Op::MulAdd(a, b, c) => {
                let [a, b, c] = [a, b, c].map(|value| self.get(value));
                self.map(|lane| eval::mul_add(ty, a[lane], b[lane], c[lane]))
            }
            Op::Select(condition, a, b) => {
                let [condition, a, b] = [condition, a, b].map(|value| self.get(value));
                self.map(|lane| if condition[lane] != 0 { a[lane] } else { b[lane] })
            }
            Op::Cast(a) => {
                let (from, a) = typed(a);
                self.map(|lane| eval::cast(from, ty, a[lane]))
            }
            Op::Bitcast(a) => *self.get(a),
            Op::Fast(op, a) => {
                let formula = &code.formulas[&op];
                self.values[formula.input.index()] = *self.get(a);
                for &(value, op) in &formula.lets {
                    self.values[value.index()] = self.evaluate(op, code.ty(value), block, store)?;
                }
                *self.get(formula.output)
            }
            Op::Load(at) => self.access(at, AccessKind::Read, block, store, |_, _| None)?,
            Op::Atomic(Atomic::Load, at, _) => {
                self.access(at, AccessKind::Acquire, block, store, |_, _| None)?
            }
            Op::Atomic(Atomic::Store, at, a) => {
                let a = *self.get(a);
                self.access(at, AccessKind::Release, block, store, |lane, _| Some(a[lane]))?;
                [0; 32]
            }
            Op::Atomic(op, at, a) => {
                let a = *self.get(a);
                self.access(at, AccessKind::Atomic, block, store, |lane, old| {
                    Some(op.binary().map_or(a[lane], |op| eval::binary(op, ty, old, a[lane])))
                })?
            }
            Op::CompareExchange(at, expected, new) => {
                let (expected, new) = (*self.get(expected), *self.get(new));
                let exchange = |lane: usize, old| (old == expected[lane]).then_some(new[lane]);
                self.access(at, AccessKind::Atomic, block, store, exchange)?
            }
            Op::Reduce(op, a) => lanes::reduce(op, ty, self.get(a), self.active),
            Op::ScanSum(a) => lanes::scan_sum(ty, self.get(a), self.active),
            Op::Ballot(a) => [self.holds(a).into(); 32],
            Op::Shuffle(a, from) => lanes::shuffle(self.get(a), self.get(from), self.active),
        })
    }

    /// Gives what each active lane finds at `at`, and leaves there what `update` makes of that.
    fn access(
        &mut self,
        at: Access,
        how: AccessKind,
        block: &Block<'_>,
        store: &mut Store,
        update: impl Fn(usize, u64) -> Option<u64>,
    ) -> Result<Lanes, Cause> {
        let mut found = [0; 32];
        for lane in each(self.active) {
            let thread = if self.in_closure { ANY_THREAD + lane as u32 } else { self.thread(lane) };
            let index = self.get(at.index)[lane];
            let touch = Touch { memory: at.memory, index, how, thread, step: self.next - 1 };
            let old = store.touch(touch, block, &mut self.private, |old| update(lane, old));
            found[lane] = old.map_err(|mistake| report::mistake(block, touch, mistake))?;
        }
        Ok(found)
    }
}
