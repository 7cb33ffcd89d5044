//! Where the runtime tells the `metrics` and `tracing` facades what it does.
//!
//! Without its feature, each half is swapped for types that have no values, so the fields that hold
//! them take no room and the code that uses them is never generated.

#[cfg_attr(not(feature = "metrics"), path = "meters_off.rs")]
mod meters;
#[cfg_attr(not(feature = "tracing"), path = "spans_off.rs")]
mod spans;

use meters::{Meters, Timer};
use spans::Span;
pub(crate) use spans::in_callers_span;

use crate::schedule::Work;
use crate::{Error, Result};

/// One device's link to the facades. Its methods run the user's recorder and subscriber, so they are
/// called outside the scheduler's lock.
#[derive(Default)]
pub(crate) struct Telemetry {
    meters: Meters,
}

/// What is being measured of one operation, which is often nothing.
#[derive(Default)]
pub(crate) struct Probe {
    timer: Option<Timer>,
    span: Option<Span>,
}

#[cfg(not(any(feature = "metrics", feature = "tracing")))]
const _: () = assert!(size_of::<Probe>() == 0 && size_of::<Telemetry>() == 0);

impl Telemetry {
    /// Starts measuring an operation that the caller is about to enqueue.
    #[inline]
    pub(crate) fn operation(&self, work: &Work) -> Probe {
        Probe { timer: self.meters.operation(work), span: Span::operation(work) }
    }

    /// Measures a run of the compiler.
    pub(crate) fn compile<T>(&self, kernel: &str, run: impl FnOnce() -> Result<T>) -> Result<T> {
        let probe = Probe { timer: self.meters.compilation(), span: Span::compilation(kernel) };
        let outcome = run();
        probe.finish(outcome.as_ref().err());
        outcome
    }
}

impl Probe {
    /// Moves the probe out, unless it measures nothing.
    #[inline]
    pub(crate) fn take(&mut self) -> Option<Self> {
        (self.timer.is_some() || self.span.is_some()).then(|| std::mem::take(self))
    }

    pub(crate) fn finish(self, error: Option<&Error>) {
        self.timer.into_iter().for_each(|timer| timer.finish(error));
        self.span.into_iter().for_each(|span| span.finish(error));
    }
}
