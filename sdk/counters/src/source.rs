//! The contract between a counter and the sampler.

use std::time::{Duration, Instant};

use crate::{Gauges, Unavailable};

/// One engine's work during a step: `busy` out of `total`, in any unit that stays the same.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Share {
    pub(crate) busy: f64,
    pub(crate) total: f64,
}

/// The work since the previous query, an entry for each engine. The busiest engine is the card's figure.
pub(crate) type EngineShares = Result<Vec<Share>, Unavailable>;

/// A counter. It lives on its sampler's thread and may block.
pub(crate) trait Source {
    /// The work done since the previous call. Any error restarts the interval.
    fn step(&mut self, now: Instant) -> EngineShares;

    /// Memory, power and temperature. These may be known when utilization is not.
    fn gauges(&mut self) -> Gauges;

    /// For a counter that shows only the recent past: how often to ask so that a long window misses nothing.
    fn refresh(&self) -> Option<Duration> {
        None
    }
}

/// How often NVML's figure changes; the other percentages are sampled at the same pace.
pub(crate) const PERCENTAGE_REFRESH: Duration = Duration::from_millis(200);

/// Turns a counter that gives a percentage into steps, by weighting each figure with the time since the last.
#[derive(Debug, Default)]
pub(crate) struct Percentage {
    last: Option<Instant>,
}

impl Percentage {
    pub(crate) fn step(&mut self, now: Instant, percent: Result<f64, Unavailable>) -> EngineShares {
        let last = self.last.replace(now);
        let percent = percent?;
        if !(0.0..=100.0).contains(&percent) {
            return Err(Unavailable::QueryFailed {
                reason: "the counter gave a figure outside 0 to 100",
            });
        }
        let total = now.duration_since(last.ok_or(Unavailable::NoEarlierReading)?).as_secs_f64();
        Ok(vec![Share { busy: total * percent / 100.0, total }])
    }
}

/// The busiest engine's percentage.
pub(crate) fn busiest(engines: &[Share]) -> Result<f32, Unavailable> {
    let percents = engines
        .iter()
        .filter(|engine| engine.total > 0.0)
        .map(|engine| 100.0 * engine.busy / engine.total);
    percents
        .reduce(f64::max)
        .map(|percent| percent.clamp(0.0, 100.0) as f32)
        .ok_or(Unavailable::NoEarlierReading)
}

/// Asks a source at a made-up time, in milliseconds, for the percentage since it was last asked.
#[cfg(test)]
pub(crate) fn percent_at(source: &mut dyn Source, millis: u64) -> Result<f32, Unavailable> {
    static START: std::sync::LazyLock<Instant> = std::sync::LazyLock::new(Instant::now);
    busiest(&source.step(*START + Duration::from_millis(millis))?)
}
