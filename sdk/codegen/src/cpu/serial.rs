//! Finishes a divergent loop one lane at a time, with scalar code.
//!
//! An iteration that gathers costs as much with one lane active as with 32. So before each iteration
//! of such a loop, the warp estimates whether its remaining lanes would end sooner one after another.

use std::collections::{BTreeMap, HashMap, HashSet};

use millstream_ir::{Binary, Label, LaneCause, Loop, Op, Region, Scalar, Scope, Stmt, Value};

use super::values::Form;
use super::{Emitter, LANES};
use crate::text::{Block, Hint, Place, Slot, Ty, Val};

/// The most statements that a kernel has scalar copies of.
const MAX_STATEMENTS: u32 = 600;

/// Estimates in quarters of a cycle: a scalar statement, one register of a vector operation, a whole
/// warp's access to scattered places, and the mispredicted branch that ends a lane's scalar loop.
const SCALAR_COST: u64 = 1;
const REGISTER_COST: u64 = 2;
const SCATTERED_COST: u64 = 160;
const EXIT_COST: u64 = 64;

/// An array on the stack, with a scalar for each lane.
#[derive(Clone, Copy)]
struct Spilled {
    start: Val,
    ty: Scalar,
}

/// Where the scalar code's jumps to one label go.
#[derive(Clone)]
struct LabelExit {
    end: Block,
    results: Vec<Slot>,
}

/// What the scalar code knows of the one lane that it runs.
struct Lane {
    number: Val,
    values: HashMap<Value, Val>,
    targets: HashMap<Label, LabelExit>,
}

impl Emitter<'_> {
    /// Whether the lanes of `stmt`, which is a loop, may run it without each other.
    pub(super) fn can_serialize(&self, stmt: &Stmt, repeat: &Loop) -> bool {
        let needs_warp = |stmt: &Stmt| match stmt {
            Stmt::Let(_, op) => op.is_warp() || op.is_atomic() || matches!(op, Op::Element(..)),
            _ => false,
        };
        let (exits, is_divergent) =
            (stmt.escapes(), |&label: &Label| self.divergence.label(label) == Scope::Thread);
        repeat.counter.is_none()
            && !exits.is_empty()
            && exits.iter().all(is_divergent)
            && !stmt.any(&needs_warp)
            && self.serial_statements + statements(&repeat.body) <= MAX_STATEMENTS
    }

    /// Goes to `iteration`, the loop's vector code, unless the active lanes are better off alone. They
    /// are taken to need as many more iterations as they have had, and the slowest half as many again.
    pub(super) fn serialize_or(
        &mut self,
        repeat: &Loop,
        params: &[Slot],
        done: Val,
        iteration: Block,
    ) {
        let Some(vector_cost) = self.gathering_cost(&repeat.body) else {
            return self.f.goto(iteration);
        };
        let mut first_access = None;
        repeat
            .body
            .iter()
            .for_each(|stmt| stmt.walk(&mut |it| first_access = first_access.or(it.access())));
        first_access.inspect(|&at| self.report_access(at, LaneCause::UnevenLoop));
        let size = statements(&repeat.body);
        self.serial_statements += size;
        let f = &mut self.f;
        let lanes = f.intrinsic("ctpop", &[self.mask]);
        let (lanes, rest) =
            (f.cast(lanes, Scalar::U64), f.mul(done, Val::u64(SCALAR_COST * u64::from(size))));
        let each = f.add(rest, Val::u64(EXIT_COST));
        let (alone, together) = (f.mul(lanes, each), f.mul(done, Val::u64(vector_cost * 3 / 2)));
        let is_cheaper = f.lt(alone, together);
        f.require(is_cheaper, iteration, Hint::None);
        self.serialize(repeat, params);
    }

    /// The cost of the vector code that was emitted for `body`, if that has a scattered access.
    fn gathering_cost(&self, body: &Region) -> Option<u64> {
        let (mut arithmetic, mut scattered) = (0, 0);
        let mut add = |stmt: &Stmt| match (stmt.access(), stmt) {
            (Some(at), _) if self.is_vector(at.index) => scattered += SCATTERED_COST,
            (_, &Stmt::Let(value, _)) if self.is_vector(value) => {
                let bits = 8 * self.materialized_ty(value).bytes();
                arithmetic += REGISTER_COST * bits.div_ceil(self.features.vector_bits.into());
            }
            _ => arithmetic += SCALAR_COST,
        };
        body.iter().for_each(|stmt| stmt.walk(&mut add));
        (scattered > 0).then_some(scattered + arithmetic)
    }

    /// Runs each active lane to the loop's end, and then has the lanes make their jumps out of it.
    fn serialize(&mut self, repeat: &Loop, params: &[Slot]) {
        let (inputs, jumps) = inputs_and_exits(repeat);
        let inputs = inputs.into_iter().filter(|&value| self.kernel.constant(value).is_none());
        let (vectors, others): (Vec<Value>, Vec<Value>) = inputs.partition(
            |&value| matches!(self.form(value), Form::Materialized(held) if held.lanes() > 1),
        );
        let mut held: Vec<Val> = vectors.iter().map(|&value| self.materialize(value)).collect();
        held.extend(params.iter().map(|&slot| self.f.get(slot)));
        let spilled: Vec<Spilled> = held.into_iter().map(|vector| self.spill(vector)).collect();
        let mut exits = Vec::new();
        for (label, values) in jumps {
            let types: Vec<Scalar> = values.iter().map(|&value| self.kernel.ty(value)).collect();
            let arrays: Vec<Spilled> = types.iter().map(|&ty| self.room_for_lanes(ty)).collect();
            exits.push((label, self.target(&types), arrays, self.f.slot_with(Val::u32(0))));
        }

        self.each_lane(self.mask, &[], |this, number, _| {
            let mut own = spilled.iter().map(|&array| this.read_lane(array, number));
            let mut values: HashMap<Value, Val> = vectors.iter().copied().zip(&mut own).collect();
            let first: Vec<Val> = own.collect();
            values.extend(others.iter().copied().zip(this.lane_values(&others, number)));
            let targets =
                exits.iter().map(|(label, target, ..)| (*label, target.clone())).collect();
            this.scalar_loop(&mut Lane { number, values, targets }, repeat, first);
            let next_lane = this.f.block();
            for (_, target, arrays, arrived) in &exits {
                this.f.goto(next_lane);
                this.f.enter(target.end);
                for (&slot, &array) in target.results.iter().zip(arrays) {
                    let result = this.f.get(slot);
                    this.write_lanes(array, number, result);
                }
                let bit = this.f.shl(Val::u32(1), number);
                this.f.update(*arrived, Binary::Or, bit);
            }
            this.f.enter(next_lane);
        });

        for (label, _, arrays, arrived) in exits {
            self.mask = self.f.get(arrived);
            let (any, next) = (self.f.is_nonzero(self.mask), self.f.block());
            self.f.require(any, next, Hint::None);
            let results = arrays.into_iter().map(|array| self.reload(array)).collect();
            self.resume.push(next);
            self.jump_with(label, results);
            self.resume.pop();
            self.f.enter(next);
        }
        self.f.goto(self.resume_point());
    }

    fn room_for_lanes(&mut self, ty: Scalar) -> Spilled {
        Spilled { start: self.f.stack_array(stored(ty), LANES.into(), 64), ty }
    }

    fn spill(&mut self, value: Val) -> Spilled {
        let (array, vector) = (self.room_for_lanes(value.scalar()), self.f.splat(value, LANES));
        self.write_lanes(array, Val::u32(0), vector);
        array
    }

    fn write_lanes(&mut self, to: Spilled, first: Val, value: Val) {
        let (place, value) =
            (self.f.element(to.start, stored(to.ty), first), self.f.cast(value, stored(to.ty)));
        self.f.store(place, value);
    }

    fn read_lane(&mut self, from: Spilled, lane: Val) -> Val {
        let place = self.f.element(from.start, stored(from.ty), lane);
        let held = self.f.load(stored(from.ty).into(), place);
        self.f.cast(held, from.ty)
    }

    /// Every lane of an array. Those that were never written hold any value.
    fn reload(&mut self, from: Spilled) -> Val {
        let held = self.f.load(Ty::Number(stored(from.ty), LANES), Place::new(from.start, 64));
        let held = self.f.freeze(held);
        self.f.cast(held, from.ty)
    }

    fn target(&mut self, results: &[Scalar]) -> LabelExit {
        LabelExit {
            end: self.f.block(),
            results: results.iter().map(|&ty| self.f.slot(ty)).collect(),
        }
    }

    fn scalars(&self, lane: &Lane, values: &[Value]) -> Vec<Val> {
        let scalar = |value: &Value| match self.kernel.constant(*value) {
            Some(bits) => Val::bits(self.kernel.ty(*value), bits),
            None => lane.values[value],
        };
        values.iter().map(scalar).collect()
    }

    fn scalar_region(&mut self, lane: &mut Lane, region: &Region) {
        for stmt in region {
            let operands = self.scalars(lane, &stmt.control_operands());
            match stmt {
                Stmt::Let(value, op) => {
                    let result = self.scalar_op(lane, *value, *op);
                    lane.values.insert(*value, result);
                }
                Stmt::Store(at, _) => {
                    let place = self.place(at.memory, operands[0], lane.number);
                    self.f.store(place, operands[1]);
                }
                Stmt::Check { site, .. } => {
                    let passed = self.f.unless(operands[0]);
                    self.fail(*site, &operands[1..], lane.number);
                    self.f.enter(passed);
                }
                Stmt::If { then, otherwise, .. } => {
                    let (second, join) = (self.f.block(), self.f.block());
                    self.f.require(operands[0], second, Hint::None);
                    for (arm, next) in [(then, second), (otherwise, join)] {
                        self.scalar_region(lane, arm);
                        self.f.goto(join);
                        self.f.enter(next);
                    }
                }
                Stmt::Block { label, results, body } => {
                    let types: Vec<Scalar> = results.iter().map(|&v| self.kernel.ty(v)).collect();
                    let target = self.target(&types);
                    lane.targets.insert(*label, target.clone());
                    self.scalar_region(lane, body);
                    self.f.enter(target.end);
                    self.bind_scalars(lane, results, &target.results);
                }
                Stmt::Loop(repeat) => {
                    self.scalar_loop(lane, repeat, self.scalars(lane, &repeat.first))
                }
                Stmt::Jump(label, values) => {
                    self.assign_scalars(lane, &lane.targets[label].results, values);
                    self.f.goto(lane.targets[label].end);
                }
                Stmt::Barrier(_) | Stmt::Tile(_) => unreachable!("a barrier is between phases"),
            }
        }
    }

    fn scalar_op(&mut self, lane: &Lane, value: Value, op: Op) -> Val {
        let operands = self.scalars(lane, &op.operands().collect::<Vec<_>>());
        match op {
            Op::Load(at) => {
                let loaded = self.read(at.memory, operands[0], lane.number, 1);
                self.f.freeze(loaded)
            }
            Op::ThreadIndex => {
                let first = self.thread_index().bases[0];
                self.f.add(first, lane.number)
            }
            _ => {
                let ty = self.kernel.ty(value);
                self.launch_value(op, ty).unwrap_or_else(|| self.f.apply(op, ty, &operands))
            }
        }
    }

    fn scalar_loop(&mut self, lane: &mut Lane, repeat: &Loop, first: Vec<Val>) {
        let slots: Vec<Slot> = first.into_iter().map(|value| self.f.slot_with(value)).collect();
        let range = repeat.counter.map(|c| self.scalars(lane, &[c.start, c.end, c.step]));
        self.iterate(repeat, range.as_deref(), |this, count| {
            lane.values.extend(repeat.counter.map(|counter| counter.value).zip(count));
            this.bind_scalars(lane, &repeat.params, &slots);
            this.scalar_region(lane, &repeat.body);
            this.assign_scalars(lane, &slots, &repeat.next);
        });
        self.bind_scalars(lane, &repeat.results, &slots);
    }

    fn assign_scalars(&mut self, lane: &Lane, slots: &[Slot], values: &[Value]) {
        for (&slot, value) in slots.iter().zip(self.scalars(lane, values)) {
            self.f.set(slot, value);
        }
    }

    fn bind_scalars(&mut self, lane: &mut Lane, values: &[Value], slots: &[Slot]) {
        lane.values
            .extend(values.iter().zip(slots).map(|(&value, &slot)| (value, self.f.get(slot))));
    }
}

/// The type that holds a `ty` in memory.
fn stored(ty: Scalar) -> Scalar {
    if ty == Scalar::Bool { Scalar::U8 } else { ty }
}

fn statements(region: &Region) -> u32 {
    let mut count = 0;
    region.iter().for_each(|stmt| stmt.walk(&mut |_| count += 1));
    count
}

/// The values from outside a loop that its iterations read, and a jump's values for each label
/// outside it.
fn inputs_and_exits(repeat: &Loop) -> (Vec<Value>, BTreeMap<Label, Vec<Value>>) {
    let mut own: HashSet<Value> = repeat.params.iter().copied().collect();
    let (mut read, mut labels, mut exits) = (repeat.next.clone(), Vec::new(), BTreeMap::new());
    let mut visit = |stmt: &Stmt| {
        own.extend(stmt.results());
        read.extend(stmt.control_operands());
        match stmt {
            Stmt::Let(value, op) => {
                own.insert(*value);
                read.extend(op.operands());
            }
            Stmt::Loop(inner) => {
                own.extend(inner.params.iter().copied().chain(inner.counter.map(|c| c.value)));
                read.extend(inner.first.iter().chain(&inner.next));
            }
            Stmt::Block { label, .. } => labels.push(*label),
            Stmt::Jump(label, values) => {
                read.extend(values);
                exits.extend((!labels.contains(label)).then(|| (*label, values.clone())));
            }
            _ => {}
        }
    };
    repeat.body.iter().for_each(|stmt| stmt.walk(&mut visit));
    read.retain(|&value| own.insert(value));
    (read, exits)
}
