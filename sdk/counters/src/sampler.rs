//! The thread that samples one card for all of its subscribers.
//!
//! No lock is held during a query or while a waker runs, so subscribing, polling and dropping never wait for a counter.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};
use std::thread;
use std::time::{Duration, Instant};

use futures_core::Stream;

use crate::source::{EngineShares, Source};
use crate::window::Window;
use crate::{CardId, Gauges, Reading, Unavailable, platform};

/// The shortest period: two of the ticks in which Linux accounts for CPU time.
pub const MIN_PERIOD: Duration = Duration::from_millis(20);

/// A year. Longer periods could overflow an [`Instant`].
const MAX_PERIOD: Duration = Duration::from_secs(365 * 24 * 3600);

/// The rest between two queries, which bounds the cost of any number of subscribers.
const REST: Duration = Duration::from_millis(5);

/// How long a counter that could not be opened is left alone.
const REOPEN_AFTER: Duration = Duration::from_secs(1);

/// Subscribes to a card's readings, the first of which comes after one `period`.
///
/// A period below [`MIN_PERIOD`] is raised to it. This call does not wait for the counter.
pub fn watch(card: CardId, period: Duration) -> Readings {
    static SAMPLERS: Mutex<Vec<Arc<Sampler>>> = Mutex::new(Vec::new());
    let sampler = {
        let mut samplers = lock(&SAMPLERS);
        samplers.iter().find(|sampler| sampler.card.answers(&card)).cloned().unwrap_or_else(|| {
            let sampler =
                Arc::new(Sampler { card, state: Mutex::default(), changed: Condvar::new() });
            samplers.push(Arc::clone(&sampler));
            sampler
        })
    };
    let key = sampler.subscribe(period.clamp(MIN_PERIOD, MAX_PERIOD));
    Readings { sampler, key }
}

/// An endless stream of one card's readings. Only the newest waits to be taken, so a slow reader skips ticks.
///
/// Dropping it unsubscribes.
#[derive(Debug)]
#[must_use = "streams do nothing unless polled"]
pub struct Readings {
    sampler: Arc<Sampler>,
    key: u64,
}

impl Stream for Readings {
    type Item = Reading;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Reading>> {
        let mut waker = Some(cx.waker().clone());
        let mut state = lock(&self.sampler.state);
        let Some(subscriber) = state.subscribers.get_mut(&self.key) else {
            return Poll::Ready(None);
        };
        if let Some(reading) = subscriber.newest.take() {
            return Poll::Ready(Some(reading));
        }
        // The previous waker may own a task, so it is dropped after the guard.
        std::mem::swap(&mut subscriber.waker, &mut waker);
        Poll::Pending
    }
}

impl Drop for Readings {
    fn drop(&mut self) {
        let mut state = lock(&self.sampler.state);
        let subscriber = state.subscribers.remove(&self.key);
        if state.subscribers.is_empty() {
            self.sampler.changed.notify_one();
        }
        drop(state);
        drop(subscriber);
    }
}

#[derive(Debug)]
struct Sampler {
    card: CardId,
    state: Mutex<SamplerState>,
    changed: Condvar,
}

#[derive(Debug, Default)]
struct SamplerState {
    running: bool,
    next_key: u64,
    subscribers: BTreeMap<u64, Subscriber>,
}

#[derive(Debug)]
struct Subscriber {
    window: Window,
    newest: Option<Reading>,
    waker: Option<Waker>,
}

impl Sampler {
    fn subscribe(self: &Arc<Self>, period: Duration) -> u64 {
        let mut state = lock(&self.state);
        let mut subscriber = Subscriber { window: Window::new(period), newest: None, waker: None };
        if !state.running {
            let sampler = Arc::clone(self);
            state.running = thread::Builder::new()
                .name("ms-sampler".into())
                .spawn(move || sampler.run())
                .is_ok();
        }
        if !state.running {
            let busy = Err(Unavailable::QueryFailed {
                reason: "the sampling thread could not be started",
            });
            subscriber.newest =
                Some(Reading { at: Instant::now(), busy, gauges: Gauges::default() });
        }
        let key = state.next_key;
        state.next_key += 1;
        state.subscribers.insert(key, subscriber);
        self.changed.notify_one();
        key
    }

    fn run(&self) {
        let mut counter = Counter::Closed { why: Unavailable::NoCard, retry_at: Instant::now() };
        let (mut rested, mut refresh) = (Instant::now(), None);
        while let Some(tick) = self.wait(rested, refresh) {
            let step = counter.step(self.card);
            let gauges = match &mut counter {
                Counter::Open(source) if tick.closes_a_window => source.gauges(),
                _ => Gauges::default(),
            };
            let now = Instant::now();
            self.publish(tick.at, now, &step, gauges);
            rested = now + REST;
            refresh = match &counter {
                Counter::Open(source) => source.refresh().map(|every| now + every),
                Counter::Closed { .. } => None,
            };
        }
    }

    /// Sleeps until the next query, which is no sooner than `rested`. Returns `None` when nobody is left.
    fn wait(&self, rested: Instant, refresh: Option<Instant>) -> Option<Tick> {
        let mut state = lock(&self.state);
        loop {
            let dues = || state.subscribers.values().map(|subscriber| subscriber.window.due());
            let Some(first) = dues().map(|due| due.unwrap_or(rested)).min() else {
                state.running = false;
                return None;
            };
            let (wake, at) = (refresh.unwrap_or(first).min(first).max(rested), Instant::now());
            if wake <= at {
                return Some(Tick { at, closes_a_window: dues().flatten().any(|due| due <= at) });
            }
            state = self
                .changed
                .wait_timeout(state, wake - at)
                .unwrap_or_else(PoisonError::into_inner)
                .0;
        }
    }

    fn publish(&self, asked: Instant, at: Instant, step: &EngineShares, gauges: Gauges) {
        let mut wakers = Vec::new();
        for subscriber in lock(&self.state).subscribers.values_mut() {
            if let Some(busy) = subscriber.window.record(asked, at, step) {
                subscriber.newest = Some(Reading { at, busy, gauges });
                wakers.extend(subscriber.waker.take());
            }
        }
        // One subscriber's waker must not end the sampling for the others.
        wakers.into_iter().for_each(|waker| _ = catch_unwind(AssertUnwindSafe(|| waker.wake())));
    }
}

struct Tick {
    at: Instant,
    closes_a_window: bool,
}

enum Counter {
    Open(Box<dyn Source>),
    Closed { why: Unavailable, retry_at: Instant },
}

impl Counter {
    fn step(&mut self, card: CardId) -> EngineShares {
        let closed = |why| Self::Closed { why, retry_at: Instant::now() + REOPEN_AFTER };
        if matches!(self, Self::Closed { retry_at, .. } if *retry_at <= Instant::now()) {
            *self = platform::open(card).map_or_else(closed, Self::Open);
        }
        let step = match self {
            Self::Open(source) => source.step(Instant::now()),
            Self::Closed { why, .. } => return Err(*why),
        };
        if step == Err(Unavailable::NoCard) {
            *self = closed(Unavailable::NoCard);
        }
        step
    }
}

/// Every critical section leaves the state whole, so a poisoned lock is still good.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
