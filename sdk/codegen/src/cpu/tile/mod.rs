//! Tiles on the CPU. One worker runs a whole block, so a tile statement runs once, between phases,
//! and costs the same whatever the block's size.
//!
//! A tile is a row-major array on the stack. One that is loaded from an immutable matrix, and lies
//! inside it, is not copied: its readers get a [`View`] of the matrix.

mod elements;
mod maps;
mod packing;
mod prefetch;
mod producers;
mod product;
mod reduce;
mod transfer;

use std::collections::HashMap;

use millstream_ir::tile::{self, TileId, TileOp};
use millstream_ir::{Kernel, Scalar, Value};

use self::maps::Position;
use self::producers::Producer;
use self::product::Microkernel;
use super::Emitter;
use crate::target::Features;
use crate::text::{Function, Hint, Place, Slot, Ty, Val};

/// The side of the squares that are transposed in registers.
const SQUARE: u32 = 8;

/// Replaces the products and reductions that have no code of their own here with maps.
pub(super) fn expand_unsupported(kernel: &Kernel, features: Features) -> Kernel {
    tile::rewrite(kernel, |b, stmt| {
        let mut op = stmt.op.clone();
        match &mut op {
            TileOp::Mma { .. } if Microkernel::new(kernel, &stmt.op, features).is_some() => {
                return false;
            }
            // A map's lanes lie along a row, so the second factor's rows should be contiguous.
            TileOp::Mma { b: right, .. } if right.transposed => {
                let ty = tile::TileType { shape: kernel.shape(*right), ..kernel.tile(right.tile) };
                let copy = b.tile(ty);
                let position = b.begin_map(copy);
                let element = b.element(*right, position);
                b.end_map(element, stmt.site);
                *right = copy.into();
            }
            TileOp::Mma { .. } => {}
            TileOp::Reduce { from, .. } if !reduce::is_supported(kernel, *from) => {}
            _ => return false,
        }
        tile::expand(b, &op, stmt.site);
        true
    })
}

/// Rows of scalars in memory.
#[derive(Clone, Copy, Debug)]
struct View {
    scalar: Scalar,
    start: Val,
    /// The scalars from the start of one row to that of the next.
    pitch: Val,
}

impl View {
    /// The view whose first scalar is at this row and column.
    fn at(self, f: &mut Function, [row, column]: [Val; 2]) -> Self {
        let first = f.mul(row, self.pitch);
        let index = f.add(first, column);
        Self { start: f.offset(self.start, self.scalar, index), ..self }
    }

    fn place(self, f: &mut Function, position: [u32; 2]) -> Place {
        Place::new(self.at(f, position.map(index)).start, self.scalar.bytes())
    }

    /// Reads `lanes` scalars of a row.
    fn read(self, f: &mut Function, position: [u32; 2], lanes: u32) -> Val {
        let place = self.place(f, position);
        f.load(Ty::Number(self.scalar, lanes), place)
    }

    fn write(self, f: &mut Function, position: [u32; 2], scalars: Val) {
        let place = self.place(f, position);
        f.store(place, scalars);
    }
}

/// A row, a column or a count, as a `U64`.
fn index(number: u32) -> Val {
    Val::u64(number.into())
}

/// Where a kernel's tiles are.
#[derive(Debug, Default)]
pub(super) struct TileStorage<'a> {
    /// Each tile's own array, once something has needed it.
    arrays: HashMap<TileId, View>,
    /// For each tile that is loaded, the start and pitch of where it now is.
    loaded: HashMap<TileId, [Slot; 2]>,
    /// The buffers of packed factors, by their words. Products take turns with them.
    buffers: HashMap<(packing::Side, u32), Val>,
    /// The row and column of the map whose body is being written.
    position: HashMap<Value, Position>,
    producers: HashMap<TileId, Producer<'a>>,
}

impl<'a> TileStorage<'a> {
    pub(super) fn new(f: &mut Function, kernel: &'a Kernel) -> Self {
        let mut loaded = HashMap::new();
        kernel.walk(|stmt| {
            if let Some(&TileOp::Load { to, .. }) = stmt.tile_op() {
                loaded.entry(to).or_insert_with(|| [f.slot(Ty::Pointer(0)), f.slot(Scalar::U64)]);
            }
        });
        Self { loaded, producers: producers::of(kernel), ..Self::default() }
    }
}

impl Emitter<'_> {
    pub(super) fn tile_op(&mut self, op: &TileOp) {
        self.end_phase();
        match *op {
            TileOp::Load { to, from } => self.load_tile(to, from),
            TileOp::Store { to, from } => self.store_tile(to, from),
            TileOp::Map(ref map) if self.is_fused(map.to) => return,
            TileOp::Map(ref map) => self.map(map),
            TileOp::Reduce { to, op, from } => self.reduce_rows(to, op, from.tile),
            TileOp::Mma { to, a, b, c, .. } => {
                let microkernel = Microkernel::new(self.kernel, op, self.features);
                self.product(microkernel.expect("other products are expanded"), to, [a, b], c);
            }
        }
        self.poll();
    }

    /// A tile's own array.
    fn tile_array(&mut self, tile: TileId) -> View {
        let ty = self.kernel.tile(tile);
        *self.tile_storage.arrays.entry(tile).or_insert_with(|| View {
            scalar: ty.scalar(),
            start: self.f.stack_array(ty.scalar(), ty.elements().into(), 64),
            pitch: index(ty.shape[1]),
        })
    }

    /// Where a tile's elements are to be read.
    fn tile_view(&mut self, tile: TileId) -> View {
        let array = self.tile_array(tile);
        match self.tile_storage.loaded.get(&tile) {
            Some(&[start, pitch]) => {
                View { start: self.f.get(start), pitch: self.f.get(pitch), ..array }
            }
            None => array,
        }
    }

    /// Runs `body` with each multiple of `step` below `end`, which is one too.
    fn steps(&mut self, end: u32, step: u32, body: impl FnOnce(&mut Self, Val)) {
        match end / step {
            0 => {}
            1 => body(self, index(0)),
            _ => self.count_up(index(end), step, |this, count| {
                body(this, count.counting(index(0), index(step)));
            }),
        }
    }

    /// Runs `body` with the first row and column of each `part` of `shape`, row after row.
    fn parts(&mut self, shape: [u32; 2], part: [u32; 2], body: impl FnOnce(&mut Self, [Val; 2])) {
        self.steps(shape[0], part[0], |this, row| {
            this.steps(shape[1], part[1], |this, column| body(this, [row, column]));
        });
    }

    /// Runs the first body if `condition` holds, and the second if not.
    fn if_else(&mut self, condition: Val, yes: impl FnOnce(&mut Self), no: impl FnOnce(&mut Self)) {
        let (other, done) = (self.f.block(), self.f.block());
        self.f.require(condition, other, Hint::None);
        yes(self);
        self.f.goto(done);
        self.f.enter(other);
        no(self);
        self.f.enter(done);
    }
}

/// The columns of up to [`SQUARE`] rows, each of up to as many lanes.
fn transposed(f: &mut Function, rows: &[Val]) -> Vec<Val> {
    let (height, width) = (rows.len() as u32, rows[0].lanes());
    let square = std::array::from_fn(|row| resized(f, rows[row % rows.len()], SQUARE));
    let columns = f.transposed(square);
    columns[..width as usize].iter().map(|&column| resized(f, column, height)).collect()
}

/// The first `lanes` lanes of a vector, which is repeated if it has fewer.
fn resized(f: &mut Function, vector: Val, lanes: u32) -> Val {
    match vector.lanes() {
        own if own == lanes => vector,
        1 => f.splat(vector, lanes),
        own => f.shuffle(vector, vector, (0..lanes).map(|lane| lane % own)),
    }
}

/// The same bytes, as scalars of another type.
fn reinterpreted(f: &mut Function, vector: Val, scalar: Scalar) -> Val {
    let ty = Ty::Number(scalar, vector.ty.bytes() as u32 / scalar.bytes());
    f.instruction(ty, format_args!("bitcast {vector} to {ty}"))
}
