//! Host futures: their claim on a place in a stream, and the deadlocks that they can make.
//!
//! Work that a host future enqueues behind itself is refused at once. A longer cycle, through other
//! host futures or other devices, closes when one of them starts to wait, and that wait fails.

use std::cell::RefCell;
use std::sync::{Arc, LazyLock, Weak};

use rustc_hash::{FxHashMap, FxHashSet};
use slab::Slab;

use super::op::Op;
use super::state::State;
use super::{Access, Output, Position, Scheduler, StreamId, Work};
use crate::{Error, Result};

thread_local! {
    /// The host future that this thread is polling.
    static INSIDE: RefCell<Option<Origin>> = const { RefCell::new(None) };
}

/// What each host future of the process waits for. A scheduler's lock may be taken under this one.
static WAITS: LazyLock<millstream_driver::sync::Mutex<Waits>> = LazyLock::new(Default::default);

type Waits = FxHashMap<(usize, Position), Slab<Origin>>;

/// An operation on any device.
#[derive(Clone)]
pub(crate) struct Origin {
    scheduler: Weak<Scheduler>,
    at: Position,
}

impl Origin {
    pub(super) fn new(scheduler: &Arc<Scheduler>, at: Position) -> Self {
        Self { scheduler: Arc::downgrade(scheduler), at }
    }

    fn key(&self) -> (usize, Position) {
        (self.scheduler.as_ptr().addr(), self.at)
    }
}

/// Holds up a stream until it is handed in or dropped.
pub(crate) struct Ticket {
    scheduler: Arc<Scheduler>,
    at: Position,
    outcome: Option<Result<Output>>,
}

impl Ticket {
    pub(super) fn new(scheduler: Arc<Scheduler>, at: Position) -> Self {
        Self { scheduler, at, outcome: None }
    }

    /// Runs a part of the future, so that the scheduler can tell what it enqueues and awaits.
    pub(crate) fn enter<T>(&self, poll: impl FnOnce() -> T) -> T {
        struct Restore(Option<Origin>);
        impl Drop for Restore {
            fn drop(&mut self) {
                INSIDE.set(self.0.take());
            }
        }
        let _restore = Restore(INSIDE.replace(Some(Origin::new(&self.scheduler, self.at))));
        poll()
    }

    pub(crate) fn hand_in(mut self, outcome: Result<Output>) {
        self.outcome = Some(outcome);
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let outcome = self.outcome.take();
        self.scheduler.update(|state, effects| {
            let entry = state.streams[self.at.stream].entry(self.at.index);
            let Some(id) = entry.and_then(|entry| entry.op) else {
                return effects.discard(outcome);
            };
            let op = &mut state.ops[id];
            if op.flags.in_collective {
                let gone = || Err(Error::other("the rank's thread has ended"));
                return state.end_collective(id, outcome.unwrap_or_else(gone).err(), effects);
            }
            match outcome {
                Some(Ok(output)) => op.output = Some(output),
                Some(Err(error)) => op.error = Some(error),
                None => {
                    let gone = "the spawned future was dropped, because its executor is gone";
                    let stopped =
                        op.failure_state().stop.take().map(|reason| reason.error(&op.work));
                    op.error = stopped.or_else(|| Some(Error::other(gone)));
                }
            }
            effects.dispose(&mut op.work);
            state.wake(self.at.stream);
        });
    }
}

/// A record that a host future waits for an operation, which lasts until it is dropped.
pub(super) struct HostWait {
    host: (usize, Position),
    slot: usize,
}

impl HostWait {
    /// Whether the caller is a part of a host future.
    pub(super) fn is_needed() -> bool {
        inside().is_some()
    }

    /// Records in `wait` that the host future which the caller is a part of, if any, waits for the
    /// operation at `at`.
    ///
    /// # Errors
    ///
    /// That operation can't end before the host future does.
    pub(super) fn register(
        wait: &mut Option<Self>,
        scheduler: &Arc<Scheduler>,
        at: Position,
    ) -> Result<()> {
        let host = inside().map(|host| host.key());
        if wait.as_ref().map(|wait| wait.host) == host {
            return Ok(());
        }
        *wait = None;
        let Some(host) = host else { return Ok(()) };
        let (awaited, mut waits) = (Origin::new(scheduler, at), WAITS.lock());
        // A scheduler that this thread is the last to hold is dropped after the lock is released.
        let mut schedulers = Vec::new();
        let (mut todo, mut seen) = (vec![awaited.clone()], FxHashSet::default());
        let mut is_cycle = false;
        while !is_cycle && let Some(next) = todo.pop() {
            is_cycle = next.key() == host;
            let Some(scheduler) = next.scheduler.upgrade().filter(|_| seen.insert(next.key()))
            else {
                continue;
            };
            todo.extend(waits.get(&next.key()).into_iter().flatten().map(|(_, it)| it.clone()));
            let state = scheduler.state.lock();
            state.visit_unsubmitted(
                vec![next.at],
                |_| 0,
                |op| match &op.links {
                    Some(links) => todo.extend(links.after.iter().flat_map(|it| it.origin.clone())),
                    None if matches!(*op.work, Work::HostRunning(_)) => {
                        todo.push(Origin::new(&scheduler, op.at));
                    }
                    None => {}
                },
            );
            drop(state);
            schedulers.push(scheduler);
        }
        *wait = (!is_cycle)
            .then(|| Self { host, slot: waits.entry(host).or_default().insert(awaited) });
        drop(waits);
        match is_cycle {
            true => Err(Error::invalid("a spawned future can't wait for work that waits for it")),
            false => Ok(()),
        }
    }
}

impl Drop for HostWait {
    fn drop(&mut self) {
        let mut waits = WAITS.lock();
        let Some(awaited) = waits.get_mut(&self.host) else { return };
        awaited.remove(self.slot);
        if awaited.is_empty() {
            waits.remove(&self.host);
        }
    }
}

/// The host future that the caller is a part of. A thread that is ending is in none.
#[inline]
fn inside() -> Option<Origin> {
    INSIDE.try_with(|inside| inside.borrow().clone()).ok().flatten()
}

impl Scheduler {
    /// The position of this scheduler's host future that the caller is a part of.
    #[inline]
    pub(crate) fn inside(&self) -> Option<Position> {
        let host = inside()?;
        std::ptr::eq(host.scheduler.as_ptr(), self).then_some(host.at)
    }
}

impl State {
    /// Visits each operation that is not submitted and that one of `roots` is or waits for, except
    /// for those up to the index that `skip` gives for their stream. Returns how far that went on
    /// each stream. What is submitted waits for nothing on the host.
    fn visit_unsubmitted(
        &self,
        mut roots: Vec<Position>,
        skip: impl Fn(StreamId) -> u64,
        mut visit: impl FnMut(&Op),
    ) -> FxHashMap<StreamId, u64> {
        let mut visited = FxHashMap::default();
        while let Some(at) = roots.pop() {
            let stream = &self.streams[at.stream];
            let first = || stream.submitted().max(skip(at.stream));
            let visited = visited.entry(at.stream).or_insert_with(first);
            let places = stream.count_up_to(*visited)..stream.count_up_to(at.index.max(*visited));
            for id in stream.entries.range(places).filter_map(|entry| entry.op) {
                visit(&self.ops[id]);
                roots.extend(&self.ops[id].dependencies);
            }
            *visited = at.index.max(*visited);
        }
        visited
    }

    /// Whether new work on `stream` would wait for the host future at `host`, however indirectly.
    #[cold]
    pub(super) fn would_wait_for(
        &mut self,
        host: Position,
        stream: StreamId,
        accesses: &[Access],
    ) -> bool {
        let mut roots = vec![Position { stream, index: self.streams[stream].tail }];
        for access in accesses {
            let hazards = &self.memories[access.memory].hazards;
            let conflicts = hazards.conflicts(access.range(), access.mode.writes());
            roots.extend(conflicts.map(|(stream, index)| Position { stream, index }));
        }
        let known = |id| match self.streams[id].independent_of {
            (other, index) if other == host => index,
            _ => 0,
        };
        let mut waits = false;
        let visited = self.visit_unsubmitted(roots, known, |op| waits |= op.at == host);
        // Otherwise a future that fills a queue would walk all of it for each operation.
        for (id, index) in visited.into_iter().filter(|_| !waits) {
            self.streams[id].independent_of = (host, index);
        }
        waits
    }
}
