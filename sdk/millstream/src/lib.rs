//! Write a kernel once in Rust, and await it on an NVIDIA GPU or on the CPU's vector units.

#[cfg(not(target_pointer_width = "64"))]
compile_error!("Millstream needs a 64-bit target");

extern crate self as millstream;

mod background;
mod call;
pub mod check;
mod device;
mod element;
mod error;
mod graph;
pub mod interop;
pub mod lang;
mod launch;
mod memory;
mod program;
mod range_map;
mod schedule;
mod stream;
mod sync;
mod telemetry;
mod tune;
mod utilization;

pub use call::{Call, Dims};
pub use device::{Device, DeviceInfo, DeviceKind, DeviceOptions, Stats};
pub use element::Element;
pub use error::{Error, ErrorKind, Result};
pub use graph::Graph;
pub use half::{bf16, f16};
pub use lang::{DeviceValue, Float, device_fn, kernel};
pub use launch::{Launch, LaunchState};
pub use memory::{Buffer, HostData, Pinned, Slice};
pub use stream::{DeviceStream, Event, Priority, StreamOptions};
pub use tune::{Candidate, Trial, Tuned};
pub use utilization::{Sample, Unavailable, Utilization};

/// The names that most programs need.
pub mod prelude {
    pub use crate::lang::{
        DeviceValue, Float, Shared, atomic, barrier, block_dim, block_id, device_fn, fast,
        global_id, grid_dim, kernel, lane_id, local_id, shared, warp,
    };
    pub use crate::{Buffer, Device, DeviceStream, ErrorKind, Graph, Launch, LaunchState, Slice};
    pub use crate::{Element, bf16, f16};
}

/// What the macros and Millstream's own tests need. It carries no compatibility promise.
#[doc(hidden)]
pub mod __private {
    pub use millstream_ir as ir;

    pub use crate::call::{DynamicKernel, KernelSource};
    pub use crate::lang::expansion;
}
