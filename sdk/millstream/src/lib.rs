//! Write a kernel once in Rust, and await it on an NVIDIA GPU or on the CPU's vector units.

#[cfg(not(target_pointer_width = "64"))]
compile_error!("Millstream needs a 64-bit target");

extern crate self as millstream;

mod call;
mod element;
mod error;
pub mod lang;
mod memory;

pub use call::{Call, Dims};
pub use element::Element;
pub use error::{Error, ErrorKind, Result};
pub use half::{bf16, f16};
pub use lang::{DeviceValue, Float, device_fn, kernel};
pub use memory::{Buffer, Slice};

/// The names that most programs need.
pub mod prelude {
    pub use crate::lang::{
        DeviceValue, Float, Shared, atomic, barrier, block_dim, block_id, device_fn, fast,
        global_id, grid_dim, kernel, lane_id, local_id, shared, warp,
    };
    pub use crate::{Buffer, Element, ErrorKind, Slice, bf16, f16};
}

/// What the macros and Millstream's own tests need. It carries no compatibility promise.
#[doc(hidden)]
pub mod __private {
    pub use millstream_ir as ir;

    pub use crate::call::{DynamicKernel, KernelSource};
    pub use crate::lang::expansion;
}
