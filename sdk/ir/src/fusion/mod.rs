//! Running several launches as one kernel.
//!
//! A [`Footprint`] says what one launch does with its slices, given its arguments. From those the
//! runtime decides which launches may be fused, and writes a [`Recipe`], which makes the kernel.

mod footprint;
mod recipe;
mod transfers;

pub use footprint::{AffineIndex, Footprint, SliceAccess, can_be_fused};
pub use recipe::{Binding, Ingredient, Recipe, Repeat, Route};
pub use transfers::{TransferKind, transfer_kernel};
