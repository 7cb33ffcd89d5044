//! Checks that the twin which a probe found belongs to the function that Rust calls.
//!
//! A twin is looked up under a name of its own, so a function that has none doesn't hide it. Only
//! the names of the two functions' types can tell.

use std::any::type_name;

use millstream_ir::syntax::Fact;

use super::{Called, Describe, Slot};

/// Where the twins of the standard library's functions are.
const HERE: &str = "millstream::lang::expansion::";

macro_rules! pairings {
    ($($name:ident($($arg:ident)*))*) => {
        impl<Twin, Real> Slot<(Twin, Real)> {$(
            /// Gives the twin, and has rustc take the real function's type parameters from it.
            pub fn $name<$($arg,)* Output, Description>(self, twin: Twin, _: Real) -> Twin
            where
                Twin: Fn($($arg),*) -> Called<Output, Description>,
                Real: Fn($($arg),*) -> Output,
            {
                twin
            }
        )*}
    };
}

pairings! {
    pair0()
    pair1(A)
    pair2(A B)
    pair3(A B C)
    pair4(A B C D)
    pair5(A B C D E)
    pair6(A B C D E F)
    pair7(A B C D E F G)
    pair8(A B C D E F G H)
    pair9(A B C D E F G H I)
    pair10(A B C D E F G H I J)
    pair11(A B C D E F G H I J K)
    pair12(A B C D E F G H I J K L)
}

impl<T: Describe> Slot<T> {
    /// The callee, or nothing if Rust calls another function, which is then the host's.
    pub fn callee_of<Twin, Real>(self, _: Slot<(Twin, Real)>) -> Fact {
        if belongs(type_name::<Twin>(), type_name::<Real>()) {
            self.callee()
        } else {
            Fact::Nothing
        }
    }
}

fn belongs(twin: &str, real: &str) -> bool {
    let (twin, real) = (without_arguments(twin), without_arguments(real));
    match twin.rsplit_once("::__ms_") {
        Some((function, "call")) if function.starts_with(HERE) => real.starts_with("core::"),
        Some((function, "call")) if function == real => true,
        Some((owner, _)) if owner.contains(HERE) => true,
        Some((owner, method)) => real.rsplit_once("::") == Some((owner, method)),
        None => false,
    }
}

/// A function's name without the type arguments at its end.
fn without_arguments(name: &str) -> &str {
    let mut depth = 0;
    for (at, byte) in name.bytes().enumerate().rev() {
        match byte {
            b'>' if !name[..at].ends_with('-') => depth += 1,
            b'<' if depth == 1 => return &name[..at],
            b'<' => depth -= 1,
            _ if depth == 0 => break,
            _ => {}
        }
    }
    name
}
