//! Maps. The closure runs as one warp would, on 32 elements at a time, in row-major order.

use millstream_ir::Scalar;
use millstream_ir::tile::Map;

use super::{index, resized};
use crate::cpu::affine::{Affine, MIN_SEGMENT};
use crate::cpu::values::Form;
use crate::cpu::{Emitter, LANES};
use crate::text::Val;

/// A closure that does more work than this, as `Polling` counts it, polls for every 32 elements.
const MOST_UNPOLLED_WORK: u64 = 256;

/// A `U64` that in each lane is one scalar plus a constant.
#[derive(Clone, Copy, Debug)]
pub(super) struct Position {
    pub(super) base: Val,
    pub(super) offsets: [u64; LANES as usize],
}

impl Emitter<'_> {
    pub(super) fn map(&mut self, map: &Map) {
        let (ty, to) = (self.kernel.tile(map.to), self.tile_array(map.to));
        let (lanes, width) = (ty.elements().min(LANES), ty.shape[1].min(LANES));
        self.begin_phase_of(1, true);
        self.parts(ty.shape, [lanes / width, width], |this, first| {
            let elements = this.map_elements(map, first);
            to.at(&mut this.f, first).write(&mut this.f, [0, 0], elements);
            // Each of a closure's own loops may be too short to poll, and all of them together long.
            if this.polling.work(&map.body) > MOST_UNPOLLED_WORK {
                this.poll();
            }
        });
        self.end_phase();
    }

    /// Runs the closure, in an open phase, for the 32 elements from `first` on, or for all of fewer.
    pub(super) fn map_elements(&mut self, map: &Map, first: [Val; 2]) -> Val {
        let ty = self.kernel.tile(map.to);
        let (lanes, width) = (ty.elements().min(LANES), ty.shape[1].min(LANES));
        for (axis, value) in map.position.into_iter().enumerate() {
            // In a tile of fewer than 32 elements, the idle lanes repeat the others.
            let offsets = std::array::from_fn(|lane| {
                let element = lane as u32 % lanes;
                [element / width, element % width][axis].into()
            });
            let position = Position { base: first[axis], offsets };
            let form = self.position_form(position);
            self.define_form(value, form);
            self.tile_storage.position.insert(value, position);
        }
        self.mask = Val::u32(u32::MAX >> (LANES - lanes));
        self.region(&map.body);
        let elements = self.vector(map.result);
        self.tile_storage.position.clear();
        resized(&mut self.f, elements, lanes)
    }

    /// The lanes' rows or columns, as an affine value if they are one, so that a closure which indexes
    /// with them makes vector loads.
    fn position_form(&mut self, Position { base, offsets }: Position) -> Form {
        let stride = offsets[1];
        let is_run = |run: &[u64]| (0..).zip(run).all(|(lane, &at)| at == run[0] + lane * stride);
        let mut widths = (MIN_SEGMENT.ilog2()..=LANES.ilog2()).rev().map(|power| 1 << power);
        let Some(width) = widths.find(|&width| offsets.chunks(width).all(is_run)) else {
            let offsets = self.f.constants(Scalar::U64, offsets.into_iter().map(i128::from));
            return Form::Materialized(self.f.add(offsets, base));
        };
        let bases = offsets.chunks(width).map(|run| self.f.add(base, Val::u64(run[0]))).collect();
        Form::Affine(Affine { guard: Val::TRUE, bases, stride: index(stride as u32) })
    }
}
