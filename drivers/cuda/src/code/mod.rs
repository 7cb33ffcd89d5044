//! Machine code: assembling it, loading it, and describing its launches.

mod foreign;
mod image;
mod module;
mod native;
mod overlap;
mod tensor_map;

pub(crate) use foreign::Foreign;
pub(crate) use native::{Native, assemble, compile};
pub(crate) use overlap::Settled;
