//! Making vectors and moving their lanes.

use millstream_ir::Scalar;

use super::{Function, Ty, Val, list};

impl Function {
    /// A scalar in each of `lanes` lanes. A vector is left as it is.
    pub(crate) fn splat(&mut self, value: Val, lanes: u32) -> Val {
        let ty = Ty::Number(value.scalar(), lanes);
        if value.lanes() >= lanes {
            return value;
        }
        if value.constant().is_some() {
            return Val { ty, ..value };
        }
        let first = self.instruction(ty, format_args!("insertelement {ty} poison, {value}, i32 0"));
        let picks = format_args!("<{lanes} x i32> zeroinitializer");
        self.instruction(ty, format_args!("shufflevector {first}, {ty} poison, {picks}"))
    }

    /// A vector of constant integers.
    pub(crate) fn constants(&mut self, scalar: Scalar, lanes: impl Iterator<Item = i128>) -> Val {
        let lanes: Vec<Val> = lanes.map(|number| Val::int(scalar, number)).collect();
        let ty = Ty::Number(scalar, lanes.len() as u32);
        self.instruction(ty, format_args!("bitcast {ty} <{}> to {ty}", list(lanes)))
    }

    /// Picks lanes of `a`, and after those of `b`.
    pub(crate) fn shuffle(&mut self, a: Val, b: Val, picks: impl Iterator<Item = u32>) -> Val {
        let picks: Vec<Val> = picks.map(Val::u32).collect();
        if let [only] = picks[..] {
            return self.lane(a, only);
        }
        let (count, picks) = (picks.len() as u32, list(picks));
        let text = format_args!("shufflevector {a}, {b}, <{count} x i32> <{picks}>");
        self.instruction(Ty::Number(a.scalar(), count), text)
    }

    /// Joins a power of two of vectors of one type, end to end.
    pub(crate) fn concat(&mut self, parts: &[Val]) -> Val {
        if let [only] = parts {
            return *only;
        }
        let (low, high) = parts.split_at(parts.len() / 2);
        let (low, high) = (self.concat(low), self.concat(high));
        self.shuffle(low, high, 0..2 * low.lanes())
    }

    /// One lane of a vector. A scalar is the same in every lane.
    pub(crate) fn lane(&mut self, vector: Val, lane: Val) -> Val {
        if vector.lanes() == 1 {
            return vector;
        }
        self.instruction(vector.scalar().into(), format_args!("extractelement {vector}, {lane}"))
    }

    /// A `U32` with a bit for each of 32 `Bool` lanes.
    pub(crate) fn pack_mask(&mut self, flags: Val) -> Val {
        if flags.lanes() == 1 {
            return self.select(flags, Val::u32(u32::MAX), Val::u32(0));
        }
        self.instruction(Scalar::U32.into(), format_args!("bitcast {flags} to i32"))
    }

    /// The inverse of [`pack_mask`](Self::pack_mask).
    pub(crate) fn unpack_mask(&mut self, mask: Val) -> Val {
        let ty = Ty::Number(Scalar::Bool, 32);
        if mask == Val::u32(u32::MAX) {
            return Val { ty, ..Val::TRUE };
        }
        self.instruction(ty, format_args!("bitcast {mask} to {ty}"))
    }
}
