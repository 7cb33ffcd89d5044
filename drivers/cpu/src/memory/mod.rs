//! The device's memory, which is the host's.

#[cfg(target_os = "linux")]
mod huge;
#[cfg(target_os = "linux")]
mod linux;
#[cfg(not(target_os = "linux"))]
mod portable;

use std::alloc::{Layout, alloc, dealloc};
use std::ptr::{NonNull, with_exposed_provenance_mut};
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;

use millstream_driver::{ALIGNMENT, Address};

#[cfg(target_os = "linux")]
pub(crate) use self::linux::room;
#[cfg(not(target_os = "linux"))]
pub(crate) use self::portable::room;

/// What is left free for the rest of the process, at most. A small machine keeps less.
const HEADROOM: u64 = 128 << 20;

/// The least memory that is worth a thread of its own to touch.
const TOUCH_SHARE: usize = 32 << 20;

/// No system has smaller pages.
const PAGE: usize = 4 << 10;

/// The bytes that are granted and not yet touched, which the system doesn't count as used.
static ARRIVING: AtomicU64 = AtomicU64::new(0);

/// The memory that this process may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Room {
    pub(crate) total: u64,
    pub(crate) free: u64,
}

impl Room {
    fn fits(self, bytes: u64) -> bool {
        bytes <= self.free.saturating_sub(HEADROOM.min(self.total / 32))
    }
}

/// Takes memory that the system really has, touching it with up to `threads` threads.
pub(crate) fn obtain(bytes: u64, threads: usize) -> Option<Address> {
    let size = usize::try_from(bytes).ok().filter(|_| bytes < 1 << 56)?;
    let others = ARRIVING.fetch_add(bytes, Ordering::SeqCst);
    let start = room().fits(bytes.saturating_add(others)).then(|| reserve(size)).flatten();
    let address = start.map(|start| start.as_ptr().expose_provenance());
    if let Some(address) = address {
        // SAFETY: the memory was just reserved.
        unsafe { touch(address, size, threads) };
    }
    ARRIVING.fetch_sub(bytes, Ordering::SeqCst);
    address.map(|address| address as Address)
}

/// Gives memory back.
///
/// # Safety
///
/// [`obtain`] gave `address` for `bytes`, and nothing uses it again.
pub(crate) unsafe fn release(address: Address, bytes: u64) {
    let (start, size) = (with_exposed_provenance_mut(address as usize), bytes as usize);
    #[cfg(target_os = "linux")]
    if size >= huge::PAGE {
        // SAFETY: `reserve` mapped it, since it has this size.
        return unsafe { huge::unmap(start, size) };
    }
    // SAFETY: `reserve` allocated it with this layout.
    unsafe { dealloc(start, Layout::from_size_align_unchecked(size, ALIGNMENT as usize)) }
}

fn reserve(size: usize) -> Option<NonNull<u8>> {
    #[cfg(target_os = "linux")]
    if size >= huge::PAGE {
        return huge::map(size);
    }
    let layout = Layout::from_size_align(size, ALIGNMENT as usize).ok().filter(|_| size > 0)?;
    // SAFETY: the size is not 0.
    NonNull::new(unsafe { alloc(layout) })
}

/// Makes the system back every page.
///
/// # Safety
///
/// The range is writable, and nothing else uses it.
unsafe fn touch(address: usize, size: usize, threads: usize) {
    let share = size.div_ceil(threads).max(TOUCH_SHARE);
    let touch_share = move |first: usize| {
        let end = size.min(first + share);
        for offset in (first..end).step_by(PAGE).chain([end - 1]) {
            // SAFETY: the byte is in the range, and in this share alone.
            unsafe { with_exposed_provenance_mut::<u8>(address + offset).write_volatile(0) };
        }
    };
    thread::scope(|scope| {
        for first in (0..size).step_by(share).skip(1) {
            if thread::Builder::new().spawn_scoped(scope, move || touch_share(first)).is_err() {
                touch_share(first);
            }
        }
        touch_share(0);
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_of_every_size_is_aligned_and_whole() {
        for bytes in [256, (2 << 20) - 256, 2 << 20, (5 << 20) + 256, (70 << 20) + 512] {
            let address = obtain(bytes, 2).unwrap();
            assert_eq!(address % ALIGNMENT, 0);
            let start = with_exposed_provenance_mut::<u8>(address as usize);
            // SAFETY: the memory was just obtained, and is released once.
            unsafe {
                start.write_bytes(7, bytes as usize);
                assert_eq!(start.add(bytes as usize - 1).read(), 7);
                release(address, bytes);
            }
        }
    }

    #[test]
    fn memory_that_the_system_would_only_promise_is_refused() {
        assert_eq!(obtain(room().total.next_multiple_of(ALIGNMENT), 1), None);
        assert_eq!(obtain(u64::MAX - 255, 1), None);
    }
}
