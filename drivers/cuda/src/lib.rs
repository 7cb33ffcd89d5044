//! Millstream's driver for NVIDIA GPUs.
//!
//! This crate is internal to Millstream and carries no compatibility promise.
//!
//! # Design choices
//!
//! - **The NVIDIA driver is loaded at run time**, and every function is looked up before any is
//!   called, so a missing library or symbol is an error. No toolkit is needed.
//! - **Work goes into the primary context**, which other CUDA libraries share. It is made current
//!   around each call, on whichever thread that is, and lives as long as the process.
//! - **A queue is a CUDA stream, fed from the caller's thread** while that can't block. What always
//!   may (a staged transfer, a library's callback) is a job on a worker thread.
//! - **Some calls hold up every other thread's launches**: loading a module, and pinning or freeing
//!   host memory. They close a gate first, and queues answer `Busy` until it opens.
//! - **Completion comes from events**, the only signal that also reports a dead context. A future
//!   asks for itself while the end is near; if it is alone on the device, it also watches a word that
//!   the stream writes. Otherwise one reactor a device sleeps through the time that the same work
//!   took before, and wakes the future just ahead of the end.
//! - **A failed check is a record in host memory**, one for each launch in flight, so a launch that
//!   succeeds costs one cached read.

mod clock;
mod code;
mod context;
mod device;
mod driver;
mod faults;
mod gate;
mod graph;
mod hardware;
mod library;
mod lock;
mod memory;
mod pace;
mod queue;
mod reactor;
mod step;
#[cfg(test)]
mod tests;
mod workers;

pub use driver::{CudaDriver, list};
