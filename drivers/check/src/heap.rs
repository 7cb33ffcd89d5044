//! The device's memory, which is the host's.

use std::alloc::{Layout, alloc_zeroed, dealloc};
use std::collections::BTreeMap;
use std::ptr::with_exposed_provenance_mut;

use millstream_driver::{ALIGNMENT, Address};

/// The bytes of memory that the device claims to have.
pub(crate) const CAPACITY: u64 = 8 << 30;

/// New memory starts with this many bytes of junk, so that code which counts on zeros shows itself.
const JUNK_BYTES: usize = 1 << 20;

/// Which memory is allocated.
#[derive(Debug, Default)]
pub(crate) struct Heap {
    sizes: BTreeMap<Address, u64>,
    used: u64,
}

impl Heap {
    /// Notes an allocation, unless the device has no room for it.
    pub(crate) fn insert(&mut self, address: Address, bytes: u64) -> bool {
        let fits = bytes <= CAPACITY - self.used;
        if fits {
            self.used += bytes;
            self.sizes.insert(address, bytes);
        }
        fits
    }

    pub(crate) fn remove(&mut self, address: Address) {
        self.used -= self.sizes.remove(&address).unwrap_or(0);
    }

    /// Whether the range is empty or lies in one allocation.
    pub(crate) fn holds(&self, address: Address, bytes: u64) -> bool {
        let below = self.sizes.range(..=address).next_back();
        bytes == 0
            || below.is_some_and(|(start, size)| bytes.saturating_add(address - start) <= *size)
    }
}

/// The byte at an address that [`obtain`] gave, or at an offset from one.
pub(crate) fn pointer(address: Address) -> *mut u8 {
    with_exposed_provenance_mut(address as usize)
}

/// The system zeroes memory lazily only at small alignments, so an allocation is aligned within a
/// larger one, and the byte before it holds the distance less 1.
fn layout(bytes: u64) -> Option<Layout> {
    Layout::array::<u8>(usize::try_from(bytes.checked_add(ALIGNMENT)?).ok()?).ok()
}

/// Takes initialised memory from the host.
pub(crate) fn obtain(bytes: u64) -> Option<Address> {
    let layout = layout(bytes).filter(|_| bytes <= CAPACITY)?;
    // SAFETY: the layout is at least `ALIGNMENT` bytes.
    let base = unsafe { alloc_zeroed(layout) };
    if base.is_null() {
        return None;
    }
    let distance = ALIGNMENT as usize - base.addr() % ALIGNMENT as usize;
    // SAFETY: the distance is from 1 to `ALIGNMENT`, so `bytes` follow `start` and one precedes it.
    unsafe {
        let start = base.add(distance);
        start.sub(1).write((distance - 1) as u8);
        start.write_bytes(0xcd, JUNK_BYTES.min(bytes as usize));
        Some(start.expose_provenance() as Address)
    }
}

/// Gives memory back to the host.
///
/// # Safety
///
/// [`obtain`] gave `address` for `bytes`, and nothing uses it again.
pub(crate) unsafe fn release(address: Address, bytes: u64) {
    let (start, Some(layout)) = (pointer(address), layout(bytes)) else { return };
    // SAFETY: `obtain` left the distance to the start of its allocation, which has this layout.
    unsafe { dealloc(start.sub(usize::from(start.sub(1).read()) + 1), layout) }
}
