//! What stands in for the meters without the `metrics` feature.

use crate::Error;
use crate::schedule::Work;

#[derive(Default)]
pub(super) struct Meters {}

pub(super) enum Timer {}

impl Meters {
    #[inline]
    pub(super) fn operation(&self, _: &Work) -> Option<Timer> {
        None
    }

    pub(super) fn compilation(&self) -> Option<Timer> {
        None
    }
}

impl Timer {
    pub(super) fn finish(self, _: Option<&Error>) {
        match self {}
    }
}
