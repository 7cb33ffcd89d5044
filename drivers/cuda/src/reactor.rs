//! The thread that follows a device's queues when no future is asking.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::thread::{self, Thread};
use std::time::Duration;

use millstream_driver::{Error, Result};

use crate::clock::{self, Nanos};
use crate::device::Device;
use crate::lock::Lock;
use crate::pace::{LAST_SLEEP, SHORTEST_SLEEP};
use crate::queue::CudaQueue;

#[derive(Debug, Default)]
pub(crate) struct Reactor {
    /// The queues that have had work lately.
    active: Lock<Vec<Arc<CudaQueue>>>,
    /// Whether `active` has changed since the thread copied it.
    changed: AtomicBool,
    /// Whether something has happened that busy queues may have waited for.
    retry: AtomicBool,
    thread: OnceLock<Thread>,
}

impl Reactor {
    pub(crate) fn start(&self, device: &'static Device) -> Result<()> {
        let handle = thread::Builder::new()
            .name("millstream-cuda".into())
            .spawn(|| device.reactor.run(device))
            .map_err(|error| Error::Other(format!("a thread can't be started: {error}")))?;
        self.thread.get_or_init(|| handle.thread().clone());
        Ok(())
    }

    pub(crate) fn wake(&self) {
        self.thread.get().inspect(|thread| thread.unpark());
    }

    /// Tells the queues that answered `Busy` to try again.
    pub(crate) fn retry(&self) {
        self.retry.store(true, SeqCst);
        self.wake();
    }

    /// Makes sure that a queue is followed. The caller has already given it work or made it busy.
    #[inline]
    pub(crate) fn follow(&self, queue: &CudaQueue) {
        if !queue.followed.load(SeqCst) {
            let mut active = self.active.lock();
            if !queue.followed.swap(true, SeqCst) {
                active.extend(queue.me.upgrade());
                self.changed.store(true, SeqCst);
            }
            drop(active);
            self.wake();
        }
    }

    /// Stops following a queue unless it has just been given work, and says whether it did.
    fn release(&self, queue: &Arc<CudaQueue>, lost: bool) -> bool {
        let mut active = self.active.lock();
        queue.followed.store(false, SeqCst);
        if !lost && !queue.is_idle() {
            queue.followed.store(true, SeqCst);
            return false;
        }
        active.retain(|other| !Arc::ptr_eq(other, queue));
        self.changed.store(true, SeqCst);
        true
    }

    /// Blocks until the work that is on the device now is over, or the device is lost.
    pub(crate) fn wait_for_queued_work(&self, device: &Device) {
        let active = self.active.lock().clone();
        let points: Vec<_> = active.iter().map(|queue| queue.watch_issued()).collect();
        let over = || active.iter().zip(&points).all(|(queue, &point)| queue.reached() >= point);
        let _ = clock::wait_until(|| device.context.health().map(|()| over()));
    }

    fn run(&self, device: &Device) {
        device.context.adopt_thread();
        let mut queues = Vec::with_capacity(64);
        loop {
            if self.changed.swap(false, SeqCst) {
                // Dropping a queue runs the runtime's code, so it is done without the lock.
                queues.clear();
                queues.extend(self.active.lock().iter().cloned());
            }
            let retry = self.retry.swap(false, SeqCst);
            let lost = device.context.health().is_err();
            let mut next = Nanos::MAX;
            for queue in &queues {
                let look = if lost { None } else { queue.tend(retry) };
                next = next.min(look.unwrap_or(0));
                if look.is_none() && self.release(queue, lost) && lost {
                    queue.notify();
                }
            }
            let now = clock::now();
            if next == Nanos::MAX {
                thread::park();
            } else if next < now + SHORTEST_SLEEP {
                thread::yield_now();
            } else {
                thread::park_timeout(Duration::from_nanos(next - now));
                // Long sleeps end later than short ones, but only a short one ends a wait.
                if let Some(late) = clock::now().checked_sub(next)
                    && next - now < LAST_SLEEP
                {
                    device.notice.learn_lateness(late);
                }
            }
        }
    }
}
