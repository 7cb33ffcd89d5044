//! The functions of `millstream::lang`, and the few of the standard library that kernels have.

use std::f64::consts::{LN_2, LOG2_E};

use super::tree::{Shape, Tree};
use super::{Flow, Lowering};
use crate::syntax::{Member, Type};
use crate::{Access, Atomic, Axis, Binary, Fast, Id, Op, Reduce, Scalar, Value};

impl Lowering {
    pub(super) fn intrinsic(&mut self, name: &str, ty: Option<&Type>, args: &[Tree]) -> Flow {
        let id = match (name, ty, args) {
            ("global_id", ..) => Id::Global,
            ("local_id", ..) => Id::Local,
            ("block_id", ..) => Id::Block,
            ("block_dim", ..) => Id::BlockDim,
            ("grid_dim", ..) => Id::GridDim,
            ("lane_id", ..) => {
                let lane = self.b.lane();
                return Ok(Tree::usize(self.b.cast(lane, Scalar::U64)));
            }
            ("shared", Some(ty), _) => return self.shared(ty),
            ("barrier", ..) => {
                let site = self.site();
                self.b.barrier(site);
                return Ok(Tree::unit());
            }
            ("clone", _, [source]) => {
                let source = self.deref(source);
                return self.load(&source);
            }
            ("swap", _, [a, b]) => {
                let (a, b) = (self.deref(a), self.deref(b));
                return self.swap(&a, &b);
            }
            ("replace", _, [place, value]) => {
                let place = self.deref(place);
                let old = self.load(&place)?;
                return self.store(&place, value).map(|()| old);
            }
            _ => return self.unknown(name),
        };
        let axes = ["x", "y", "z"].into_iter().zip(Axis::ALL);
        let fields =
            axes.map(|(name, axis)| (Member::Name(name), Tree::usize(self.b.id(id, axis))));
        Ok(Tree::record(Shape::Struct, fields.collect()))
    }

    pub(super) fn warp(&mut self, name: &str, args: &[Tree]) -> Flow {
        if let [value, operand] = args {
            let lane = self.source_lane(name, operand)?;
            return self.shuffle(value, lane);
        }
        let (number, value) = self.number(&args[0])?;
        let op = match name {
            "sum" => Op::Reduce(Reduce::Sum, value),
            "min" => Op::Reduce(Reduce::Min, value),
            "max" => Op::Reduce(Reduce::Max, value),
            "scan_sum" => Op::ScanSum(value),
            "ballot" => {
                return Ok(Tree::plain(Scalar::U32, self.b.op(Op::Ballot(value), Scalar::U32)));
            }
            "any" | "all" => {
                let vote = if name == "all" { self.b.not(value) } else { value };
                let votes = self.b.op(Op::Ballot(vote), Scalar::U32);
                let any = self.is_not(votes, 0);
                return Ok(Tree::bool(if name == "all" { self.b.not(any) } else { any }));
            }
            _ => return self.unknown(name),
        };
        let result = self.b.op(op, number.computed());
        Ok(self.result(number, result))
    }

    /// The lane that a shuffle reads, which is past 31 if there is none.
    fn source_lane(&mut self, name: &str, operand: &Tree) -> Flow<Value> {
        let operand = self.scalar(operand)?;
        let operand = self.unsigned(operand);
        let operand = self.with(Binary::Min, operand, 32);
        let (operand, own) = (self.b.cast(operand, Scalar::U32), self.b.lane());
        Ok(match name {
            "shuffle_xor" => self.b.xor(own, operand),
            "shuffle_up" => self.b.sub(own, operand),
            "shuffle_down" => self.b.add(own, operand),
            _ => operand,
        })
    }

    fn shuffle(&mut self, value: &Tree, lane: Value) -> Flow {
        match value {
            Tree::Run(..) => {
                let elements = Tree::array(self.elements(value)?);
                self.shuffle(&elements, lane)
            }
            Tree::Record(..) | Tree::Array(..) => value.try_map(|part| self.shuffle(part, lane)),
            _ => {
                let (number, own) = (self.number(value)?.0, self.rounded(value)?);
                Ok(Tree::Value(number, self.b.op(Op::Shuffle(own, lane), number.stored())))
            }
        }
    }

    pub(super) fn atomic(&mut self, name: &str, args: &[Tree]) -> Flow {
        let op = match name {
            "add" => Some(Atomic::Add),
            "min" => Some(Atomic::Min),
            "max" => Some(Atomic::Max),
            "and" => Some(Atomic::And),
            "or" => Some(Atomic::Or),
            "xor" => Some(Atomic::Xor),
            "swap" => Some(Atomic::Swap),
            _ => None,
        };
        let slice = self.peel(&args[0]);
        let slice = self.addressable(&slice)?;
        let Tree::Cell(cell) = self.index(&slice, &args[1])? else { return self.unknown(name) };
        let (first, last) = (self.scalar(&args[2])?, self.scalar(&args[args.len() - 1])?);
        let site = self.site();
        let old = self.read_each(&cell, |this, memory| {
            let at = Access { memory, index: cell.offset, site };
            if this.plan.is_visible_to_others(memory) {
                let op =
                    op.map_or(Op::CompareExchange(at, first, last), |op| Op::Atomic(op, at, first));
                return this.b.op(op, cell.number.stored());
            }
            // No other thread can see this memory, so a load and a store will do.
            let old = this.b.load(memory, at.index, site);
            let new = match op {
                Some(op) => op.binary().map_or(first, |op| this.b.binary(op, old, first)),
                None => {
                    let (held, expected) = (this.unsigned(old), this.unsigned(first));
                    let equal = this.b.eq(held, expected);
                    this.b.select(equal, last, old)
                }
            };
            this.b.store(memory, at.index, new, site);
            old
        });
        Ok(Tree::Value(cell.number, old))
    }

    pub(super) fn fast(&mut self, name: &str, args: &[Tree]) -> Flow {
        let x = self.scalar(&args[0])?;
        let y = self.scalar(&args[args.len() - 1])?;
        let fast = |this: &mut Self, op, x| this.b.op(Op::Fast(op, x), Scalar::F32);
        let result = match name {
            "exp2" => fast(self, Fast::Exp2, x),
            "log2" => fast(self, Fast::Log2, x),
            "sin" => fast(self, Fast::Sin, x),
            "cos" => fast(self, Fast::Cos, x),
            "tanh" => fast(self, Fast::Tanh, x),
            "sqrt" => fast(self, Fast::Sqrt, x),
            "rsqrt" => fast(self, Fast::Rsqrt, x),
            "recip" => fast(self, Fast::Recip, x),
            "exp" => {
                let scale = self.b.float(Scalar::F32, LOG2_E);
                let scaled = self.b.mul(x, scale);
                fast(self, Fast::Exp2, scaled)
            }
            "ln" => {
                let (log, scale) = (fast(self, Fast::Log2, x), self.b.float(Scalar::F32, LN_2));
                self.b.mul(log, scale)
            }
            "div" => {
                let inverse = fast(self, Fast::Recip, y);
                self.b.mul(x, inverse)
            }
            "powf" => {
                let log = fast(self, Fast::Log2, x);
                let scaled = self.b.mul(log, y);
                fast(self, Fast::Exp2, scaled)
            }
            _ => return self.unknown(name),
        };
        Ok(Tree::plain(Scalar::F32, result))
    }
}
