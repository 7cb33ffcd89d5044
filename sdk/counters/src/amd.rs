//! AMD cards on Linux, through the files that amdgpu keeps in the card's PCI folder.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use crate::source::{EngineShares, PERCENTAGE_REFRESH, Percentage, Source};
use crate::{Gauges, Unavailable, sysfs};

pub(crate) const COUNTER: &str = "amdgpu sysfs";

pub(crate) struct Amd {
    folder: PathBuf,
    busy: Percentage,
}

impl Amd {
    pub(crate) fn new(folder: PathBuf) -> Self {
        Self { folder, busy: Percentage::default() }
    }
}

impl Source for Amd {
    fn step(&mut self, now: Instant) -> EngineShares {
        let percent =
            sysfs::number::<u32>(&self.folder.join("gpu_busy_percent")).map_err(|why| match why {
                sysfs::MISSING if !self.folder.exists() => Unavailable::NoCard,
                sysfs::MISSING => {
                    Unavailable::NoCounter { reason: "the card's driver has no gpu_busy_percent" }
                }
                other => other,
            });
        self.busy.step(now, percent.map(f64::from))
    }

    fn gauges(&mut self) -> Gauges {
        let monitors = sysfs::numbered(&self.folder.join("hwmon"), "hwmon");
        let sensor = |file| {
            monitors.iter().find_map(|monitor| sysfs::number::<i64>(&monitor.join(file)).ok())
        };
        // A card has the averaged figure, the instant one or both.
        let microwatts = sensor("power1_average").or_else(|| sensor("power1_input"));
        Gauges {
            memory_used: sysfs::number(&self.folder.join("mem_info_vram_used")).ok(),
            memory_total: sysfs::number(&self.folder.join("mem_info_vram_total")).ok(),
            power_watts: microwatts.map(|microwatts| (microwatts as f64 / 1e6) as f32),
            // The edge sensor, or the junction's on cards that have none.
            temperature: sensor("temp1_input")
                .or_else(|| sensor("temp2_input"))
                .map(|milli| milli as f32 / 1000.0),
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
    use crate::sysfs::TemporaryFiles;

    #[test]
    fn figures_come_in_percent_bytes_watts_and_degrees() {
        let tree = TemporaryFiles::new(&[
            ("gpu_busy_percent", "37\n"),
            ("mem_info_vram_used", "1073741824\n"),
            ("mem_info_vram_total", "17163091968\n"),
            ("hwmon/hwmon4/power1_average", "212500000\n"),
            ("hwmon/hwmon4/power1_input", "1000000\n"),
            ("hwmon/hwmon4/temp1_input", "61500\n"),
            ("hwmon/hwmon4/temp2_input", "80000\n"),
        ]);
        let mut card = Amd::new(tree.root().into());
        assert_eq!(percent_at(&mut card, 0), Err(Unavailable::NoEarlierReading));
        assert_eq!(percent_at(&mut card, 200), Ok(37.0));
        let expected = Gauges {
            memory_used: Some(1 << 30),
            memory_total: Some(17163091968),
            power_watts: Some(212.5),
            temperature: Some(61.5),
        };
        assert_eq!(card.gauges(), expected);
    }

    #[test]
    fn a_bad_gauge_is_absent_and_spares_the_others() {
        let tree = TemporaryFiles::new(&[
            ("mem_info_vram_used", ""),
            ("mem_info_vram_total", "N/A\n"),
            ("hwmon/hwmon0/power1_input", "9000000\n"),
            ("hwmon/hwmon0/temp2_input", "-5000\n"),
        ]);
        let expected =
            Gauges { power_watts: Some(9.0), temperature: Some(-5.0), ..Gauges::default() };
        assert_eq!(Amd::new(tree.root().into()).gauges(), expected);
    }

    #[test]
    fn a_missing_empty_or_malformed_counter_is_unavailable_until_it_recovers() {
        let tree = TemporaryFiles::new(&[]);
        assert_eq!(
            percent_at(&mut Amd::new(tree.root().join("gone")), 0),
            Err(Unavailable::NoCard)
        );
        let mut card = Amd::new(tree.root().into());
        assert!(matches!(percent_at(&mut card, 0), Err(Unavailable::NoCounter { .. })));
        for bad in
            [&b""[..], b"\n", b"busy\n", b"-1\n", b"12 34\n", b"101\n", b"65535\n", b"\xff\xfe"]
        {
            tree.write("gpu_busy_percent", bad);
            assert!(
                matches!(percent_at(&mut card, 100), Err(Unavailable::QueryFailed { .. })),
                "{bad:?}"
            );
        }
        tree.write("gpu_busy_percent", "0\n");
        assert_eq!(percent_at(&mut card, 200), Ok(0.0));
    }
}
