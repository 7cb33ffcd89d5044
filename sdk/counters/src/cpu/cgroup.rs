//! The limits that this process's control groups set, in either version of the interface.

use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::sysfs::{field, number, text};

/// The tightest CPU quota, and the time that its group has used.
pub(super) struct Quota {
    pub(super) group: PathBuf,
    pub(super) cores: f64,
    pub(super) used: Duration,
}

/// The tightest memory limit, and its group's use less the file cache that the kernel would drop first.
pub(super) struct Memory {
    pub(super) limit: u64,
    pub(super) used: Option<u64>,
}

/// Each list holds the process's own group and then its ancestors, since a limit on any of them applies.
pub(super) struct Cgroups {
    unified: Vec<PathBuf>,
    cpu: Vec<PathBuf>,
    cpuacct: Vec<PathBuf>,
    memory: Vec<PathBuf>,
}

impl Cgroups {
    pub(super) fn find(root: &Path) -> Self {
        let memberships = text(&root.join("proc/self/cgroup")).unwrap_or_default();
        let mounts = text(&root.join("proc/self/mountinfo")).unwrap_or_default();
        let groups =
            |controller| groups(root, &memberships, &mounts, controller).unwrap_or_default();
        Self {
            unified: groups(""),
            cpu: groups("cpu"),
            cpuacct: groups("cpuacct"),
            memory: groups("memory"),
        }
    }

    pub(super) fn quota(&self) -> Option<Quota> {
        let unified = self.unified.iter().filter_map(|group| {
            let max = text(&group.join("cpu.max")).ok()?;
            let (quota, period) = max.trim().split_once(' ')?;
            let cores = cores(quota.parse().ok()?, period.parse().ok()?)?;
            let used = field(&text(&group.join("cpu.stat")).ok()?, "usage_usec")?.parse().ok()?;
            Some(Quota { group: group.clone(), cores, used: Duration::from_micros(used) })
        });
        // Usage is another controller's, and counts the same processes only if its groups mirror these.
        let mirrored = if self.cpu.len() == self.cpuacct.len() { &self.cpuacct[..] } else { &[] };
        let legacy = self.cpu.iter().zip(mirrored).filter_map(|(group, account)| {
            let quota = number(&group.join("cpu.cfs_quota_us")).ok()?;
            let cores = cores(quota, number(&group.join("cpu.cfs_period_us")).ok()?)?;
            let used = number(&account.join("cpuacct.usage")).ok()?;
            Some(Quota { group: group.clone(), cores, used: Duration::from_nanos(used) })
        });
        unified.chain(legacy).min_by(|a, b| a.cores.total_cmp(&b.cores))
    }

    pub(super) fn memory(&self) -> Option<Memory> {
        let unified = self
            .unified
            .iter()
            .map(|group| (group, "memory.max", "memory.current", "inactive_file"));
        let legacy = self.memory.iter();
        let legacy = legacy.map(|group| {
            (group, "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file")
        });
        let limited = unified.chain(legacy).filter_map(|(group, limit, usage, cache)| {
            let limit = number(&group.join(limit)).ok()?;
            let stat = text(&group.join("memory.stat")).unwrap_or_default();
            let cache = field(&stat, cache).and_then(|bytes| bytes.parse().ok()).unwrap_or(0);
            Some(Memory {
                limit,
                used: number::<u64>(&group.join(usage)).ok().map(|used| used.saturating_sub(cache)),
            })
        });
        limited.min_by_key(|memory| memory.limit)
    }
}

fn cores(quota: u64, period: u64) -> Option<f64> {
    (quota > 0 && period > 0).then(|| quota as f64 / period as f64)
}

/// The folders of a controller's groups. The unified hierarchy is the one with an empty list of controllers.
fn groups(root: &Path, memberships: &str, mounts: &str, controller: &str) -> Option<Vec<PathBuf>> {
    let lists = |names: &str| names.split(',').any(|name| name == controller);
    let group = memberships.lines().find_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        lists(controllers).then_some(Path::new(path))
    })?;
    mounts.lines().find_map(|line| {
        let (mount, filesystem) = line.split_once(" - ")?;
        let matches = match filesystem.split(' ').collect::<Vec<_>>()[..] {
            ["cgroup2", ..] => controller.is_empty(),
            ["cgroup", _, options] => lists(options),
            _ => false,
        };
        // A container's mount may show only a subtree of the hierarchy.
        let mut words = mount.split(' ').skip(3);
        let (subtree, mount_point) =
            (words.next()?, root.join(words.next()?.trim_start_matches('/')));
        let below = group.strip_prefix(subtree).ok().filter(|_| matches)?;
        Some(below.ancestors().map(|ancestor| mount_point.join(ancestor)).collect())
    })
}
