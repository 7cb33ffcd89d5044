//! Timing work by the device's own clock.

use std::time::Duration;

use super::Destination;
use crate::background::{BLOCKING_POOL, wait};
use crate::schedule::{Request, Role, Work};
use crate::{DeviceStream, Result};

impl DeviceStream {
    /// Runs `block` with this stream, waits for its work, and says how long that took by the
    /// device's clock.
    ///
    /// The time is that between the block's start and its end in the stream's order. It includes
    /// any wait for the host, such as for a kernel's first compilation, and the work of other tasks
    /// that share the stream.
    ///
    /// # Errors
    ///
    /// The block's error, or else those of [`sync`](Self::sync).
    ///
    /// # Cancel safety
    ///
    /// Dropping the future drops the block's. Work that it has enqueued goes on.
    ///
    /// # Examples
    ///
    /// ```
    /// # use millstream::prelude::*;
    /// # #[tokio::main] async fn main() -> millstream::Result<()> {
    /// let stream = Device::best().await?.stream();
    /// let mut buffer = stream.zeros::<f32>(1 << 20).await?;
    /// let ((), time) = stream.time(async |s| s.fill(&mut buffer, 1.0).await).await?;
    /// println!("the fill took {time:?}");
    /// # Ok(()) }
    /// ```
    pub async fn time<T, F>(&self, block: impl FnOnce(DeviceStream) -> F) -> Result<(T, Duration)>
    where
        F: Future<Output = Result<T>>,
    {
        if let Destination::Recording(recorder) = self.destination() {
            recorder.only_if_dry("time")?;
            return Ok((block(self.clone()).await?, Duration::ZERO));
        }
        let driver = self.device().driver().clone();
        let timestamps = move || Ok((wait(driver.timestamp())?, wait(driver.timestamp())?, driver));
        let (start, end, driver) = BLOCKING_POOL.run(timestamps).await?;
        let read_clock = |timestamp, role| {
            self.submit(
                &[],
                &mut Request {
                    work: Work::Timestamp(timestamp),
                    role,
                    committed: true,
                    ..Request::default()
                },
                drop,
            )
        };

        let started = read_clock(start.clone(), Role::Internal);
        let value = block(self.clone()).await?;
        read_clock(end.clone(), Role::Sync).await?;
        started.await?;
        Ok((value, BLOCKING_POOL.run(move || wait(driver.elapsed(&start, &end))).await?))
    }
}
