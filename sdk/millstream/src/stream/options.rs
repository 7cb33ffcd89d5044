//! The settings of a stream.

use millstream_driver as driver;

use crate::schedule::Limits;

/// Whose work a device prefers when streams compete. It never interrupts a block that is running.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Priority {
    /// For work that may wait.
    Low,
    /// The default.
    #[default]
    Normal,
    /// For work that someone is waiting for.
    High,
}

/// The settings for [`Device::stream_with`](crate::Device::stream_with).
///
/// # Examples
///
/// ```
/// # use millstream::{Device, Priority, StreamOptions};
/// # #[tokio::main] async fn main() -> millstream::Result<()> {
/// let options = StreamOptions::new().priority(Priority::High).max_operations(64);
/// let stream = Device::best().await?.stream_with(options);
/// let mut buffer = stream.zeros::<u32>(8).await?;
/// for round in 0..1000 {
///     stream.ready().await?;
///     stream.fill(&mut buffer, round);
/// }
/// stream.sync().await
/// # }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct StreamOptions {
    pub(super) priority: driver::Priority,
    pub(super) limits: Limits,
}

impl Default for StreamOptions {
    fn default() -> Self {
        let limits = Limits { operations: 1 << 17, host_bytes: 4 << 30 };
        Self { priority: driver::Priority::Normal, limits }
    }
}

impl StreamOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets whose work the device prefers.
    pub fn priority(mut self, priority: Priority) -> Self {
        self.priority = match priority {
            Priority::Low => driver::Priority::Low,
            Priority::Normal => driver::Priority::Normal,
            Priority::High => driver::Priority::High,
        };
        self
    }

    /// Refuses work while this many operations are queued or running. The default is 131,072, and 0
    /// is raised to 1.
    pub fn max_operations(mut self, operations: usize) -> Self {
        self.limits.operations = operations.max(1);
        self
    }

    /// Refuses transfers while unfinished ones hold this many bytes of host memory, so one transfer
    /// of any size gets through. The default is 4 GiB, and 0 is raised to 1.
    pub fn max_host_bytes(mut self, bytes: u64) -> Self {
        self.limits.host_bytes = bytes.max(1);
        self
    }
}
