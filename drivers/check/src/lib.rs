//! The `check` device: an interpreter that finds races, records its calls and injects faults.
//!
//! This crate is internal to Millstream and carries no compatibility promise.
//!
//! # Design choices
//!
//! - **It is a second opinion.** It runs a kernel as it was verified, with neither LLVM nor
//!   [`specialize`](millstream_ir::specialize), so a difference from another device points at them.
//! - **It trusts no index.** Every access is tested against its slice or array, in an unchecked
//!   launch too, and every command against the memory that is allocated when it runs.
//! - **Races are found by order, not by luck.** Two threads race on a scalar if one of them writes
//!   it, the accesses are not both atomic, and no barrier of a block that has both lies between.
//!   That does not depend on which ran first, so blocks and warps simply run one after another.
//! - **A launch stops at its first mistake.**

mod driver;
mod faults;
mod heap;
mod interpreter;
mod log;
mod queue;
mod state;
mod work;
mod worker;

pub use driver::CheckDriver;
pub use log::{Counts, Event, LOG_CAPACITY};
