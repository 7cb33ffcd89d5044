//! `Option`, and the methods of ranges.

use std::rc::Rc;

use super::tree::{END, START, Shape, TAG, Tree};
use super::{Flow, Lowering};
use crate::syntax::{Equality, Expr, Member};
use crate::{Scalar, Value};

impl Lowering {
    /// `Some(payload)` if `is_some`, and otherwise `None`.
    pub(super) fn option(&mut self, is_some: Value, payload: Tree) -> Tree {
        let fields = vec![
            (TAG, Tree::plain(Scalar::U32, self.b.cast(is_some, Scalar::U32))),
            (Member::Name("None"), Tree::unit()),
            (Member::Name("Some"), Tree::tuple([payload])),
        ];
        Tree::record(Shape::Enum(Rc::new([("None", 0), ("Some", 1)]), Equality::Structural), fields)
    }

    pub(super) fn some(&mut self, payload: &'static Expr) -> Flow {
        let (payload, yes) = (self.value(payload)?, self.b.bool(true));
        Ok(self.option(yes, payload))
    }

    pub(super) fn option_method(&mut self, name: &str, args: &[Tree]) -> Flow {
        let option = self.peel(&args[0]);
        let is_some = self.is_variant(&option, "Some")?;
        let fields = self.field(&option, Member::Name("Some"))?;
        let payload = self.field(&fields, Member::Index(0))?;
        match name {
            "is_some" => Ok(Tree::bool(is_some)),
            "is_none" => Ok(Tree::bool(self.b.not(is_some))),
            "unwrap" => {
                self.check(is_some, "called `Option::unwrap()` on a `None` value", &[]);
                Ok(payload)
            }
            "unwrap_or" => self.branch(is_some, |_| Ok(payload), |_| Ok(args[1].clone())),
            "or" => self.branch(is_some, |_| Ok(option), |_| Ok(args[1].clone())),
            "copied" | "cloned" => {
                let target = self.deref(&payload);
                let blank = self.blank(&target);
                let value = self.branch(is_some, |this| this.load(&target), |_| Ok(blank))?;
                Ok(self.option(is_some, value))
            }
            _ => self.unknown(name),
        }
    }

    /// Zeros in the shape of a place, which isn't read.
    fn blank(&mut self, place: &Tree) -> Tree {
        let number = match place {
            Tree::Value(number, _) | Tree::Var(number, ..) => *number,
            Tree::Cell(cell) => cell.number,
            _ => return place.map(|part| self.blank(part)),
        };
        Tree::Value(number, self.b.constant(number.stored(), 0))
    }

    pub(super) fn range_method(&mut self, name: &str, args: &[Tree]) -> Flow {
        let range = self.peel(&args[0]);
        let Tree::Record(Shape::Range(closed), _) = range else { return self.unknown(name) };
        let mut bound = |member| range.field(member).map(|bound| self.scalar(bound)).transpose();
        match (name, bound(START)?, bound(END)?) {
            ("is_empty", Some(start), Some(end)) => {
                let inhabited = self.order(start, end, closed);
                Ok(Tree::bool(self.b.not(inhabited)))
            }
            ("contains", start, end) => {
                let (value, yes) = (self.scalar(&args[1])?, self.b.bool(true));
                let above = start.map_or(yes, |start| self.order(start, value, true));
                let below = end.map_or(yes, |end| self.order(value, end, closed));
                Ok(Tree::bool(self.b.and(above, below)))
            }
            _ => self.unknown(name),
        }
    }
}
