//! Products of tiles, blocked for registers and caches as a BLAS does.
//!
//! The first factor is [packed](super::packing) whole, and stays in the second cache. The second is
//! packed a panel of columns at a time, which stays in the first. A *microkernel* holds a few rows of
//! a panel's sums in registers while it runs along `k`. Lanes are columns, so each sum takes its
//! products in rising `k`, and the bits are those of a scalar loop.
//!
//! Packing pays only for what is read many times, so floats skip it where they can: see [`Right`].

use millstream_ir::syntax::Number;
use millstream_ir::tile::{Arithmetic, Map, Operand, TileId, TileOp};
use millstream_ir::{Kernel, Scalar};

use super::packing::Factor;
use super::prefetch::Prefetcher;
use super::{SQUARE, View, index, reinterpreted};
use crate::cpu::{Emitter, LANES};
use crate::target::Features;
use crate::text::{Function, Slot, Val};

/// The steps along `k` in one iteration of a microkernel's loop.
const UNROLL: u32 = 4;

/// A product with at most this many rows is limited by reading its second factor from memory.
const FEW_ROWS: u32 = 32;

/// A product with at most this many columns reads its first factor too seldom to pay for a copy.
const FEW_COLUMNS: u32 = 64;

/// The most work, as `Polling` counts it, in a closure that is run inside a microkernel.
const MOST_FUSED_WORK: u64 = 64;

/// The instruction that adds products to each 32-bit lane of a sum.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Dot {
    /// A fused multiply-add of `f32`s.
    Float,
    /// A multiplication and an addition of `i32`s.
    Int32,
    /// x86's `pmaddwd`, and an addition.
    Int16Pairs,
    /// VNNI's `vpdpbusd`, whose first factor is unsigned. That factor is packed with 128 added to
    /// each byte, and 128 times the sum of each column of the second is taken off.
    ByteQuads,
}

impl Dot {
    /// The number 128 in each byte of a word.
    pub(super) const BYTE_BIAS: Val = Val::bits(Scalar::I32, 0x8080_8080);

    /// How many products one instruction adds to a lane.
    pub(super) fn products(self) -> u32 {
        match self {
            Self::Float | Self::Int32 => 1,
            Self::Int16Pairs => 2,
            Self::ByteQuads => 4,
        }
    }

    /// The type of a packed word, and of a sum.
    pub(super) fn word(self) -> Scalar {
        if self == Self::Float { Scalar::F32 } else { Scalar::I32 }
    }

    fn add(self, f: &mut Function, sum: Val, a: Val, b: Val) -> Val {
        let bits = sum.ty.bytes() * 8;
        let products = match self {
            Self::Float => return f.intrinsic("fma", &[a, b, sum]),
            // LLVM 22 declares the factors as bytes, and upgrades this older form.
            Self::ByteQuads => {
                return f.call(sum.ty, &format!("llvm.x86.avx512.vpdpbusd.{bits}"), &[sum, a, b]);
            }
            Self::Int32 => f.mul(a, b),
            Self::Int16Pairs => {
                let name = match bits {
                    128 => "llvm.x86.sse2.pmadd.wd",
                    256 => "llvm.x86.avx2.pmadd.wd",
                    _ => "llvm.x86.avx512.pmaddw.d.512",
                };
                let factors = [a, b].map(|words| reinterpreted(f, words, Scalar::I16));
                f.call(sum.ty, name, &factors)
            }
        };
        f.add(sum, products)
    }
}

/// The shape of a product's innermost loop.
#[derive(Clone, Copy, Debug)]
pub(super) struct Microkernel {
    dot: Dot,
    /// The sums that it holds: at most `rows` rows, each of `vectors` vectors of `lanes` lanes.
    rows: u32,
    vectors: u32,
    lanes: u32,
}

impl Microkernel {
    /// `None` unless `op` is a product that the CPU has instructions for, with sides that fill a vector.
    pub(super) fn new(kernel: &Kernel, op: &TileOp, features: Features) -> Option<Self> {
        let TileOp::Mma { to, a, b, arithmetic, .. } = *op else { return None };
        let (element, [rows, columns]) = (kernel.tile(a.tile).element, kernel.tile(to).shape);
        let dot = match element {
            Number::Plain(Scalar::I8) if features.vnni => Dot::ByteQuads,
            Number::Plain(Scalar::I8) if features.pmaddwd => Dot::Int16Pairs,
            Number::Plain(Scalar::I8) => Dot::Int32,
            Number::F16 | Number::Bf16 if arithmetic != Arithmetic::Fused => return None,
            _ if features.mul_add && features.f16 => Dot::Float,
            _ => return None,
        };
        if columns < SQUARE || kernel.shape(a)[1] * element.stored().bytes() < SQUARE * 4 {
            return None;
        }
        // Three quarters of the registers hold sums. With few rows, it takes more vectors in each to
        // hide the latency of a multiply-add.
        let (sums, lanes) =
            (features.vector_registers * 3 / 4, columns.min(features.vector_bits / 32));
        let widest = if dot == Dot::Float && !b.transposed { 8 } else { 4 };
        let most = [widest, 4].into_iter().find(|vectors| rows * vectors <= sums).unwrap_or(2);
        let vectors = (columns / lanes).min(most);
        Some(Self { dot, rows: sums / vectors.max(2), vectors, lanes })
    }

    /// Cuts a tile's rows into groups: how many there are of each height. None is left so short
    /// that its sums would wait for each other. With `first_apart`, the first has an entry of its own.
    fn groups(self, rows: u32, first_apart: bool) -> Vec<(u32, u32)> {
        let (whole, left) = (rows / self.rows, rows % self.rows);
        let mut groups = match whole > 0 && left > 0 && left * self.vectors < 8 {
            true => vec![(whole - 1, self.rows), (2, (self.rows + left) / 2)],
            false => vec![(whole, self.rows), (u32::from(left > 0), left)],
        };
        if first_apart && let Some(place) = groups.iter().rposition(|&(count, _)| count > 0) {
            // The shortest group goes first, since it has registers to spare for converting.
            groups[place].0 -= 1;
            groups.insert(0, (1, groups[place].1));
        }
        groups.retain(|&(count, _)| count > 0);
        groups
    }
}

/// Where a microkernel gets its panel of the second factor.
#[derive(Clone, Copy, Debug)]
enum Right<'a> {
    Packed(View),
    /// Floats with a row for each `k`, which are converted as they are read. If other rows of the
    /// product follow, the microkernel packs them to `copy` as it goes.
    InPlace {
        factor: Factor,
        copy: Option<View>,
    },
    /// The closure that gives the factor, for the 32 columns from `column`. Its tile is never stored.
    Fused {
        factor: Factor,
        map: &'a Map,
        column: Val,
    },
}

/// What a microkernel works on.
#[derive(Clone, Copy, Debug)]
struct Panel<'a> {
    /// The first factor, as words.
    left: View,
    right: Right<'a>,
    /// The words along `k`.
    words: u32,
    /// Where the sums come from, and where they go.
    from: View,
    to: View,
    /// What is taken off each of a row's vectors at the end.
    excess: Option<&'a [Val]>,
    prefetcher: &'a Prefetcher,
}

impl Emitter<'_> {
    /// Whether the map that writes `tile` runs inside the product that reads it. It does if the sums
    /// of 32 columns leave it half of the registers, so that it runs once for each element.
    pub(super) fn is_fused(&self, tile: TileId) -> bool {
        let Some(producer) = self.tile_storage.producers.get(&tile) else { return false };
        let micro = Microkernel::new(self.kernel, producer.product, self.features);
        let sum = producer.product.written().expect("a product writes a tile");
        let [rows, columns] = self.kernel.tile(sum).shape;
        micro.is_some_and(|micro| micro.dot == Dot::Float)
            && columns >= LANES
            && rows * LANES * 32 <= self.features.vector_bits * self.features.vector_registers / 2
            && self.polling.work(&producer.map.body) <= MOST_FUSED_WORK
    }

    pub(super) fn product(
        &mut self,
        micro: Microkernel,
        to: TileId,
        [a, b]: [Operand; 2],
        c: TileId,
    ) {
        let ([rows, depth], [_, columns]) = (self.kernel.shape(a), self.kernel.shape(b));
        let producer = self.tile_storage.producers.get(&b.tile).map(|producer| producer.map);
        let fused = producer.filter(|_| self.is_fused(b.tile));
        let micro =
            fused.map_or(micro, |_| Microkernel { rows, vectors: 1, lanes: LANES, ..micro });
        let factor = |this: &mut Self, tile, rows_are_lines, lines, prefetches: bool| Factor {
            view: this.tile_view(tile),
            element: this.kernel.tile(tile).element,
            dot: micro.dot,
            rows_are_lines,
            lines,
            depth,
            prefetches: prefetches && this.tile_storage.loaded.contains_key(&tile),
        };
        let left = factor(self, a.tile, !a.transposed, rows, false);
        let width = micro.vectors * micro.lanes;
        let right = factor(self, b.tile, b.transposed, width, rows <= FEW_ROWS);
        let (from, to, words) = (self.tile_view(c), self.tile_array(to), left.words());
        let is_words = left.view.scalar == Scalar::F32 && left.rows_are_lines;
        let left =
            if is_words && columns <= FEW_COLUMNS { left.view } else { self.pack_left(left) };

        let is_in_place = micro.dot == Dot::Float && !b.transposed;
        let groups = micro.groups(rows, is_in_place);
        let group_count: u32 = groups.iter().map(|&(count, _)| count).sum();
        let mut sources = Vec::from_iter(is_in_place.then_some(b.tile));
        producer.inspect(|map| map.reads(|tile, _| sources.push(tile)));
        let iterations = columns / width * group_count * words / UNROLL;
        let prefetcher = &self.prefetcher(sources, iterations);
        if fused.is_some() {
            self.begin_phase_of(1, true);
        }
        self.steps(columns, width, |this, column| {
            let factor = Factor { view: right.at(&mut this.f, column, index(0)), ..right };
            let mut right = match fused {
                Some(map) => Right::Fused { factor, map, column },
                None if is_in_place => {
                    let copy = (group_count > 1).then(|| this.right_buffer(factor));
                    Right::InPlace { factor, copy }
                }
                None => Right::Packed(this.pack_right(factor)),
            };
            let excess = match (micro.dot, right) {
                (Dot::ByteQuads, Right::Packed(view)) => {
                    Some(this.bias_products(micro, view, words))
                }
                _ => None,
            };
            let (mut done, excess) = (0, excess.as_deref());
            for (count, height) in groups {
                this.steps(count * height, height, |this, row| {
                    let f = &mut this.f;
                    let row = f.add(row, index(done));
                    let [from, to] = [from, to].map(|sums| sums.at(f, [row, column]));
                    let left = left.at(f, [row, index(0)]);
                    let panel = Panel { left, right, words, from, to, excess, prefetcher };
                    this.microkernel(Microkernel { rows: height, ..micro }, panel);
                });
                done += count * height;
                if let Right::InPlace { copy: Some(copy), .. } = right {
                    right = Right::Packed(copy);
                }
            }
        });
        self.end_phase();
    }

    /// Adds to all of a microkernel's sums their products.
    fn microkernel(&mut self, micro: Microkernel, panel: Panel<'_>) {
        let Microkernel { dot, rows, vectors, lanes } = micro;
        let places = (0..rows).flat_map(|row| (0..vectors).map(move |n| [row, n * lanes]));
        let start = |position| {
            let first = panel.from.read(&mut self.f, position, lanes);
            self.f.slot_with(first)
        };
        let sums: Vec<Slot> = places.clone().map(start).collect();
        self.steps(panel.words, UNROLL, |this, first| {
            panel.prefetcher.advance(&mut this.f);
            let left = panel.left.at(&mut this.f, [index(0), first]);
            for word in 0..UNROLL {
                let vector = |n| this.right_words(panel.right, first, [word, n * lanes], lanes);
                let columns: Vec<Val> = (0..vectors).map(vector).collect();
                let f = &mut this.f;
                for (row, sums) in (0..).zip(sums.chunks(vectors as usize)) {
                    let a = left.read(f, [row, word], 1);
                    let a = f.splat(a, lanes);
                    for (&sum, &b) in sums.iter().zip(&columns) {
                        let old = f.get(sum);
                        let new = dot.add(f, old, a, b);
                        f.set(sum, new);
                    }
                }
            }
        });
        for (position, sum) in places.zip(sums) {
            let mut sum = self.f.get(sum);
            if let Some(excess) = panel.excess {
                sum = self.f.sub(sum, excess[(position[1] / lanes) as usize]);
            }
            panel.to.write(&mut self.f, position, sum);
        }
    }

    /// A vector of a panel's words, whose `position` is counted from the row of words `first`.
    fn right_words(&mut self, right: Right<'_>, first: Val, position: [u32; 2], lanes: u32) -> Val {
        let (f, origin) = (&mut self.f, [first, index(0)]);
        match right {
            Right::Packed(view) => view.at(f, origin).read(f, position, lanes),
            Right::InPlace { factor, copy } => {
                let elements = factor.view.at(f, origin).read(f, position, lanes);
                let words = factor.encode(f, elements);
                copy.inspect(|copy| copy.at(f, origin).write(f, position, words));
                words
            }
            Right::Fused { factor, map, column } => {
                let row = f.add(first, index(position[0]));
                let elements = self.map_elements(map, [row, column]);
                factor.encode(&mut self.f, elements)
            }
        }
    }

    /// What [`Dot::BYTE_BIAS`] adds to each row of a panel's sums.
    fn bias_products(&mut self, micro: Microkernel, right: View, words: u32) -> Vec<Val> {
        let [zero, bias] =
            [Val::bits(Scalar::I32, 0), Dot::BYTE_BIAS].map(|word| self.f.splat(word, micro.lanes));
        let sums: Vec<Slot> = (0..micro.vectors).map(|_| self.f.slot_with(zero)).collect();
        self.steps(words, 1, |this, word| {
            let f = &mut this.f;
            let right = right.at(f, [word, index(0)]);
            for (n, &sum) in (0..).zip(&sums) {
                let (old, b) = (f.get(sum), right.read(f, [0, n * micro.lanes], micro.lanes));
                let new = micro.dot.add(f, old, bias, b);
                f.set(sum, new);
            }
        });
        sums.into_iter().map(|sum| self.f.get(sum)).collect()
    }
}
