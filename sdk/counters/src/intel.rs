//! Intel cards on Linux. Each GT counts the milliseconds that it has slept, and the rest of the time is busy.

use std::path::PathBuf;
use std::time::Instant;

use crate::source::{EngineShares, Share, Source};
use crate::sysfs::{self, numbered};
use crate::{Gauges, Unavailable};

pub(crate) const COUNTER: &str = "i915/xe sysfs";

pub(crate) struct Intel {
    folder: PathBuf,
    last: Option<(Instant, Vec<u64>)>,
}

impl Intel {
    pub(crate) fn new(folder: PathBuf) -> Self {
        Self { folder, last: None }
    }

    /// Each GT's idle counter: xe's, else i915's, else the single one of older i915.
    fn files(&self) -> Vec<PathBuf> {
        let cards = numbered(&self.folder.join("drm"), "card");
        let xe = numbered(&self.folder, "tile").into_iter().flat_map(|tile| numbered(&tile, "gt"));
        let i915 = cards.iter().flat_map(|card| numbered(&card.join("gt"), "gt"));
        let layouts: [Vec<_>; 3] = [
            xe.map(|gt| gt.join("gtidle/idle_residency_ms")).collect(),
            i915.map(|gt| gt.join("rc6_residency_ms")).collect(),
            cards.iter().map(|card| card.join("power/rc6_residency_ms")).collect(),
        ];
        let existing = |files: Vec<PathBuf>| {
            files.into_iter().filter(|file| file.exists()).collect::<Vec<_>>()
        };
        layouts.into_iter().map(existing).find(|files| !files.is_empty()).unwrap_or_default()
    }

    fn idle_milliseconds(&self) -> Result<Vec<u64>, Unavailable> {
        let files = self.files();
        if !self.folder.exists() {
            return Err(Unavailable::NoCard);
        }
        if files.is_empty() {
            return Err(Unavailable::NoCounter {
                reason: "the card's driver has no idle residency",
            });
        }
        // A GT that may not sleep would look fully busy.
        if files.iter().any(|file| sysfs::number(&file.with_file_name("rc6_enable")) == Ok(0u32)) {
            return Err(Unavailable::NoCounter {
                reason: "the card's RC6 sleep state is turned off",
            });
        }
        files.iter().map(|file| sysfs::number(file)).collect()
    }
}

impl Source for Intel {
    fn step(&mut self, now: Instant) -> EngineShares {
        let last = self.last.take();
        let (_, idle) = self.last.insert((now, self.idle_milliseconds()?));
        let (then, before) = last
            .filter(|(_, before)| before.len() == idle.len())
            .ok_or(Unavailable::NoEarlierReading)?;
        let total = now.duration_since(then).as_secs_f64() * 1000.0;
        let share = |(idle, before): (&u64, u64)| {
            Some(Share { busy: total - idle.checked_sub(before)? as f64, total })
        };
        idle.iter()
            .zip(before)
            .map(share)
            .collect::<Option<_>>()
            .ok_or(Unavailable::NoEarlierReading)
    }

    fn gauges(&mut self) -> Gauges {
        Gauges::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::percent_at;
    use crate::sysfs::TemporaryFiles;

    const OLD: &str = "drm/card1/power/rc6_residency_ms";

    #[test]
    fn every_layout_gives_its_busiest_gt() {
        for files in [
            &["tile0/gt0/gtidle/idle_residency_ms", "tile1/gt2/gtidle/idle_residency_ms"][..],
            &["drm/card1/gt/gt0/rc6_residency_ms", "drm/card1/gt/gt1/rc6_residency_ms"],
            &[OLD],
        ] {
            // Where there are GTs of their own, the old file is not read.
            let tree = TemporaryFiles::new(&[(OLD, "0\n"), ("drm/renderD128/dev", "226:128\n")]);
            let mut card = Intel::new(tree.root().into());
            files.iter().for_each(|file| tree.write(file, "5000\n"));
            assert_eq!(percent_at(&mut card, 0), Err(Unavailable::NoEarlierReading));
            tree.write(files[0], "5900\n");
            tree.write(files[files.len() - 1], "5250\n");
            assert_eq!(percent_at(&mut card, 1000), Ok(75.0), "{files:?}");
        }
    }

    #[test]
    fn a_counter_that_goes_backwards_or_fails_restarts_the_interval() {
        let tree = TemporaryFiles::new(&[]);
        let mut card = Intel::new(tree.root().into());
        for (second, (text, expected)) in (0..).zip([
            ("9000", Err(Unavailable::NoEarlierReading)),
            ("100", Err(Unavailable::NoEarlierReading)),
            ("600", Ok(50.0)),
            ("", Err(sysfs::MALFORMED)),
            ("1.5 ms", Err(sysfs::MALFORMED)),
            ("700", Err(Unavailable::NoEarlierReading)),
            // The card's clock and the host's need not agree to the millisecond.
            ("1702", Ok(0.0)),
        ]) {
            tree.write(OLD, text);
            assert_eq!(percent_at(&mut card, second * 1000), expected, "{text:?}");
        }
    }

    #[test]
    fn a_card_without_a_working_idle_counter_says_so() {
        for files in [
            &[("tile0/gt0/freq0/act_freq", "0")][..],
            &[(OLD, "0\n"), ("drm/card1/power/rc6_enable", "0\n")],
        ] {
            let tree = TemporaryFiles::new(files);
            assert!(matches!(
                percent_at(&mut Intel::new(tree.root().into()), 0),
                Err(Unavailable::NoCounter { .. })
            ));
            assert_eq!(
                percent_at(&mut Intel::new(tree.root().join("gone")), 0),
                Err(Unavailable::NoCard)
            );
        }
    }
}
