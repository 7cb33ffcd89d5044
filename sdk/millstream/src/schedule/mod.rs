//! Orders a device's work, feeds it to the driver, and settles what became of it.
//!
//! An operation goes through three steps, each under the one lock:
//!
//! 1. It is **enqueued** on its stream's lane, and takes its hazards from the ranges it touches.
//! 2. It **passes** when all that it depends on has, and its commands are with the driver.
//! 3. It **retires** when its point is reached and all that it depends on has retired. Only then
//!    are its outcome and its failure marks known, and its memory free to be reused.
//!
//! There is no scheduler thread. Whoever changes something, be it a caller, a future's poll or a
//! driver's callback, then does all that has become possible. The lock is never held across a
//! call to the device: one thread at a time submits for a lane, and the others leave their work to it.

mod effects;
mod enqueue;
mod handle;
mod hazards;
mod job;
mod lane;
mod marks;
#[cfg(test)]
mod models;
mod op;
mod orphans;
mod retire;
mod stale;
mod state;
mod submit;
mod successes;
mod ticket;
mod work;

use std::sync::Arc;

use millstream_driver::{Driver, Observer, Priority, Submitted};

use effects::Effects;
use handle::Claim;
pub(crate) use handle::Handle;
pub(crate) use lane::Limits;
use marks::Mark;
use state::State;
use successes::Successes;
pub(crate) use ticket::Ticket;
use work::explain;
pub(crate) use work::{Access, Action, Gate, Links, Output, Request, Role, Work};

use crate::background::CHORES;
use crate::memory::{Extent, Pool};
use crate::sync::{Mutex, MutexGuard};
use crate::telemetry::Telemetry;
use crate::{Error, Result, Stats};

pub(crate) type LaneId = u32;
pub(crate) type MemoryId = u32;
type OpId = u32;

/// The submissions that one call makes before it leaves the rest to a background thread.
const BUDGET: usize = 256;

/// The most submissions in one hold of the lock, which other threads and wake-ups wait for.
const JOTS: usize = 16;

/// An operation's place on its lane, from 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Position {
    pub(crate) lane: LaneId,
    index: u64,
}

pub(crate) struct Scheduler {
    pub(crate) driver: Arc<dyn Driver>,
    pub(crate) pool: Arc<Pool>,
    pub(crate) telemetry: Telemetry,
    successes: Successes,
    state: Mutex<State>,
}

struct LaneObserver(Arc<Scheduler>, LaneId);

impl Observer for LaneObserver {
    fn notify(&self) {
        // The last handle to the queue, and so to this observer, may go inside the update.
        let (scheduler, id) = (self.0.clone(), self.1);
        scheduler.update(|state, effects| {
            state.prefetch(id);
            (state.lane(id).notified, state.lane(id).busy) = (true, false);
            state.touch(id);
            state.collect(id, effects);
        });
    }
}

impl Scheduler {
    pub(crate) fn new(driver: Arc<dyn Driver>, pool: Arc<Pool>) -> Arc<Self> {
        let state = State::new(pool.clone(), driver.info().window);
        let (successes, state) = (state.successes.clone(), Mutex::new(state));
        Arc::new(Self { driver, pool, telemetry: Telemetry::default(), successes, state })
    }

    pub(crate) fn open_lane(self: &Arc<Self>, priority: Priority, limits: Limits) -> LaneId {
        let mut state = self.state.lock();
        let id = state.take_lane(priority);
        state.lane(id).limits = limits;
        if state.lane(id).queue.is_none() {
            drop(state);
            let queue = self.driver.queue(priority, Arc::new(LaneObserver(self.clone(), id)));
            self.state.lock().lane(id).queue = Some(queue);
        }
        id
    }

    pub(crate) fn close_lane(self: &Arc<Self>, id: LaneId) {
        self.update(|state, effects| state.leave_lane(id, effects));
    }

    /// Says that no more lanes will be opened. Work in flight still runs to its end.
    pub(crate) fn close(self: &Arc<Self>) {
        self.update(State::close);
    }

    pub(crate) fn enqueue(
        self: &Arc<Self>,
        lane: LaneId,
        request: &mut Request,
        accesses: &[Access],
    ) -> Handle {
        self.probe(request);
        let (health, inside) = (self.driver.health(), self.inside());
        let claim = self.update(|state, effects| {
            state.take_health(health, effects);
            let id = state.enqueue(lane, request, accesses, inside, effects);
            Claim { id, sequence: state.ops[id].sequence }
        });
        Handle::new(self.clone(), claim)
    }

    /// Enqueues the work that gives a new buffer its first contents, which has no handle.
    ///
    /// # Errors
    ///
    /// It is refused.
    pub(crate) fn enqueue_birth(
        self: &Arc<Self>,
        lane: LaneId,
        request: &mut Request,
        accesses: &[Access],
    ) -> Result<()> {
        self.probe(request);
        let (health, inside) = (self.driver.health(), self.inside());
        self.update(|state, effects| {
            state.take_health(health, effects);
            let id = state.enqueue(lane, request, accesses, inside, effects);
            if state.ops[id].state.is_final() {
                return state.take_outcome(id, effects).error.map_or(Ok(()), Err);
            }
            state.ops[id].flags.is_birth = true;
            state.detach(id, effects);
            Ok(())
        })
    }

    #[inline]
    fn probe(&self, request: &mut Request) {
        if request.role.is_reported() {
            request.probe = self.telemetry.operation(&request.work);
        }
    }

    /// Marks this device's outputs of work that another device refused.
    pub(crate) fn mark(&self, accesses: &[Access], error: &Error) {
        let mut state = self.state.lock();
        let mark = Mark::new(state.sequence, error);
        state.sequence += 1;
        state.mark(accesses, &mark);
    }

    /// The position of a lane's last operation, for others to wait for.
    pub(crate) fn event(&self, id: LaneId) -> Position {
        let mut state = self.state.lock();
        let lane = state.lane(id);
        let at = Position { lane: id, index: lane.tail() };
        lane.want_last |= lane.passed == at.index;
        state.op_at(at).into_iter().for_each(|op| op.flags.wanted = true);
        at
    }

    /// Waits until a lane has room for an operation.
    pub(crate) async fn ready(self: &Arc<Self>, id: LaneId) -> Result<()> {
        let mut waited = false;
        loop {
            self.health()?;
            let (has_room, room) = self.update(|state, effects| {
                let has_room = state.lane(id).has_room(true);
                if !has_room {
                    state.hurry(id, effects);
                }
                (has_room, state.lane(id).room.clone())
            });
            if has_room {
                if waited {
                    room.notify_one();
                }
                return Ok(());
            } else if self.inside().is_some_and(|host| host.lane == id) {
                return Err(Error::invalid("a spawned future can't wait for room behind itself"));
            }
            room.notified().await;
            waited = true;
            self.health().inspect_err(|_| room.notify_one())?;
        }
    }

    /// Looks again at the lanes that wait for a compiler or another device.
    pub(crate) fn recheck(self: &Arc<Self>) {
        let health = self.driver.health();
        self.update(|state, effects| {
            state.take_health(health, effects);
            while let Some(lane) = state.rechecked.pop() {
                state.lane(lane).rechecked = false;
                state.touch(lane);
            }
        });
    }

    pub(crate) fn add_memory(&self) -> MemoryId {
        self.state.lock().memories.insert(Default::default()) as MemoryId
    }

    /// A dropped buffer's memory, if there is some that new work on `lane` may as well wait for.
    pub(crate) fn take_over(&self, lane: LaneId, bytes: u64) -> Option<(MemoryId, Extent)> {
        self.state.lock().take_over(lane, bytes)
    }

    /// Keeps `owner` until the memory is dropped and its work has retired.
    pub(crate) fn keep_with_memory(&self, id: MemoryId, owner: Box<dyn Send>) {
        self.state.lock().memories[id as usize].owner = Some(owner);
    }

    /// Gives `extent` back to the pool once the work that was enqueued on it has retired.
    pub(crate) fn drop_memory(self: &Arc<Self>, id: MemoryId, extent: Option<Extent>) {
        self.update(|state, effects| state.orphan(id, extent, effects));
    }

    pub(crate) fn health(self: &Arc<Self>) -> Result<()> {
        let health = self.driver.health();
        self.update(|state, effects| {
            state.take_health(health, effects);
            state.lost.clone().map_or(Ok(()), Err)
        })
    }

    /// The counts of operations. The rest is 0.
    pub(crate) fn stats(&self) -> Stats {
        self.state.lock().stats
    }

    /// Frees the room that deep queues and past streams needed, if no operation has a slot.
    pub(crate) fn trim(&self) {
        let spare = self.state.lock().shed();
        drop(spare);
    }

    fn update<T>(self: &Arc<Self>, change: impl FnOnce(&mut State, &mut Effects) -> T) -> T {
        self.update_then(change, |_, changed, _| changed)
    }

    /// Makes a change, does all that it makes possible, and then looks at the result.
    #[inline]
    fn update_then<T, U>(
        self: &Arc<Self>,
        change: impl FnOnce(&mut State, &mut Effects) -> T,
        look: impl FnOnce(&mut State, T, &mut Effects) -> U,
    ) -> U {
        let mut effects = Effects::default();
        let mut state = self.state.lock();
        let changed = change(&mut state, &mut effects);
        if !state.dirty.is_empty() || !effects.watches.is_empty() {
            state = self.drive(state, &mut effects);
        }
        let seen = look(&mut state, changed, &mut effects);
        drop(state);
        effects.run(self);
        seen
    }

    fn drive<'a>(
        self: &'a Arc<Self>,
        mut state: MutexGuard<'a, State>,
        effects: &mut Effects,
    ) -> MutexGuard<'a, State> {
        for round in 0.. {
            let mut job = if round < BUDGET { state.next_job(effects) } else { None };
            if let Some(jotted) = job.as_mut().filter(|job| job.jot()) {
                state.finish_job(jotted, Ok(Submitted::Accepted), effects);
                if (round + 1) % JOTS != 0 {
                    continue;
                }
                job = None;
            } else if job.is_none() && effects.watches.is_empty() {
                break;
            }
            drop(state);
            effects.run(self);
            let outcome = job.as_ref().map(job::Job::submit);
            effects.watches.iter().for_each(|(queue, at)| _ = queue.watch(at.point));

            state = self.state.lock();
            while let Some((_, at)) = effects.watches.pop() {
                state.collect(at.lane, effects);
            }
            if let (Some(job), Some(outcome)) = (&mut job, outcome) {
                state.finish_job(job, outcome, effects);
            }
        }
        if !state.dirty.is_empty() {
            drop(state);
            let scheduler = self.clone();
            CHORES.detach(move || scheduler.update(|_, _| ()));
            state = self.state.lock();
        }
        state
    }
}
