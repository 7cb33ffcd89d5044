//! Counts heap memory, but only on request, so that no timing pays for it.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicBool, AtomicIsize, Ordering::Relaxed};

static COUNTING: AtomicBool = AtomicBool::new(false);
static BYTES: AtomicIsize = AtomicIsize::new(0);

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn count(change: isize) {
    if COUNTING.load(Relaxed) {
        BYTES.fetch_add(change, Relaxed);
    }
}

// SAFETY: every call is passed on to the system's allocator unchanged.
#[allow(clippy::undocumented_unsafe_blocks, reason = "each has its caller's promises")]
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as isize);
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as isize);
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        count(size as isize - layout.size() as isize);
        unsafe { System.realloc(pointer, layout, size) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        count(-(layout.size() as isize));
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// Counts what all threads allocate and don't free, for as long as it lives.
#[derive(Debug)]
pub(crate) struct HeapGrowth(());

impl HeapGrowth {
    pub(crate) fn start() -> Self {
        BYTES.store(0, Relaxed);
        COUNTING.store(true, Relaxed);
        Self(())
    }

    pub(crate) fn bytes(self) -> f64 {
        BYTES.load(Relaxed) as f64
    }
}

impl Drop for HeapGrowth {
    fn drop(&mut self) {
        COUNTING.store(false, Relaxed);
    }
}
