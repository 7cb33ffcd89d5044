//! How long work will take, and so when to ask the device about it.
//!
//! The device's own ways to wake a thread are late by tens to hundreds of microseconds, and spinning
//! costs a core. So the host remembers how long the same commands took, sleeps through nearly all of
//! that, and spins across the end. A wrong guess costs a little time or CPU, never a wrong result.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::clock::{MICROSECOND, MILLISECOND, Nanos};

/// Waking a thread costs too much of a wait that is shorter than this.
const NEAR: Nanos = 100 * MICROSECOND;

/// How long past the expected end it is still worth spinning.
const GRACE: Nanos = 30 * MICROSECOND;

/// A sleep shorter than this costs as much CPU as spinning through it.
pub(crate) const SHORTEST_SLEEP: Nanos = 8 * MICROSECOND;

/// The longest sleep that ends a wait. Longer ones end less punctually.
pub(crate) const LAST_SLEEP: Nanos = 400 * MICROSECOND;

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

/// The last two durations of recent signatures. Each entry packs a tag and a [`Record`].
pub(crate) struct History(Box<[AtomicU64]>);

#[derive(Clone, Copy, Default)]
struct Record {
    /// The newer and the older duration in microseconds, or 0.
    took: [u64; 2],
    /// How many times in a row the work was already over when its end was looked for.
    misses: u64,
}

const ENTRIES: usize = 4096;
const TIME_BITS: u32 = 24;
const LONGEST: u64 = (1 << TIME_BITS) - 1;
const MOST_MISSES: u64 = 7;
const TAG: u64 = !0 << (2 * TIME_BITS + 3);

impl Default for History {
    fn default() -> Self {
        Self((0..ENTRIES).map(|_| AtomicU64::new(0)).collect())
    }
}

impl History {
    fn entry(&self, key: u64) -> (&AtomicU64, u64) {
        (&self.0[(key >> 52) as usize % ENTRIES], key << 12 & TAG)
    }

    fn get(&self, key: u64) -> Record {
        let (entry, tag) = self.entry(key);
        let packed = Some(entry.load(Relaxed)).filter(|packed| packed & TAG == tag).unwrap_or(0);
        let took = [packed >> TIME_BITS & LONGEST, packed & LONGEST];
        Record { took, misses: packed >> (2 * TIME_BITS) & MOST_MISSES }
    }

    fn set(&self, key: u64, Record { took: [newer, older], misses }: Record) {
        let (entry, tag) = self.entry(key);
        entry.store(tag | misses << (2 * TIME_BITS) | newer << TIME_BITS | older, Relaxed);
    }

    /// The shorter of the last two durations, so that one slow run makes nobody oversleep.
    pub(crate) fn expect(&self, signature: Signature) -> Nanos {
        let shorter = |key| self.get(key).took.into_iter().min().filter(|&took| took > 0);
        shorter(signature.exact).or_else(|| shorter(signature.rough)).unwrap_or(0) * MICROSECOND
    }

    /// Notes that work which was expected to take `expected` took between `least` and `most`.
    pub(crate) fn learn(&self, signature: Signature, expected: Nanos, least: Nanos, most: Nanos) {
        let (took, doubt) = (expected.min(most).max(least), most.saturating_sub(least));
        let missed = expected > least && doubt > SHORTEST_SLEEP;
        // Work that was found over may have ended just then or long before. So the guess shrinks, by
        // next to nothing at first and then faster, until the end is seen again.
        let misses = self.get(signature.rough).misses.max(self.get(signature.exact).misses);
        let shrink = if missed { (MICROSECOND << (2 * misses)).min(doubt / 2) } else { 0 };
        let took = (took.saturating_sub(shrink).max(least) / MICROSECOND).clamp(1, LONGEST);
        let misses = if missed { (misses + 1).min(MOST_MISSES) } else { 0 };
        for key in [signature.exact, signature.rough] {
            self.set(key, Record { took: [took, self.get(key).took[0]], misses });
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
    /// Whether the end is far enough off for sleeping to save CPU.
    pub(crate) fn is_far(self, now: Nanos) -> bool {
        self.end > now + NEAR
    }

    /// Whether the forecast has turned out wrong.
    pub(crate) fn is_overdue(self, now: Nanos) -> bool {
        now > self.end + GRACE + ((self.end - self.start) / 64).min(4 * GRACE)
    }

    /// When the reactor should look next, so as to be awake `notice` before the end.
    pub(crate) fn next_look(self, now: Nanos, notice: Nanos) -> Nanos {
        if self.is_overdue(now) {
            return now + ((now - self.end) / 16).clamp(15 * MICROSECOND, MILLISECOND);
        }
        let left = self.end.saturating_sub(now + notice);
        if left < LAST_SLEEP {
            return now + left;
        }
        // The work may end early, and a lost device should be noticed.
        let longest = now.saturating_sub(self.start).clamp(MILLISECOND / 2, 2 * MILLISECOND);
        now + (left - LAST_SLEEP * 3 / 8).min(longest)
    }
}

/// How long it takes to get a sleeping thread going, which is most on a virtual machine.
#[derive(Debug)]
pub(crate) struct Notice {
    /// How late the reactor's short sleeps end.
    lateness: AtomicU64,
    /// From when a reminder is due until its future is polled, after a short wait and after a long
    /// one, in which the executor's core has gone into a deeper sleep.
    futures: [AtomicU64; 2],
}

impl Default for Notice {
    fn default() -> Self {
        let futures = [40, 80].map(|time| AtomicU64::new(time * MICROSECOND));
        Self { lateness: AtomicU64::new(10 * MICROSECOND), futures }
    }
}

impl Notice {
    fn is_long(forecast: Forecast) -> bool {
        forecast.end - forecast.start > LAST_SLEEP
    }

    pub(crate) fn for_reactor(&self) -> Nanos {
        self.lateness.load(Relaxed) + 6 * MICROSECOND
    }

    pub(crate) fn for_future(&self, forecast: Forecast) -> Nanos {
        self.futures[usize::from(Self::is_long(forecast))].load(Relaxed)
    }

    pub(crate) fn learn_lateness(&self, late: Nanos) {
        let usual = self.lateness.load(Relaxed);
        self.lateness.store((7 * usual + late.min(2 * usual + MICROSECOND)) / 8, Relaxed);
    }

    /// Steps towards the median of `taken`; or for long waits, where spinning costs less in
    /// proportion, towards the time that four in five are under.
    pub(crate) fn learn(&self, forecast: Forecast, taken: Nanos) {
        let (long, usual) = (Self::is_long(forecast), self.for_future(forecast));
        let next = match taken > usual {
            true if long => usual + usual / 4,
            true => usual + usual / 16,
            false => usual - usual / 16,
        };
        // A busy executor is late however early it is woken.
        self.futures[usize::from(long)]
            .store(next.clamp(2 * MICROSECOND, 250 * MICROSECOND), Relaxed);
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
        let (expected, notice) = (history.expect(signature), 5 * MICROSECOND);
        let forecast = Forecast { start: 0, end: expected };
        let (mut before, mut now, mut looks) = (0, 0, 0);
        while now < took {
            (before, now, looks) = (now, forecast.next_look(now, notice) + MICROSECOND, looks + 1);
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
    fn looking_just_too_late_barely_changes_the_guess() {
        let (history, work, took) = (History::default(), signature(0), 200 * MICROSECOND);
        (0..2).for_each(|_| history.learn(work, 0, took, took));
        (0..2).for_each(|_| history.learn(work, history.expect(work), 0, took + GRACE));
        assert_eq!(history.expect(work), took - 5 * MICROSECOND);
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
