//! A CUDA stream, and what the queue that leases it has on the device.

use std::collections::VecDeque;

use millstream_driver::{Address, Error, Graph, Host, Priority, Result};
use millstream_ir::Fault;

use super::signal::{Signal, SignalWord};
use crate::clock::{self, Nanos};
use crate::device::Device;
use crate::faults::Faults;
use crate::forecast::{Forecast, Signature};
use crate::graph::{NativeGraph, Turn};
use crate::hardware::WINDOW;
use crate::library::nvtx;
use crate::library::types::{EVENT_UNTIMED, Event, Stream};
use crate::memory::PinnedBlock;

/// What the host has to do when a value is signalled.
#[derive(Debug)]
pub(super) enum Completion {
    /// Let go of the copy that an upload was made from.
    Release(#[allow(dead_code, reason = "it is held to be dropped")] PinnedBlock),
    /// Copy a download to where it was asked for.
    Deliver { from: PinnedBlock, to: Host, bytes: usize },
    /// Read the faults of a replay.
    Replay { graph: Graph, turn: Turn },
    /// Report that an accepted command failed.
    Fail(Error),
}

/// An event behind a run of commands.
#[derive(Clone, Copy, Debug)]
pub(super) struct EventFence {
    /// The timeline value of the run's last command.
    pub(super) value: u64,
    pub(super) event: Event,
    pub(super) signature: Signature,
    pub(super) recorded_at: Nanos,
}

/// These are made as the device opens and are never destroyed, since making a stream can wait for
/// every running kernel.
pub(crate) struct NativeStream {
    device: &'static Device,
    /// Its place among the reactor's.
    pub(super) index: usize,
    pub(super) priority: Priority,
    pub(super) stream: Stream,
    /// A fault slot for each value of a window, and those whose stop words are still set.
    pub(super) faults: &'static Faults,
    is_set: Box<[bool]>,
    signal_word: SignalWord,
    spare_events: Vec<Event>,

    /// The last value that its queue has accepted, and the last that has an event behind it.
    pub(super) accepted: u64,
    pub(super) fenced: u64,
    /// The events behind values that are not known to be signalled, oldest first.
    pub(super) fences: VecDeque<EventFence>,
    /// The commands behind the last fence.
    pub(super) unfenced: Signature,
    pub(super) forecast: Forecast,
    pub(super) completions: VecDeque<(u64, Completion)>,
    /// The last signal that was sent, and the timeline value that it stands for.
    signal: Option<(u64, Signal)>,
    /// Whether a job has the stream.
    pub(super) is_lent: bool,
    /// The blocks of the last step, if it was a launch. This outlasts a lease, since the driver is
    /// quicker over a launch that may overlap even when nothing is running.
    pub(super) blocks: Option<u64>,
    /// The last value whose command may take any time, and the [channels](super::admit::Channel)
    /// that commands behind it hold.
    pub(super) last_unbounded: u64,
    pub(super) channels: [bool; 2],
    /// The last value whose command may never end.
    pub(super) last_endless: u64,
    /// Whether commands wait behind such a value, or for another stream.
    pub(super) is_blocker: bool,
    /// The value of a launch that waits for no other stream and has only markers behind it, or else 0.
    pub(super) last_launch: u64,
    /// Whether anything on the stream may still be in a compute channel. This is only cleared on the
    /// evidence of a [heartbeat](super::heartbeat), and the lease then accepts no more (Q8).
    pub(super) is_active: bool,
    /// The last value that a future has polled for, and when it first did.
    pub(super) polled: (u64, Nanos),
    /// An event behind the waits of a command that was then refused. The lease lasts until it has
    /// happened, but values are signalled and stopped meanwhile, since it may be behind them.
    pub(super) stray_waits: Option<Event>,
}

impl NativeStream {
    /// This may block.
    pub(crate) fn new(device: &'static Device, index: usize, priority: Priority) -> Result<Self> {
        let (faults, signal_word) =
            (Faults::new(device, WINDOW, WINDOW)?, SignalWord::new(device)?);
        let stream = device.context.new_stream(device.priority(priority))?;
        nvtx::name_stream(stream, || format!("Millstream {index}, {priority:?} priority"));
        // SAFETY: there are this many slots and records, and nothing has used them.
        unsafe { faults.arm(stream, 0, 0, WINDOW) }?;
        Ok(Self {
            device,
            index,
            priority,
            stream,
            faults: Box::leak(Box::new(faults)),
            is_set: vec![false; WINDOW].into(),
            signal_word,
            spare_events: Vec::new(),
            accepted: 0,
            fenced: 0,
            fences: VecDeque::new(),
            unfenced: Signature::default(),
            forecast: Forecast::default(),
            completions: VecDeque::new(),
            signal: None,
            is_lent: false,
            blocks: None,
            last_unbounded: 0,
            channels: [false; 2],
            last_endless: 0,
            is_blocker: false,
            last_launch: 0,
            is_active: false,
            polled: (0, 0),
            stray_waits: None,
        })
    }

    /// Starts the lease of an idle queue, whose last value is `signalled`.
    pub(super) fn begin_lease(&mut self, signalled: u64) {
        debug_assert!(
            self.fences.is_empty() && self.completions.is_empty(),
            "Q2: the last lease left nothing"
        );
        (self.accepted, self.fenced) = (signalled, signalled);
        (self.last_unbounded, self.last_endless, self.last_launch) = (0, 0, 0);
        (self.signal, self.polled, self.is_active) = (None, (0, 0), true);
    }

    /// Records an event. A failure loses the device, since nothing could then tell when the stream's
    /// work is over.
    pub(super) fn record(&mut self) -> Result<Event> {
        debug_assert!(self.is_active, "Q8: nothing is put on an inactive lease's stream");
        let context = self.device.context;
        let event = self.spare_events.pop().map_or_else(|| context.new_event(EVENT_UNTIMED), Ok);
        // SAFETY: neither the event nor the stream is ever destroyed.
        let recorded =
            event.and_then(|it| unsafe { context.event_record(it, self.stream) }.map(|()| it));
        recorded.map_err(|error| context.lose(error.to_string()))
    }

    pub(super) fn recycle(&mut self, event: Event) {
        self.spare_events.push(event);
    }

    /// Puts an event behind all that is accepted, unless there is one or a job has the stream.
    pub(super) fn fence(&mut self) -> Result<()> {
        if self.fenced < self.accepted && !self.is_lent {
            let (value, event, recorded_at) = (self.accepted, self.record()?, clock::now());
            let signature = std::mem::take(&mut self.unfenced);
            self.fences.push_back(EventFence { value, event, signature, recorded_at });
            self.fenced = self.accepted;
        }
        Ok(())
    }

    /// Whether all that is left after the value `signalled` is one kernel and events. Such a kernel waits
    /// for nothing, and nothing behind it blocks a channel.
    pub(super) fn has_lone_kernel(&self, signalled: u64) -> bool {
        self.last_launch == signalled + 1
    }

    /// How many fences come before the first that shows `value` to be signalled.
    pub(super) fn fences_before(&self, value: u64) -> usize {
        self.fences.partition_point(|fence| fence.value < value)
    }

    /// The last value and the signature of the commands that the forecast is about.
    pub(super) fn first_run(&self) -> (u64, Signature) {
        self.fences.front().map_or((self.accepted, self.unfenced), |it| (it.value, it.signature))
    }

    /// Has the stream signal the last accepted value, unless the driver can't.
    pub(super) fn signal(&mut self) -> Option<Signal> {
        if self.signal.is_none_or(|(value, _)| value != self.accepted) {
            let sent = self.signal_word.send(self.device.context, self.stream);
            self.signal = sent.map(|signal| (self.accepted, signal));
        }
        self.signal.map(|(_, signal)| signal)
    }

    /// Whether a signal has been sent for a later value than `value`.
    pub(super) fn has_signal_after(&self, value: u64) -> bool {
        self.signal.is_some_and(|(sent_for, _)| sent_for > value)
    }

    /// Readies the fault slot of a launch at `value`, and gives its address.
    ///
    /// # Safety
    ///
    /// The value that is a window earlier has been signalled.
    #[inline]
    pub(super) unsafe fn prepare_slot(&mut self, value: u64) -> Result<Address> {
        let index = value as usize % WINDOW;
        if self.is_set[index] {
            // SAFETY: the slot exists, and its last launch is over.
            unsafe { self.faults.arm(self.stream, index, index, 1) }?;
            // The `arm` kernel stays on the stream, and may block a channel, even if the launch is refused.
            (self.is_set[index], self.last_launch) = (false, 0);
        }
        Ok(self.faults.slot(index))
    }

    /// Withdraws the request to stop the command at `value`, which is over, and says whether its code
    /// saw the request.
    pub(super) fn withdraw_stop(&self, value: u64) -> bool {
        match self.completions.front() {
            Some((at, Completion::Replay { graph, turn })) if *at == value => {
                graph.get::<NativeGraph>().withdraw_stop(*turn)
            }
            _ => self.faults.withdraw_stop(value as usize % WINDOW),
        }
    }

    /// Each replay that may be running and has failed nodes, with those nodes.
    pub(super) fn failed_nodes(&self) -> Vec<(u64, Vec<u32>)> {
        let running = self.completions.iter().take_while(|(value, _)| *value <= self.first_run().0);
        let failed = running.filter_map(|(value, completion)| {
            let Completion::Replay { graph, turn } = completion else { return None };
            Some((*value, graph.get::<NativeGraph>().failed_nodes(*turn)))
        });
        failed.filter(|(_, nodes)| !nodes.is_empty()).collect()
    }

    /// The check that the command at `value` failed, if any.
    ///
    /// # Safety
    ///
    /// The command is over, and its value is not yet signalled.
    #[inline]
    pub(super) unsafe fn take_fault(&mut self, value: u64, was_stopped: bool) -> Option<Fault> {
        let index = value as usize % WINDOW;
        // SAFETY: no later launch gets the record before the value is signalled.
        let fault = unsafe { self.faults.take(index) };
        self.is_set[index] |= was_stopped || fault.is_some();
        fault
    }
}
