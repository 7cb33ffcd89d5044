//! Millstream's kernel IR: typed, structured, scalar and in SSA form.
//!
//! This crate is internal to Millstream and carries no compatibility promise.
//!
//! A [`Kernel`] describes what one thread does. Calls are inlined and aggregates are split into
//! scalars before they get here, so there are no functions, pointers or structs.

mod error;
mod kernel;
mod launch;
mod op;
mod scalar;
mod site;

pub use error::CompileError;
pub use kernel::{
    Access, Array, Counter, Kernel, Label, Loop, Memory, Param, Region, Space, Stmt, Value,
    ValueInfo,
};
pub use launch::{Geometry, Variant, abi, limits};
pub use op::{Atomic, Axis, Binary, Compare, Fast, Id, Op, Reduce, Unary};
pub use scalar::Scalar;
pub use site::{Fault, Location, Piece, Site, SiteId};
