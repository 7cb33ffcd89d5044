//! Checks that may fail.

use millstream_ir::Scalar;

use super::{Generator, Rng, Shape, Spread};

/// Which threads may fail a check.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Faults {
    None,
    /// Only the thread with this number.
    One(u64),
    Many,
}

impl Faults {
    pub(super) fn random(rng: &mut Rng, shape: &Shape) -> Self {
        let (last, any) = (shape.threads() - 1, rng.below(shape.threads()));
        match rng.below(12) {
            _ if !shape.variant.checked => Self::None,
            0..3 => Self::One(rng.pick(&[0, last, last, any, any])),
            3 => Self::Many,
            _ => Self::None,
        }
    }
}

impl Generator<'_> {
    /// An assertion or a bounds check, which fails only in the threads that may.
    pub(super) fn hazard(&mut self) {
        let (input, last) = (self.areas[0], self.shape.threads() - 1);
        let (thread, kind) = (self.thread(Scalar::U64, false), self.rng.below(3));
        let is_spared = match self.faults {
            Faults::None => self.argument(Scalar::Bool, 1, false),
            Faults::One(victim) => {
                let victim = self.number(Scalar::U64, victim);
                self.b.ne(thread, victim)
            }
            Faults::Many => self.b.bool(false),
        };
        if kind == 0 {
            let spread = self.rng.pick(&[Spread::Any, Spread::Any, Spread::Uniform]);
            let (claim, ty) = (self.value(Scalar::Bool, spread, 2), self.index_type());
            let (holds, shown) = (self.b.or(is_spared, claim), self.value(ty, spread, 1));
            let count = self.rng.below(4) as usize;
            return self.check(holds, &[shown, thread, claim][..count]);
        }
        // The first two step just over an end of the slice, and so stay contiguous.
        let element = match self.faults {
            Faults::One(0) if kind == 1 => {
                let one = self.number(Scalar::U64, 1);
                self.b.sub(thread, one)
            }
            Faults::One(victim) if kind == 1 && victim == last => {
                let first = self.number(Scalar::U64, input.len - last);
                self.b.add(thread, first)
            }
            _ => {
                let wild = self.index(Scalar::U64, Spread::Any, 2);
                let wild = if kind == 1 { wild } else { self.b.not(wild) };
                self.b.select(is_spared, thread, wild)
            }
        };
        let at = self.access(input, element);
        let found = self.b.load(at.memory, at.index, at.site);
        self.observe(found);
    }
}
