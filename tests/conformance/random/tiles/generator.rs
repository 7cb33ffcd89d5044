//! Makes a kernel of tiles from a seed: its products, reductions, loops and branches.

use std::collections::HashSet;
use std::sync::Arc;

use millstream_ir::syntax::Number;
use millstream_ir::tile::{Arithmetic, Operand, TileId, TileOp, TileType};
use millstream_ir::{Axis, Builder, Geometry, Id, Reduce, Scalar, SiteId, Value, Variant};

use super::data::Values;
use super::matrices::{Banded, Moving, Output};
use crate::random::case::{Argument, Case, Shape};
use crate::random::rng::Rng;

/// The bytes of the tiles that a GPU may have to keep in shared memory. Every GPU has as much.
const SHARED_BYTES: u32 = 88 << 10;
/// The most multiplications in one statement, over all of its blocks and iterations.
const MOST_PRODUCTS: u64 = 1 << 23;
/// Past this many matrices, a kernel gets no more steps.
const ENOUGH_MATRICES: u32 = 9;

const F32: Number = Number::Plain(Scalar::F32);
const I8: Number = Number::Plain(Scalar::I8);

pub(super) struct TileCase {
    pub(super) case: Case,
    pub(super) outputs: Vec<Output>,
    pub(super) values: Values,
}

impl TileCase {
    /// The launch, its arguments and the kernel, as text.
    pub(super) fn describe(&self) -> String {
        let argument = |(number, argument): (usize, &Argument)| match argument {
            Argument::Scalar { bits, .. } => format!("p{number} = {bits}"),
            Argument::Slice { scalars, offset } => {
                format!("p{number} of {} at {offset}", scalars.len())
            }
        };
        let Case { kernel, shape, arguments, .. } = &self.case;
        let arguments: Vec<String> = arguments.iter().enumerate().map(argument).collect();
        format!("in {shape:?}\nwith {}\n{kernel}", arguments.join(", "))
    }
}

pub(super) struct Generator {
    pub(super) b: Builder,
    pub(super) rng: Rng,
    pub(super) site: SiteId,
    pub(super) values: Values,
    /// One matrix in this many is not aligned.
    pub(super) unaligned_odds: u64,
    pub(super) threads: u32,
    pub(super) blocks: u64,
    /// The block's number.
    pub(super) block: Value,
    pub(super) arguments: Vec<Argument>,
    pub(super) outputs: Vec<Output>,
    pub(super) matrices: u32,
    /// The mutable matrices, the tiles and the loops' counters that are in scope.
    pub(super) banded: Vec<Banded>,
    pub(super) tiles: Vec<Operand>,
    pub(super) counters: Vec<Moving>,
    pub(super) loaded: HashSet<TileId>,
    shared: HashSet<TileId>,
    shared_bytes: u32,
    arithmetic: Arithmetic,
    /// How many times the statement being built runs, in all blocks together.
    runs: u64,
}

pub(super) fn generate(seed: u64, arithmetic: Arithmetic) -> TileCase {
    let (mut b, mut rng) = (Builder::new(format!("tiles_{seed}")), Rng(!seed));
    let (threads, blocks) = (rng.pick(&[32, 64, 128, 128, 128, 256, 256, 512]), 1 + rng.below(3));
    let mut generator = Generator {
        site: b.site(Default::default()),
        values: Values::random(&mut rng),
        unaligned_odds: rng.pick(&[1, 3, 1000, 1000]),
        threads,
        blocks,
        block: b.id(Id::Block, Axis::X),
        arguments: Vec::new(),
        outputs: Vec::new(),
        matrices: 0,
        banded: Vec::new(),
        tiles: Vec::new(),
        counters: Vec::new(),
        loaded: HashSet::new(),
        shared: HashSet::new(),
        shared_bytes: 0,
        arithmetic,
        runs: blocks,
        b,
        rng,
    };
    generator.body();
    let Generator { b, mut rng, arguments, outputs, values, .. } = generator;
    let block = if rng.one_in(8) { [16, threads / 16, 1] } else { [threads, 1, 1] };
    let geometry = if rng.one_in(8) { Geometry::Indirect } else { Geometry::Grid };
    let variant = Variant { block, geometry, checked: !rng.one_in(6) };
    let shape = Shape { variant, size: [blocks, 1, 1] };
    let case = Case { kernel: Arc::new(b.finish()), shape, arguments, has_one_fault: false };
    TileCase { case, outputs, values }
}

impl Generator {
    fn body(&mut self) {
        if !self.rng.one_in(5) {
            self.product_loop();
        } else if !self.rng.one_in(3) {
            self.decoding_loop();
        }
        self.steps(5);
        let last = self.any_tile();
        self.store(last);
    }

    /// Takes fewer than `bound` steps, and stores what most of them make.
    fn steps(&mut self, bound: u64) {
        for _ in 0..self.rng.below(bound) {
            let known = self.tiles.len();
            if self.matrices < ENOUGH_MATRICES {
                self.step();
            }
            if self.tiles.len() > known && !self.rng.one_in(4) {
                self.store(self.tiles[self.tiles.len() - 1]);
            }
        }
    }

    fn step(&mut self) {
        let (tile, can_nest) = (self.any_tile(), self.b.depth() < 2);
        match self.rng.below(16) {
            0 | 1 if can_nest => self.product_loop(),
            2 if can_nest => self.repeat(1, |this, _| this.nested_steps()),
            3 if can_nest => self.branch(),
            0..7 => self.chained_product(tile),
            7..10 => self.reduce(tile),
            10 if self.share(tile.tile) => self.read_in_each_thread(tile),
            11 => {
                let shape = self.shape();
                self.reload(shape);
            }
            _ => {
                let ty = TileType { element: self.element(), ..self.ty(tile) };
                self.map(ty, Some(tile));
            }
        }
    }

    /// Steps in a loop or a branch, and then a change to a tile from before it.
    fn nested_steps(&mut self) {
        let outer = self.tiles.iter().map(|operand| operand.tile);
        let outer = self.rng.any(outer.filter(|tile| !self.loaded.contains(tile)));
        self.steps(3);
        if let Some(outer) = outer {
            self.write(outer, Some(outer.into()));
        }
    }

    pub(super) fn ty(&self, operand: Operand) -> TileType {
        let ty = self.b.tile_type(operand.tile);
        TileType { shape: operand.orient(ty.shape), ..ty }
    }

    fn bytes(ty: TileType) -> u32 {
        (ty.elements() * ty.scalar().bytes()).next_multiple_of(1024)
    }

    pub(super) fn has_room_for(&self, ty: TileType) -> bool {
        self.shared_bytes + Self::bytes(ty) <= SHARED_BYTES
    }

    /// Counts a tile as being in shared memory, unless there is no room for it.
    pub(super) fn share(&mut self, tile: TileId) -> bool {
        let ty = self.b.tile_type(tile);
        if self.has_room_for(ty) && self.shared.insert(tile) {
            self.shared_bytes += Self::bytes(ty);
        }
        self.shared.contains(&tile)
    }

    fn element(&mut self) -> Number {
        use Scalar::{F64, I16, I32, I64, U8, U32};
        let other = Number::Plain(self.rng.pick(&[F64, I16, I32, I64, U8, U32]));
        self.rng.pick(&[F32, F32, F32, Number::F16, Number::Bf16, I8, other, other])
    }

    fn side(&mut self) -> u32 {
        self.rng.pick(&[1, 2, 4, 8, 8, 16, 16, 32, 32, 64, 64, 64, 128, 128, 256])
    }

    /// A shape with up to 32 elements for each thread.
    fn shape(&mut self) -> [u32; 2] {
        let mut shape = [self.side(), self.side()];
        while shape[0] * shape[1] > 32 * self.threads {
            let axis = usize::from(shape[1] > shape[0]);
            shape[axis] /= 2;
        }
        shape
    }

    /// A tile that is in scope, mostly a recent one; or a new one.
    fn any_tile(&mut self) -> Operand {
        let recent = self.tiles.len().saturating_sub(self.rng.pick(&[1, 1, 3, 20]));
        if let Some(&tile) = self.rng.any(&self.tiles[recent..]) {
            return if self.rng.one_in(10) { tile.t() } else { tile };
        }
        let ty = TileType { element: self.element(), shape: self.shape() };
        if self.has_room_for(ty) { self.load(ty, 1, None) } else { self.map(ty, None) }
    }

    /// The factors' type and the rows, columns and depth of a product, which may have `fixed` rows and
    /// depth. `None` if there is no room for it.
    fn product_shape(&mut self, fixed: Option<[u32; 2]>, runs: u64) -> Option<(Number, [u32; 3])> {
        (0..40).find_map(|_| {
            let element = self.rng.pick(&[Number::Bf16, Number::Bf16, Number::F16, F32, I8]);
            let [rows, columns, depth] = match self.rng.below(3) {
                0 => [(); 3].map(|()| self.side()),
                1 => [(); 3].map(|()| self.rng.pick(&[16, 32, 64, 128])),
                _ => [[64, 128, 256], [32, 128, 256], [32, 64, 128]]
                    .map(|sides| self.rng.pick(&sides)),
            };
            let [rows, depth] = fixed.unwrap_or([rows, depth]);
            let factors = [rows, columns].map(|side| TileType { element, shape: [side, depth] });
            // A GPU may copy a factor of bytes to transpose it.
            let bytes = factors.map(Self::bytes).iter().sum::<u32>() << u32::from(element == I8);
            let per_thread = if element == F32 || fixed.is_some() { 64 } else { 128 };
            let fits = self.shared_bytes + bytes <= SHARED_BYTES
                && rows * columns <= per_thread * self.threads
                && rows.max(columns) * depth <= 256 * self.threads
                && u64::from(rows * columns * depth) * runs <= MOST_PRODUCTS
                && (depth >= 16 || element.stored() != Scalar::U16);
            fits.then_some((element, [rows, columns, depth]))
        })
    }

    fn first_sum(&mut self, factor: Number, shape: [u32; 2]) -> TileId {
        let element = if factor == I8 { Number::Plain(Scalar::I32) } else { F32 };
        let ty = TileType { element, shape };
        if self.rng.one_in(2) { self.zeros(ty) } else { self.map(ty, None).tile }
    }

    fn multiply(&mut self, to: TileId, [a, b]: [Operand; 2], c: TileId) {
        for factor in [a, b] {
            self.share(factor.tile);
            if self.ty(factor).element == I8 {
                self.shared_bytes += Self::bytes(self.ty(factor));
            }
        }
        self.b.tile_op(TileOp::Mma { to, a, b, c, arithmetic: self.arithmetic }, self.site);
    }

    /// A loop along `k` that adds to one sum, and whose body may do more.
    fn product_loop(&mut self) {
        let Some((element, [rows, columns, depth])) = self.product_shape(None, self.runs * 4)
        else {
            return;
        };
        let sum = self.first_sum(element, [rows, columns]);
        let [left, right] =
            [[rows, depth], [depth, columns]].map(|shape| TileType { element, shape });
        let held = self.rng.one_in(5).then(|| self.load(left, 1, None));
        self.tiles.push(sum.into());
        self.repeat(depth.into(), |this, k| {
            let a = held.unwrap_or_else(|| this.load(left, 1, Some(k)));
            let b = this.load(right, 0, Some(k));
            this.multiply(sum, [a, b], sum);
            if this.rng.one_in(3) {
                this.tiles.push(sum.into());
                this.nested_steps();
            }
        });
        if !self.rng.one_in(4) {
            self.store(sum.into());
        }
    }

    /// A loop along `k` for a few rows, whose second factor is computed from a loaded tile.
    fn decoding_loop(&mut self) {
        let element = self.rng.pick(&[F32, F32, F32, Number::Bf16, Number::F16]);
        let (rows, columns) = (self.rng.pick(&[1, 1, 2, 4, 8]), self.rng.pick(&[32, 64]));
        let depth = self.rng.pick(&[16, 32]);
        let [left, right] =
            [[rows, depth], [depth, columns]].map(|shape| TileType { element, shape });
        let sum = self.first_sum(element, [rows, columns]);
        self.tiles.push(sum.into());
        self.repeat(depth.into(), |this, k| {
            let codes = TileType { element: this.element(), ..right };
            let (a, codes) = (this.load(left, 1, Some(k)), this.load(codes, 0, Some(k)));
            // The factor's room is set aside, or its closure could take it.
            this.shared_bytes += Self::bytes(right);
            let b = this.map(right, Some(codes));
            this.shared_bytes -= Self::bytes(right);
            this.multiply(sum, [a, b], sum);
        });
        self.store(sum.into());
    }

    /// A product whose first factor is computed from `from`.
    fn chained_product(&mut self, from: Operand) {
        let Some((element, [rows, columns, depth])) =
            self.product_shape(Some(self.ty(from).shape), self.runs)
        else {
            return;
        };
        let [left, right] =
            [[rows, depth], [depth, columns]].map(|shape| TileType { element, shape });
        // The factors' room is set aside, or the closures could take it.
        let reserved = (Self::bytes(left) + Self::bytes(right)) << u32::from(element == I8);
        self.shared_bytes += reserved;
        let a = if self.ty(from) == left { from } else { self.map(left, Some(from)) };
        let computed = self.rng.one_in(4).then(|| self.map(right, None));
        let c = self.first_sum(element, [rows, columns]);
        self.shared_bytes -= reserved;
        let b = computed.unwrap_or_else(|| self.load(right, 0, self.counters.last().copied()));
        let to = self.b.tile(self.b.tile_type(c));
        self.multiply(to, [a, b], c);
        self.tiles.push(to.into());
    }

    /// Reduces a tile's rows or columns, and mostly broadcasts the totals back over it.
    fn reduce(&mut self, tile: Operand) {
        let ty = self.ty(tile);
        let ty = TileType { element: Number::Plain(ty.element.computed()), ..ty };
        let tile = if self.ty(tile) == ty { tile } else { self.map(ty, Some(tile)) };
        let by_columns = self.rng.one_in(4);
        let from = if by_columns { tile.t() } else { tile };
        if !self.share(from.tile) {
            return;
        }
        let to = self.b.tile(TileType { shape: [self.ty(from).shape[0], 1], ..ty });
        let op = self.rng.pick(&[Reduce::Sum, Reduce::Sum, Reduce::Max, Reduce::Min]);
        self.b.tile_op(TileOp::Reduce { to, op, from }, self.site);
        let totals = Operand { tile: to, transposed: by_columns };
        self.tiles.push(totals);
        self.store(totals);
        if !self.rng.one_in(3) {
            let all = std::mem::replace(&mut self.tiles, vec![totals]);
            let result = self.map(ty, Some(tile));
            self.tiles = [all, vec![result]].concat();
        }
    }

    /// A loop whose position goes up by `step`, or is looked up in a table. It may be left early.
    fn repeat(&mut self, step: u64, body: impl FnOnce(&mut Self, Moving)) {
        let counts: &[u64] =
            if self.runs > 3 { &[1, 2, 3] } else { &[0, 1, 2, 2, 3, 3, 4, 5, 9, 12] };
        let (count, exit) = (self.rng.pick(counts), self.b.begin_block());
        let ragged = if count > 0 && self.rng.one_in(4) { self.rng.below(step) } else { 0 };
        let (start, end) = (self.b.u64(0), self.number(count * step - ragged));
        let (most, stride) = (count.saturating_sub(1) * step, self.b.u64(step));
        let counter = self.b.begin_for(start, end, stride);
        let mut value = counter;
        if self.rng.one_in(5) {
            let pages = (0..count).map(|_| self.rng.below(count)).collect();
            let (table, index) =
                (self.slice(Scalar::U32, pages, false), self.b.div(counter, stride));
            let page = self.checked_load(table, index);
            let page = self.b.cast(page, Scalar::U64);
            value = self.b.mul(page, stride);
        }
        let runs = self.runs;
        self.runs *= count.max(1);
        self.counters.push(Moving { value, most });
        self.scoped(|this| body(this, Moving { value, most }));
        if self.rng.one_in(10) {
            let last = self.parameter(step);
            let is_last = self.b.le(last, counter);
            self.b.begin_if(is_last);
            self.b.jump(exit);
            self.b.end_if();
        }
        self.counters.pop();
        self.runs = runs;
        self.b.end_loop();
        self.b.end_block();
    }

    /// A branch on the block's number, or on a loop's position.
    fn branch(&mut self) {
        let block = Moving { value: self.block, most: self.blocks - 1 };
        let Moving { value, most } = self.counters.last().copied().unwrap_or(block);
        let bound = self.parameter(most / 2);
        let condition = self.b.le(value, bound);
        self.b.begin_if(condition);
        self.scoped(Self::nested_steps);
        self.b.begin_else();
        self.scoped(|this| this.steps(2));
        self.b.end_if();
    }

    fn scoped(&mut self, body: impl FnOnce(&mut Self)) {
        let (tiles, banded) = (self.tiles.len(), self.banded.len());
        body(self);
        self.tiles.truncate(tiles);
        self.banded.truncate(banded);
    }
}
