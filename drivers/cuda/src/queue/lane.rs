//! The part of a queue that takes blocking calls to make.

use std::sync::atomic::{
    AtomicBool, AtomicU32,
    Ordering::{Acquire, Relaxed},
};

use millstream_driver::{Address, Priority, Result};
use millstream_ir::Fault;

use super::WINDOW;
use crate::device::Device;
use crate::faults::Faults;
use crate::library::types::Stream;
use crate::memory::Block;

/// A stream, and a fault slot for each point of a window.
pub(super) struct Lane {
    device: &'static Device,
    pub(super) stream: Stream,
    faults: Faults,
    /// The slots that a failed launch has left claimed.
    claimed: Box<[AtomicBool]>,
    /// Holds the word that [`signal`](Self::signal) writes. It is `None` only while dropping.
    signal: Option<Block>,
}

impl Lane {
    pub(super) fn new(device: &'static Device, priority: Priority) -> Result<Self> {
        let faults = Faults::new(device, WINDOW, WINDOW)?;
        let signal = Some(device.take_scratch(size_of::<u32>())?);
        let stream = device.stall(|| device.context.new_stream(device.priority(priority)))?;
        let claimed = (0..WINDOW).map(|_| AtomicBool::new(false)).collect();
        let lane = Self { device, stream, faults, claimed, signal };
        // SAFETY: there are this many of both, and nothing has used them.
        unsafe { lane.faults.arm(stream, 0, 0, WINDOW) }?;
        Ok(lane)
    }

    fn word(&self) -> &AtomicU32 {
        let block = self.signal.as_ref().expect("a live lane has its block");
        // SAFETY: the block is aligned and large enough, and the device writes the word whole.
        unsafe { AtomicU32::from_ptr(block.pointer().cast()) }
    }

    /// Has the stream tell the host's memory when it gets here, which is at `point`. Reading that
    /// is a microsecond quicker than asking about an event. No earlier signal may be in flight.
    pub(super) fn signal(&self, point: u64) -> Result<()> {
        self.word().store(!point as u32, Relaxed);
        let address = self.word().as_ptr().expose_provenance() as Address;
        // SAFETY: the block is kept until the stream is empty.
        unsafe { self.device.context.write_word(self.stream, address, point as u32, 0) }
    }

    /// Whether the last signal, which was for `point`, has come.
    pub(super) fn has_signalled(&self, point: u64) -> bool {
        self.word().load(Acquire) == point as u32
    }

    /// The fault word for a launch at `point`.
    ///
    /// # Safety
    ///
    /// The point that is a window earlier has been reached.
    #[inline]
    pub(super) unsafe fn slot(&self, point: u64) -> Result<Address> {
        let index = point as usize % WINDOW;
        if self.claimed[index].load(Relaxed) {
            // SAFETY: the slot exists, and its last launch is over.
            unsafe { self.faults.arm(self.stream, index, index, 1) }?;
            self.claimed[index].store(false, Relaxed);
        }
        Ok(self.faults.slot(index))
    }

    /// The check that the command at `point` failed, if any.
    ///
    /// # Safety
    ///
    /// The command is over, and its point is not yet published as reached.
    #[inline]
    pub(super) unsafe fn take_fault(&self, point: u64) -> Option<Fault> {
        let index = point as usize % WINDOW;
        // SAFETY: no later launch gets the record before the point is published.
        let fault = unsafe { self.faults.take(index) }?;
        self.claimed[index].store(true, Relaxed);
        Some(fault)
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        let (device, stream, signal) = (self.device, self.stream, self.signal.take());
        // The slots are disposed of after this, so the wait covers arming them.
        // SAFETY: only this lane has the stream.
        device.dispose(move || unsafe {
            device.context.stream_synchronize(stream)?;
            drop(signal);
            device.context.stream_destroy(stream)
        });
    }
}
