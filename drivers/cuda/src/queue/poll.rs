//! Advice to a future that waits for a point.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use millstream_driver::{Advice, Result};

use super::CudaQueue;
use crate::clock::{self, MICROSECOND, MILLISECOND, Nanos};

/// The least time between two questions to the device, however many futures are waiting.
pub(super) const BETWEEN_QUESTIONS: Nanos = 5 * MICROSECOND;

/// How long one poll may spin.
const LONGEST_SPIN: Nanos = 40 * MICROSECOND;

/// How long a task may go from one result to the next without yielding to its executor.
const LONGEST_TURN: Nanos = 2 * MILLISECOND;

impl CudaQueue {
    pub(super) fn advise(&self, point: u64) -> Result<Advice> {
        let device = self.device;
        device.context.health()?;
        let reached = self.reached();
        if reached >= point {
            return Ok(Advice::Collect);
        }
        if self.fed.load(SeqCst) && self.marked.load(SeqCst) < point {
            return Ok(Advice::Park);
        }
        let Some(_pass) = device.gate.pass() else { return Ok(Advice::Park) };
        if self.marked.load(SeqCst) < point {
            if self.issued.load(SeqCst) < point {
                return Ok(Advice::Park);
            }
            let Some(mut tail) = self.tail.try_lock() else { return Ok(Advice::Spin) };
            self.mark(&mut tail)?;
        }
        let now = clock::now();
        let is_near = {
            let mut flight = self.flight.lock();
            // With no forecast, another thread is about to publish the point.
            let Some(forecast) = flight.forecast(point) else { return Ok(Advice::Spin) };
            match &mut flight.reminded {
                Some((other, meant)) if *other == point => {
                    if let Some(taken) = now.checked_sub(std::mem::replace(meant, Nanos::MAX)) {
                        device.notice.learn(forecast, taken);
                    }
                    !forecast.is_overdue(now)
                }
                _ => !forecast.is_far(now) && !forecast.is_overdue(now),
            }
        };

        let alone =
            self.accepted.load(SeqCst) == point && device.load.load(Relaxed) <= point - reached;
        if alone && is_near {
            let may_stay = now < self.yielded_at.load(Relaxed) + LONGEST_TURN;
            self.spin(point, now, if may_stay { LONGEST_SPIN } else { 0 })?;
        } else if self.is_time_to_ask(now) {
            self.ask()?;
        }
        if self.has_news() || self.reached() >= point {
            return Ok(Advice::Collect);
        }
        self.yielded_at.store(now, Relaxed);
        Ok(if is_near { Advice::Spin } else { Advice::Park })
    }

    /// Waits for the last point without a break, for at most `longest`. Nothing else is on the
    /// device, and a yield would have the executor wake another thread. With no time to wait it
    /// still asks for the signal, which then comes during the yield.
    fn spin(&self, point: u64, mut now: Nanos, longest: Nanos) -> Result<()> {
        // A signal that was asked for before a yield may have come at any time since.
        let mut is_fresh = self.signalled.load(Relaxed) != point;
        // A signal comes a while after it is asked for, even if the work is long over.
        if is_fresh && self.is_time_to_ask(now) && self.ask()? {
            return Ok(());
        }
        let until = now + longest;
        let lane = self.lane.get().filter(|_| self.request_signal(point));
        while now < until && self.reached() < point {
            match lane {
                Some(lane) if lane.has_signalled(point) => {
                    return self.take_signal(point, now, is_fresh);
                }
                Some(_) => std::hint::spin_loop(),
                None => drop(self.ask()?),
            }
            (now, is_fresh) = (clock::now(), true);
        }
        // No signal comes from a lost device.
        if self.is_time_to_ask(now) {
            self.ask()?;
        }
        Ok(())
    }

    fn is_time_to_ask(&self, now: Nanos) -> bool {
        now >= self.asked_at.load(Relaxed) + BETWEEN_QUESTIONS
    }

    /// Has the lane signal `point` if that is the last one, and says whether it will.
    fn request_signal(&self, point: u64) -> bool {
        if let (Some(lane), Some(tail)) = (self.lane.get(), self.tail.try_lock())
            && !tail.lent
            && self.issued.load(SeqCst) == point
        {
            let last = self.signalled.load(Relaxed);
            // The last signal follows its point, so it has come once any later point is reached.
            let is_free = last == 0 || last < self.reached() || lane.has_signalled(last);
            if last < point && is_free && lane.signal(point).is_ok() {
                self.signalled.store(point, SeqCst);
            }
        }
        self.signalled.load(SeqCst) == point
    }
}
