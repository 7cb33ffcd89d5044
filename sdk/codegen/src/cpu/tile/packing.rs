//! Packing: copying a product's factors into the form and order that its microkernel reads.
//!
//! A packed factor is made of 32-bit *words*. Each holds the elements of one or more consecutive `k`,
//! as a [`Dot`] multiplies them. The first factor has a row of words for each of its rows. The second
//! is packed a panel of columns at a time, and has a row of words for each step along `k`.

use millstream_ir::syntax::Number;
use millstream_ir::{Scalar, Unary};

use super::product::Dot;
use super::{SQUARE, View, index, reinterpreted, transposed};
use crate::cpu::Emitter;
use crate::cpu::streaming::LINE_BYTES;
use crate::text::{Function, Val};

/// Which factor of a product a buffer holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Side {
    Left,
    Right,
}

/// Some rows of the first factor, or some columns of the second: its *lines*.
#[derive(Clone, Copy, Debug)]
pub(super) struct Factor {
    pub(super) view: View,
    pub(super) element: Number,
    pub(super) dot: Dot,
    /// Whether each row of `view` is a line. If not, each is one `k`.
    pub(super) rows_are_lines: bool,
    pub(super) lines: u32,
    pub(super) depth: u32,
    /// Whether to prefetch the tile that follows this one along `k`.
    pub(super) prefetches: bool,
}

impl Factor {
    /// The words that a line becomes.
    pub(super) fn words(self) -> u32 {
        self.depth / self.dot.products()
    }

    /// The view whose first element is that of this line and `k`.
    pub(super) fn at(self, f: &mut Function, line: Val, k: Val) -> View {
        self.view.at(f, if self.rows_are_lines { [line, k] } else { [k, line] })
    }

    /// The words of elements that come a word's worth at a time.
    pub(super) fn encode(self, f: &mut Function, elements: Val) -> Val {
        let converted = match (self.element, self.dot) {
            (Number::F16, _) => f.unary(Unary::FromF16, elements),
            (Number::Bf16, _) => {
                let wide = f.cast(elements, Scalar::U32);
                f.shl(wide, Val::u32(16))
            }
            (_, Dot::Int32) => f.cast(elements, Scalar::I32),
            (_, Dot::Int16Pairs) => f.cast(elements, Scalar::I16),
            (_, Dot::Float | Dot::ByteQuads) => elements,
        };
        reinterpreted(f, converted, self.dot.word())
    }

    /// The words that the elements in each 32-bit lane of `stored` become, in rising `k`.
    fn split(self, f: &mut Function, stored: Val) -> Vec<Val> {
        if self.element == Number::Bf16 {
            let stored = reinterpreted(f, stored, Scalar::U32);
            let halves = [f.shl(stored, Val::u32(16)), f.and(stored, Val::u32(0xffff_0000))];
            return halves.map(|bits| f.bitcast(bits, Scalar::F32)).to_vec();
        }
        let elements = reinterpreted(f, stored, self.view.scalar);
        let (per_lane, per_word) = (4 / self.view.scalar.bytes(), self.dot.products());
        let word = |word| {
            let picks = (0..elements.lanes()).filter(|n| n % per_lane / per_word == word);
            let picked = f.shuffle(elements, elements, picks);
            self.encode(f, picked)
        };
        (0..per_lane / per_word).map(word).collect()
    }

    /// One word for each of `lines` lines, from rows that are each one `k`, starting with `first`.
    fn words_across(self, f: &mut Function, from: View, first: u32, lines: u32) -> Val {
        let per_word = self.dot.products();
        let rows: Vec<Val> = (0..per_word).map(|k| from.read(f, [first + k, 0], lines)).collect();
        let mut elements = rows[0];
        if per_word > 1 {
            let rows: Vec<Val> = rows.into_iter().map(|row| f.splat(row, 2)).collect();
            let (joined, width) = (f.concat(&rows), rows[0].lanes());
            let picks = (0..lines * per_word).map(|n| n % per_word * width + n / per_word);
            elements = f.shuffle(joined, joined, picks);
        }
        self.encode(f, elements)
    }

    /// Asks for the same part of the next tile as the `rows` rows of `columns` elements at `from`.
    /// No address can fault.
    fn prefetch(self, f: &mut Function, from: View, [rows, columns]: [u32; 2]) {
        let [to_read, second_level, data] = [0, 2, 1].map(Val::u32);
        let next = Self { view: from, ..self }.at(f, index(0), index(self.depth));
        let line = LINE_BYTES / self.view.scalar.bytes();
        for row in (0..rows).filter(|_| self.prefetches) {
            for column in (0..columns).step_by(line as usize) {
                let address = next.place(f, [row, column]).pointer;
                f.call_void("llvm.prefetch.p0", &[address, to_read, second_level, data]);
            }
        }
    }
}

impl Emitter<'_> {
    /// Packs the first factor. Its rows are padded, so that they fall in different sets of the cache.
    pub(super) fn pack_left(&mut self, factor: Factor) -> View {
        let (words, per_word) = (factor.words(), factor.dot.products());
        let to = self.buffer(Side::Left, factor.dot, [factor.lines, words + LINE_BYTES / 4]);
        let part = match factor.rows_are_lines {
            true => [1, words.min(64)],
            false => [factor.lines.min(SQUARE), SQUARE],
        };
        self.parts([factor.lines, words], part, |this, [line, word]| {
            let f = &mut this.f;
            let k = f.mul(word, index(per_word));
            let (from, to) = (factor.at(f, line, k), to.at(f, [line, word]));
            let rows = if factor.rows_are_lines {
                factor.prefetch(f, from, [1, part[1] * per_word]);
                let elements = from.read(f, [0, 0], part[1] * per_word);
                vec![factor.encode(f, elements)]
            } else {
                let column = |word| factor.words_across(f, from, word * per_word, part[0]);
                let columns: Vec<Val> = (0..SQUARE).map(column).collect();
                transposed(f, &columns)
            };
            for (row, mut words) in (0..).zip(rows) {
                if factor.dot == Dot::ByteQuads {
                    words = f.xor(words, Dot::BYTE_BIAS);
                }
                to.write(f, [row, 0], words);
            }
        });
        to
    }

    /// Packs a panel of the second factor.
    pub(super) fn pack_right(&mut self, factor: Factor) -> View {
        let (words, per_word) = (factor.words(), factor.dot.products());
        let to = self.right_buffer(factor);
        if !factor.rows_are_lines {
            self.steps(words, 1, |this, word| {
                let f = &mut this.f;
                let k = f.mul(word, index(per_word));
                let from = factor.at(f, index(0), k);
                factor.prefetch(f, from, [per_word, factor.lines]);
                let words = factor.words_across(f, from, 0, factor.lines);
                to.at(f, [word, index(0)]).write(f, [0, 0], words);
            });
            return to;
        }
        // Elements are transposed as they are stored, 32 bits at a time, and only then converted.
        let per_square = SQUARE * 4 / factor.view.scalar.bytes();
        let part = [SQUARE, factor.depth.min(2 * per_square)];
        self.parts([factor.lines, factor.depth], part, |this, [line, k]| {
            let f = &mut this.f;
            let word = f.div(k, index(per_word));
            let (from, to) = (factor.at(f, line, k), to.at(f, [word, line]));
            factor.prefetch(f, from, part);
            for first in (0..part[1]).step_by(per_square as usize) {
                let row = |line| {
                    let elements = from.read(f, [line, first], per_square);
                    reinterpreted(f, elements, Scalar::F32)
                };
                let rows: Vec<Val> = (0..SQUARE).map(row).collect();
                let columns = transposed(f, &rows).into_iter();
                let packed: Vec<Val> = columns.flat_map(|column| factor.split(f, column)).collect();
                for (word, words) in (first / per_word..).zip(packed) {
                    to.write(f, [word, 0], words);
                }
            }
        });
        to
    }

    /// Where a panel of the second factor is packed.
    pub(super) fn right_buffer(&mut self, factor: Factor) -> View {
        self.buffer(Side::Right, factor.dot, [factor.words(), factor.lines])
    }

    fn buffer(&mut self, side: Side, dot: Dot, [rows, pitch]: [u32; 2]) -> View {
        let words = rows * pitch;
        let buffer = self.tile_storage.buffers.entry((side, words));
        let start = *buffer.or_insert_with(|| self.f.stack_array(Scalar::U32, words.into(), 64));
        View { scalar: dot.word(), start, pitch: index(pitch) }
    }
}
