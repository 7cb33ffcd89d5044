//! The CPU on Linux: how much of what this process may use is being used, by anyone.
//!
//! That is the cores in its affinity mask, according to `/proc/stat`. When a cgroup's quota allows less than those
//! cores, it is that group's share of its quota.

mod cgroup;
#[cfg(test)]
mod tests;

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::Instant;

use self::cgroup::Cgroups;
use crate::source::{EngineShares, Share, Source};
use crate::sysfs::{self, MALFORMED};
use crate::{Card, CardId, Gauges, Unavailable};

/// `/proc/stat` counts hundredths of a second.
const TICKS_A_SECOND: f64 = 100.0;

pub(crate) fn card(root: &Path) -> Card {
    let info = sysfs::text(&root.join("proc/cpuinfo")).unwrap_or_default();
    let model = info
        .lines()
        .filter_map(|line| line.split_once(':'))
        .find(|(key, _)| key.trim() == "model name");
    Card {
        id: CardId::Cpu,
        name: model.map_or("CPU", |(_, name)| name.trim()).into(),
        counter: Some("procfs"),
    }
}

pub(crate) struct Cpu {
    root: PathBuf,
    cgroups: Cgroups,
    last: Option<(Instant, Account)>,
}

/// Time used so far, and what it is measured against.
enum Account {
    Cores { cores: Vec<u32>, busy_ticks: u64, idle_ticks: u64 },
    Quota(cgroup::Quota),
}

impl Cpu {
    pub(crate) fn new(root: &Path) -> Self {
        Self { root: root.into(), cgroups: Cgroups::find(root), last: None }
    }

    fn account(&self) -> Result<Account, Unavailable> {
        let allowed = self.affinity();
        let (mut cores, mut busy_ticks, mut idle_ticks) = (Vec::new(), 0u64, 0u64);
        for line in sysfs::text(&self.root.join("proc/stat"))?.lines() {
            let mut words = line.split_whitespace();
            let Some(core) = words.next().and_then(|name| name.strip_prefix("cpu")?.parse().ok())
            else {
                continue;
            };
            if allowed
                .as_ref()
                .is_some_and(|ranges| !ranges.iter().any(|range| range.contains(&core)))
            {
                continue;
            }
            // user, nice, system, idle, iowait, irq, softirq, steal. The guest columns repeat user and nice.
            let ticks: Vec<u64> =
                words.take(8).map(str::parse).collect::<Result<_, _>>().map_err(|_| MALFORMED)?;
            if ticks.len() < 4 {
                return Err(MALFORMED);
            }
            for (column, ticks) in ticks.into_iter().enumerate() {
                let sum = if matches!(column, 3 | 4) { &mut idle_ticks } else { &mut busy_ticks };
                *sum = sum.saturating_add(ticks);
            }
            cores.push(core);
        }
        match self.cgroups.quota() {
            Some(quota) if quota.cores < cores.len() as f64 => Ok(Account::Quota(quota)),
            _ if cores.is_empty() => Err(MALFORMED),
            // Some sandboxes list the cores and account for nothing.
            _ if busy_ticks == 0 && idle_ticks == 0 => Err(Unavailable::NoCounter {
                reason: "this kernel or sandbox keeps no times in /proc/stat",
            }),
            _ => Ok(Account::Cores { cores, busy_ticks, idle_ticks }),
        }
    }

    /// The process's mask, not that of the sampling thread, which inherits its first subscriber's.
    fn affinity(&self) -> Option<Vec<RangeInclusive<u32>>> {
        let status = sysfs::text(&self.root.join("proc/self/status")).ok()?;
        let range = |text: &str| {
            let (first, last) = text.split_once('-').unwrap_or((text, text));
            Some(first.parse().ok()?..=last.parse().ok()?)
        };
        sysfs::field(&status, "Cpus_allowed_list:")?.split(',').map(range).collect()
    }
}

impl Account {
    /// Core-seconds used since `earlier`; `None` if the two are not accounts of the same thing.
    fn since(&self, earlier: &Self, seconds: f64) -> Option<Share> {
        match (self, earlier) {
            (
                Self::Cores { cores, busy_ticks, idle_ticks },
                Self::Cores { cores: cores_then, busy_ticks: busy_then, idle_ticks: idle_then },
            ) if cores == cores_then => {
                let busy = busy_ticks.checked_sub(*busy_then)? as f64;
                // iowait may step back a little, which a later step makes good.
                let idle = *idle_ticks as f64 - *idle_then as f64;
                Some(Share { busy: busy / TICKS_A_SECOND, total: (busy + idle) / TICKS_A_SECOND })
            }
            (Self::Quota(now), Self::Quota(then)) if now.group == then.group => Some(Share {
                busy: now.used.checked_sub(then.used)?.as_secs_f64(),
                total: seconds * now.cores,
            }),
            _ => None,
        }
    }
}

impl Source for Cpu {
    fn step(&mut self, now: Instant) -> EngineShares {
        let last = self.last.take();
        let (_, account) = self.last.insert((now, self.account()?));
        let share = last.and_then(|(then, earlier)| {
            account.since(&earlier, now.duration_since(then).as_secs_f64())
        });
        share.map(|share| vec![share]).ok_or(Unavailable::NoEarlierReading)
    }

    fn gauges(&mut self) -> Gauges {
        let info = sysfs::text(&self.root.join("proc/meminfo")).unwrap_or_default();
        let bytes = |key| sysfs::field(&info, key)?.parse::<u64>().ok()?.checked_mul(1024);
        let total = bytes("MemTotal:");
        let (memory_used, memory_total) = match self.cgroups.memory() {
            Some(group) if total.is_some_and(|total| group.limit < total) => {
                (group.used, Some(group.limit))
            }
            _ => (
                total.zip(bytes("MemAvailable:")).map(|(total, free)| total.saturating_sub(free)),
                total,
            ),
        };
        Gauges { memory_used, memory_total, ..Gauges::default() }
    }
}
