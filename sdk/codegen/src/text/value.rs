//! LLVM's types and operands, and how they are written.

use std::fmt::{self, Display, Formatter};

use millstream_ir::Scalar;

/// An LLVM type. Integers remember whether they are signed, which LLVM's do not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ty {
    /// A scalar, or a vector of more than one lane.
    Number(Scalar, u32),
    /// A pointer into this address space.
    Pointer(u32),
}

impl Ty {
    pub(crate) fn lanes(self) -> u32 {
        if let Self::Number(_, lanes) = self { lanes } else { 1 }
    }

    /// The scalar type; for a pointer, that of its address.
    pub(crate) fn scalar(self) -> Scalar {
        if let Self::Number(scalar, _) = self { scalar } else { Scalar::U64 }
    }

    pub(crate) fn with(self, scalar: Scalar) -> Self {
        Self::Number(scalar, self.lanes())
    }

    pub(crate) fn bytes(self) -> u64 {
        u64::from(self.scalar().bytes() * self.lanes())
    }

    /// How the type is spelt in an intrinsic's name.
    pub(crate) fn suffix(self) -> String {
        let kind = if self.scalar().is_float() { 'f' } else { 'i' };
        match self.lanes() {
            1 => format!("{kind}{}", self.scalar().bits()),
            lanes => format!("v{lanes}{kind}{}", self.scalar().bits()),
        }
    }
}

impl From<Scalar> for Ty {
    fn from(scalar: Scalar) -> Self {
        Self::Number(scalar, 1)
    }
}

impl Display for Ty {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Pointer(0) => f.write_str("ptr"),
            Self::Pointer(space) => write!(f, "ptr addrspace({space})"),
            Self::Number(Scalar::F32, 1) => f.write_str("float"),
            Self::Number(Scalar::F64, 1) => f.write_str("double"),
            Self::Number(scalar, 1) => write!(f, "i{}", scalar.bits()),
            Self::Number(scalar, lanes) => write!(f, "<{lanes} x {}>", Self::from(scalar)),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Name {
    Register(u32),
    Global(u32),
    /// These bits in every lane.
    Constant(u64),
    Undefined,
}

/// An LLVM operand. It prints with its type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Val {
    pub(crate) ty: Ty,
    pub(super) name: Name,
    /// How many low bits of an integer are known to be zero.
    pub(crate) zeros: u32,
}

impl Val {
    pub(crate) const TRUE: Self = Self::bits(Scalar::Bool, 1);
    pub(crate) const FALSE: Self = Self::bits(Scalar::Bool, 0);

    pub(crate) const fn bits(scalar: Scalar, bits: u64) -> Self {
        let bits = bits & scalar.mask();
        Self { ty: Ty::Number(scalar, 1), name: Name::Constant(bits), zeros: bits.trailing_zeros() }
    }

    pub(crate) const fn int(scalar: Scalar, number: i128) -> Self {
        Self::bits(scalar, scalar.wrap(number))
    }

    pub(crate) fn float(scalar: Scalar, number: f64) -> Self {
        Self::bits(scalar, millstream_ir::eval::cast(Scalar::F64, scalar, number.to_bits()))
    }

    pub(crate) const fn u32(number: u32) -> Self {
        Self::bits(Scalar::U32, number as u64)
    }

    pub(crate) const fn u64(number: u64) -> Self {
        Self::bits(Scalar::U64, number)
    }

    pub(crate) fn undefined(ty: Ty) -> Self {
        Self { ty, name: Name::Undefined, zeros: 0 }
    }

    pub(crate) fn scalar(self) -> Scalar {
        self.ty.scalar()
    }

    pub(crate) fn lanes(self) -> u32 {
        self.ty.lanes()
    }

    pub(crate) fn constant(self) -> Option<u64> {
        if let Name::Constant(bits) = self.name { Some(bits) } else { None }
    }

    /// A constant integer of this value's scalar type.
    pub(crate) fn like(self, number: i128) -> Self {
        Self::int(self.scalar(), number)
    }

    /// This value, known to be `start` plus a multiple of `step`.
    pub(crate) fn counting(self, start: Self, step: Self) -> Self {
        Self { zeros: start.zeros.min(step.zeros), ..self }
    }

    /// The operand without its type.
    pub(crate) fn bare(self) -> impl Display {
        fmt::from_fn(move |f| match (self.name, self.ty) {
            (Name::Register(number), _) => write!(f, "%v{number}"),
            (Name::Global(number), _) => write!(f, "@g{number}"),
            (Name::Undefined, _) => f.write_str("undef"),
            (Name::Constant(bits), Ty::Number(scalar, 2..)) => {
                write!(f, "splat ({})", Self::bits(scalar, bits))
            }
            (Name::Constant(bits), ty) if ty.scalar().is_float() => {
                write!(f, "bitcast ({} to {ty})", Self::bits(ty.scalar().unsigned(), bits))
            }
            (Name::Constant(bits), _) => write!(f, "{bits}"),
        })
    }
}

impl Display for Val {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.ty, self.bare())
    }
}

/// Writes items with commas between them.
pub(crate) fn list<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}
