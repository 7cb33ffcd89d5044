//! What stands in for the spans without the `tracing` feature.

use crate::Error;
use crate::schedule::Work;

pub(super) enum Span {}

impl Span {
    #[inline]
    pub(super) fn operation(_: &Work) -> Option<Self> {
        None
    }

    pub(super) fn compilation(_: &str) -> Option<Self> {
        None
    }

    pub(super) fn finish(self, _: Option<&Error>) {
        match self {}
    }
}

pub(crate) fn in_callers_span<F: FnOnce()>(job: F) -> F {
    job
}
