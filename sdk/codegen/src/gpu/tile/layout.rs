//! Where a tile's elements are: in which thread's registers, or at which address in shared memory.

use millstream_ir::Scalar;
use millstream_ir::tile::TileType;

use crate::text::{Function, Val};

/// A row or column: a `U32` that is known at run time, plus a constant that shares no bit with it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Index {
    pub(super) base: Val,
    pub(super) offset: u32,
}

impl Index {
    pub(super) fn new(base: Val) -> Self {
        Self { base, offset: 0 }
    }

    pub(super) fn constant(offset: u32) -> Self {
        Self { base: Val::u32(0), offset }
    }

    /// The index `by` further on, where `by` shares no bit with the base.
    pub(super) fn plus(self, by: u32) -> Self {
        Self { offset: self.offset + by, ..self }
    }

    pub(super) fn value(self, f: &mut Function) -> Val {
        f.or(self.base, Val::u32(self.offset))
    }
}

/// How a tile is spread over a block's registers: as the accumulators of `mma.sync` and `wgmma` are.
///
/// A warp holds bands of 16 rows by some multiple of 8 columns. In each 8×8 square of a band, lane
/// `l` has row `l / 4`, and columns `2 * (l % 4)` and the next. If the tile is too small for that,
/// positions wrap round, so that several threads hold the same element.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct RegisterLayout {
    pub(super) shape: [u32; 2],
    /// How many warps lie along each axis. Consecutive warps hold consecutive bands.
    pub(super) warps: [u32; 2],
}

/// How a block's warps share out its tiles.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Partition {
    /// Each warp holds whole rows if it can, as `wgmma`, reductions and chained products need.
    Rows,
    /// Each warp's part is as near to square as can be, so that a product reads the least.
    Squares,
}

impl RegisterLayout {
    pub(super) fn new(shape: [u32; 2], warps: u32, partition: Partition) -> Self {
        let split = |down: u32| Self { shape, warps: [down, warps / down] };
        let most_down = warps.min(shape[0] / 16).max(1);
        let splits = (0..=most_down.ilog2()).rev().map(|log| split(1 << log));
        let perimeter = |layout: &Self| shape[0] / layout.warps[0] + layout.warp_columns();
        match partition {
            Partition::Rows => split(most_down),
            Partition::Squares => splits.min_by_key(perimeter).expect("there is a split"),
        }
    }

    /// The columns that one warp covers, counting those that wrap round.
    pub(super) fn warp_columns(self) -> u32 {
        (self.shape[1] / self.warps[1]).max(8)
    }

    /// The rows from one of a warp's bands to its next.
    pub(super) fn band_stride(self) -> u32 {
        16 * self.warps[0]
    }

    /// How many rows, and how many columns, each thread holds.
    pub(super) fn counts(self) -> [u32; 2] {
        let [rows, columns] = self.shape;
        let held_rows = if rows <= 8 { 1 } else { 2 * rows / self.band_stride() };
        [held_rows, if columns == 1 { 1 } else { self.warp_columns() / 4 }]
    }

    /// How many elements each thread holds.
    pub(super) fn len(self) -> usize {
        (self.counts()[0] * self.counts()[1]) as usize
    }

    /// Each of a thread's elements, as the numbers of its row and column among the thread's own.
    pub(super) fn elements(self) -> impl Iterator<Item = [u32; 2]> {
        let [rows, columns] = self.counts();
        (0..rows).flat_map(move |row| (0..columns).map(move |column| [row, column]))
    }

    /// The place of one of [`Self::elements`] in their order. Numbers past the thread's last row or
    /// column wrap round, as the tile's positions do.
    pub(super) fn register(self, [row, column]: [u32; 2]) -> usize {
        let [rows, columns] = self.counts();
        (row % rows * columns + column % columns) as usize
    }

    /// How far apart each pair of a thread's rows, or columns, is; and how far apart the pairs are.
    pub(super) fn strides(self, axis: usize) -> [u32; 2] {
        if axis == 0 { [8, self.band_stride()] } else { [1, 8] }
    }

    /// The position of one of a thread's elements, given that of its first.
    pub(super) fn position(self, first: [Val; 2], element: [u32; 2]) -> [Index; 2] {
        [0, 1].map(|axis| {
            let ([within, between], number) = (self.strides(axis), element[axis]);
            Index { base: first[axis], offset: number % 2 * within + number / 2 * between }
        })
    }

    /// The position of a warp's first element, before it wraps round.
    pub(super) fn warp_origin(self, f: &mut Function, warp: Val) -> [Val; 2] {
        let down = Val::u32(self.warps[0]);
        let (band, across) = (f.rem(warp, down), f.div(warp, down));
        [f.mul(band, Val::u32(16)), f.mul(across, Val::u32(self.warp_columns()))]
    }

    /// The position of a thread's first element, and whether it is the first thread to hold it.
    pub(super) fn first(self, f: &mut Function, warp: Val, lane: Val) -> ([Val; 2], Val) {
        let (origin, quad) = (self.warp_origin(f, warp), f.and(lane, Val::u32(3)));
        let within = [f.shr(lane, Val::u32(2)), f.shl(quad, Val::u32(1))];
        let unwrapped = [0, 1].map(|axis| f.or(origin[axis], within[axis]));
        let inside = [0, 1].map(|axis| f.lt(unwrapped[axis], Val::u32(self.shape[axis])));
        (self.wrapped(f, unwrapped), f.all(inside))
    }

    pub(super) fn wrapped(self, f: &mut Function, position: [Val; 2]) -> [Val; 2] {
        [0, 1].map(|axis| f.and(position[axis], Val::u32(self.shape[axis] - 1)))
    }

    /// Whether each thread has the same positions along `axis` in both layouts.
    pub(super) fn agrees_with(self, other: Self, axis: usize) -> bool {
        (self.shape[axis], self.warps) == (other.shape[axis], other.warps)
    }

    /// Whether every warp holds all of each of its rows.
    pub(super) fn has_whole_rows(self) -> bool {
        self.warp_columns() >= self.shape[1]
    }
}

/// How a tile lies in shared memory: as TMA writes it and `wgmma` reads it, with no bank conflicts.
///
/// The tile is cut into panels of up to 128 bytes of each row, one after another. Within a panel,
/// the 16-byte chunks of a row are swizzled: their index is XORed with the address's bits from 7 up.
#[derive(Clone, Copy, Debug)]
pub(super) struct SharedLayout {
    pub(super) ty: TileType,
}

impl SharedLayout {
    /// What every tile's address is a multiple of: the period of the widest swizzle.
    pub(super) const ALIGNMENT: u32 = 1024;

    pub(super) fn element_bytes(self) -> u32 {
        self.ty.scalar().bytes()
    }

    pub(super) fn row_bytes(self) -> u32 {
        self.ty.shape[1] * self.element_bytes()
    }

    /// The bytes of each row that one panel has.
    pub(super) fn panel_width(self) -> u32 {
        self.row_bytes().min(128)
    }

    /// The rows and columns of a panel.
    pub(super) fn panel(self) -> [u32; 2] {
        [self.ty.shape[0], self.panel_width() / self.element_bytes()]
    }

    /// The bytes from one panel to the next. A swizzle's period is 8 rows.
    pub(super) fn panel_bytes(self) -> u32 {
        self.ty.shape[0].max(8) * self.panel_width()
    }

    pub(super) fn panels(self) -> u32 {
        self.row_bytes() / self.panel_width()
    }

    pub(super) fn bytes(self) -> u32 {
        (self.panels() * self.panel_bytes()).next_multiple_of(Self::ALIGNMENT)
    }

    /// The offset in bytes of a position, as if there were no swizzle.
    pub(super) fn unswizzled(self, f: &mut Function, [row, column]: [Val; 2]) -> Val {
        let width = Val::u32(self.panel_width());
        let byte = f.mul(column, Val::u32(self.element_bytes()));
        let (panel, within) = (f.div(byte, width), f.rem(byte, width));
        let (panel, row) = (f.mul(panel, Val::u32(self.panel_bytes())), f.mul(row, width));
        let start = f.or(panel, row);
        f.or(start, within)
    }

    /// The address of an element of the tile at `start`.
    ///
    /// The swizzled offset is linear in the bits of the position, over XOR. So the constant parts
    /// of the position become a constant, most of which can go into the instruction.
    pub(super) fn address(self, f: &mut Function, start: Val, position: [Index; 2]) -> Val {
        let chunk_bits = Val::u32((self.panel_width() - 1) & !15);
        let mut swizzled = |position| {
            let offset = self.unswizzled(f, position);
            let line = f.shr(offset, Val::u32(3));
            let flips = f.and(line, chunk_bits);
            f.xor(offset, flips)
        };
        let variable = swizzled(position.map(|index| index.base));
        let constant = swizzled(position.map(|index| Val::u32(index.offset)));
        let flips = f.and(constant, chunk_bits);
        let (variable, constant) = (f.xor(variable, flips), f.xor(constant, flips));
        // With the offset in a chunk kept apart, LLVM can merge reads of neighbours.
        let parts = [f.and(variable, Val::u32(!15)), f.and(variable, Val::u32(15)), constant];
        parts.into_iter().fold(start, |address, part| f.offset(address, Scalar::U8, part))
    }
}
