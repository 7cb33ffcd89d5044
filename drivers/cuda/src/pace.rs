//! How long work will take, and so when to ask the device about it.
//!
//! The device's own ways to wake a thread are late by tens to hundreds of microseconds, and spinning
//! costs a core. So the host remembers how long the same commands took, sleeps through nearly all of
//! that, and spins across the end. A wrong guess costs a little time or CPU, never a wrong result.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::clock::{MICROSECOND, MILLISECOND, Nanos};
use crate::knobs::KNOBS;

/// How long past the expected end it is still worth spinning.
const GRACE: Nanos = 30 * MICROSECOND;

/// Names a run of commands in two ways: by all their arguments, and by their sizes alone.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Signature {
    exact: u64,
    rough: u64,
}

fn mix(hash: u64, word: u64) -> u64 {
    (hash.rotate_left(23) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

impl Signature {
    /// Adds a command of some kind.
    #[inline]
    pub(crate) fn add(&mut self, kind: u64, sizes: &[u64], others: &[u64]) {
        let rough = sizes.iter().fold(mix(1, kind), |hash, &word| mix(hash, word));
        self.exact = others.iter().fold(mix(!self.exact, rough), |hash, &word| mix(hash, word));
        self.rough = mix(self.rough, rough);
    }
}

/// The last two durations of recent signatures. Each entry packs a tag and both, in microseconds.
pub(crate) struct History(Box<[AtomicU64]>);

const ENTRIES: usize = 4096;
const FIELD: u32 = 24;
const LONGEST: u64 = (1 << FIELD) - 1;

impl Default for History {
    fn default() -> Self {
        Self((0..ENTRIES).map(|_| AtomicU64::new(0)).collect())
    }
}

impl History {
    fn entry(&self, key: u64) -> (&AtomicU64, u64) {
        (&self.0[(key >> 52) as usize % ENTRIES], key >> 32 & 0xffff | 1)
    }

    /// The newer and the older duration.
    fn get(&self, key: u64) -> Option<[u64; 2]> {
        let (entry, tag) = self.entry(key);
        let packed = entry.load(Relaxed);
        (packed >> (2 * FIELD) == tag).then_some([packed >> FIELD & LONGEST, packed & LONGEST])
    }

    /// The shorter of the last two durations, so that one slow run makes nobody oversleep.
    pub(crate) fn expect(&self, signature: Signature) -> Nanos {
        let seen_twice = |key| self.get(key).filter(|&[_, older]| older > 0);
        let known = seen_twice(signature.exact).or_else(|| seen_twice(signature.rough));
        known.map_or(0, |[newer, older]| newer.min(older) * MICROSECOND)
    }

    /// Notes that work which was expected to take `expected` took between `least` and `most`.
    pub(crate) fn learn(&self, signature: Signature, expected: Nanos, least: Nanos, most: Nanos) {
        // Staying well under `most` makes a guess that was too long shrink until it is seen through.
        let took = expected.clamp(least, least + most.saturating_sub(least) / 4 * 3);
        let took = (took / MICROSECOND).clamp(1, LONGEST);
        for key in [signature.exact, signature.rough] {
            let older = self.get(key).map_or(0, |[newer, _]| newer);
            let (entry, tag) = self.entry(key);
            entry.store(tag << (2 * FIELD) | took << FIELD | older, Relaxed);
        }
    }
}

impl fmt::Debug for History {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("History").finish_non_exhaustive()
    }
}

/// When the work before a point began, and when it should end.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Forecast {
    pub(crate) start: Nanos,
    pub(crate) end: Nanos,
}

impl Forecast {
    /// Whether a future should keep asking for itself. Sleeping for less than this saves no CPU.
    pub(crate) fn is_near(self, now: Nanos) -> bool {
        self.end <= now + KNOBS.near && now <= self.end + GRACE
    }

    /// When the reactor should ask next, given that its sleeps end `lateness` late.
    pub(crate) fn next_look(self, now: Nanos, lateness: Nanos) -> Nanos {
        if now > self.end + GRACE {
            return now + ((now - self.end) / 16).clamp(15 * MICROSECOND, MILLISECOND);
        }
        let left = self.end.saturating_sub(now + lateness + KNOBS.margin);
        if left < 400 * MICROSECOND {
            return now + left;
        }
        // The work may end early, and a lost device should be noticed.
        let longest = now.saturating_sub(self.start).clamp(MILLISECOND / 2, 2 * MILLISECOND);
        now + (left - left / 8).min(longest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn signature(scalar: u64) -> Signature {
        let mut signature = Signature::default();
        signature.add(7, &[1024], &[scalar]);
        signature
    }

    /// Follows the reactor's plan for work that takes `took`. Gives the looks and the lateness.
    fn wait(history: &History, signature: Signature, took: Nanos) -> (u32, Nanos) {
        let expected = history.expect(signature);
        let forecast = Forecast { start: 0, end: expected };
        let (mut before, mut now, mut looks) = (0, 0, 0);
        while now < took {
            (before, now, looks) = (now, forecast.next_look(now, 0) + MICROSECOND, looks + 1);
        }
        history.learn(signature, expected, before, now);
        (looks, now - took)
    }

    #[test]
    fn known_work_is_seen_to_end_at_once_after_few_looks() {
        for took in [200 * MICROSECOND, 2 * MILLISECOND, 50 * MILLISECOND] {
            let history = History::default();
            let runs = [(); 12].map(|()| wait(&history, signature(0), took));
            let (looks, late) = runs[11];
            assert!(looks < 60 && late <= MICROSECOND, "{took}: {runs:?}");
        }
    }

    #[test]
    fn one_slow_run_is_ignored_and_a_lasting_change_is_followed() {
        let (history, work) = (History::default(), signature(0));
        for took in [10, 10, 5000].map(|took| took * MICROSECOND) {
            wait(&history, work, took);
        }
        assert!(history.expect(work) <= 10 * MICROSECOND);
        for (took, runs) in [(50 * MILLISECOND, 3), (10 * MICROSECOND, 20)] {
            for _ in 0..runs {
                assert!(wait(&history, work, took).1 <= MILLISECOND + MICROSECOND);
            }
            assert!((took / 2..=took + MICROSECOND).contains(&history.expect(work)));
        }
    }

    #[test]
    fn new_arguments_are_judged_by_the_sizes_and_known_ones_by_themselves() {
        let history = History::default();
        for (scalar, took) in [(1, 900), (1, 900), (2, 300), (2, 300)] {
            history.learn(signature(scalar), 0, took * MICROSECOND, took * MICROSECOND);
        }
        let expected = [1, 2, 3].map(|scalar| history.expect(signature(scalar)) / MICROSECOND);
        assert_eq!(expected, [900, 300, 300]);
    }
}
