//! A kernel as a flat list of steps, so that a warp can stop at a barrier and go on later.

use std::collections::HashMap;
use std::sync::Arc;

use millstream_driver::Address;
use millstream_ir::tile::{TileOp, TileStmt};
use millstream_ir::{
    Access, Counter, Fast, Geometry, Kernel, Op, Param, Region, Scalar, SiteId, Stmt, Value,
    ValueInfo, Variant, abi,
};

use super::formula::Formula;

/// Copies, each to the first value from the second, that happen at once.
pub(super) type Moves = Vec<(Value, Value)>;

/// What a warp's active lanes do next.
///
/// A lane that is not active waits in a numbered *lot*. Each construct has its own, and there is
/// no recursion, so lots need no stack.
#[derive(Debug)]
pub(super) enum FlatStmt {
    Let(Value, Op),
    Store(Access, Value),
    Check {
        condition: Value,
        site: SiteId,
        values: Vec<Value>,
    },
    Barrier,
    /// A tile statement. The steps of a map's closure follow it, up to the step with index `after`.
    Tile {
        stmt: Box<TileStmt>,
        after: usize,
    },
    /// The end of a map's closure.
    EndClosure,
    Move(Moves),
    /// Sends the lanes for which the condition is false to the lot.
    Split(Value, usize),
    /// Exchanges the active lanes with those in the lot.
    Swap(usize),
    /// Sends all the active lanes to the lot.
    Leave(usize),
    /// Makes the lanes in the lot active too.
    Join(usize),
    /// Starts or advances a count. Lanes whose count has run out get their `results` and leave.
    Count {
        counter: Counter,
        advance: bool,
        results: Moves,
        lot: usize,
    },
    /// Goes back to the step with this index.
    Repeat(usize),
}

/// A loaded kernel.
#[derive(Debug)]
pub(crate) struct Code {
    pub(crate) name: Arc<str>,
    pub(crate) variant: Variant,
    pub(super) kernel: Arc<Kernel>,
    /// The kernel's values, then those of the formulas.
    pub(super) values: Vec<ValueInfo>,
    pub(super) formulas: HashMap<Fast, Formula>,
    pub(super) steps: Vec<FlatStmt>,
    /// For each step, the first at or after it where lanes can become active.
    pub(super) revivals: Vec<usize>,
    pub(super) lots: usize,
    /// The index of each parameter's first word.
    pub(super) offsets: Vec<usize>,
    pub(super) has_barrier: bool,
}

impl Code {
    pub(crate) fn new(kernel: Arc<Kernel>, variant: Variant) -> Self {
        let labels = kernel.labels as usize;
        let mut flat =
            Flat { variant, steps: Vec::new(), lots: labels, results: vec![&[]; labels] };
        flat.region(&kernel.body);
        let Flat { steps, lots, .. } = flat;
        let mut revivals = vec![steps.len(); steps.len() + 1];
        for (at, step) in steps.iter().enumerate().rev() {
            let revives = matches!(step, FlatStmt::Swap(_) | FlatStmt::Join(_));
            revivals[at] = if revives { at } else { revivals[at + 1] };
        }
        let (mut values, mut formulas) = (kernel.values.clone(), HashMap::new());
        for step in &steps {
            if let FlatStmt::Let(_, Op::Fast(op, _)) = *step {
                formulas.entry(op).or_insert_with(|| Formula::new(op, &mut values));
            }
        }
        Self {
            name: kernel.name.as_str().into(),
            variant,
            has_barrier: steps
                .iter()
                .any(|step| matches!(step, FlatStmt::Barrier | FlatStmt::Tile { .. })),
            offsets: abi::offsets(&kernel.params),
            kernel,
            values,
            formulas,
            steps,
            revivals,
            lots,
        }
    }

    pub(super) fn ty(&self, value: Value) -> Scalar {
        self.values[value.index()].ty
    }

    /// The address and the bytes of each range of device memory that a launch names.
    pub(crate) fn ranges(&self, words: &[u64]) -> impl Iterator<Item = (Address, u64)> {
        let params = self.kernel.params.iter().zip(&self.offsets);
        let slices = params.filter_map(|(param, &word)| match *param {
            Param::Scalar(_) => None,
            Param::Slice { ty, width, .. } => {
                let element = u64::from(width) * u64::from(ty.bytes());
                Some((words[word], words[word + 1].saturating_mul(element)))
            }
        });
        let is_indirect = self.variant.geometry == Geometry::Indirect;
        slices.chain(is_indirect.then(|| (words[abi::SIZE], size_of::<[u32; 3]>() as u64)))
    }

    /// Where the source has the access that the step with this index makes.
    pub(super) fn site(&self, step: usize) -> Option<SiteId> {
        match &self.steps[step] {
            FlatStmt::Let(_, op) => op.access().map(|at| at.site),
            FlatStmt::Store(at, _) => Some(at.site),
            FlatStmt::Tile { stmt, .. } => Some(stmt.site),
            _ => None,
        }
    }
}

/// The steps so far. A block's lot has the number of its label.
struct Flat<'a> {
    variant: Variant,
    steps: Vec<FlatStmt>,
    lots: usize,
    results: Vec<&'a [Value]>,
}

fn moves(to: &[Value], from: &[Value]) -> Moves {
    to.iter().copied().zip(from.iter().copied()).filter(|(to, from)| to != from).collect()
}

impl<'a> Flat<'a> {
    fn lot(&mut self) -> usize {
        self.lots += 1;
        self.lots - 1
    }

    fn region(&mut self, region: &'a Region) {
        region.iter().for_each(|stmt| self.stmt(stmt));
    }

    fn stmt(&mut self, stmt: &'a Stmt) {
        let last = match stmt {
            Stmt::Let(value, op) => FlatStmt::Let(*value, *op),
            Stmt::Store(at, value) => FlatStmt::Store(*at, *value),
            Stmt::Check { .. } if !self.variant.checked => return,
            Stmt::Check { condition, site, values } => {
                FlatStmt::Check { condition: *condition, site: *site, values: values.clone() }
            }
            Stmt::Barrier(_) => FlatStmt::Barrier,
            Stmt::Tile(stmt) => {
                let at = self.steps.len();
                if let TileOp::Map(map) = &stmt.op {
                    // Holds the statement's place until the closure's length is known.
                    self.steps.push(FlatStmt::EndClosure);
                    self.region(&map.body);
                }
                self.steps.push(FlatStmt::EndClosure);
                self.steps[at] = FlatStmt::Tile { stmt: stmt.clone(), after: self.steps.len() };
                return;
            }
            Stmt::If { condition, then, otherwise } => {
                let lot = self.lot();
                self.steps.push(FlatStmt::Split(*condition, lot));
                self.region(then);
                self.steps.push(FlatStmt::Swap(lot));
                self.region(otherwise);
                FlatStmt::Join(lot)
            }
            Stmt::Block { label, results, body } => {
                self.results[label.index()] = results;
                self.region(body);
                FlatStmt::Join(label.index())
            }
            Stmt::Jump(label, values) => {
                self.steps.push(FlatStmt::Move(moves(self.results[label.index()], values)));
                FlatStmt::Leave(label.index())
            }
            Stmt::Loop(repeat) => {
                let lot = self.lot();
                let count = |advance| {
                    let results = moves(&repeat.results, &repeat.params);
                    repeat.counter.map(|counter| FlatStmt::Count { counter, advance, results, lot })
                };
                self.steps.push(FlatStmt::Move(moves(&repeat.params, &repeat.first)));
                self.steps.extend(count(false));
                let top = self.steps.len();
                self.region(&repeat.body);
                self.steps.push(FlatStmt::Move(moves(&repeat.params, &repeat.next)));
                self.steps.extend(count(true));
                self.steps.push(FlatStmt::Repeat(top));
                FlatStmt::Join(lot)
            }
        };
        self.steps.push(last);
    }
}
