//! How much memory there is, on systems other than Linux.

use super::Room;

pub(crate) fn room() -> Room {
    let mut system = sysinfo::System::new();
    system.refresh_memory();
    match system.total_memory() {
        0 => Room { total: u64::MAX, free: u64::MAX },
        total => Room { total, free: system.available_memory() },
    }
}
