//! Reads the constants that device code uses.

use millstream_ir::syntax::{Constant, Fact, Type};

use super::unless_dropped;
use crate::DeviceValue;

/// A value, or a reference to a table of them.
#[diagnostic::on_unimplemented(
    message = "`{Self}` can't be a constant or enum in device code",
    label = "not a `DeviceValue`",
    note = "put `#[derive(DeviceValue)]` on a struct or enum of your own",
    note = "device code has no text and no heap, and a function isn't a value in it"
)]
pub trait Readable {
    fn read(&self, bits: &mut Vec<u64>) -> Type;
}

#[diagnostic::do_not_recommend]
impl<T: DeviceValue> Readable for T {
    fn read(&self, bits: &mut Vec<u64>) -> Type {
        T::__scalars(Some(self), &mut |scalar| bits.push(scalar));
        T::__type()
    }
}

#[diagnostic::do_not_recommend]
impl<T: DeviceValue> Readable for &[T] {
    fn read(&self, bits: &mut Vec<u64>) -> Type {
        self.iter()
            .for_each(|element| T::__scalars(Some(element), &mut |scalar| bits.push(scalar)));
        Type::Reference(Box::new(Type::Array(Box::new(T::__type()), self.len())))
    }
}

#[diagnostic::do_not_recommend]
impl<T: DeviceValue, const N: usize> Readable for &[T; N] {
    fn read(&self, bits: &mut Vec<u64>) -> Type {
        self.as_slice().read(bits)
    }
}

#[track_caller]
pub fn constant<T: Readable>(value: &T) -> Fact {
    let mut bits = Vec::new();
    unless_dropped::<T>(Fact::Constant(Constant { ty: value.read(&mut bits), bits }))
}
