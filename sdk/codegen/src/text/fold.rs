//! Folds the back ends' own arithmetic, so that they can see which of their guards always hold.

use millstream_ir::{Binary, Scalar, eval};

use super::{Ty, Val};

/// `a op b`, if it takes no instruction. The operands have one type.
pub(super) fn binary(op: Binary, a: Val, b: Val) -> Option<Val> {
    use Binary::{Add, And, Div, Mul, Or, Shl, Shr, Sub, Xor};
    let ty = a.scalar();
    match (a.constant(), b.constant()) {
        (Some(x), Some(y)) => Some(constant(a.ty, eval::binary(op, ty, x, y))),
        _ if ty.is_float() => None,
        (Some(_), None) if matches!(op, Add | Mul | And | Or | Xor) => binary(op, b, a),
        (_, Some(k)) => match (op, k) {
            (Add | Sub | Or | Xor | Shl | Shr, 0) | (Mul | Div, 1) => Some(a),
            (Mul, 0) => Some(b),
            (And, _) if k == ty.mask() => Some(a),
            (And, _) if 64 - k.leading_zeros() <= a.zeros => Some(constant(a.ty, 0)),
            (Or, _) if k == ty.mask() => Some(b),
            _ => None,
        },
        _ => (a == b && matches!(op, And | Or)).then_some(a),
    }
}

/// How many low bits of `a op b` are zero.
pub(super) fn zeros(op: Binary, a: Val, b: Val) -> u32 {
    let ty = a.scalar();
    let shift = b.constant().map(|k| k as u32 & (ty.bits() - 1));
    let zeros = match op {
        _ if ty.is_float() || ty == Scalar::Bool => 0,
        Binary::Add | Binary::Sub | Binary::Or | Binary::Xor => a.zeros.min(b.zeros),
        Binary::Mul => a.zeros + b.zeros,
        Binary::And => a.zeros.max(b.zeros),
        Binary::Shl => a.zeros + shift.unwrap_or(0),
        Binary::Shr => shift.map_or(0, |shift| a.zeros.saturating_sub(shift)),
        _ => 0,
    };
    zeros.min(ty.bits())
}

pub(super) fn constant(ty: Ty, bits: u64) -> Val {
    Val { ty, ..Val::bits(ty.scalar(), bits) }
}
