//! How much memory there is on Linux: the least that the machine and each control group allow.

use std::fs::read_to_string;
use std::path::Path;

use super::Room;

/// The names that one version of control groups uses.
struct Names {
    mount: &'static str,
    limit: &'static str,
    usage: &'static str,
    /// The entries of `memory.stat` that count cached files, which the system can drop.
    cached: [&'static str; 2],
}

const V1: Names = Names {
    mount: "sys/fs/cgroup/memory",
    limit: "memory.limit_in_bytes",
    usage: "memory.usage_in_bytes",
    cached: ["total_inactive_file", "total_active_file"],
};

const V2: Names = Names {
    mount: "sys/fs/cgroup",
    limit: "memory.max",
    usage: "memory.current",
    cached: ["inactive_file", "active_file"],
};

/// What can't be read sets no limit.
pub(crate) fn room() -> Room {
    room_under(Path::new("/"))
}

fn room_under(root: &Path) -> Room {
    let machine = read_to_string(root.join("proc/meminfo")).unwrap_or_default();
    let bytes = |key| entry(&machine, key).map_or(u64::MAX, |kib| kib.saturating_mul(1024));
    let mut room = Room { total: bytes("MemTotal:"), free: bytes("MemAvailable:") };
    let machine_total = room.total;
    for line in read_to_string(root.join("proc/self/cgroup")).unwrap_or_default().lines() {
        let (names, path) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", path] => (&V2, path),
            [_, controllers, path] if controllers.split(',').any(|c| c == "memory") => (&V1, path),
            _ => continue,
        };
        // In a container the group's own folder may be mounted in place of an ancestor's.
        for group in Path::new(path.trim_start_matches('/')).ancestors() {
            let folder = root.join(names.mount).join(group);
            if let Some(Room { total, free }) = group_room(&folder, names, machine_total) {
                room = Room { total: room.total.min(total), free: room.free.min(free) };
            }
        }
    }
    room
}

/// The room in a group, if its limit is below the machine's.
fn group_room(folder: &Path, names: &Names, machine_total: u64) -> Option<Room> {
    let number = |name| read_to_string(folder.join(name)).ok()?.trim().parse::<u64>().ok();
    let total = number(names.limit).filter(|&limit| limit < machine_total)?;
    let stat = read_to_string(folder.join("memory.stat")).unwrap_or_default();
    let cached = names.cached.iter().filter_map(|key| entry(&stat, key)).sum();
    Some(Room { total, free: total.saturating_sub(number(names.usage)?.saturating_sub(cached)) })
}

/// The number after `key`, in a text with a key and a number on each line.
fn entry(text: &str, key: &str) -> Option<u64> {
    text.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        (words.next()? == key).then(|| words.next()?.parse().ok())?
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn room_with(files: &[(&str, &str)]) -> Room {
        let root = tempfile::tempdir().unwrap();
        let machine = ("proc/meminfo", "MemTotal:  100 kB\nMemFree: 1 kB\nMemAvailable:  50 kB\n");
        for (name, text) in files.iter().chain([&machine]) {
            let path = root.path().join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        room_under(root.path())
    }

    #[test]
    fn the_machine_is_the_limit_where_no_group_sets_one() {
        assert_eq!(room_with(&[]), Room { total: 102_400, free: 51_200 });
    }

    #[test]
    fn an_ancestor_group_limits_its_children_and_cached_files_count_as_free() {
        let room = room_with(&[
            ("proc/self/cgroup", "0::/pod/app\n"),
            ("sys/fs/cgroup/pod/app/memory.max", "max\n"),
            ("sys/fs/cgroup/pod/memory.max", "9000\n"),
            ("sys/fs/cgroup/pod/memory.current", "8000\n"),
            ("sys/fs/cgroup/pod/memory.stat", "anon 5\nactive_file 200\ninactive_file 300\n"),
        ]);
        assert_eq!(room, Room { total: 9000, free: 1500 });
    }

    #[test]
    fn a_version_one_group_that_is_mounted_as_the_root_is_found() {
        let room = room_with(&[
            ("proc/self/cgroup", "5:cpu:/\n4:memory:/docker/abc\n"),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "4000\n"),
            ("sys/fs/cgroup/memory/memory.usage_in_bytes", "1000\n"),
        ]);
        assert_eq!(room, Room { total: 4000, free: 3000 });
    }
}
