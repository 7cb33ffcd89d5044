//! Reads the constants that device code uses.

use std::cell::Cell;

use millstream_ir::syntax::{Constant, Fact, Type};

use super::kinds::refused;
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

thread_local! {
    /// Whether host code has asked for its place in a launch since the last constant was read.
    static PLACE_WAS_ASKED: Cell<bool> = const { Cell::new(false) };
}

pub(in crate::lang) fn note_place_was_asked() {
    PLACE_WAS_ASKED.set(true);
}

/// Reads a value that has just been worked out, on the thread that lowers a kernel.
#[track_caller]
pub fn constant<T: Readable>(value: &T) -> Fact {
    if PLACE_WAS_ASKED.replace(false) {
        let message = "`default()` is worked out once, on the host, so it can't ask for a thread's \
                       place: give the function another name, such as `new`";
        return refused(message.into());
    }
    let mut bits = Vec::new();
    unless_dropped::<T>(Fact::Constant(Constant { ty: value.read(&mut bits), bits }))
}
