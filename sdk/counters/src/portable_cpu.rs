//! The CPU on systems other than Linux: all of the machine's cores and memory.

use std::time::Instant;

use sysinfo::{CpuRefreshKind, RefreshKind, System};

use crate::source::{EngineShares, Percentage, Source};
use crate::{Card, CardId, Gauges, Unavailable};

pub(crate) fn card() -> Card {
    let system =
        System::new_with_specifics(RefreshKind::nothing().with_cpu(CpuRefreshKind::nothing()));
    let name = system.cpus().first().map_or("CPU", |cpu| cpu.brand().trim()).into();
    Card { id: CardId::Cpu, name, counter: Some("system CPU times") }
}

#[derive(Default)]
pub(crate) struct Cpu {
    system: System,
    busy: Percentage,
}

impl Source for Cpu {
    fn step(&mut self, now: Instant) -> EngineShares {
        self.system.refresh_cpu_usage();
        if self.system.cpus().is_empty() {
            return Err(Unavailable::NoCounter {
                reason: "this system's CPU times cannot be read",
            });
        }
        self.busy.step(now, Ok(f64::from(self.system.global_cpu_usage()).clamp(0.0, 100.0)))
    }

    fn gauges(&mut self) -> Gauges {
        self.system.refresh_memory();
        let memory_total = Some(self.system.total_memory()).filter(|&bytes| bytes > 0);
        Gauges {
            memory_used: memory_total.map(|_| self.system.used_memory()),
            memory_total,
            ..Gauges::default()
        }
    }
}
