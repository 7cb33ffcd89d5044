//! A CUDA stream as a timeline of points.
//!
//! A point is *accepted*, then *issued* (on the stream; a job or a [feeder](feed) takes a while to
//! get it there), then *marked* (an event follows it), then *reached*, then *collected* by the runtime.
//! Each of those counts only grows. Locks are taken in the order `tail` or `asker`, then `flight`.
//! `feed` is held alone. Neither of the last two is held across a call to the driver.

mod command;
mod feed;
mod flight;
mod lane;
mod observe;
mod poll;
mod submit;
mod tend;

use std::fmt;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, OnceLock, Weak};
use std::task::Waker;

use crossbeam_utils::CachePadded;
use millstream_driver::{
    Advice, Failure, Observer, Priority, Queue, Result, Submission, Submitted, Watch,
};

use crate::clock;
use crate::device::Device;
use crate::lock::Lock;
use feed::Feed;
use flight::Flight;
use lane::Lane;
use submit::Tail;

/// The most unreported commands on a queue. A launch blocks once about 1,020 are on a stream.
pub(crate) const WINDOW: usize = 512;

/// Submitting, asking and collecting go on at once on different threads, so what each writes is
/// padded to cache lines of its own.
pub(crate) struct CudaQueue {
    pub(crate) me: Weak<Self>,
    device: &'static Device,
    priority: Priority,
    observer: Arc<dyn Observer>,
    lane: OnceLock<Lane>,
    /// Held while work or an event is put on the stream.
    tail: CachePadded<Lock<Tail>>,
    /// Held by the one thread that is asking the device how far it has got.
    asker: Lock<()>,
    flight: CachePadded<Lock<Flight>>,
    feed: Lock<Feed>,

    accepted: AtomicU64,
    issued: AtomicU64,
    marked: AtomicU64,
    reached: CachePadded<AtomicU64>,
    collected: CachePadded<AtomicU64>,
    /// The last point that is to be marked before another command follows it.
    wanted: AtomicU64,
    /// The last point that is watched.
    watched: AtomicU64,
    /// The first point that another queue is waiting for the feeder to mark, or `u64::MAX`.
    needed: AtomicU64,

    /// Whether a feeder has been called, and has not left.
    fed: AtomicBool,
    /// Whether `flight` has failures.
    failed: CachePadded<AtomicBool>,
    /// Whether a submission was turned away, and the observer has not been called since.
    busy: AtomicBool,
    /// Whether the reactor has this queue.
    pub(crate) followed: AtomicBool,
    /// When the device was last asked, or last given work while it had none.
    asked_at: AtomicU64,
    /// The last point that the lane was to signal.
    signalled: AtomicU64,
    /// When a future was last told to yield.
    yielded_at: AtomicU64,
    /// When the reactor is to look next.
    look_at: AtomicU64,
}

impl CudaQueue {
    pub(crate) fn new(
        device: &'static Device,
        priority: Priority,
        observer: Arc<dyn Observer>,
    ) -> Arc<Self> {
        Arc::new_cyclic(|me| Self {
            me: me.clone(),
            device,
            priority,
            observer,
            lane: OnceLock::new(),
            tail: CachePadded::default(),
            asker: Lock::default(),
            flight: CachePadded::default(),
            feed: Lock::default(),
            accepted: AtomicU64::new(0),
            issued: AtomicU64::new(0),
            marked: AtomicU64::new(0),
            reached: CachePadded::default(),
            collected: CachePadded::default(),
            wanted: AtomicU64::new(0),
            watched: AtomicU64::new(0),
            needed: AtomicU64::new(u64::MAX),
            fed: AtomicBool::new(false),
            failed: CachePadded::default(),
            busy: AtomicBool::new(false),
            followed: AtomicBool::new(false),
            asked_at: AtomicU64::new(0),
            signalled: AtomicU64::new(0),
            yielded_at: AtomicU64::new(0),
            look_at: AtomicU64::new(0),
        })
    }

    pub(crate) fn reached(&self) -> u64 {
        self.reached.load(SeqCst)
    }

    /// Whether the runtime is owed nothing.
    pub(crate) fn is_idle(&self) -> bool {
        self.collected.load(SeqCst) >= self.accepted.load(SeqCst) && !self.busy.load(SeqCst)
    }

    /// Calls the observer. No lock may be held.
    pub(crate) fn notify(&self) {
        self.busy.store(false, SeqCst);
        self.observer.notify();
    }

    /// Says that a job or a feeder has left the stream, to the reactor and to all who waited for that.
    fn hand_back(&self) {
        self.look_at.store(0, SeqCst);
        self.device.reactor.retry();
        self.notify();
    }

    /// Watches the last point that is on the stream, and gives it.
    pub(crate) fn watch_issued(&self) -> u64 {
        let point = self.issued.load(SeqCst);
        self.watch(point);
        point
    }
}

impl Queue for CudaQueue {
    unsafe fn submit(&self, submission: Submission<'_>) -> Result<Submitted> {
        // SAFETY: the caller's promises are the same.
        let submitted = unsafe { self.try_submit(submission) };
        self.device.reactor.follow(self);
        submitted
    }

    unsafe fn jot(&self, submission: &Submission<'_>) -> bool {
        let is_taken = self.fed.load(SeqCst)
            && self.device.context.health().is_ok()
            && !self.is_crowded_out(submission.point)
            && self.hand_over(submission);
        if is_taken {
            self.device.reactor.follow(self);
        }
        is_taken
    }

    fn want(&self, point: u64) {
        self.wanted.store(point, SeqCst);
    }

    fn poll(&self, point: u64) -> Advice {
        // The loss of the device is news.
        self.advise(point).unwrap_or(Advice::Collect)
    }

    fn remind(&self, point: u64, waker: &Waker) {
        if self.marked.load(SeqCst) < point {
            return;
        }
        let offered = Some((point, waker.clone()));
        let mut flight = self.flight.lock();
        let is_far = flight.forecast(point).is_some_and(|forecast| forecast.is_far(clock::now()));
        let is_first = flight.reminder.as_ref().is_none_or(|(other, _)| point <= *other);
        let unwanted = if is_far && is_first {
            std::mem::replace(&mut flight.reminder, offered)
        } else {
            offered
        };
        // A waker's `Drop` is the user's code.
        drop(flight);
        drop(unwanted);
    }

    fn watch(&self, point: u64) -> Watch {
        let mut flight = self.flight.lock();
        let (reached, last) = (self.reached(), self.watched.fetch_max(point, SeqCst));
        // A future that was reminded and parks again has given the point back to the reactor.
        let returned = flight.reminded.take_if(|(other, _)| *other == point).is_some();
        if point > reached && (last <= reached || point < flight.first_watched || returned) {
            flight.first_watched = point;
            let look = self.plan(&flight, clock::now()).unwrap_or(0);
            drop(flight);
            self.look_by(look);
        }
        if point > self.reached() { Watch::WillNotify } else { Watch::MayBeReached }
    }

    fn progress(&self, failures: &mut Vec<Failure>) -> Result<u64> {
        self.device.context.health()?;
        let reached = self.reached();
        if self.failed.load(SeqCst) {
            let mut flight = self.flight.lock();
            let due = flight.failures.partition_point(|failure| failure.point <= reached);
            failures.extend(flight.failures.drain(..due));
            self.failed.store(!flight.failures.is_empty(), SeqCst);
        }
        if self.collected.load(SeqCst) != reached {
            self.collected.store(reached, SeqCst);
        }
        Ok(reached)
    }
}

impl Drop for CudaQueue {
    fn drop(&mut self) {
        let (context, events) = (&self.device.context, self.flight.lock().take_events());
        // SAFETY: only this queue has the events.
        let destroy = |event| unsafe { context.event_destroy(event) };
        if !events.is_empty() {
            self.device.dispose(move || events.into_iter().try_for_each(destroy));
        }
    }
}

impl fmt::Debug for CudaQueue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CudaQueue")
            .field("accepted", &self.accepted)
            .field("reached", &self.reached)
            .finish_non_exhaustive()
    }
}
