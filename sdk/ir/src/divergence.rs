//! Which values and branches can differ between threads.

use std::collections::HashSet;

use crate::tile::TileOp;
use crate::{Access, Atomic, Binary, Id, Kernel, Label, Loop, Op, Region, Space, Stmt, Value};

/// The most operations that an id is followed back through.
const MAX_ID_DEPTH: u32 = 6;

/// The widest group of threads that is sure to agree on something.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    /// Every thread of a block that gets there.
    Block,
    /// Every active lane of a warp.
    Warp,
    /// No two threads.
    Thread,
}

/// The scope of every value, and of every block's jumps.
#[derive(Debug)]
pub struct Divergence {
    values: Vec<Scope>,
    labels: Vec<Scope>,
    /// The statements, by address, that a block's threads may not all reach together.
    divergent: HashSet<usize>,
}

impl Divergence {
    /// Analyses `kernel` for any target.
    pub fn of(kernel: &Kernel) -> Self {
        Self::analyse(kernel, None, false)
    }

    /// Analyses `kernel` for a target that runs a warp's lanes in step, where one load serves all
    /// the lanes that name the same place.
    pub fn in_lockstep(kernel: &Kernel) -> Self {
        Self::analyse(kernel, Some(kernel.definitions()), false)
    }

    /// Analyses `kernel` as if threads that load from one place always found the same value.
    pub(crate) fn without_races(kernel: &Kernel) -> Self {
        Self::analyse(kernel, None, true)
    }

    fn analyse(kernel: &Kernel, lockstep: Option<Vec<Option<Op>>>, trusts_loads: bool) -> Self {
        let result = Self {
            values: vec![Scope::Block; kernel.values.len()],
            labels: vec![Scope::Block; kernel.labels as usize],
            divergent: HashSet::new(),
        };
        let mut stable = HashSet::new();
        find_stable_loads(kernel, &kernel.body, &mut stable);
        let mut walk = DivergenceAnalysis {
            kernel,
            lockstep,
            trusts_loads,
            stable,
            result,
            around: Vec::new(),
            changed: true,
        };
        while std::mem::take(&mut walk.changed) {
            walk.region(&kernel.body);
        }
        walk.result.find_divergent(&kernel.body, false, &mut Vec::new());
        walk.result
    }

    /// Who agrees on a value.
    pub fn value(&self, value: Value) -> Scope {
        self.values[value.index()]
    }

    /// Who is sure to leave a block by the same jump, at the same time.
    pub fn label(&self, label: Label) -> Scope {
        self.labels[label.index()]
    }

    /// Who agrees on how many iterations a loop's counter allows.
    pub fn iterations(&self, repeat: &Loop) -> Scope {
        let bounds = repeat.counter.iter().flat_map(|c| [c.start, c.end, c.step]);
        bounds.map(|bound| self.value(bound)).max().unwrap_or(Scope::Block)
    }

    /// Whether every thread of a block gets to `stmt`, which is in the analysed kernel, or none does.
    pub fn is_converged(&self, stmt: &Stmt) -> bool {
        !self.divergent.contains(&address(stmt))
    }

    /// `left_early` holds the labels that some threads have jumped to while others went on.
    fn find_divergent(&mut self, region: &Region, branched: bool, left_early: &mut Vec<Label>) {
        for stmt in region {
            let divergent = branched || !left_early.is_empty();
            if divergent {
                self.divergent.insert(address(stmt));
            }
            match stmt {
                Stmt::If { condition, then, otherwise } => {
                    let branched = branched || self.value(*condition) > Scope::Block;
                    let mut other_side = left_early.clone();
                    self.find_divergent(then, branched, left_early);
                    self.find_divergent(otherwise, branched, &mut other_side);
                    other_side.retain(|label| !left_early.contains(label));
                    left_early.extend(other_side);
                }
                Stmt::Block { label, body, .. } => {
                    self.find_divergent(body, branched, left_early);
                    left_early.retain(|other| other != label);
                }
                Stmt::Loop(repeat) => {
                    let branched = branched || self.iterations(repeat) > Scope::Block;
                    let together = !branched && left_early.is_empty();
                    self.find_divergent(&repeat.body, branched, left_early);
                    // Threads that left in one iteration are missing from the start of the next.
                    if together && !left_early.is_empty() {
                        self.find_divergent(&repeat.body, branched, left_early);
                    }
                }
                Stmt::Jump(label, _) if divergent && !left_early.contains(label) => {
                    left_early.push(*label);
                }
                _ => {}
            }
        }
    }
}

fn address(stmt: &Stmt) -> usize {
    std::ptr::from_ref(stmt).addr()
}

/// Finds the loads from shared memory that lie between two barriers of one region, with no jump out
/// of it and no write to their array in between.
fn find_stable_loads(kernel: &Kernel, region: &Region, stable: &mut HashSet<Value>) {
    region
        .iter()
        .flat_map(Stmt::regions)
        .for_each(|inner| find_stable_loads(kernel, inner, stable));
    let mut phases = region.split(|stmt| matches!(stmt, Stmt::Barrier(_)));
    phases.next_back();
    for phase in phases.skip(1).filter(|phase| phase.iter().all(|stmt| stmt.escapes().is_empty())) {
        let (mut loads, mut written) = (Vec::new(), HashSet::new());
        for stmt in phase {
            stmt.walk(&mut |stmt| match *stmt {
                Stmt::Let(value, Op::Load(at)) => loads.push((value, at.memory)),
                _ => written.extend(stmt.access().map(|at| at.memory)),
            });
        }
        loads.retain(|(_, memory)| {
            kernel.space(*memory) == Some(&Space::Shared) && !written.contains(memory)
        });
        stable.extend(loads.into_iter().map(|(value, _)| value));
    }
}

/// A construct around the statement being visited.
enum Enclosing<'a> {
    Branch(Scope),
    Block(Label, &'a [Value]),
}

struct DivergenceAnalysis<'a> {
    kernel: &'a Kernel,
    /// The kernel's definitions, if its warps run in step.
    lockstep: Option<Vec<Option<Op>>>,
    trusts_loads: bool,
    /// The loads that no store can race with.
    stable: HashSet<Value>,
    result: Divergence,
    around: Vec<Enclosing<'a>>,
    changed: bool,
}

impl<'a> DivergenceAnalysis<'a> {
    fn raise(&mut self, value: Value, to: Scope) {
        let scope = &mut self.result.values[value.index()];
        self.changed |= to > *scope;
        *scope = to.max(*scope);
    }

    fn within(&mut self, construct: Enclosing<'a>, region: &'a Region) {
        self.around.push(construct);
        self.region(region);
        self.around.pop();
    }

    fn region(&mut self, region: &'a Region) {
        for stmt in region {
            match stmt {
                Stmt::Let(value, op) => self.raise(*value, self.scope_of(*value, *op)),
                Stmt::If { condition, then, otherwise } => {
                    let scope = self.result.value(*condition);
                    self.within(Enclosing::Branch(scope), then);
                    self.within(Enclosing::Branch(scope), otherwise);
                }
                Stmt::Block { label, results, body } => {
                    self.within(Enclosing::Block(*label, results), body);
                }
                Stmt::Loop(repeat) => self.repeat(repeat),
                Stmt::Jump(label, values) => self.jump(*label, values),
                Stmt::Tile(tile) if let TileOp::Map(map) = &tile.op => {
                    map.position.into_iter().for_each(|value| self.raise(value, Scope::Thread));
                    self.region(&map.body);
                }
                Stmt::Store(..) | Stmt::Check { .. } | Stmt::Barrier(_) | Stmt::Tile(_) => {}
            }
        }
    }

    fn scope_of(&self, value: Value, op: Op) -> Scope {
        let operands = op.operands().map(|operand| self.result.value(operand));
        let operands = operands.max().unwrap_or(Scope::Block);
        match op {
            Op::Id(Id::Global | Id::Local, _) | Op::ThreadIndex => Scope::Thread,
            Op::Atomic(Atomic::Load, ..) if self.trusts_loads => operands,
            Op::Atomic(..) | Op::CompareExchange(..) | Op::ScanSum(_) | Op::Shuffle(..) => {
                Scope::Thread
            }
            Op::Reduce(..) | Op::Ballot(_) => Scope::Warp,
            Op::Load(Access { memory, .. }) => match self.kernel.space(memory) {
                Some(Space::Private) => Scope::Thread,
                _ if self.trusts_loads || self.stable.contains(&value) => operands,
                _ if self.kernel.is_mutable(memory) && self.lockstep.is_some() => {
                    operands.max(Scope::Warp)
                }
                // A race can show two threads different values.
                _ if self.kernel.is_mutable(memory) => Scope::Thread,
                _ => operands,
            },
            Op::Binary(Binary::Shr, a, by) if self.is_warp_number(a, by) => Scope::Warp,
            _ => operands,
        }
    }

    /// Whether `a >> by` drops the lane from an id.
    fn is_warp_number(&self, a: Value, by: Value) -> bool {
        let past_lane = |by: u64| (5..self.kernel.ty(a).bits().into()).contains(&by);
        self.kernel.constant(by).is_some_and(past_lane)
            && self.is_lane_in_aligned_run(a, MAX_ID_DEPTH)
    }

    fn definition(&self, value: Value) -> Option<Op> {
        self.lockstep.as_ref()?[value.index()].filter(|_| self.kernel.ty(value).is_int())
    }

    /// Whether `value` is the lane's number plus a multiple of 32 on which the warp agrees.
    fn is_lane_in_aligned_run(&self, value: Value, depth: u32) -> bool {
        let is_run = |value| depth > 0 && self.is_lane_in_aligned_run(value, depth - 1);
        let is_start =
            |value| self.result.value(value) <= Scope::Warp && self.is_multiple_of_32(value, depth);
        match self.definition(value) {
            Some(Op::ThreadIndex) => true,
            Some(Op::Cast(a)) => is_run(a),
            Some(Op::Binary(Binary::And, a, mask)) => {
                self.kernel.constant(mask).is_some_and(|mask| mask % 32 == 31) && is_run(a)
            }
            Some(Op::Binary(Binary::Add, a, b)) => {
                (is_start(a) && is_run(b)) || (is_start(b) && is_run(a))
            }
            _ => false,
        }
    }

    fn is_multiple_of_32(&self, value: Value, depth: u32) -> bool {
        let is_multiple = |value| depth > 0 && self.is_multiple_of_32(value, depth - 1);
        match self.definition(value) {
            Some(Op::Cast(a)) => self.kernel.ty(a).is_int() && is_multiple(a),
            Some(Op::Binary(Binary::Mul, a, b)) => is_multiple(b) || is_multiple(a),
            Some(Op::Binary(Binary::Add, a, b)) => is_multiple(a) && is_multiple(b),
            _ => self.kernel.constant(value).is_some_and(|number| number % 32 == 0),
        }
    }

    fn repeat(&mut self, repeat: &'a Loop) {
        let iterations = self.result.iterations(repeat);
        if let Some(counter) = repeat.counter {
            let scope = self.result.value(counter.start).max(self.result.value(counter.step));
            self.raise(counter.value, scope);
        }
        for (&param, &first) in repeat.params.iter().zip(&repeat.first) {
            self.raise(param, self.result.value(first));
        }
        self.within(Enclosing::Branch(iterations), &repeat.body);
        for (&param, &next) in repeat.params.iter().zip(&repeat.next) {
            self.raise(param, self.result.value(next));
        }
        for (&result, &param) in repeat.results.iter().zip(&repeat.params) {
            self.raise(result, self.result.value(param).max(iterations));
        }
    }

    fn jump(&mut self, to: Label, values: &[Value]) {
        let mut scope = Scope::Block;
        let mut results: &[Value] = &[];
        for construct in self.around.iter().rev() {
            match *construct {
                Enclosing::Branch(branch) => scope = scope.max(branch),
                Enclosing::Block(label, of_block) => {
                    scope = scope.max(self.result.label(label));
                    if label == to {
                        results = of_block;
                        break;
                    }
                }
            }
        }
        self.changed |= scope > self.result.label(to);
        self.result.labels[to.index()] = scope;
        for (&result, &value) in results.iter().zip(values) {
            self.raise(result, scope.max(self.result.value(value)));
        }
    }
}
