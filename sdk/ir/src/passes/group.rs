//! Lets one GPU block do the work of several neighbours along x.
//!
//! A thread that moves one element leaves too few loads in flight to fill the memory bus. So where a
//! launch has fewer hardware blocks than it needs, each thread runs as [`GROUP`] threads, statement by
//! statement. One guard first shows that all of them take the usual path and pass its checks. If it
//! can't, they run one after another, as written.

use std::collections::{BTreeMap, HashSet};

use super::replay::Replay;
use crate::{
    Axis, Binary, Builder, Compare, Geometry, Id, Kernel, Op, Region, Scalar, Space, Stmt, Value,
    Variant,
};

const GROUP: u32 = 4;

/// A kernel with more statements than this has enough work to hide its loads.
const MOST_STATEMENTS: usize = 96;

/// How many blocks along x one GPU block can do. A launch has one hardware block for each of its
/// blocks, or else one for each group of this many, rounded up.
pub fn blocks_per_group(kernel: &Kernel, variant: &Variant) -> u32 {
    let (mut size, mut simple, mut touches_memory) = (0, true, false);
    kernel.walk(|stmt| {
        size += 1;
        touches_memory |= stmt.access().is_some();
        simple &= match stmt {
            Stmt::Let(_, op) => !op.is_warp() && !op.is_atomic(),
            _ => !matches!(stmt, Stmt::Loop(_)),
        };
    });
    let fits = matches!(variant.geometry, Geometry::Over { .. })
        && size <= MOST_STATEMENTS
        && kernel.bytes_in(&Space::Private) == 0;
    if fits && simple && touches_memory { GROUP } else { 1 }
}

/// The way through a kernel that nearly every thread takes.
#[derive(Default)]
struct Path<'a> {
    /// The statements whose values follow from ids and arguments, and those values.
    prelude: Vec<&'a Stmt>,
    foreseen: HashSet<Value>,
    /// What the branches and checks on the way must come to.
    assumed: Vec<(Value, bool)>,
    rest: Vec<&'a Stmt>,
}

impl<'a> Path<'a> {
    /// Adds a region after which the thread is done.
    fn follow(&mut self, kernel: &Kernel, defs: &[Option<Op>], region: &'a Region) {
        for (n, stmt) in region.iter().enumerate() {
            let foreseen =
                |value| self.foreseen.contains(&value) || kernel.constant(value).is_some();
            let is_last = matches!(region[n + 1..], [] | [Stmt::Jump(..)]);
            let leaves = |arm: &Region| matches!(arm.last(), Some(Stmt::Jump(..)));
            match stmt {
                Stmt::Let(value, op) if op.is_pure() && op.operands().all(foreseen) => {
                    self.foreseen.insert(*value);
                    self.prelude.push(stmt);
                }
                Stmt::Check { condition, .. } if foreseen(*condition) => {
                    self.assumed.push((*condition, true));
                }
                Stmt::If { condition, then, otherwise } if foreseen(*condition) => {
                    let rare =
                        matches!(defs[condition.index()], Some(Op::Compare(Compare::Eq, ..)));
                    let (taken, arm) = match (then.is_empty(), otherwise.is_empty()) {
                        (false, true) if leaves(then) => (false, otherwise),
                        (true, false) if leaves(otherwise) => (true, then),
                        (false, true) if is_last && !rare => (true, then),
                        _ => {
                            self.rest.push(stmt);
                            continue;
                        }
                    };
                    self.assumed.push((*condition, taken));
                    self.follow(kernel, defs, arm);
                }
                Stmt::Block { body, .. } if is_last && self.can_enter(kernel, defs, body) => {
                    self.follow(kernel, defs, body);
                }
                Stmt::Jump(..) => {}
                _ => self.rest.push(stmt),
            }
        }
    }

    /// Whether nothing on the path through a block's body would still jump out of it.
    fn can_enter(&self, kernel: &Kernel, defs: &[Option<Op>], body: &Region) -> bool {
        let mut trial = Path { foreseen: self.foreseen.clone(), ..Path::default() };
        trial.follow(kernel, defs, body);
        trial.rest.iter().all(|stmt| stmt.escapes().is_empty())
    }
}

/// Replays a specialized kernel so that it can also be launched in groups of `group` blocks.
pub(super) fn in_groups(mut replay: Replay<'_>, variant: &Variant, group: u32) -> Builder {
    let (kernel, mut path) = (replay.old, Path::default());
    path.follow(kernel, &kernel.definitions(), &kernel.body);

    let b = &mut replay.builder;
    let [hardware, launched, size] = [Id::Block, Id::GridDim, Id::Size].map(|id| b.id(id, Axis::X));
    let most_groups = variant.most_blocks(0).div_ceil(group.into()).next_power_of_two();
    let [width, count, mask, zero, one] =
        [variant.block[0].into(), group.into(), most_groups - 1, 0, 1].map(|number| b.u64(number));
    let (covered, number) = (b.mul(launched, width), b.and(hardware, mask));
    let (grouped, first) = (b.lt(covered, size), b.mul(number, count));
    let done = b.begin_block();
    b.begin_if(grouped);

    let (mut copies, mut assumed) = (Vec::new(), Vec::new());
    for copy in 0..group {
        let offset = replay.builder.u64(copy.into());
        replay.block_x = Some(replay.builder.add(first, offset));
        path.prelude.iter().for_each(|stmt| replay.stmt(stmt));
        for &(condition, truth) in &path.assumed {
            let condition = replay.value(condition);
            assumed.push(if truth { condition } else { replay.builder.not(condition) });
        }
        copies.push((replay.block_x, replay.values.clone()));
    }
    let usual = conjunction(&mut replay.builder, assumed);
    replay.builder.begin_if(usual);
    for stmt in path.rest {
        for (block_x, values) in &mut copies {
            replay.block_x = *block_x;
            std::mem::swap(&mut replay.values, values);
            replay.stmt(stmt);
            std::mem::swap(&mut replay.values, values);
        }
    }
    let b = &mut replay.builder;
    b.jump(done);
    b.end_if();
    b.end_if();

    let (start, past) = (b.select(grouped, first, hardware), b.add(first, count));
    let (end, block) = (b.select(grouped, past, zero), b.var(start));
    b.begin_loop();
    let (now, most) = (b.release(block), b.u64(most_groups * u64::from(group) - 1));
    replay.block_x = Some(b.and(now, most));
    replay.region(&kernel.body);
    let b = &mut replay.builder;
    let next = b.add(now, one);
    let last = b.le(end, next);
    b.begin_if(last);
    b.jump(done);
    b.end_if();
    b.set(block, next);
    b.end_loop();
    b.end_block();
    replay.builder
}

/// Whether all of the conditions hold. Of indices that differ by small constants and have one bound,
/// only the least and the greatest are compared.
fn conjunction(b: &mut Builder, mut conditions: Vec<Value>) -> Value {
    let mut kept = Vec::new();
    let mut neighbours: BTreeMap<(Value, Value), BTreeMap<i32, Value>> = BTreeMap::new();
    while let Some(condition) = conditions.pop() {
        match b.definition(condition) {
            Some(Op::Binary(Binary::And, x, y)) => conditions.extend([x, y]),
            Some(Op::Compare(Compare::Lt, index, bound))
                if b.ty(bound) == Scalar::U64 && b.interval(bound).fits(Scalar::I64) =>
            {
                let small = |(base, k)| Some((base, i32::try_from(b.as_constant(k)? as i64).ok()?));
                let (base, offset) = b.plus_constant(index).and_then(small).unwrap_or((index, 0));
                neighbours.entry((base, bound)).or_default().insert(offset, condition);
            }
            _ => kept.push(condition),
        }
    }
    for ((base, _), by_offset) in neighbours {
        let never_wraps = b.interval(base).fits(Scalar::I64) && by_offset.keys().all(|&k| k >= 0);
        kept.extend(by_offset.values().next().filter(|_| !never_wraps));
        kept.extend(by_offset.values().next_back());
    }
    kept.sort();
    kept.dedup();
    b.all(kept)
}
