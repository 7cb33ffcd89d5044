//! Asks for the tiles that a later step along `k` is likely to load: those below the present ones.
//!
//! A core has few misses in flight, so a burst of requests stalls it as the loads would have. These are
//! spread over the iterations of a product's microkernels.

use millstream_ir::Binary;
use millstream_ir::tile::TileId;

use super::{View, index};
use crate::cpu::Emitter;
use crate::cpu::streaming::LINE_BYTES;
use crate::text::{Function, Slot, Val};

/// How far ahead requests run at least, in the largest tile's matrix.
const AHEAD_BYTES: u32 = 4096;

/// A larger tile would push the present ones out of the second cache.
const MOST_BYTES: u32 = 64 << 10;

/// A tile that is yet to be loaded.
#[derive(Clone, Copy, Debug)]
struct Upcoming {
    view: View,
    /// Its cache lines: those of a row, those of all rows, and those that an iteration asks for.
    /// Each is a power of two.
    row_lines: u32,
    lines: u32,
    burst: u32,
}

impl Upcoming {
    /// Asks for `burst` lines from `first`, which is a multiple of that. No address can fault.
    fn request(self, f: &mut Function, first: Val) {
        let [to_read, second_level, data] = [0, 2, 1].map(Val::u32);
        let per_line = LINE_BYTES / self.view.scalar.bytes();
        let [row, line] =
            [Binary::Div, Binary::Rem].map(|op| f.binary(op, first, index(self.row_lines)));
        let column = f.mul(line, index(per_line));
        let view = self.view.at(f, [row, column]);
        for line in 0..self.burst {
            let place = view.place(f, [line / self.row_lines, line % self.row_lines * per_line]);
            f.call_void("llvm.prefetch.p0", &[place.pointer, to_read, second_level, data]);
        }
    }
}

/// The requests that one product makes.
#[derive(Debug)]
pub(super) struct Prefetcher {
    tiles: Vec<Upcoming>,
    /// The iterations so far.
    count: Slot,
}

impl Prefetcher {
    /// Makes one iteration's requests. Past a tile's last line they start again.
    pub(super) fn advance(&self, f: &mut Function) {
        let count = f.get(self.count);
        f.update(self.count, Binary::Add, index(1));
        for tile in &self.tiles {
            let first = f.mul(count, index(tile.burst));
            let first = f.and(first, index(tile.lines - 1));
            tile.request(f, first);
        }
    }
}

impl Emitter<'_> {
    /// Plans to ask for what follows those of `tiles` that are loaded, over so many `iterations`.
    pub(super) fn prefetcher(&mut self, mut tiles: Vec<TileId>, iterations: u32) -> Prefetcher {
        let kernel = self.kernel;
        let bytes = |tile| kernel.tile(tile).elements() * kernel.tile(tile).scalar().bytes();
        tiles.retain(|&tile| self.tile_storage.loaded.contains_key(&tile));
        tiles.retain(|&tile| bytes(tile) <= MOST_BYTES);
        tiles.sort();
        tiles.dedup();
        let largest = tiles.iter().map(|&tile| bytes(tile)).max().unwrap_or(AHEAD_BYTES);
        let mut spread = Vec::new();
        for tile in tiles {
            let (ty, view) = (kernel.tile(tile), self.tile_view(tile));
            let below = index(ty.shape[0] * AHEAD_BYTES.div_ceil(largest));
            let view = view.at(&mut self.f, [below, index(0)]);
            let row_lines = (ty.shape[1] * ty.scalar().bytes()).div_ceil(LINE_BYTES);
            let lines = ty.shape[0] * row_lines;
            if lines <= 4 {
                Upcoming { view, row_lines, lines, burst: lines }.request(&mut self.f, index(0));
            } else {
                let burst = lines.div_ceil(iterations).next_power_of_two();
                spread.push(Upcoming { view, row_lines, lines, burst });
            }
        }
        Prefetcher { tiles: spread, count: self.f.slot_with(index(0)) }
    }
}
