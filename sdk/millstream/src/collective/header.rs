//! What a rank tells the others about its call, before any of them trusts the data.

use super::operation::Operation;
use crate::{Element, Error, ErrorKind, Result};

/// The version of a header's layout. It comes first in every version.
const FORMAT: u32 = 1;

/// Gives each kind of error its number in a header. A new kind doesn't compile until it has one.
macro_rules! number_kinds {
    ($($kind:ident = $number:literal,)*) => {
        fn number_of(kind: ErrorKind) -> u32 {
            match kind {
                $(ErrorKind::$kind => $number,)*
            }
        }

        /// A kind that only a later release knows is `Other`.
        fn kind_of(number: u32) -> ErrorKind {
            match number {
                $($number => ErrorKind::$kind,)*
                _ => ErrorKind::Other,
            }
        }
    };
}

number_kinds! {
    Other = 1,
    Unavailable = 2,
    Unsupported = 3,
    InvalidArgument = 4,
    OutOfMemory = 5,
    Compile = 6,
    Kernel = 7,
    Cancelled = 8,
    Skipped = 9,
    Capture = 10,
    QueueFull = 11,
    DeviceLost = 12,
    TimedOut = 13,
}

/// One rank's call, and whether it has failed. Each text is cut to fit, and padded with zeros.
#[derive(Clone, Copy, Debug, PartialEq, Element)]
#[repr(C)]
pub(super) struct Header {
    format: u32,
    /// 0 if the call has not failed, and otherwise the number of its error's kind.
    failure: u32,
    /// What [`Operation::bytes`] gives.
    bytes: u64,
    operation: [u8; 112],
    message: [u8; 384],
}

impl Header {
    pub(super) fn new(operation: &Operation, failure: Option<&Error>) -> Self {
        let root = failure.map(Error::root);
        Self {
            format: FORMAT,
            failure: root.map_or(0, |root| number_of(root.kind())),
            bytes: operation.bytes() as u64,
            operation: pad(&operation.to_string()),
            message: pad(&root.map(Error::to_string).unwrap_or_default()),
        }
    }

    /// The bytes of the data that follows a sender's header.
    pub(super) fn data_bytes(&self) -> usize {
        if self.failure == 0 { self.bytes as usize } else { 0 }
    }

    /// Whether the call of `own_rank`, whose header this is, can use the data of the ranks that sent
    /// `others`.
    ///
    /// # Errors
    ///
    /// One of them disagrees with it, or else one has failed.
    pub(super) fn check<'a>(
        &self,
        own_rank: usize,
        mut others: impl Iterator<Item = (usize, &'a Self)> + Clone,
    ) -> Result<()> {
        let call = |header: &Self| (header.format, header.bytes, header.operation);
        if let Some((rank, other)) = others.clone().find(|(_, other)| call(other) != call(self)) {
            let (ours, theirs) = (unpad(&self.operation), unpad(&other.operation));
            return Err(Error::invalid(if other.format != FORMAT {
                format!(
                    "rank {rank} has a version of Millstream that rank {own_rank} can't talk to"
                )
            } else {
                format!(
                    "the ranks disagree: rank {own_rank} has {ours} ({} bytes), and rank {rank} has \
                     {theirs} ({} bytes)",
                    self.bytes, other.bytes
                )
            }));
        }
        others.find(|(_, other)| other.failure != 0).map_or(Ok(()), |(rank, other)| {
            let message = format!("on rank {rank}, {}", unpad(&other.message));
            Err(Error::skipped(&Error::new(kind_of(other.failure), message), None))
        })
    }
}

fn pad<const N: usize>(text: &str) -> [u8; N] {
    let (mut bytes, len) = ([0; N], text.floor_char_boundary(N));
    bytes[..len].copy_from_slice(&text.as_bytes()[..len]);
    bytes
}

fn unpad(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).trim_end_matches('\0').into()
}
