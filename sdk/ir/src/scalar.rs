//! The types of values.

use std::fmt;

/// The type of a value. `usize` is `U64`, and `f16` and `bf16` are carried as `U16`.
///
/// Wherever a value is held in a `u64`, it is its bit pattern, zero-extended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[allow(missing_docs, reason = "each is the Rust type of that name")]
pub enum Scalar {
    Bool,
    I8,
    I16,
    I32,
    I64,
    U8,
    U16,
    U32,
    U64,
    F32,
    F64,
}

impl Scalar {
    /// The width in bits, which is 1 for `Bool`.
    #[inline]
    pub const fn bits(self) -> u32 {
        match self {
            Self::Bool => 1,
            Self::I8 | Self::U8 => 8,
            Self::I16 | Self::U16 => 16,
            Self::I32 | Self::U32 | Self::F32 => 32,
            Self::I64 | Self::U64 | Self::F64 => 64,
        }
    }

    /// The size in memory.
    #[inline]
    pub const fn bytes(self) -> u32 {
        self.bits().div_ceil(8)
    }

    /// Whether this is `F32` or `F64`.
    #[inline]
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F64)
    }

    /// Whether this is an integer type. `Bool` is not one.
    #[inline]
    pub const fn is_int(self) -> bool {
        !self.is_float() && !matches!(self, Self::Bool)
    }

    /// Whether this is a signed integer type.
    #[inline]
    pub const fn is_signed(self) -> bool {
        matches!(self, Self::I8 | Self::I16 | Self::I32 | Self::I64)
    }

    /// The unsigned integer type of the same size.
    #[inline]
    pub const fn unsigned(self) -> Self {
        match self.bytes() {
            1 => Self::U8,
            2 => Self::U16,
            4 => Self::U32,
            _ => Self::U64,
        }
    }

    /// The bits that a value of this type may have set.
    #[inline]
    pub const fn mask(self) -> u64 {
        u64::MAX >> (64 - self.bits())
    }

    /// The least value of an integer type or `Bool`.
    #[inline]
    pub const fn min_int(self) -> i128 {
        if self.is_signed() { -(1 << (self.bits() - 1)) } else { 0 }
    }

    /// The greatest value of an integer type or `Bool`.
    #[inline]
    pub const fn max_int(self) -> i128 {
        self.min_int() + self.mask() as i128
    }

    /// The number that `bits` stands for in an integer type or `Bool`.
    #[inline]
    pub const fn to_int(self, bits: u64) -> i128 {
        let number = (bits & self.mask()) as i128;
        if number > self.max_int() { number - (1 << self.bits()) } else { number }
    }

    /// The bits of `number`, wrapped into an integer type or `Bool`.
    #[inline]
    pub const fn wrap(self, number: i128) -> u64 {
        number as u64 & self.mask()
    }

    /// The value with these bits, as Rust prints it.
    pub fn show(self, bits: u64) -> String {
        match self {
            Self::Bool => (bits != 0).to_string(),
            Self::F32 => format!("{:?}", f32::from_bits(bits as u32)),
            Self::F64 => format!("{:?}", f64::from_bits(bits)),
            _ => self.to_int(bits).to_string(),
        }
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}
