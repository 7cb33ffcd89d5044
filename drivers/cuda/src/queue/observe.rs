//! Finding out how far the stream has got.

use std::ptr;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use millstream_driver::{Cause, Error, Failure, Result};

use super::CudaQueue;
use super::flight::Chore;
use crate::clock::{self, Nanos};
use crate::graph::NativeGraph;

impl CudaQueue {
    pub(super) fn has_news(&self) -> bool {
        self.reached() > self.collected.load(SeqCst)
    }

    /// Publishes a marked point that the lane has signalled, unless another thread is asking.
    /// Only a signal that `is_fresh` tells how long the work took.
    pub(super) fn take_signal(&self, point: u64, now: Nanos, is_fresh: bool) -> Result<()> {
        let Some(_asker) = self.asker.try_lock() else { return Ok(()) };
        let count = {
            let mut flight = self.flight.lock();
            let count = flight.marks.partition_point(|mark| mark.point <= point);
            if count == 1 && is_fresh {
                flight.pending_at = now;
            }
            count
        };
        self.retire(count, now)
    }

    /// Asks the device, unless another thread is doing so, and says whether the queue has moved.
    pub(super) fn ask(&self) -> Result<bool> {
        let Some(_asker) = self.asker.try_lock() else { return Ok(false) };
        let (count, first) = {
            let flight = self.flight.lock();
            let Some(first) = flight.marks.front() else { return Ok(false) };
            (flight.marks.len(), first.event)
        };
        let (context, now) = (&self.device.context, clock::now());
        self.asked_at.store(now, Relaxed);
        if !context.is_reached(first)? {
            self.flight.lock().pending_at = now;
            return Ok(false);
        }
        // A question costs about half a launch, so try the newest mark and then bisect.
        let (mut over, mut pending, mut next) = (1, count + 1, count);
        while over + 1 < pending {
            let event = self.flight.lock().marks[next - 1].event;
            *(if context.is_reached(event)? { &mut over } else { &mut pending }) = next;
            next = over.midpoint(pending);
        }
        self.retire(over, now)?;
        Ok(true)
    }

    /// Publishes the oldest `count` marks, which were seen to be reached at `now`.
    fn retire(&self, count: usize, now: Nanos) -> Result<()> {
        let (device, before) = (self.device, self.reached());
        let mut flight = self.flight.lock();
        let start = flight.started_at().unwrap_or(now);
        let (least, most) = (flight.pending_at.saturating_sub(start), now.saturating_sub(start));
        let mut last = before;
        for index in 0..count {
            let Some(mark) = flight.marks.pop_front() else { break };
            // Of a later mark, all that is known is that it took no longer than they all did.
            if index == 0 || mark.expected > most {
                let least = if index == 0 { least } else { 0 };
                device.history.learn(mark.signature, mark.expected, least, most);
            }
            flight.spare_events.push_back(mark.event);
            last = mark.point;
        }
        flight.moved_at = now;
        for point in before + 1..=last {
            // SAFETY: the command is over, and only the asker gets here.
            if let Some(fault) = self.lane.get().and_then(|lane| unsafe { lane.take_fault(point) })
            {
                flight.failures.push(Failure { point, node: None, cause: Cause::Fault(fault) });
            }
            while let Some((_, chore)) = flight.chores.pop_front_if(|(at, _)| *at == point) {
                drop(flight);
                let failures = self.finish(point, chore)?;
                flight = self.flight.lock();
                flight.failures.extend(failures);
            }
        }
        if !flight.failures.is_empty() {
            self.failed.store(true, SeqCst);
        }
        device.load.fetch_sub(last - before, Relaxed);
        self.reached.store(last, SeqCst);
        Ok(())
    }

    fn finish(&self, point: u64, chore: Chore) -> Result<Vec<Failure>> {
        let mut failures = Vec::new();
        match chore {
            Chore::Release(_) => {}
            // SAFETY: the device has filled the block, and the runtime keeps the destination.
            Chore::Deliver { from, to, bytes } => unsafe {
                ptr::copy_nonoverlapping(from.pointer(), to.pointer(), bytes);
            },
            Chore::Replay { graph, area } => {
                let report = |node, fault| {
                    failures.push(Failure { point, node: Some(node), cause: Cause::Fault(fault) });
                };
                // SAFETY: the replay that had this area is over.
                unsafe { graph.get::<NativeGraph>().end_turn(area, report) };
            }
            Chore::Fail(error @ Error::Lost(_)) => return Err(error),
            Chore::Fail(error) => {
                failures.push(Failure { point, node: None, cause: Cause::Error(error) });
            }
        }
        Ok(failures)
    }
}
