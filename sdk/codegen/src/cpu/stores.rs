//! Stores. A warp changes only what its active lanes name.
//!
//! A store with a small stride waits for the other fields of its element, so that they can all go
//! out as one vector.

use millstream_ir::{Access, Memory, Op, Space, Stmt, Value};

use super::memory::WIDEST_STRIDE;
use super::runs::Runs;
use super::sweeps::Sweeper;
use super::values::Form;
use super::{ALL_LANES, Emitter, LANES};
use crate::text::{Block, Hint, Place, Val};

/// The stores that have been made to some of an element's fields.
#[derive(Debug)]
pub(super) struct Waiting {
    /// The access to the element's first field.
    element: Access,
    fields: Vec<Option<(Access, Value)>>,
}

impl Emitter<'_> {
    pub(super) fn store(&mut self, at: Access, value: Value) {
        let memory = at.memory;
        if let Some(window) = self.take_window(Sweeper::Store(memory), at) {
            return self.store_through(window, at, value);
        }
        match self.form(at.index) {
            Form::Whole(index) if index.lanes() == 1 && self.is_private(memory) => {
                let (old, new) = (self.read(memory, index, Val::u32(0), LANES), self.whole(value));
                let (blended, place) =
                    (self.blend(new, old), self.place(memory, index, Val::u32(0)));
                self.f.store(place, blended);
            }
            Form::Whole(index) if index.lanes() == 1 => {
                let lane = self.first_lane(self.mask);
                let (value, place) =
                    (self.lane_values(&[value], lane)[0], self.place(memory, index, lane));
                self.f.store(place, value);
            }
            Form::Runs(runs) if !self.is_private(memory) => match runs.step() {
                Some(1) => self.store_runs(&runs, &[(at, value)]),
                Some(step @ 2..=WIDEST_STRIDE) => self.store_field(at, value, step as u32),
                _ => self.store_lanes(at, value),
            },
            _ => self.store_lanes(at, value),
        }
    }

    fn store_field(&mut self, at: Access, value: Value, step: u32) {
        let (index, field) = self.field_of(at.index, step);
        let mut waiting = self.waiting.take().unwrap_or_else(|| Waiting {
            element: at.at(index),
            fields: vec![None; step as usize],
        });
        waiting.fields[field as usize] = Some((at, value));
        match waiting.fields.iter().copied().collect::<Option<Vec<_>>>() {
            Some(fields) => {
                let Form::Runs(runs) = self.form(index) else {
                    unreachable!("its fields are runs")
                };
                self.store_runs(&runs, &fields);
            }
            None => self.waiting = Some(waiting),
        }
    }

    /// Makes the stores that are waiting, unless they can also wait for `next`.
    pub(super) fn flush_stores(&mut self, next: Option<&Stmt>) {
        let Some(Waiting { element, fields }) = &self.waiting else { return };
        let can_wait = match next {
            Some(Stmt::Let(_, Op::Load(at))) => at.memory != element.memory,
            Some(Stmt::Let(_, op)) => op.is_pure(),
            Some(Stmt::Store(at, _)) => {
                let index = self.field_of(at.index, fields.len() as u32).0;
                (at.memory, index) == (element.memory, element.index) && self.is_runs(at.index)
            }
            Some(Stmt::Check { .. }) => true,
            _ => false,
        };
        if !can_wait {
            let fields = self.waiting.take().into_iter().flat_map(|waiting| waiting.fields);
            fields.flatten().for_each(|(at, value)| self.store_lanes(at, value));
        }
    }

    /// Stores every field of the elements that `runs` name, whose stride is the number of fields.
    fn store_runs(&mut self, runs: &Runs, fields: &[(Access, Value)]) {
        let (memory, count) = (fields[0].0.memory, fields.len() as u32);
        let mut vectors: Vec<Val> = fields.iter().map(|&(_, value)| self.vector(value)).collect();
        vectors.resize(fields.len().next_power_of_two(), vectors[0]);
        let (all, length) = (self.f.concat(&vectors), runs.width() * count);
        let places = |run: u32| run * length..(run + 1) * length;
        let [partial, scattered, done] = [(); 3].map(|()| self.f.block());
        self.f.require(runs.guard, scattered, Hint::Likely);
        let mut parts = Vec::new();
        for (run, &base) in (0..).zip(&runs.bases) {
            let picks = places(run).map(|n| n % count * LANES + n / count);
            parts.push((self.place(memory, base, Val::u32(0)), self.f.shuffle(all, all, picks)));
        }
        let full = self.f.eq(self.mask, ALL_LANES);
        self.f.require(full, partial, Hint::Likely);
        parts.iter().for_each(|&(place, part)| self.store_vector(memory, place, part));
        self.f.goto(done);
        self.f.enter(partial);
        let can_mask =
            count == 1 && self.features.masked_bits.is_some_and(|bits| all.scalar().bits() >= bits);
        let is_shared = self.kernel.space(memory) == Some(&Space::Shared);
        // A shared array is soon read again, which AVX2's masked store would hold up.
        if !can_mask || (is_shared && !self.features.has_mask_registers()) {
            self.write_back(memory, runs, &parts, [done, scattered]);
        } else {
            // LLVM would make a mask for AVX2's store from the bits one at a time.
            let mask = match self.features.has_mask_registers() {
                true => self.f.unpack_mask(self.mask),
                false => self.f.unpack_mask_by_words(self.mask),
            };
            for (run, (place, part)) in (0..).zip(parts) {
                let mask = self.f.shuffle(mask, mask, places(run));
                let name = format!("llvm.masked.store.{}.p0", part.ty.suffix());
                self.f.call_void(&name, &[part, place.pointer, Val::u32(place.align), mask]);
            }
            self.f.goto(done);
        }
        self.f.enter(scattered);
        fields.iter().for_each(|&(at, value)| self.store_lanes(at, value));
        self.f.enter(done);
    }

    /// Stores each run's part over what is there, keeping the scalars of inactive lanes, if no other
    /// host thread can be writing those. Goes to `done`, or else to `otherwise`.
    fn write_back(
        &mut self,
        memory: Memory,
        runs: &Runs,
        parts: &[(Place, Val)],
        [done, otherwise]: [Block; 2],
    ) {
        // An active lane vouches for its run, and only one run is sure to have one.
        let is_vouched_for = runs.bases.len() == 1 || matches!(memory, Memory::Array(_));
        let mut allowed = if is_vouched_for { self.has_to_itself(memory) } else { Val::FALSE };
        if allowed == Val::FALSE {
            return self.f.goto(otherwise);
        }
        let (length, len) = (parts[0].1.lanes(), self.scalars_in(memory));
        for &base in &runs.bases {
            let inside = self.stays_below(base, Val::u64((length - 1).into()), len);
            allowed = self.f.and(allowed, inside);
        }
        self.f.require(allowed, otherwise, Hint::Likely);
        let (mask, fields) = (self.active_lanes(parts[0].1.scalar()), length / runs.width());
        for (run, &(place, part)) in (0..).zip(parts) {
            let lanes = (run * length..(run + 1) * length).map(|scalar| scalar / fields);
            let (mask, old) = (self.f.shuffle(mask, mask, lanes), self.f.load(part.ty, place));
            let blended = self.f.select(mask, part, old);
            self.f.store(place, blended);
        }
        self.f.goto(done);
    }

    pub(super) fn store_lanes(&mut self, at: Access, value: Value) {
        self.each_lane(self.mask, &[at.index, value], |this, lane, args| {
            let place = this.place(at.memory, args[0], lane);
            this.f.store(place, args[1]);
        });
    }
}
