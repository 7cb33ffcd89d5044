//! Loops in which each thread walks along a row, which the CPU's compiler does in tiles.

use millstream_ir::{Scalar, Value};

use super::areas::{Area, Reach, Rule};
use super::{Generator, Spread};

/// The elements in each thread's row of the slice that only these loops touch.
pub(super) const ROW: u64 = 45;

/// The most rounds of a loop, which may start this much short of a row's end.
const LONGEST: u64 = 40;

impl Generator<'_> {
    pub(super) fn walk_rows(&mut self) {
        let ty = self.rng.pick(&[Scalar::U64, Scalar::U64, Scalar::U32, Scalar::I32, Scalar::I64]);
        let (thread, pitch) = (self.thread(ty, false), self.number(ty, ROW));
        let skipped = self.rng.below(ROW - LONGEST + 1);
        let (row, skipped) = (self.b.mul(thread, pitch), self.number(ty, skipped));
        let own = self.b.add(row, skipped);
        let is_input = |area: &Area| (area.rule, area.reach) == (Rule::Frozen, Reach::Launch);
        let inputs = self.areas.iter().filter(|area| is_input(area) && area.len > 256);
        let input = self.rng.any(inputs.copied()).expect("each type has an input");
        let anywhere = self.start_in(input, ty);
        self.nested(|g| {
            g.scope.is_divergent = true;
            g.scope.loops += 2;
            g.labelled(|g| {
                let count = g.begin_walk(ty);
                for _ in 0..1 + g.rng.below(4) {
                    g.part(|g| g.step_along(count, own, (input, anywhere)));
                }
                g.b.end_loop();
            });
        });
    }

    /// An index from which the longest loop stays in `area`: by being small, or by wrapping as a byte.
    fn start_in(&mut self, area: Area, ty: Scalar) -> Value {
        let any = self.index(Scalar::U64, Spread::Any, 2);
        if self.rng.one_in(4) {
            return self.b.cast(any, Scalar::U8);
        }
        let places = self.number(Scalar::U64, area.len - LONGEST + 1);
        let start = self.b.rem(any, places);
        self.b.cast(start, ty)
    }

    /// Begins a loop that counts from 0, and gives the count.
    fn begin_walk(&mut self, ty: Scalar) -> Value {
        let rounds = if self.rng.one_in(4) {
            let (any, most) = (self.index(Scalar::U32, Spread::Any, 1), self.b.u32(LONGEST as u32));
            let rounds = self.b.rem(any, most);
            self.b.cast(rounds, ty)
        } else {
            let rounds = self.rng.pick(&[7, 8, 9, 15, 16, 17, 24, 31, LONGEST]);
            self.number(ty, rounds)
        };
        let [zero, one] = [0, 1].map(|number| self.b.int(ty, number));
        if !self.rng.one_in(4) {
            return self.b.begin_for(zero, rounds, one);
        }
        let var = self.b.var(zero);
        self.b.begin_loop();
        let count = self.b.release(var);
        let is_over = self.b.le(rounds, count);
        self.end_loop_if(is_over);
        let next = self.b.add(count, one);
        self.b.set(var, next);
        count
    }

    fn step_along(&mut self, count: Value, own: Value, input: (Area, Value)) {
        let rows = self.rows.expect("the areas are declared");
        let kind = self.rng.below(12);
        let (area, start) = match kind {
            0 => return self.jump(),
            1..4 => input,
            _ => (rows, own),
        };
        let count = self.b.cast(count, self.b.ty(start));
        // Now and then it is the row's first element, which the walk must see as it changes.
        let element = if kind == 4 { start } else { self.b.add(start, count) };
        let element = self.b.cast(element, Scalar::U64);
        let at = self.access(area, element);
        if kind < 8 {
            let seen = self.b.load(at.memory, at.index, at.site);
            return self.observe(seen);
        }
        let digest = self.b.get(self.variables[0].var);
        let (digest, count) = (self.convert(digest, area.ty), self.convert(count, area.ty));
        let value = self.b.add(digest, count);
        self.b.store(at.memory, at.index, value, at.site);
    }
}
