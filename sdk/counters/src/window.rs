//! One subscriber's ticks, and the work seen between them.

use std::time::{Duration, Instant};

use crate::Unavailable;
use crate::source::{EngineShares, Share, busiest};

#[derive(Debug)]
pub(crate) struct Window {
    period: Duration,
    /// `None` until a query has marked where the first window starts.
    due: Option<Instant>,
    engines: Vec<Share>,
}

impl Window {
    pub(crate) fn new(period: Duration) -> Self {
        Self { period, due: None, engines: Vec::new() }
    }

    /// When this subscriber next needs a query; `None` means at once.
    pub(crate) fn due(&self) -> Option<Instant> {
        self.due
    }

    /// Adds a query that began at `asked` and answered at `now`, and returns the figure if it closes the window.
    pub(crate) fn record(
        &mut self,
        asked: Instant,
        now: Instant,
        step: &EngineShares,
    ) -> Option<Result<f32, Unavailable>> {
        let Some(due) = self.due else {
            // This step's work was done before the subscription.
            self.due = Some(now + self.period);
            return None;
        };
        match step {
            Ok(shares) => {
                self.engines.resize(shares.len(), Share::default());
                for (sum, share) in self.engines.iter_mut().zip(shares) {
                    sum.busy += share.busy;
                    sum.total += share.total;
                }
            }
            Err(_) => self.engines.clear(),
        }
        if asked < due {
            return None;
        }
        // Ticks keep their phase, unless the sampler is so late that the next window would be a short one.
        let next = due + self.period;
        self.due = Some(if next < now + self.period / 2 { now + self.period } else { next });
        let busy = step.as_ref().map_err(|why| *why).and_then(|_| busiest(&self.engines));
        self.engines.clear();
        Some(busy)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FAILED: Unavailable = Unavailable::QueryFailed { reason: "test" };

    fn work(busy: f64) -> EngineShares {
        Ok(vec![Share { busy, total: 100.0 }])
    }

    /// Feeds `(milliseconds, step)` to a window, and returns its ticks.
    fn ticks(period: u64, steps: &[(u64, EngineShares)]) -> Vec<(u64, Result<f32, Unavailable>)> {
        let (start, mut window) = (Instant::now(), Window::new(Duration::from_millis(period)));
        let tick = |(millis, step): &(u64, EngineShares)| {
            let now = start + Duration::from_millis(*millis);
            Some((*millis, window.record(now, now, step)?))
        };
        steps.iter().filter_map(tick).collect()
    }

    #[test]
    fn a_short_period_does_not_shorten_a_long_one() {
        let steps = [
            (0, work(99.0)),
            (100, work(100.0)),
            (200, work(100.0)),
            (300, work(0.0)),
            (400, work(0.0)),
        ];
        assert_eq!(
            ticks(100, &steps),
            [(100, Ok(100.0)), (200, Ok(100.0)), (300, Ok(0.0)), (400, Ok(0.0))]
        );
        assert_eq!(ticks(400, &steps), [(400, Ok(50.0))]);
    }

    #[test]
    fn ticks_missed_during_a_two_second_query_are_skipped() {
        let steps = [0, 100, 2150, 2151, 2200, 2250, 2352, 2450].map(|millis| (millis, work(10.0)));
        let times: Vec<_> = ticks(100, &steps).into_iter().map(|(millis, _)| millis).collect();
        assert_eq!(times, [100, 2150, 2250, 2352, 2450]);
    }

    #[test]
    fn a_failure_is_reported_at_a_tick_and_restarts_the_window_between_ticks() {
        let steps = [
            (0, work(0.0)),
            (300, Err(FAILED)),
            (400, work(90.0)),
            (500, Err(FAILED)),
            (600, work(20.0)),
        ];
        assert_eq!(ticks(300, &steps), [(300, Err(FAILED)), (600, Ok(20.0))]);
    }

    #[test]
    fn the_busiest_engine_is_chosen_over_the_whole_window() {
        let two = |a, b| Ok([a, b].map(|busy| Share { busy, total: 100.0 }).to_vec());
        assert_eq!(
            ticks(200, &[(0, two(0.0, 0.0)), (100, two(100.0, 0.0)), (200, two(0.0, 60.0))]),
            [(200, Ok(50.0))]
        );
    }

    #[test]
    fn a_window_in_which_the_counter_never_moved_is_not_zero() {
        let still = || Ok(vec![Share::default()]);
        assert_eq!(
            ticks(100, &[(0, still()), (100, still())]),
            [(100, Err(Unavailable::NoEarlierReading))]
        );
    }
}
