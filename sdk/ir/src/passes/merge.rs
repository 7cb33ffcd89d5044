//! Moves the stores that end both sides of an `if` to after it, when they name the same places.
//!
//! For a target that runs a warp's lanes in step, that makes one plain store of two masked ones. The
//! checks stay where they were, so a failure still names its own line.

use super::replay::Replay;
use crate::{Access, Kernel, Op, Region, Stmt, Value, Var};

/// How far two indices are compared, operation by operation.
const DEEPEST: u32 = 6;

/// A kernel and its definitions.
#[derive(Clone, Copy)]
pub(super) struct Tails<'a> {
    pub(super) kernel: &'a Kernel,
    pub(super) defs: &'a [Option<Op>],
}

impl Tails<'_> {
    /// The stores that end each side, in pairs, if they all match.
    pub(super) fn common(self, then: &Region, otherwise: &Region) -> Option<Vec<[Access; 2]>> {
        let (first, second) = (self.last_stores(then)?, self.last_stores(otherwise)?);
        let matches = |(a, b): (&Access, &Access)| {
            a.memory == b.memory && self.are_equal(a.index, b.index, DEEPEST)
        };
        (!first.is_empty() && first.len() == second.len() && first.iter().zip(&second).all(matches))
            .then(|| first.into_iter().zip(second).map(Into::into).collect())
    }

    fn last_stores(self, region: &Region) -> Option<Vec<Access>> {
        if let Some(Stmt::If { then, otherwise, .. }) = region.last() {
            return Some(self.common(then, otherwise)?.into_iter().map(|[at, _]| at).collect());
        }
        let stores = region[self.tail_start(region)..].iter().filter_map(|stmt| match stmt {
            Stmt::Store(at, _) => Some(*at),
            _ => None,
        });
        Some(stores.collect())
    }

    /// Where the statements begin, up to the region's end, that a store can be moved past.
    fn tail_start(self, region: &Region) -> usize {
        let can_pass = |stmt: &Stmt| match stmt {
            Stmt::Let(_, Op::Load(at)) => !self.kernel.is_mutable(at.memory),
            Stmt::Let(_, op) => op.is_pure(),
            _ => matches!(stmt, Stmt::Store(..) | Stmt::Check { .. }),
        };
        region.iter().rposition(|stmt| !can_pass(stmt)).map_or(0, |last| last + 1)
    }

    fn are_equal(self, a: Value, b: Value, depth: u32) -> bool {
        let bare = |op: Op| op.map(|_| Value(0));
        match (self.defs[a.index()], self.defs[b.index()]) {
            _ if a == b => true,
            (Some(x), Some(y)) if depth > 0 && x.is_pure() && bare(x) == bare(y) => {
                self.kernel.ty(a) == self.kernel.ty(b)
                    && x.operands().zip(y.operands()).all(|(a, b)| self.are_equal(a, b, depth - 1))
            }
            _ => false,
        }
    }
}

impl Replay<'_> {
    /// Replays an `if` without the stores in `pairs`, and then those.
    pub(super) fn merge_stores(&mut self, tails: Tails<'_>, branch: &Stmt, pairs: &[[Access; 2]]) {
        let declare = |[at, _]: &[Access; 2]| self.builder.declare(self.old.memory_ty(at.memory));
        let vars: Vec<Var> = pairs.iter().map(declare).collect();
        self.branch_into(tails, branch, &vars);
        for (&[at, other], var) in pairs.iter().zip(vars) {
            let (index, memory) =
                (self.after_branch(tails, at.index, other.index), self.memory(at.memory));
            let value = self.builder.release(var);
            self.builder.store(memory, index, value, at.site);
        }
    }

    /// Replays an `if`, leaving in `vars` what its last stores would have stored.
    fn branch_into(&mut self, tails: Tails<'_>, branch: &Stmt, vars: &[Var]) {
        let Stmt::If { condition, then, otherwise } = branch else { unreachable!("it is an `if`") };
        let condition = self.value(*condition);
        self.builder.begin_if(condition);
        self.side_into(tails, then, vars);
        self.builder.begin_else();
        self.side_into(tails, otherwise, vars);
        self.builder.end_if();
    }

    fn side_into(&mut self, tails: Tails<'_>, region: &Region, vars: &[Var]) {
        let (tail_start, mut unset) = (tails.tail_start(region), vars.iter());
        for (n, stmt) in region.iter().enumerate() {
            match stmt {
                _ if !self.builder.is_reachable() => {}
                Stmt::If { .. } if n + 1 == region.len() => self.branch_into(tails, stmt, vars),
                Stmt::Store(_, value) if n >= tail_start => {
                    let value = self.value(*value);
                    self.builder.set(*unset.next().expect("each store has a variable"), value);
                }
                _ => self.stmt(stmt),
            }
        }
    }

    /// What two equal values from the two sides are, computed here. What they share is in scope.
    fn after_branch(&mut self, tails: Tails<'_>, a: Value, b: Value) -> Value {
        match (tails.defs[a.index()], tails.defs[b.index()]) {
            (Some(x), Some(y)) if a != b => {
                let mut others = y.operands();
                let op = x.map(|a| self.after_branch(tails, a, others.next().expect("they match")));
                self.builder.op(op, self.old.ty(a))
            }
            _ => self.value(a),
        }
    }
}
