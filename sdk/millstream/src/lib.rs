//! Write a kernel once in Rust, and await it on an NVIDIA GPU or on the CPU's vector units.

#[cfg(not(target_pointer_width = "64"))]
compile_error!("Millstream needs a 64-bit target");

mod call;
mod element;
mod error;
mod memory;

pub use call::{Call, Dims};
pub use element::Element;
pub use error::{Error, ErrorKind, Result};
pub use half::{bf16, f16};
pub use memory::{Buffer, Slice};

/// The names that most programs need.
pub mod prelude {
    pub use crate::{Buffer, Element, ErrorKind, Slice, bf16, f16};
}

/// What the macros and Millstream's own tests need. It carries no compatibility promise.
#[doc(hidden)]
pub mod __private {
    pub use millstream_ir as ir;

    pub use crate::call::{DynamicKernel, KernelSource};
}
