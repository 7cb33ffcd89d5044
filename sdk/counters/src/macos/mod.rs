//! Any card on macOS, through the `PerformanceStatistics` of its `IOAccelerator` service.
//!
//! This file makes sense of the statistics and is tested on every system; `system` fetches them.

#[cfg(target_os = "macos")]
pub(crate) mod system;

use std::time::{Duration, Instant};

use crate::source::{EngineShares, PERCENTAGE_REFRESH, Percentage, Source};
use crate::{Gauges, Unavailable};

/// An accelerator's statistics.
pub(crate) trait Statistics {
    /// Fetches the dictionary again.
    fn refresh(&mut self) -> Result<(), Unavailable>;

    /// A number in the dictionary that was last fetched.
    fn number(&self, key: &str) -> Option<f64>;
}

pub(crate) struct Accelerator<S> {
    statistics: S,
    busy: Percentage,
}

impl<S: Statistics> Accelerator<S> {
    pub(crate) fn new(statistics: S) -> Self {
        Self { statistics, busy: Percentage::default() }
    }
}

impl<S: Statistics> Source for Accelerator<S> {
    fn step(&mut self, now: Instant) -> EngineShares {
        let percent = self.statistics.refresh().and_then(|()| {
            let found = ["Device Utilization %", "GPU Activity(%)"]
                .iter()
                .find_map(|key| self.statistics.number(key));
            found.ok_or(Unavailable::NoCounter {
                reason: "the accelerator's statistics have no utilization",
            })
        });
        self.busy.step(now, percent)
    }

    fn gauges(&mut self) -> Gauges {
        let number = |key| self.statistics.number(key);
        // A discrete card has memory of its own; Apple's GPUs borrow the system's, and have no total.
        let (used, free) = (number("vramUsedBytes"), number("vramFreeBytes"));
        Gauges {
            memory_used: used.or_else(|| number("In use system memory")).map(|bytes| bytes as u64),
            memory_total: used.zip(free).map(|(used, free)| (used + free) as u64),
            power_watts: number("Total Power(W)").map(|watts| watts as f32),
            temperature: number("Temperature(C)").map(|celsius| celsius as f32),
        }
    }

    fn refresh(&self) -> Option<Duration> {
        Some(PERCENTAGE_REFRESH)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::percent_at;

    impl Statistics for Option<&[(&str, f64)]> {
        fn refresh(&mut self) -> Result<(), Unavailable> {
            self.map(drop).ok_or(Unavailable::NoCard)
        }

        fn number(&self, key: &str) -> Option<f64> {
            self.as_ref()?.iter().find(|(name, _)| *name == key).map(|(_, value)| *value)
        }
    }

    fn read(statistics: Option<&[(&str, f64)]>) -> (Result<f32, Unavailable>, Gauges) {
        let mut card = Accelerator::new(statistics);
        assert!(percent_at(&mut card, 0).is_err());
        (percent_at(&mut card, 1000), card.gauges())
    }

    #[test]
    fn device_utilization_is_preferred_and_shared_memory_has_no_total() {
        let statistics = [
            ("GPU Activity(%)", 9.0),
            ("Device Utilization %", 42.0),
            ("In use system memory", 512.0),
        ];
        assert_eq!(
            read(Some(&statistics)),
            (Ok(42.0), Gauges { memory_used: Some(512), ..Gauges::default() })
        );
    }

    #[test]
    fn a_discrete_card_gives_its_activity_and_its_own_memory() {
        let statistics = [
            ("GPU Activity(%)", 9.0),
            ("vramUsedBytes", 100.0),
            ("vramFreeBytes", 300.0),
            ("Total Power(W)", 20.0),
            ("Temperature(C)", 55.0),
        ];
        let gauges = Gauges {
            memory_used: Some(100),
            memory_total: Some(400),
            power_watts: Some(20.0),
            temperature: Some(55.0),
        };
        assert_eq!(read(Some(&statistics)), (Ok(9.0), gauges));
    }

    #[test]
    fn absent_or_impossible_figures_are_not_zero() {
        assert_eq!(read(None), (Err(Unavailable::NoCard), Gauges::default()));
        assert!(matches!(read(Some(&[])).0, Err(Unavailable::NoCounter { .. })));
        assert!(matches!(
            read(Some(&[("GPU Activity(%)", f64::NAN)])).0,
            Err(Unavailable::QueryFailed { .. })
        ));
    }
}
