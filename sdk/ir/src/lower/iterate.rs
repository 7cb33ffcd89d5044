//! Iterators and `for` loops.
//!
//! Every iterator that kernels have knows how many items it has and can give any one of them, so
//! every loop over one is a counted loop.

use super::tree::{END, START, Shape, Tree};
use super::{Flow, Lowering, reached};
use crate::syntax::{Expr, LabelId, Member, Operator, Pattern, Type};
use crate::{Binary, Scalar, Value};

/// A kind of iterator. Its first field is a reference to a slice, or another iterator.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Adapter {
    Elements,
    Copied,
    Enumerate,
    Rev,
    /// The second field is another iterator.
    Zip,
    /// The second field of this and the rest is a count.
    StepBy,
    Skip,
    Take,
    Chunks,
    ExactChunks,
    Windows,
}

/// The bounds of a range, as counts from `start` that stay below `end`.
#[derive(Clone, Copy)]
struct Span {
    start: Value,
    end: Value,
}

fn adapt<const N: usize>(adapter: Adapter, fields: [Tree; N]) -> Tree {
    Tree::numbered(Shape::Iterator(adapter), fields)
}

/// The kind of an iterator that isn't a range, and its fields.
fn parts(iterator: &Tree) -> Option<(Adapter, &Tree, Option<&Tree>)> {
    let Tree::Record(Shape::Iterator(adapter), fields) = iterator else { return None };
    Some((*adapter, &fields[0].1, iterator.field(Member::Index(1))))
}

impl Lowering {
    /// `source.into_iter()`.
    pub(super) fn iterator(&mut self, source: &Tree) -> Flow {
        let target = self.peel(source);
        if !target.is_sequence() {
            return match source {
                Tree::Record(Shape::Range(_) | Shape::Iterator(_), _) => Ok(target),
                _ => self.unsupported("loop over"),
            };
        }
        // Done here, any copy into memory is outside the loop.
        let stays = matches!(target, Tree::Run(..)) || target.any(&Tree::is_reference);
        let sequence = if stays { target } else { self.addressable(&target)? };
        let elements = adapt(Adapter::Elements, [sequence.borrowed()]);
        Ok(if source.is_reference() { elements } else { adapt(Adapter::Copied, [elements]) })
    }

    pub(super) fn iterator_method(&mut self, name: &str, ty: Option<&Type>, args: &[Tree]) -> Flow {
        let inner = self.iterator(&args[0])?;
        Ok(match name {
            "into_iter" => inner,
            "copied" | "cloned" => adapt(Adapter::Copied, [inner]),
            "enumerate" => adapt(Adapter::Enumerate, [inner]),
            "rev" => adapt(Adapter::Rev, [inner]),
            "zip" => adapt(Adapter::Zip, [inner, self.iterator(&args[1])?]),
            "skip" => adapt(Adapter::Skip, [inner, args[1].clone()]),
            "take" => adapt(Adapter::Take, [inner, args[1].clone()]),
            "step_by" => {
                let step = self.scalar(&args[1])?;
                let moves = self.is_not(step, 0);
                self.check(moves, "assertion failed: step != 0", &[]);
                adapt(Adapter::StepBy, [inner, args[1].clone()])
            }
            "count" | "len" => Tree::usize(self.count(&inner)?),
            "min" => self.extreme(Binary::Min, &inner)?,
            "max" => self.extreme(Binary::Max, &inner)?,
            "sum" | "product" => {
                let number = self.number_type(ty)?;
                let (op, ty) =
                    (if name == "sum" { Operator::Add } else { Operator::Mul }, number.computed());
                let first = if op == Operator::Add { -0.0 } else { 1.0 };
                let first = if ty.is_float() {
                    self.b.float(ty, first)
                } else {
                    self.b.int(ty, first as i128)
                };
                // Halves are summed in `F32` and rounded once, as the `half` crate does it.
                let total = self.b.var(first);
                self.for_each(&inner, |this, item| {
                    let (item, before) = (Tree::plain(ty, this.scalar(&item)?), this.b.get(total));
                    let after = this.arithmetic(op, &Tree::plain(ty, before), &item)?;
                    let after = this.scalar(&after)?;
                    this.b.set(total, after);
                    Ok(())
                })?;
                let total = self.b.release(total);
                self.result(number, total)
            }
            _ => return self.unknown(name),
        })
    }

    /// The least or greatest of an iterator's integers, if it has any.
    fn extreme(&mut self, op: Binary, iterator: &Tree) -> Flow {
        let (zero, one, count) = (self.b.u64(0), self.b.u64(1), self.count(iterator)?);
        let inhabited = self.b.lt(zero, count);
        self.b.begin_if(inhabited);
        let first = reached(self.item(iterator, zero))?.unwrap_or_else(Tree::unit);
        let (number, value) = self.number(&first)?;
        if !number.computed().is_int() {
            return self.unsupported("order");
        }
        let best = self.b.var(value);
        let index = self.b.begin_for(one, count, one);
        let item = self.item(iterator, index)?;
        let (item, before) = (self.scalar(&item)?, self.b.get(best));
        let after = self.b.binary(op, before, item);
        self.b.set(best, after);
        self.b.end_loop();
        self.b.end_if();
        let best = Tree::Value(number, self.b.release(best));
        Ok(self.option(inhabited, if first.is_reference() { best.borrowed() } else { best }))
    }

    pub(super) fn for_loop(
        &mut self,
        label: LabelId,
        pattern: &'static Pattern,
        source: &'static Expr,
        body: &'static Expr,
    ) -> Flow {
        let source = self.value(source)?;
        let iterator = self.iterator(&source)?;
        self.labelled(label, |this| {
            this.for_each(&iterator, |this, item| {
                this.scoped(|this| {
                    this.bind(pattern, &item).and_then(|()| this.value(body).map(drop))
                })
            })?;
            Ok(Tree::unit())
        })
    }

    /// Walks `round` once, as the body of a loop over an iterator's items.
    fn for_each(
        &mut self,
        iterator: &Tree,
        round: impl FnOnce(&mut Self, Tree) -> Flow<()>,
    ) -> Flow<()> {
        let item = match self.begin_range(iterator)? {
            Some(value) => Ok(Tree::plain(self.b.ty(value), value)),
            None => {
                let (zero, count, one) = (self.b.u64(0), self.count(iterator)?, self.b.u64(1));
                let index = self.b.begin_for(zero, count, one);
                self.item(iterator, index)
            }
        };
        reached(item.and_then(|item| round(self, item)))?;
        self.b.end_loop();
        Ok(())
    }

    /// Begins a loop that counts in a range's own type, if the iterator is simple enough.
    fn begin_range(&mut self, iterator: &Tree) -> Flow<Option<Value>> {
        let (range, step, reversed) = match parts(iterator) {
            None => (iterator, None, false),
            Some((Adapter::StepBy, range, step)) => (range, step, false),
            Some((Adapter::Rev, range, _)) => (range, None, true),
            Some(_) => return Ok(None),
        };
        let Some(Span { start, end }) = self.span(range)? else { return Ok(None) };
        let ty = self.b.ty(start);
        let step = match step {
            Some(step) => self.scalar(step)?,
            None => self.b.u64(1),
        };
        // Any step that the type can't hold ends the loop after one round, as its largest does.
        let step =
            if ty.bits() < 64 { self.with(Binary::Min, step, ty.mask().into()) } else { step };
        let step = self.b.cast(step, ty);
        let count = self.b.begin_for(start, end, step);
        if !reversed {
            return Ok(Some(count));
        }
        let (last, done) = (self.with(Binary::Sub, end, 1), self.b.sub(count, start));
        Ok(Some(self.b.sub(last, done)))
    }

    /// The start of a range, its end, and whether it includes that.
    fn bounds(&mut self, range: &Tree) -> Flow<(Value, Value, bool)> {
        let (Tree::Record(Shape::Range(closed), _), Some(start)) = (range, range.field(START))
        else {
            return self.unsupported("loop over");
        };
        let start = self.scalar(start)?;
        let ty = self.b.ty(start);
        Ok(match range.field(END) {
            Some(end) => (start, self.scalar(end)?, *closed),
            None => (start, self.b.int(ty, ty.max_int()), true),
        })
    }

    /// A range's bounds, if it is one, and is known not to include its type's largest value.
    fn span(&mut self, range: &Tree) -> Flow<Option<Span>> {
        if parts(range).is_some() {
            return Ok(None);
        }
        let (start, end, closed) = self.bounds(range)?;
        let ty = self.b.ty(end);
        let has_room = self.b.as_constant(end).is_some_and(|end| ty.to_int(end) < ty.max_int());
        Ok((!closed || has_room)
            .then(|| Span { start, end: self.with(Binary::Add, end, closed.into()) }))
    }

    /// `end - start` as a `U64`, where `start <= end`.
    fn distance(&mut self, start: Value, end: Value) -> Value {
        let distance = self.b.sub(end, start);
        let distance = self.unsigned(distance);
        self.b.cast(distance, Scalar::U64)
    }

    /// The number of items in every `step`th of a range's, or `u64::MAX` if there is one more.
    fn range_count(&mut self, range: &Tree, step: Value) -> Flow<Value> {
        let (start, end, closed) = self.bounds(range)?;
        let (inhabited, distance) = (self.order(start, end, closed), self.distance(start, end));
        let count = if closed {
            let last = self.b.div(distance, step);
            let last = self.with(Binary::Min, last, (u64::MAX - 1).into());
            self.with(Binary::Add, last, 1)
        } else {
            self.divide_up(distance, step)
        };
        let zero = self.b.u64(0);
        Ok(self.b.select(inhabited, count, zero))
    }

    /// The number of items, as a `U64`.
    fn count(&mut self, iterator: &Tree) -> Flow<Value> {
        let one = self.b.u64(1);
        let Some((adapter, inner, second)) = parts(iterator) else {
            return self.range_count(iterator, one);
        };
        let size = match second {
            Some(other) if adapter == Adapter::Zip => self.count(other)?,
            Some(size) => self.scalar(size)?,
            None => one,
        };
        let count = match self.peel(inner) {
            sequence if sequence.is_sequence() => self.len(&sequence)?,
            range if adapter == Adapter::StepBy && parts(&range).is_none() => {
                return self.range_count(&range, size);
            }
            inner => self.count(&inner)?,
        };
        Ok(match adapter {
            Adapter::Elements | Adapter::Copied | Adapter::Enumerate | Adapter::Rev => count,
            Adapter::Zip | Adapter::Take => self.b.min(count, size),
            Adapter::StepBy | Adapter::Chunks => self.divide_up(count, size),
            Adapter::ExactChunks => self.b.div(count, size),
            Adapter::Skip | Adapter::Windows => {
                let lost = self.with(Binary::Sub, size, (adapter == Adapter::Windows).into());
                let lost = self.b.min(count, lost);
                self.b.sub(count, lost)
            }
        })
    }

    /// The item at an index that is below the count.
    fn item(&mut self, iterator: &Tree, index: Value) -> Flow {
        let Some((adapter, inner, second)) = parts(iterator) else {
            let (start, ..) = self.bounds(iterator)?;
            return Ok(self.moved(Binary::Add, start, index));
        };
        let inner = self.peel(inner);
        let size = match second {
            Some(other) if adapter == Adapter::Zip => {
                return Ok(Tree::tuple([self.item(&inner, index)?, self.item(other, index)?]));
            }
            Some(size) => self.scalar(size)?,
            None => self.b.u64(1),
        };
        let index = match adapter {
            Adapter::Elements => return self.element(&inner, index).map(Tree::borrowed),
            Adapter::Enumerate => {
                return Ok(Tree::tuple([Tree::usize(index), self.item(&inner, index)?]));
            }
            Adapter::Copied => {
                let reference = self.item(&inner, index)?;
                let target = self.deref(&reference);
                return self.load(&target);
            }
            Adapter::Chunks | Adapter::ExactChunks | Adapter::Windows => {
                let start =
                    if adapter == Adapter::Windows { index } else { self.b.mul(index, size) };
                let len = self.len(&inner)?;
                let left = self.b.sub(len, start);
                let size = if adapter == Adapter::Chunks { self.b.min(size, left) } else { size };
                let end = self.b.add(start, size);
                return self.subslice(&inner, start, end).map(Tree::borrowed);
            }
            Adapter::Rev if matches!(inner, Tree::Record(Shape::Range(true), _)) => {
                let (_, end, _) = self.bounds(&inner)?;
                return Ok(self.moved(Binary::Sub, end, index));
            }
            Adapter::Rev => {
                let count = self.count(&inner)?;
                let last = self.with(Binary::Sub, count, 1);
                self.b.sub(last, index)
            }
            Adapter::StepBy => self.b.mul(index, size),
            Adapter::Skip => self.b.add(index, size),
            Adapter::Take | Adapter::Zip => index,
        };
        self.item(&inner, index)
    }

    /// A range's bound, moved by a `U64`.
    fn moved(&mut self, op: Binary, bound: Value, by: Value) -> Tree {
        let ty = self.b.ty(bound);
        let by = self.b.cast(by, ty);
        Tree::plain(ty, self.b.binary(op, bound, by))
    }
}
