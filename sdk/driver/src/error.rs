//! What a driver can report.

use millstream_ir::CompileError;

/// The result of a driver's call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a driver's call or command failed. Each text names the cause for a user.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The device, or a library that it needs, is missing or can't be opened.
    #[error("{0}")]
    Unavailable(String),
    /// The device can't do this.
    #[error("{0}")]
    Unsupported(String),
    /// An argument that only the driver can judge is wrong.
    #[error("{0}")]
    InvalidArgument(String),
    /// There is not enough memory. The runtime adds the sizes.
    #[error("out of memory")]
    OutOfMemory,
    /// Code can't be made or loaded.
    #[error(transparent)]
    Compile(#[from] CompileError),
    /// The device is gone for good; this is the first cause.
    #[error("{0}")]
    Lost(String),
    /// Anything else. The device lives on.
    #[error("{0}")]
    Other(String),
}
