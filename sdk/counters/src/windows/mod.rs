//! Any vendor's card on Windows, through the performance counters that Task Manager shows.
//!
//! This file makes sense of the counters and is tested on every system; `system` fetches them.

#[cfg(windows)]
pub(crate) mod system;

use std::collections::BTreeMap;
use std::time::Instant;

use crate::source::{EngineShares, Percentage, Source};
use crate::{Card, CardId, Gauges, Unavailable};

const NVIDIA: u32 = 0x10de;

/// A wildcard counter's instances: each one's name and value.
pub(crate) type Instances = Vec<(String, f64)>;

/// A PDH query.
pub(crate) trait Counters {
    /// Collects, and returns `\GPU Engine(*)\Utilization Percentage` since the previous collection.
    fn engines(&mut self) -> Result<Instances, Unavailable>;

    /// `\GPU Adapter Memory(*)\Dedicated Usage` as of the last collection.
    fn memory(&mut self) -> Result<Instances, Unavailable>;
}

/// What DXGI says of an adapter.
pub(crate) struct Adapter {
    pub(crate) luid: u64,
    pub(crate) name: String,
    pub(crate) vendor: u32,
    pub(crate) dedicated_bytes: u64,
    pub(crate) is_software: bool,
}

/// The hardware adapters, less NVIDIA's when NVML, which tells more, has listed those.
pub(crate) fn cards(adapters: Vec<Adapter>, nvml_answers: bool) -> Vec<Card> {
    let listed =
        |adapter: &Adapter| !(adapter.is_software || nvml_answers && adapter.vendor == NVIDIA);
    let card = |adapter: Adapter| Card {
        id: CardId::Adapter(adapter.luid),
        name: adapter.name,
        counter: Some("PDH"),
    };
    adapters.into_iter().filter(listed).map(card).collect()
}

pub(crate) struct Engines<C> {
    adapter: Adapter,
    counters: C,
    busy: Percentage,
}

impl<C: Counters> Engines<C> {
    pub(crate) fn new(adapter: Adapter, counters: C) -> Self {
        Self { adapter, counters, busy: Percentage::default() }
    }

    fn percent(&mut self) -> Result<f64, Unavailable> {
        let instances = self.counters.engines()?;
        let mut engines = BTreeMap::<_, f64>::new();
        for (name, percent) in &instances {
            if let Some(engine) = engine(name, self.adapter.luid) {
                *engines.entry(engine).or_default() += percent;
            }
        }
        // Processes are timed separately, so an engine's sum can pass 100.
        let busiest = engines.into_values().reduce(f64::max).map(|percent| percent.min(100.0));
        busiest
            .ok_or(Unavailable::NoCounter { reason: "Windows reports no engine for this adapter" })
    }
}

impl<C: Counters> Source for Engines<C> {
    fn step(&mut self, now: Instant) -> EngineShares {
        let percent = self.percent();
        self.busy.step(now, percent)
    }

    fn gauges(&mut self) -> Gauges {
        let instances = self.counters.memory().unwrap_or_default();
        let own =
            instances.iter().filter(|(name, _)| after_luid(name, self.adapter.luid).is_some());
        Gauges {
            memory_used: own.map(|(_, bytes)| *bytes as u64).reduce(u64::saturating_add),
            memory_total: Some(self.adapter.dedicated_bytes).filter(|&bytes| bytes > 0),
            ..Gauges::default()
        }
    }
}

/// The words that follow `luid_HIGH_LOW` in an instance's name, if that is the given LUID.
fn after_luid(name: &str, luid: u64) -> Option<impl Iterator<Item = &str>> {
    let mut words = name.split_once("luid_")?.1.split('_');
    let mut half =
        || u32::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok().map(u64::from);
    ((half()? << 32 | half()?) == luid).then_some(words)
}

/// The physical adapter and the engine in `pid_8_luid_0x00000000_0x0000C4B6_phys_0_eng_3_engtype_Copy`.
fn engine(name: &str, luid: u64) -> Option<(u32, u32)> {
    let mut words = after_luid(name, luid)?;
    let mut number = |key| (words.next()? == key).then(|| words.next()?.parse().ok())?;
    Some((number("phys")?, number("eng")?))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::percent_at;

    struct Fixed(Result<Vec<(&'static str, f64)>, Unavailable>);

    impl Counters for Fixed {
        fn engines(&mut self) -> Result<Instances, Unavailable> {
            Ok(self.0.clone()?.into_iter().map(|(name, value)| (name.into(), value)).collect())
        }

        fn memory(&mut self) -> Result<Instances, Unavailable> {
            Ok(vec![
                ("luid_0x00000001_0x0000C4B6_phys_0".into(), 4096.0),
                ("luid_0x0_0xC4B6_phys_0".into(), 1.0),
            ])
        }
    }

    fn adapter(vendor: u32, is_software: bool) -> Adapter {
        Adapter {
            luid: 0x1_0000_c4b6,
            name: format!("{vendor:x}"),
            vendor,
            dedicated_bytes: 8192,
            is_software,
        }
    }

    fn busy(instances: Result<Vec<(&'static str, f64)>, Unavailable>) -> Result<f32, Unavailable> {
        let mut card = Engines::new(adapter(0x1002, false), Fixed(instances));
        assert!(percent_at(&mut card, 0).is_err());
        percent_at(&mut card, 1000)
    }

    #[test]
    fn processes_add_up_on_each_engine_and_the_adapters_busiest_is_its_figure() {
        let instances = vec![
            ("pid_4_luid_0x00000001_0x0000C4B6_phys_0_eng_0_engtype_3D", 30.0),
            ("pid_9_luid_0x00000001_0x0000c4b6_phys_0_eng_0_engtype_3d", 25.0),
            ("pid_9_luid_0x00000001_0x0000C4B6_phys_0_eng_3_engtype_Copy", 40.0),
            ("pid_9_luid_0x00000001_0x0000C4B6_phys_0_eng_4_engtype_Copy", 40.0),
            ("pid_9_luid_0x00000001_0x0000C4B6_phys_1_eng_0_engtype_3D", 10.0),
            ("pid_9_luid_0x00000000_0x0000C4B6_phys_0_eng_0_engtype_3D", 99.0),
            ("pid_9_luid_0x00000001_0x0000C4B6_phys_0_eng_", 99.0),
            ("_Total", 99.0),
        ];
        assert_eq!(busy(Ok(instances)), Ok(55.0));
    }

    #[test]
    fn an_engine_is_never_more_than_fully_busy() {
        assert_eq!(
            busy(Ok(vec![("pid_4_luid_0x1_0xC4B6_phys_0_eng_2_engtype_Compute_0", 51.0); 2])),
            Ok(100.0)
        );
    }

    #[test]
    fn an_adapter_with_no_engines_or_a_failed_query_is_not_zero() {
        assert!(matches!(busy(Ok(vec![])), Err(Unavailable::NoCounter { .. })));
        assert_eq!(busy(Err(Unavailable::NoEarlierReading)), Err(Unavailable::NoEarlierReading));
    }

    #[test]
    fn memory_is_the_adapters_own() {
        let gauges = Engines::new(adapter(0x1002, false), Fixed(Ok(vec![]))).gauges();
        assert_eq!((gauges.memory_used, gauges.memory_total), (Some(4096), Some(8192)));
    }

    #[test]
    fn software_adapters_and_cards_that_nvml_lists_are_left_out() {
        let names = |nvml_answers| {
            let adapters =
                vec![adapter(NVIDIA, false), adapter(0x8086, false), adapter(0x1414, true)];
            cards(adapters, nvml_answers).into_iter().map(|card| card.name).collect::<Vec<_>>()
        };
        assert_eq!(names(false), ["10de", "8086"]);
        assert_eq!(names(true), ["8086"]);
    }
}
