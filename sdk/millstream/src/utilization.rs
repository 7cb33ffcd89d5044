//! How busy a device is, as a stream of samples.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use futures::Stream;
pub use millstream_counters::Unavailable;
use millstream_counters::{CardId, Gauges, PciAddress, Reading, Readings, watch};

use crate::{Device, DeviceKind, Stats};

/// One look at a device, from [`Device::utilization`].
///
/// All but `stats` describe the hardware, so they include other processes' use of it. For the CPU
/// that is the cores and memory that this process may use.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Sample {
    /// When the counters were read.
    pub at: Instant,
    /// The mean utilization over the period that ended at `at`, from 0 to 100, or why it is unknown.
    pub busy: Result<f32, Unavailable>,
    /// The bytes of memory in use.
    pub memory_used: Option<u64>,
    /// The bytes of memory in all.
    pub memory_total: Option<u64>,
    /// The power that the card draws.
    pub power_watts: Option<f32>,
    /// The card's temperature, in degrees Celsius.
    pub temperature: Option<f32>,
    /// [`Device::stats`], when the sample was taken from the stream.
    pub stats: Stats,
}

/// The endless stream of [`Sample`]s that [`Device::utilization`] returns.
///
/// It keeps the device open. Dropping it never waits, and sampling stops with a card's last stream.
///
/// # Cancel safety
///
/// Dropping the future of a `next()` loses no sample.
#[derive(Debug)]
#[must_use = "streams do nothing unless polled"]
pub struct Utilization {
    device: Device,
    readings: Readings,
}

impl Device {
    /// Samples the device every `period`, starting one period from now. A period under 20 ms is
    /// raised to that.
    ///
    /// One background thread reads a card's counters for all of its streams, and each stream gets
    /// the mean over its own period. Only the newest sample waits to be taken, so a slow reader
    /// skips ticks. The stream never ends: while a counter doesn't answer, `busy` says why.
    ///
    /// # Examples
    ///
    /// ```
    /// use futures::StreamExt;
    /// use millstream::prelude::*;
    /// use std::time::Duration;
    ///
    /// # #[tokio::main] async fn main() -> millstream::Result<()> {
    /// let device = Device::best().await?;
    /// let mut samples = device.utilization(Duration::from_millis(100)).take(2);
    /// while let Some(sample) = samples.next().await {
    ///     match sample.busy {
    ///         Ok(percent) => println!("{percent:.0}% busy, {} in flight", sample.stats.in_flight),
    ///         Err(why) => println!("unknown: {why}"),
    ///     }
    /// }
    /// # Ok(()) }
    /// ```
    pub fn utilization(&self, period: Duration) -> Utilization {
        let info = self.info();
        let card = match info.kind {
            DeviceKind::Cpu => CardId::Cpu,
            DeviceKind::Check => CardId::Virtual,
            DeviceKind::Cuda => CardId::Gpu {
                uuid: info.uuid,
                pci: info.pci_address.as_deref().and_then(PciAddress::parse),
            },
        };
        Utilization { device: self.clone(), readings: watch(card, period) }
    }
}

impl Stream for Utilization {
    type Item = Sample;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Sample>> {
        Pin::new(&mut self.readings).poll_next(cx).map(|reading| {
            let Reading { at, busy, gauges } = reading?;
            let Gauges { memory_used, memory_total, power_watts, temperature } = gauges;
            let stats = self.device.stats();
            Some(Sample { at, busy, memory_used, memory_total, power_watts, temperature, stats })
        })
    }
}
