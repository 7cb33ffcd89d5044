//! The contract between Millstream's runtime and a device.
//!
//! This crate is internal to Millstream and carries no compatibility promise.
//!
//! # Design choices
//!
//! - **Drivers are thin.** Validation, ordering between buffers, lifetimes, failure marks,
//!   cancellation, memory pools, caches and capture live once, in the runtime. A driver trusts its
//!   arguments and reports only what its caller cannot foresee.
//! - **A queue is a timeline.** The `n`th command that a [`Queue`] accepts is its point `n`, from 1.
//!   Commands take effect in that order, and a point is *reached* once its command and all before
//!   it are over. An event is a queue and a point. Queues are independent but for their [`Wait`]s.
//! - **A plain call never blocks**, and neither does any `Drop`: they run on the user's executor,
//!   on any thread. Where [`Queue::submit`] would block, the driver says [`Submitted::Busy`], or
//!   accepts the command and finishes it on a thread of its own.
//! - **An `async` call may take its time.** The runtime polls those only on its background threads,
//!   and to their end, so an implementation may await or simply block. Several may run at once.
//! - **The warm path allocates nothing.** Once a queue has been used, submitting a launch, polling
//!   for it, watching it and reporting it make no heap allocation, on any thread.
//! - **Points are observable on demand.** Making one so may cost the device something, as a CUDA
//!   event between two programmatic launches does, so the runtime says which it
//!   [wants](Queue::want). Any other point may be reported late, together with a later one.
//! - **A future asks first and sleeps later.** It calls [`Queue::poll`] for as long as the driver
//!   advises, yielding to its executor in between, then calls [`Queue::watch`] and parks until the
//!   driver calls the [`Observer`].
//! - **The runtime owns the memory.** Commands carry bare addresses, which stay valid until their
//!   point has been reported by [`Queue::progress`], or for ever if the device is lost first.
//! - **A failure belongs to one command.** Its point is reached all the same and the queue goes on.
//!   Only [`Error::Lost`] ends a device, and it ends all of it.
//!
//! A driver's crate also has functions that list its devices and open one. They may block.

mod command;
mod driver;
mod error;
mod handle;
mod info;
mod queue;

pub use async_trait::async_trait;
pub use command::{Address, Callback, Command, ForeignLaunch, Host, Node};
pub use driver::{ALIGNMENT, COMPILER_STACK_BYTES, Driver, Module, Place, block_shapes};
pub use error::{Error, Result};
pub use handle::{Graph, Program, Timestamp};
pub use info::{Info, Kind};
pub use queue::{
    Advice, Cause, Failure, Observer, Priority, Queue, Submission, Submitted, Wait, Watch,
};
