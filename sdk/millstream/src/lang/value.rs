//! The values that pass from the host to a kernel.

use std::cmp::Ordering;

use half::{bf16, f16};
use millstream_ir::Scalar;
use millstream_ir::syntax::{Equality, Member, Number, Type, Variant};

/// A type that can be a kernel's argument, or a constant that a kernel uses.
///
/// Numbers, `bool` and `Ordering` are such types, as are arrays, tuples and `Option`s of them. Derive
/// it for a struct or enum of your own. A struct with fields that is made only inside kernels doesn't
/// need it, but an enum does.
///
/// ```
/// use millstream::prelude::*;
///
/// #[derive(Clone, Copy, DeviceValue)]
/// struct Line {
///     slope: f32,
///     offset: f32,
/// }
///
/// #[kernel]
/// fn apply(line: Line, x: &mut [f32]) {
///     let i = global_id().x;
///     x[i] = line.slope * x[i] + line.offset;
/// }
/// ```
///
/// # Safety
///
/// Kernels trust the layout that an implementation describes, so only the derive may write one.
#[diagnostic::on_unimplemented(
    message = "`{Self}` can't be passed to device code, or be a constant or enum in it",
    label = "not a `DeviceValue`",
    note = "put `#[derive(DeviceValue)]` on a struct or enum of your own",
    note = "pass a `Vec` or other heap type in a `Buffer`, to a `&[T]` parameter",
    note = "device code has no `char` and no 128-bit integers, and a function isn't a value in it"
)]
pub unsafe trait DeviceValue: Sized {
    #[doc(hidden)]
    fn __type() -> Type;

    /// Gives the bits of each scalar in `this`, or a zero for each if there is no value.
    #[doc(hidden)]
    fn __scalars(this: Option<&Self>, put: &mut impl FnMut(u64));
}

macro_rules! numbers {
    ($($ty:ty => $number:expr, $bits:expr;)*) => {$(
        // SAFETY: the description has the shape that the type has in device code.
        unsafe impl DeviceValue for $ty {
            fn __type() -> Type {
                Type::Number($number)
            }

            #[inline]
            fn __scalars(this: Option<&Self>, put: &mut impl FnMut(u64)) {
                put(this.copied().map($bits).map_or(0, u64::from));
            }
        }
    )*};
}

numbers! {
    bool => Number::Plain(Scalar::Bool), u64::from;
    u8 => Number::Plain(Scalar::U8), u64::from;
    u16 => Number::Plain(Scalar::U16), u64::from;
    u32 => Number::Plain(Scalar::U32), u64::from;
    u64 => Number::Plain(Scalar::U64), u64::from;
    usize => Number::Plain(Scalar::U64), |value| value as u64;
    i8 => Number::Plain(Scalar::I8), i8::cast_unsigned;
    i16 => Number::Plain(Scalar::I16), i16::cast_unsigned;
    i32 => Number::Plain(Scalar::I32), i32::cast_unsigned;
    i64 => Number::Plain(Scalar::I64), i64::cast_unsigned;
    isize => Number::Plain(Scalar::I64), |value| value as u64;
    f16 => Number::F16, f16::to_bits;
    bf16 => Number::Bf16, bf16::to_bits;
    f32 => Number::Plain(Scalar::F32), f32::to_bits;
    f64 => Number::Plain(Scalar::F64), f64::to_bits;
}

// SAFETY: the description has the shape that the type has in device code.
unsafe impl<T: DeviceValue, const N: usize> DeviceValue for [T; N] {
    fn __type() -> Type {
        Type::Array(Box::new(T::__type()), N)
    }

    #[inline]
    fn __scalars(this: Option<&Self>, put: &mut impl FnMut(u64)) {
        (0..N).for_each(|index| T::__scalars(this.map(|array| &array[index]), put));
    }
}

// SAFETY: the description has the shape that the type has in device code.
unsafe impl<T: DeviceValue> DeviceValue for Option<T> {
    fn __type() -> Type {
        let fields = vec![(Member::Index(0), T::__type())];
        let variants = vec![
            Variant { name: "None", discriminant: 0, fields: Vec::new() },
            Variant { name: "Some", discriminant: 1, fields },
        ];
        Type::Enum(variants, Equality::Structural)
    }

    #[inline]
    fn __scalars(this: Option<&Self>, put: &mut impl FnMut(u64)) {
        let payload = this.and_then(Self::as_ref);
        put(payload.is_some().into());
        T::__scalars(payload, put);
    }
}

// SAFETY: the description has the shape that the type has in device code.
unsafe impl DeviceValue for Ordering {
    fn __type() -> Type {
        let variant = |(name, discriminant)| Variant { name, discriminant, fields: Vec::new() };
        let variants = [("Less", -1), ("Equal", 0), ("Greater", 1)].map(variant);
        Type::Enum(variants.into(), Equality::Structural)
    }

    #[inline]
    fn __scalars(this: Option<&Self>, put: &mut impl FnMut(u64)) {
        put(this.map_or(0, |&order| (order as i8 + 1) as u64));
    }
}

// SAFETY: the description has the shape that the type has in device code.
unsafe impl DeviceValue for () {
    fn __type() -> Type {
        Type::Tuple(Vec::new())
    }

    fn __scalars(_: Option<&Self>, _: &mut impl FnMut(u64)) {}
}

macro_rules! tuples {
    ($(($($ty:ident $index:tt),*))*) => {$(
        // SAFETY: the description has the shape that the type has in device code.
        unsafe impl<$($ty: DeviceValue),*> DeviceValue for ($($ty,)*) {
            fn __type() -> Type {
                Type::Tuple(vec![$($ty::__type()),*])
            }

            #[inline]
            fn __scalars(this: Option<&Self>, put: &mut impl FnMut(u64)) {
                $($ty::__scalars(this.map(|tuple| &tuple.$index), put);)*
            }
        }
    )*};
}

tuples! {
    (A 0)
    (A 0, B 1)
    (A 0, B 1, C 2)
    (A 0, B 1, C 2, D 3)
    (A 0, B 1, C 2, D 3, E 4)
    (A 0, B 1, C 2, D 3, E 4, F 5)
    (A 0, B 1, C 2, D 3, E 4, F 5, G 6)
    (A 0, B 1, C 2, D 3, E 4, F 5, G 6, H 7)
}
