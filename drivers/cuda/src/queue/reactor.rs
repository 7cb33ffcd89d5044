//! The pool of a device's CUDA streams, and the thread that services the queues which lease them.

use std::collections::VecDeque;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed, Ordering::SeqCst};
use std::time::Duration;

use millstream_driver::{Error, Priority, Result};

use super::admit::{Channel, MOST_ACTIVE};
use super::complete::TICK;
use super::heartbeat::Heartbeat;
use super::sync::{Condvar, Mutex};
use super::{CudaQueue, NativeStream};
use crate::clock::{self, MICROSECOND, MILLISECOND, Nanos};
use crate::device::Device;
use crate::faults::Faults;

/// How many streams there are of each priority. A GPU runs at most 128 kernels at once.
const STREAMS: [(Priority, usize); 3] =
    [(Priority::Low, 32), (Priority::Normal, 64), (Priority::High, 32)];

/// How long the thread ticks on after the last lease began, so that a busy service's submissions
/// needn't wake it.
const LINGER: Nanos = 20 * MILLISECOND;

/// How often it checks whether an exclusive section that queues wait for has ended.
const RETRY: Nanos = 100 * MICROSECOND;

pub(crate) struct Reactor {
    pub(super) device: &'static Device,
    /// How many more queues may block a channel of each kind.
    channels: [AtomicUsize; 2],
    /// Whether a queue has had to wait for a lease while some queue was a [blocker](StreamPool::blockers).
    /// Until no blocker is left, no command is then put behind work that may never end.
    is_crowded: AtomicBool,
    /// Whether the reactor's last round left queues in line because a blocker limits the active leases. A
    /// queue with commands on the device then accepts no more, so that its lease ends and another begins.
    is_rationed: AtomicBool,
    /// Each stream's fault slots.
    faults: Box<[&'static Faults]>,
    pool: Mutex<StreamPool>,
    alarm: Condvar,
}

struct StreamPool {
    /// The streams that no queue leases, by priority. The last to come back goes out first.
    #[allow(clippy::vec_box, reason = "a lease moves a stream, which is large")]
    free: [Vec<Box<NativeStream>>; 3],
    /// The queue that leases each stream.
    leases: Vec<Option<Arc<CudaQueue>>>,
    /// The queues that said that they are busy, by priority.
    waiting: [VecDeque<Arc<CudaQueue>>; 3],
    last_leased_at: Nanos,
    /// How many queues are *blockers*: they have commands behind work that may never end.
    blockers: usize,
    /// How many leases are [active](NativeStream::is_active).
    active: usize,
    /// When the thread is to make its next round.
    wake_at: Nanos,
}

impl StreamPool {
    fn has_line(&self) -> bool {
        self.waiting.iter().any(|line| !line.is_empty())
    }

    /// How many more leases the channels allow, of all priorities. Beside a blocker, each needs one (Q8).
    fn spare_channels(&self) -> usize {
        match self.blockers {
            0 => usize::MAX,
            _ => MOST_ACTIVE - self.active,
        }
    }
}

impl Reactor {
    /// Makes the streams, and starts the thread. This may block.
    pub(crate) fn start(device: &'static Device) -> Result<Arc<Self>> {
        let priorities = STREAMS.into_iter().flat_map(|(it, count)| std::iter::repeat_n(it, count));
        let make = |(index, priority)| NativeStream::new(device, index, priority).map(Box::new);
        let streams = priorities.enumerate().map(make).collect::<Result<_>>()?;
        let (reactor, mut heartbeat) = (Self::new(device, streams), Heartbeat::new(device)?);
        // Has the driver's table of streams grown now, while nothing of ours runs.
        device.reserve_streams(1)?;
        let (own, thread) = (reactor.clone(), std::thread::Builder::new());
        let run = move || {
            device.context.adopt_thread();
            own.run(&mut heartbeat, || false);
        };
        let refused = |error| Error::Other(format!("a thread can't be started: {error}"));
        thread.name("millstream-cuda".into()).spawn(run).map_err(refused)?;
        Ok(reactor)
    }

    /// A reactor with no thread. Each stream's index is its place in `streams`.
    #[allow(clippy::vec_box, reason = "a lease moves a stream, which is large")]
    pub(crate) fn new(device: &'static Device, streams: Vec<Box<NativeStream>>) -> Arc<Self> {
        let mut pool = StreamPool {
            free: Default::default(),
            leases: vec![None; streams.len()],
            waiting: Default::default(),
            last_leased_at: 0,
            blockers: 0,
            active: 0,
            wake_at: Nanos::MAX,
        };
        let faults = streams.iter().map(|native| native.faults).collect();
        streams.into_iter().for_each(|native| pool.free[native.priority as usize].push(native));
        let (channels, pool) = (Channel::SHARES.map(AtomicUsize::new), Mutex::new(pool));
        let ([is_crowded, is_rationed], alarm) = (Default::default(), Condvar::default());
        Arc::new(Self { device, channels, is_crowded, is_rationed, faults, pool, alarm })
    }

    /// Takes the streams that no queue leases, in the order of their indices.
    #[cfg(test)]
    #[allow(clippy::vec_box, reason = "as for `new`")]
    pub(crate) fn take_streams(&self) -> Vec<Box<NativeStream>> {
        let mut streams = Vec::from_iter(self.pool.lock().free.iter_mut().flat_map(std::mem::take));
        streams.sort_by_key(|native| native.index);
        streams
    }

    /// Gives a queue a stream, or else puts the queue in line for one.
    pub(super) fn lease(&self, queue: &CudaQueue, now: Nanos) -> Option<Box<NativeStream>> {
        let (mut pool, priority) = (self.pool.lock(), queue.priority as usize);
        let more_urgent = pool.waiting[priority + 1..].iter().map(VecDeque::len).sum();
        let (free, spare) = (pool.free[priority].len(), pool.spare_channels());
        let has_turn = queue.has_turn.swap(false, Relaxed);
        let may_take = free.min(spare.saturating_sub(more_urgent)) > pool.waiting[priority].len()
            || (has_turn && spare > 0);
        let Some(mut native) = pool.free[priority].pop_if(|_| may_take) else {
            self.is_crowded.store(pool.blockers > 0, Relaxed);
            self.join_line(&mut pool, queue);
            return None;
        };
        native.begin_lease(queue.signalled());
        pool.active += 1;
        debug_assert!(pool.blockers == 0 || pool.active <= MOST_ACTIVE, "Q8");
        (pool.leases[native.index], pool.last_leased_at) = (queue.me.upgrade(), now);
        self.wake_locked(&mut pool, now + TICK);
        Some(native)
    }

    /// Takes back a stream that has nothing on it. The caller keeps its queue alive.
    pub(super) fn end_lease(&self, native: Box<NativeStream>) {
        debug_assert!(!native.is_lent && !native.is_blocker && native.channels == [false; 2], "Q2");
        let (mut pool, priority) = (self.pool.lock(), native.priority as usize);
        pool.leases[native.index] = None;
        pool.active -= usize::from(native.is_active);
        pool.free[priority].push(native);
        if !pool.waiting[priority].is_empty() || (pool.blockers > 0 && pool.has_line()) {
            self.wake_locked(&mut pool, 0);
        }
    }

    /// The fault slots of the stream that a queue leases.
    pub(super) fn faults_of(&self, queue: &CudaQueue) -> Option<&'static Faults> {
        let is_own =
            |it: &Option<Arc<CudaQueue>>| it.as_deref().is_some_and(|it| ptr::eq(it, queue));
        self.pool.lock().leases.iter().position(is_own).map(|index| self.faults[index])
    }

    /// Has a queue's observer called once it may have a lease and no exclusive section is under way.
    pub(super) fn wait_in_line(&self, queue: &CudaQueue) {
        self.join_line(&mut self.pool.lock(), queue);
    }

    fn join_line(&self, pool: &mut StreamPool, queue: &CudaQueue) {
        if !queue.is_waiting.swap(true, Relaxed) {
            pool.waiting[queue.priority as usize].extend(queue.me.upgrade());
        }
        self.wake_locked(pool, clock::now() + RETRY);
    }

    /// Lets one more queue block a channel, if that leaves enough for the others.
    pub(super) fn take_channel(&self, channel: Channel) -> bool {
        self.channels[channel as usize]
            .fetch_update(Relaxed, Relaxed, |it| it.checked_sub(1))
            .is_ok()
    }

    pub(super) fn give_back_channel(&self, channel: Channel) {
        self.channels[channel as usize].fetch_add(1, Relaxed);
    }

    /// Says whether a stream that holds a channel may put a command behind work that may never end, and
    /// if so makes it a blocker. It may not while too many leases are active to have a channel each (Q8),
    /// or while queues wait for leases, which a blocker would keep waiting.
    pub(super) fn try_block(&self, native: &mut NativeStream) -> bool {
        if self.is_crowded.load(Relaxed) {
            return false;
        } else if !native.is_blocker {
            let mut pool = self.pool.lock();
            native.is_blocker = !pool.has_line() && pool.active <= MOST_ACTIVE;
            pool.blockers += usize::from(native.is_blocker);
        }
        native.is_blocker
    }

    /// Makes room for another lease, since nothing of this one is left in a channel.
    pub(super) fn deactivate(&self, native: &mut NativeStream) {
        let mut pool = self.pool.lock();
        pool.active -= usize::from(std::mem::take(&mut native.is_active));
        self.wake_locked(&mut pool, 0);
    }

    /// Whether a queue that has commands on the device should add none, since others wait for its lease.
    pub(super) fn is_rationed(&self) -> bool {
        self.is_rationed.load(Relaxed)
    }

    pub(super) fn remove_blocker(&self) {
        let mut pool = self.pool.lock();
        pool.blockers -= 1;
        self.is_crowded.fetch_and(pool.blockers > 0, Relaxed);
    }

    /// Has the thread make a round no later than `time`.
    pub(crate) fn wake_by(&self, time: Nanos) {
        self.wake_locked(&mut self.pool.lock(), time);
    }

    fn wake_locked(&self, pool: &mut StreamPool, time: Nanos) {
        if time < pool.wake_at {
            pool.wake_at = time;
            self.alarm.notify_one();
        }
    }

    /// The thread, which ends at the first round after which `is_over`.
    pub(crate) fn run(&self, heartbeat: &mut Heartbeat, is_over: impl Fn() -> bool) {
        let (mut leasing, mut called) = (Vec::with_capacity(128), Vec::new());
        let mut next = Nanos::MAX;
        while !is_over() {
            let linger_until = self.wait_for_round(next, &mut leasing, &mut called);
            next = Nanos::MAX;
            let mut oldest_start = Nanos::MAX;
            let is_lost = self.device.context.health().is_err();
            let fetched_before = self.is_rationed().then(|| heartbeat.poll()).flatten();
            // Dropping a queue runs the runtime's code, so that too is done with no lock held (Q6).
            for queue in leasing.drain(..) {
                if is_lost {
                    queue.observer.notify();
                    continue;
                }
                next = next.min(queue.service(clock::now()));
                fetched_before.inspect(|time| queue.deactivate_if_fetched(*time));
                let started_at = Some(queue.started_at.load(SeqCst)).filter(|time| *time > 0);
                oldest_start = oldest_start.min(started_at.unwrap_or(Nanos::MAX));
            }
            self.device.exclusive.oldest_start.store(oldest_start, SeqCst);
            called.drain(..).for_each(|queue| queue.observer.notify());
            let now = clock::now();
            if next == Nanos::MAX && now < linger_until {
                next = now + TICK;
            }
        }
    }

    /// Sleeps until `next` or an earlier request. Then lists the queues that have leases, and those
    /// that should try again for one. Returns until when the thread should tick in any case.
    fn wait_for_round(
        &self,
        next: Nanos,
        leasing: &mut Vec<Arc<CudaQueue>>,
        called: &mut Vec<Arc<CudaQueue>>,
    ) -> Nanos {
        let mut pool = self.pool.lock();
        pool.wake_at = pool.wake_at.min(next);
        while let Some(sleep) = pool.wake_at.checked_sub(clock::now()).filter(|sleep| *sleep > 0) {
            match pool.wake_at {
                Nanos::MAX => self.alarm.wait(&mut pool),
                _ => _ = self.alarm.wait_for(&mut pool, Duration::from_nanos(sleep)),
            }
        }
        let now = clock::now();
        let mut spare = pool.spare_channels();
        let StreamPool { free, leases, waiting, last_leased_at, wake_at, .. } = &mut *pool;
        let is_lost = self.device.context.health().is_err();
        let is_open = self.device.exclusive.try_submit().is_some();
        leasing.extend(
            leases.iter_mut().filter_map(|it| if is_lost { it.take() } else { it.clone() }),
        );
        for (line, free) in waiting.iter_mut().zip(&*free).rev() {
            let count = if is_lost { line.len() } else { line.len().min(free.len()).min(spare) };
            spare = spare.saturating_sub(count);
            for queue in line.drain(..if is_open || is_lost { count } else { 0 }) {
                queue.is_waiting.store(false, Relaxed);
                queue.has_turn.store(true, Relaxed);
                called.push(queue);
            }
        }
        // A queue that is called may no longer want a lease, and then none would end to wake this thread
        // for the rest of the line. Beside a blocker, a heartbeat has to be polled too.
        let leaves_streams =
            waiting.iter().zip(free).any(|(line, free)| !line.is_empty() && !free.is_empty());
        *wake_at = if leaves_streams { now + RETRY } else { Nanos::MAX };
        let linger_until = *last_leased_at + LINGER;
        self.is_rationed.store(is_open && pool.blockers > 0 && leaves_streams, Relaxed);
        linger_until
    }
}
