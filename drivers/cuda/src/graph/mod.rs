//! CUDA graphs, and how their replays report failed checks.
//!
//! A node's fault slot is fixed when the graph is built, but several replays may be queued at once.
//! So the graph has several *areas* of records. A replay that finds the slots' area in use, or the
//! slots claimed, is preceded by a small kernel that points them at a free one. A replay that
//! follows a reported one needs nothing.

mod build;

use millstream_driver::Result;
use millstream_ir::Fault;

use crate::device::Device;
use crate::faults::Faults;
use crate::library::types::{GraphExec, Stream};
use crate::lock::Lock;

pub(crate) struct NativeGraph {
    device: &'static Device,
    exec: GraphExec,
    pub(crate) nodes: usize,
    /// Tells this graph's timings from others'.
    pub(crate) identity: u64,
    /// The node that has each fault slot.
    launches: Vec<u32>,
    faults: Faults,
    areas: Lock<Areas>,
}

#[derive(Debug)]
struct Areas {
    /// A bit for each area that no replay has.
    free: u64,
    /// The area that the slots will point at, if none of them will be claimed.
    armed: Option<usize>,
    /// Whether a replay was turned away.
    awaited: bool,
}

/// One replay's hold on an area.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Turn {
    pub(crate) area: usize,
    arm: bool,
}

/// The replays that may be in flight at once: enough to keep the device fed, in little memory.
fn area_count(launches: usize) -> usize {
    (2048 / launches.max(1)).clamp(3, 32)
}

impl NativeGraph {
    /// Reserves an area for a replay, unless all are in use.
    pub(crate) fn take_turn(&self) -> Option<Turn> {
        let mut areas = self.areas.lock();
        if areas.free == 0 {
            areas.awaited = true;
            return None;
        }
        let ready = areas.armed.filter(|area| areas.free & 1 << area != 0);
        let area = ready.unwrap_or(areas.free.trailing_zeros() as usize);
        areas.free &= !(1 << area);
        areas.armed = Some(area);
        Some(Turn { area, arm: ready.is_none() })
    }

    /// Puts a replay on a stream. If this fails, the turn is over.
    ///
    /// # Safety
    ///
    /// The stream is ordered behind every earlier replay, and the nodes' memory stays valid.
    pub(crate) unsafe fn launch(&self, turn: Turn, stream: Stream) -> Result<()> {
        let count = self.launches.len();
        // SAFETY: the area has a record for each slot, and the caller vouches for the rest.
        let launch = || unsafe {
            if turn.arm && count > 0 {
                self.faults.arm(stream, 0, turn.area * count, count)?;
            }
            self.device.context.graph_launch(self.exec, stream)
        };
        launch().inspect_err(|_| self.release(turn.area, true))
    }

    /// Reports each node that failed in the replay that had `area`, and frees the area.
    ///
    /// # Safety
    ///
    /// That replay is over.
    pub(crate) unsafe fn end_turn(&self, area: usize, mut report: impl FnMut(u32, Fault)) {
        let mut claimed = false;
        for (slot, &node) in self.launches.iter().enumerate() {
            // SAFETY: the record is in the area, which nothing else has yet.
            if let Some(fault) = unsafe { self.faults.take(area * self.launches.len() + slot) } {
                claimed = true;
                report(node, fault);
            }
        }
        self.release(area, claimed);
    }

    fn release(&self, area: usize, claimed: bool) {
        let mut areas = self.areas.lock();
        areas.free |= 1 << area;
        areas.armed.take_if(|armed| claimed && *armed == area);
        if std::mem::take(&mut areas.awaited) {
            self.device.reactor.retry();
        }
    }
}

impl Drop for NativeGraph {
    fn drop(&mut self) {
        let Self { device, exec, .. } = *self;
        // SAFETY: the runtime keeps a graph until its replays are over.
        device.dispose(move || device.stall(|| unsafe { device.context.exec_destroy(exec) }));
    }
}
