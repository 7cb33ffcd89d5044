//! Mappings that Linux can back with transparent huge pages.

use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicUsize, Ordering};

pub(super) const PAGE: usize = 2 << 20;

/// Each mapping starts this much further into its first page than the one before, in a cycle.
/// Otherwise the `i`th elements of all large buffers would compete for one cache set.
const STAGGER: usize = 4096 + 256;
const STAGGERS: usize = 16;

/// The largest of the ordinary page sizes.
const GRAIN: usize = 64 << 10;

pub(super) fn map(size: usize) -> Option<NonNull<u8>> {
    static MAPPINGS: AtomicUsize = AtomicUsize::new(0);
    let offset = MAPPINGS.fetch_add(1, Ordering::Relaxed) % STAGGERS * STAGGER;
    let kept = (offset + size).next_multiple_of(GRAIN);
    let access = libc::PROT_READ | libc::PROT_WRITE;
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: this makes a new mapping with a page to spare, and changes only parts of it.
    unsafe {
        let base = libc::mmap(ptr::null_mut(), kept + PAGE, access, flags, -1, 0);
        if base == libc::MAP_FAILED {
            return None;
        }
        let before = base.addr().next_multiple_of(PAGE) - base.addr();
        let start = base.byte_add(before);
        if before > 0 {
            libc::munmap(base, before);
        }
        libc::munmap(start.byte_add(kept), PAGE - before);
        // Where huge pages are off this fails, and the memory is merely slower.
        libc::madvise(start, kept, libc::MADV_HUGEPAGE);
        NonNull::new(start.byte_add(offset).cast())
    }
}

/// # Safety
///
/// [`map`] gave `start` for `size`, and nothing uses it again.
pub(super) unsafe fn unmap(start: *mut u8, size: usize) {
    let offset = start.addr() % PAGE;
    // SAFETY: this is exactly what `map` kept.
    unsafe { libc::munmap(start.sub(offset).cast(), (offset + size).next_multiple_of(GRAIN)) };
}
