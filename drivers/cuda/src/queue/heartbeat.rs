//! Finding out which kernels have left their [channels](super::admit::Channel).
//!
//! A kernel's age doesn't tell: while the GPU runs another process's work, every command of ours stays
//! in its channel, for milliseconds. So a stream that has nothing else to do runs an empty kernel, the
//! *heartbeat*. It has to be a kernel, since a `cuStreamWriteValue32` can land before this process's
//! time slice begins.
//!
//! Once two in a row have run, the GPU is taken to have fetched what was at the front of the other streams
//! before the first. The second covers a time slice that ended just after the first. NVIDIA promises none of
//! this; the conformance suite tests it beside two other processes.

use std::sync::atomic::Ordering::SeqCst;

use millstream_driver::{Priority, Result};

use super::CudaQueue;
use crate::clock::{self, Nanos};
use crate::device::Device;
use crate::library::types::{EVENT_UNTIMED, Event, Stream};
use crate::step::Step;

/// A stream that only carries empty kernels, whose ends show that the GPU has run this process's work.
pub(crate) struct Heartbeat {
    device: &'static Device,
    stream: Stream,
    /// Recorded behind each kernel.
    event: Event,
    /// When the kernel that is awaited was sent, and when the one before it was.
    awaited: Option<Nanos>,
    previous: Option<Nanos>,
}

impl Heartbeat {
    /// This may block.
    pub(crate) fn new(device: &'static Device) -> Result<Self> {
        let stream = device.context.new_stream(device.priority(Priority::High))?;
        let event = device.context.new_event(EVENT_UNTIMED)?;
        Ok(Self { device, stream, event, awaited: None, previous: None })
    }

    /// If the awaited heartbeat has run, gives the time at which the one before it was sent. Sends the next
    /// if none is then awaited. Does nothing during an exclusive section.
    pub(super) fn poll(&mut self) -> Option<Nanos> {
        let _shared = self.device.exclusive.try_share()?;
        if self.awaited.is_some() && !self.device.context.has_happened(self.event).ok()? {
            return None;
        }
        let fetched_before = self.awaited.and_then(|sent_at| self.previous.replace(sent_at));
        // A heartbeat that the driver refuses is tried again at the next poll.
        self.awaited = self.send().ok();
        fetched_before
    }

    /// Launches the kernel, and gives a time from before that.
    fn send(&self) -> Result<Nanos> {
        let (context, now) = (self.device.context, clock::now());
        // SAFETY: the kernel touches no memory, and the stream is never destroyed.
        let put = |step: Step<'_>| unsafe { step.issue(context, self.stream, false) };
        self.device.builtins.empty(put)?;
        // SAFETY: neither the event nor the stream is ever destroyed.
        unsafe { context.event_record(self.event, self.stream) }?;
        Ok(now)
    }
}

impl CudaQueue {
    /// Stops counting the lease as active, if all that is left on its stream is one kernel and events,
    /// and that was so before the time `fetched_before`, which comes from [`Heartbeat::poll`].
    pub(super) fn deactivate_if_fetched(&self, fetched_before: Nanos) {
        let Some(mut lease) = self.lease.try_lock() else { return };
        let Some(native) = lease.as_mut().filter(|native| native.is_active) else { return };
        let only_events_follow_kernel = native.has_lone_kernel(self.signalled())
            && native.channels == [false; 2]
            && !native.has_signal_after(self.signalled());
        let fence = native.fences.back().filter(|fence| fence.value == native.accepted);
        let changed_at = fence.map(|fence| fence.recorded_at.max(self.started_at.load(SeqCst)));
        if only_events_follow_kernel && changed_at.is_some_and(|time| time < fetched_before) {
            self.reactor.deactivate(native);
        }
    }
}
