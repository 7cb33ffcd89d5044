//! Putting commands and events on the stream.

use std::ptr;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use millstream_driver::{Command, Error, Queue, Result, Submission, Submitted};
use millstream_ir::abi;

use super::CudaQueue;
use super::flight::{Chore, Mark};
use super::lane::Lane;
use crate::clock::{self, MICROSECOND, Nanos};
use crate::code::{Builtins, Foreign, Native};
use crate::driver::TimedEvent;
use crate::graph::NativeGraph;
use crate::knobs::KNOBS;
use crate::library::types::{EVENT_UNTIMED, Stream};
use crate::memory::{Direction, Transfer};
use crate::pace::Signature;
use crate::step::{Step, call_library};

/// Streams share a few hardware queues, so past this many commands on the device, any launch might
/// find its own full and block.
const CROWD: u64 = 768;

/// The commands that a queue may have on a crowded device, so that none starves.
const FAIR_SHARE: u64 = 4;

/// The largest transfer of ordinary memory that the caller's thread copies.
const SMALL_TRANSFER: usize = 256 << 10;

/// The most launches that the caller's thread makes for one fill.
const SMALL_FILL: usize = 4;

/// The most nodes in a graph that the caller's thread launches.
const SMALL_GRAPH: usize = 1024;

/// The end of the stream.
#[derive(Debug, Default)]
pub(super) struct Tail {
    /// Whether a job has the stream, or is making it.
    lent: bool,
    /// Why the stream couldn't be made, until a submission reports it.
    refusal: Option<Error>,
    /// The commands since the last mark.
    signature: Signature,
    /// When the first of them was issued.
    issued_at: Nanos,
    /// The blocks of the last step, if it was a launch.
    blocks: Option<u64>,
}

type Job = Box<dyn FnOnce(Stream) -> Result<()> + Send>;

/// How far the caller's thread took a command.
enum Outcome {
    Issued,
    /// It is on the stream, and there is more to do once it is over.
    Pending(Chore),
    /// The rest may block.
    Deferred(Job),
    Busy,
}

impl CudaQueue {
    /// # Safety
    ///
    /// As for [`Queue::submit`].
    pub(super) unsafe fn try_submit(&self, submission: Submission<'_>) -> Result<Submitted> {
        let (device, point) = (self.device, submission.point);
        device.context.health()?;
        let Some(_pass) = device.gate.pass() else { return Ok(self.turn_away()) };
        let Some(lane) = self.lane.get() else { return self.make_lane() };
        let (last, reached) = (point - 1, self.reached());
        if self.issued.load(SeqCst) < last {
            // The job may have ended, and called the observer, before the flag was set.
            let busy = self.turn_away();
            if self.issued.load(SeqCst) < last {
                return Ok(busy);
            }
        }
        if last - reached >= FAIR_SHARE && device.load.load(Relaxed) >= CROWD {
            let busy = self.turn_away();
            self.watch(reached + (last - reached) / 2);
            return Ok(busy);
        }
        for wait in submission.waits {
            if !wait.queue::<Self>().hold_back(lane.stream, wait.point)? {
                return Ok(self.turn_away());
            }
        }

        let mut tail = self.tail.lock();
        if self.wanted.load(SeqCst).max(self.watched.load(SeqCst)) >= last {
            self.mark(&mut tail)?;
        }
        if !submission.waits.is_empty() || (reached == last && KNOBS.overlap < 2) {
            tail.blocks = None;
        }
        // SAFETY: the caller vouches for the command.
        let job = match unsafe { self.issue(&mut tail, lane, submission) }? {
            Outcome::Issued => None,
            Outcome::Pending(chore) => {
                self.flight.lock().chores.push_back((point, chore));
                None
            }
            Outcome::Deferred(job) => Some(job),
            Outcome::Busy => return Ok(self.turn_away()),
        };
        if let Some(job) = job {
            // Nothing can be marked while the job has the stream.
            self.mark(&mut tail)?;
            let (queue, stream) = (self.me.upgrade(), lane.stream);
            device.spawn(move || {
                let result = job(stream);
                queue.inspect(|queue| queue.finish_job(point, result));
            })?;
            tail.lent = true;
        }
        device.load.fetch_add(1, Relaxed);
        self.accepted.store(point, SeqCst);
        if !tail.lent {
            self.note_issued(&mut tail, point);
            if submission.wanted {
                // The command is accepted, so a failure here is reported as the device's loss.
                let _ = self.mark(&mut tail);
            }
        }
        Ok(Submitted::Accepted)
    }

    fn turn_away(&self) -> Submitted {
        self.busy.store(true, SeqCst);
        Submitted::Busy
    }

    fn note_issued(&self, tail: &mut Tail, point: u64) {
        if self.marked.load(SeqCst) + 1 == point {
            tail.issued_at = clock::now();
            if self.reached() + 1 == point {
                self.asked_at.store(tail.issued_at, Relaxed);
            }
        }
        self.issued.store(point, SeqCst);
    }

    fn make_lane(&self) -> Result<Submitted> {
        let mut tail = self.tail.lock();
        if let Some(error) = tail.refusal.take() {
            return Err(error);
        }
        if !tail.lent
            && self.lane.get().is_none()
            && let Some(queue) = self.me.upgrade()
        {
            self.device.spawn(move || {
                queue.flight.lock().reserve();
                let lane = Lane::new(queue.device, queue.priority);
                let mut tail = queue.tail.lock();
                tail.refusal = lane.map(|lane| queue.lane.get_or_init(|| lane)).err();
                tail.lent = false;
                drop(tail);
                queue.notify();
            })?;
            tail.lent = true;
        }
        Ok(self.turn_away())
    }

    fn finish_job(&self, point: u64, result: Result<()>) {
        let mut tail = self.tail.lock();
        if let Err(error) = result {
            self.flight.lock().chores.push_back((point, Chore::Fail(error)));
        }
        (tail.lent, tail.blocks) = (false, None);
        self.note_issued(&mut tail, point);
        // Either fails only with the device, which the observer then hears of.
        let marked = self.mark(&mut tail);
        drop(tail);
        let _ = marked.and_then(|()| self.ask());
        self.look_at.store(0, SeqCst);
        self.device.reactor.retry();
        self.notify();
    }

    /// Makes another queue's `stream` wait for `point`, unless a job has yet to issue it.
    fn hold_back(&self, stream: Stream, point: u64) -> Result<bool> {
        if self.issued.load(SeqCst) < point {
            return Ok(false);
        }
        if self.marked.load(SeqCst) < point {
            self.mark(&mut self.tail.lock())?;
        }
        // If the event is reused meanwhile, it stands for a later point, which is allowed.
        let event = self.flight.lock().covering(point).map(|mark| mark.event);
        if let Some(event) = event {
            // SAFETY: the wait keeps this queue, and so its events, alive.
            unsafe { self.device.context.stream_wait(stream, event, 0) }?;
        }
        Ok(true)
    }

    /// Puts an event behind all that is issued, unless there is one. A failure loses the device,
    /// since nothing could then tell when that work is over.
    pub(super) fn mark(&self, tail: &mut Tail) -> Result<()> {
        let (point, before) = (self.issued.load(SeqCst), self.marked.load(SeqCst));
        let Some(lane) = self.lane.get().filter(|_| point > before) else { return Ok(()) };
        let context = &self.device.context;
        let spare = self.flight.lock().spare_events.pop_front();
        let event = spare
            .map_or_else(|| context.new_event(EVENT_UNTIMED), Ok)
            // SAFETY: the event and the stream are this queue's.
            .and_then(|event| unsafe { context.event_record(event, lane.stream) }.map(|()| event))
            .map_err(|error| context.lose(error.to_string()))?;
        let signature = std::mem::take(&mut tail.signature);
        let expected = self.device.history.expect(signature).max((point - before) * MICROSECOND);
        let mut flight = self.flight.lock();
        let total = flight.marks.back().map_or(0, |mark| mark.total) + expected;
        let issued_at = tail.issued_at;
        flight.marks.push_back(Mark { point, event, signature, issued_at, expected, total });
        self.marked.store(point, SeqCst);
        Ok(())
    }

    /// Does as much of a command as can't block.
    ///
    /// # Safety
    ///
    /// As for [`Queue::submit`].
    unsafe fn issue(
        &self,
        tail: &mut Tail,
        lane: &Lane,
        Submission { command, point, .. }: Submission<'_>,
    ) -> Result<Outcome> {
        let (device, stream) = (self.device, lane.stream);
        let context = &device.context;
        let Tail { signature, blocks, .. } = tail;
        let before = blocks.take();
        let mut put = |step: Step<'_>| {
            *blocks = step.blocks();
            // SAFETY: the caller vouches for the command that the step is part of.
            unsafe { step.issue(context, stream, step.may_overlap(before, &device.hardware)) }
        };
        match command {
            Command::Marker => {}
            Command::Launch { program, words } => {
                let kernel: &Native = program.get();
                // SAFETY: the runtime leaves at most a window of points unreported.
                kernel.launch(words, unsafe { lane.slot(point) }?, put)?;
                signature.add(kernel.identity, &words[..abi::FAULT], &words[abi::HEADER..]);
            }
            Command::Foreign(launch) => {
                Foreign::launch(launch, put)?;
                let kernel = ptr::from_ref(launch.program.get::<Foreign>()).addr() as u64;
                signature.add(kernel, &launch.blocks.map(u64::from), launch.words);
            }
            Command::Fill { dst, bytes, pattern } => {
                if Builtins::fill_steps(pattern) > SMALL_FILL {
                    let pattern = pattern.to_vec();
                    return Ok(Outcome::Deferred(Box::new(move |stream| {
                        // SAFETY: the range stays valid until the point is reported.
                        let put = |step: Step<'_>| unsafe { step.issue(context, stream, false) };
                        device.builtins.fill(dst, bytes, &pattern, put)
                    })));
                }
                device.builtins.fill(dst, bytes, pattern, put)?;
                signature.add(1, &[bytes], &[]);
            }
            Command::Copy { src, dst, bytes } => {
                put(Step::Copy { src, dst, bytes })?;
                signature.add(2, &[bytes], &[]);
            }
            Command::Upload { src: host, dst: address, bytes }
            | Command::Download { src: address, dst: host, bytes } => {
                let up = matches!(command, Command::Upload { .. });
                let direction = if up { Direction::Up } else { Direction::Down };
                let transfer = Transfer { direction, host, device: address, bytes: bytes as usize };
                // SAFETY: the caller vouches for both ranges.
                return unsafe { self.transfer(transfer, stream, signature) };
            }
            Command::Timestamp(timestamp) => {
                // SAFETY: the runtime keeps the timestamp until the point is reported.
                unsafe { context.event_record(timestamp.get::<TimedEvent>().event, stream) }?;
            }
            Command::Replay(handle) => {
                let graph: &NativeGraph = handle.get();
                let Some(turn) = graph.take_turn() else { return Ok(Outcome::Busy) };
                let chore = Chore::Replay { graph: handle.clone(), area: turn.area };
                if graph.nodes > SMALL_GRAPH {
                    let (handle, queue) = (handle.clone(), self.me.clone());
                    return Ok(Outcome::Deferred(Box::new(move |stream| {
                        let graph: &NativeGraph = handle.get();
                        // SAFETY: the runtime orders a graph's replays, and keeps its memory.
                        unsafe { graph.launch(turn, stream) }?;
                        if let Some(queue) = queue.upgrade() {
                            queue.tail.lock().signature.add(graph.identity, &[], &[]);
                            queue.flight.lock().chores.push_back((point, chore));
                        }
                        Ok(())
                    })));
                }
                // SAFETY: as above.
                unsafe { graph.launch(turn, stream) }?;
                signature.add(graph.identity, &[], &[]);
                return Ok(Outcome::Pending(chore));
            }
            Command::Callback { callback, words } => {
                let (callback, words) = (callback.clone(), words.to_vec());
                let call = move |stream| call_library(context, &callback, stream, &words);
                return Ok(Outcome::Deferred(Box::new(call)));
            }
            _ => return Err(Error::Unsupported(format!("a CUDA device can't do {command:?}"))),
        }
        Ok(Outcome::Issued)
    }

    /// The driver's own copies of ordinary memory wait for the stream, so they are never used.
    ///
    /// # Safety
    ///
    /// Both ranges stay valid until the point is reported.
    unsafe fn transfer(
        &self,
        transfer: Transfer,
        stream: Stream,
        signature: &mut Signature,
    ) -> Result<Outcome> {
        let (device, Transfer { direction, host, bytes, .. }) = (self.device, transfer);
        let small = !host.pinned && bytes <= SMALL_TRANSFER;
        let block = small.then(|| device.scratch.try_take(bytes)).flatten();
        if !host.pinned && block.is_none() {
            // SAFETY: the job has the stream to itself, and ends before the point is reported.
            let stage = move |stream| unsafe { transfer.stage(device, stream) };
            return Ok(Outcome::Deferred(Box::new(stage)));
        }
        let pinned = block.as_ref().map_or(host.pointer(), |block| block.pointer());
        // SAFETY: a block has room for the bytes, and its chore keeps it until they have moved.
        unsafe {
            if small && direction == Direction::Up {
                ptr::copy_nonoverlapping(host.pointer(), pinned, bytes);
            }
            transfer.issue(device, stream, pinned, (0, bytes))?;
        }
        signature.add(3 + direction as u64, &[bytes as u64], &[]);
        Ok(match (block, direction) {
            (None, _) => Outcome::Issued,
            (Some(block), Direction::Up) => Outcome::Pending(Chore::Release(block)),
            (Some(from), Direction::Down) => {
                Outcome::Pending(Chore::Deliver { from, to: host, bytes })
            }
        })
    }
}
