//! What a subscriber receives.

use std::time::Instant;

/// Why a sample has no utilization figure.
///
/// None of these ends the stream: the counter is asked again, and figures return when it answers. The text in a
/// variant is for people, and may change.
// `millstream` exports this, so its compatibility promise covers it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Unavailable {
    /// No card matches the device: it has no hardware of its own, or the card has gone.
    #[error("no card matches this device")]
    NoCard,
    /// The card's vendor, its driver or its mode (MIG, for one) has no utilization counter.
    #[error("no utilization counter: {reason}")]
    #[non_exhaustive]
    NoCounter {
        /// What lacks the counter.
        reason: &'static str,
    },
    /// The library that reads the counter could not be loaded.
    #[error("{library} could not be loaded")]
    #[non_exhaustive]
    LibraryMissing {
        /// The library's file name.
        library: &'static str,
    },
    /// Utilization is the difference between two readings, and the counter has only just started or restarted.
    #[error("no earlier reading to compare with")]
    NoEarlierReading,
    /// The counter exists, and asking it failed.
    #[error("the query failed: {reason}")]
    #[non_exhaustive]
    QueryFailed {
        /// What went wrong.
        reason: &'static str,
    },
}

/// The figures that describe a moment, each `None` where the card does not give it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Gauges {
    /// Bytes in use, by every process.
    pub memory_used: Option<u64>,
    /// Bytes in all.
    pub memory_total: Option<u64>,
    /// Power drawn.
    pub power_watts: Option<f32>,
    /// Degrees Celsius.
    pub temperature: Option<f32>,
}

/// One tick of a subscription.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Reading {
    /// When the counter answered.
    pub at: Instant,
    /// The mean utilization since the subscription's previous tick, from 0 to 100.
    pub busy: Result<f32, Unavailable>,
    /// Memory, power and temperature at that moment.
    pub gauges: Gauges,
}
