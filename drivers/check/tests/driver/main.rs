//! The check driver, through the contract that the runtime uses.

mod controls;
mod races;
mod rig;
mod semantics;
