//! The scheduler's side of a `Launch`.

use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use millstream_driver::{Advice, Queue, Watch};

use super::effects::{Effect, Effects};
use super::lane::Point;
use super::state::State;
use super::{OpId, Output, Position, Role, Scheduler};
use crate::{Error, ErrorKind, LaunchState};

/// How often one poll goes back to the driver before it lets other tasks run.
const ROUNDS: usize = 4;

/// How an operation ended.
pub(crate) struct Outcome {
    pub(crate) state: LaunchState,
    pub(crate) error: Option<Error>,
    pub(crate) output: Option<Output>,
}

impl Outcome {
    const SUCCESS: Self = Self { state: LaunchState::Completed, error: None, output: None };
}

/// Names an operation. One that succeeds with nothing to hand over gives up its slot at once, so
/// the slot may be another's by now.
#[derive(Clone, Copy)]
pub(super) struct Claim {
    pub(super) id: OpId,
    pub(super) sequence: u64,
}

/// The one claim on an operation's outcome. Dropping it detaches the operation.
pub(crate) struct Handle {
    scheduler: Arc<Scheduler>,
    /// `None` once the outcome has been taken.
    claim: Option<Claim>,
    /// What to ask the driver about, which takes no lock of the scheduler's.
    spinning: Option<(Arc<dyn Queue>, Point)>,
}

impl Handle {
    pub(super) fn new(scheduler: Arc<Scheduler>, claim: Claim) -> Self {
        Self { scheduler, claim: Some(claim), spinning: None }
    }

    /// The claim, unless the operation is known to need nothing more.
    fn open_claim(&self) -> Option<Claim> {
        self.claim.filter(|claim| !self.scheduler.successes.has(claim.sequence))
    }

    /// Gives the outcome once, and is pending ever after.
    pub(crate) fn poll(&mut self, context: &Context<'_>) -> Poll<Outcome> {
        let outcome = match self.open_claim() {
            Some(claim) => ready!(self.pursue(claim, context.waker())),
            None if self.claim.is_some() => Outcome::SUCCESS,
            None => return Poll::Pending,
        };
        (self.claim, self.spinning) = (None, None);
        Poll::Ready(outcome)
    }

    /// Goes between the scheduler and the driver until the operation is over or has to be waited for.
    fn pursue(&mut self, claim: Claim, waker: &Waker) -> Poll<Outcome> {
        for round in 0..ROUNDS {
            let (mut asked, mut watched) = (None, None);
            if let Some((queue, at)) = &self.spinning {
                asked = Some(at.lane);
                match queue.poll(at.point) {
                    Advice::Spin => break,
                    Advice::Collect => {}
                    Advice::Park => {
                        queue.remind(at.point, waker);
                        // After the first round, the operation has this very waker.
                        if queue.watch(at.point) == Watch::WillNotify && round > 0 {
                            self.spinning = None;
                            return Poll::Pending;
                        }
                        watched = Some(*at);
                    }
                }
            }
            self.spinning = None;
            let prepare = |state: &mut State, effects: &mut Effects| {
                let id = state.find(claim).inspect(|id| state.prefetch(state.ops[*id].at.lane));
                asked.inspect(|lane| state.collect(*lane, effects));
                id.inspect(|id| state.await_op(*id, effects));
            };
            let outcome = self.scheduler.update_then(prepare, |state, (), effects| {
                let Some(id) = state.find(claim) else { return Some(Outcome::SUCCESS) };
                if state.ops[id].state.is_final() {
                    return Some(state.take_outcome(id, effects));
                }
                let next = state.next_point(id).filter(|next| Some(*next) != watched);
                self.spinning = next.map(|next| (state.lane(next.lane).queue().clone(), next));
                state.ops[id].waker = Some(waker.clone());
                None
            });
            if let Some(outcome) = outcome {
                return Poll::Ready(outcome);
            } else if self.spinning.is_none() {
                return Poll::Pending;
            }
        }
        waker.wake_by_ref();
        Poll::Pending
    }

    /// Changes the operation, unless it has succeeded and given up its slot.
    fn update<T>(&self, change: impl FnOnce(&mut State, OpId, &mut Effects) -> T) -> Option<T> {
        let claim = self.open_claim()?;
        self.scheduler.update(|state, effects| Some(change(state, state.find(claim)?, effects)))
    }

    /// As `update`, but takes on no other thread's work, and so runs none of the user's code.
    fn visit<T>(&self, visit: impl FnOnce(&mut State, OpId) -> T) -> Option<T> {
        let claim = self.open_claim()?;
        let mut state = self.scheduler.state.lock();
        state.find(claim).map(|id| visit(&mut state, id))
    }

    /// The state, and the error if there is one by now.
    pub(crate) fn look(&self) -> (LaunchState, Option<Error>) {
        let seen = self.visit(|state, id| {
            state.see(id);
            let op = &state.ops[id];
            (op.state, op.error.clone().filter(|_| op.state.is_final()))
        });
        seen.unwrap_or((LaunchState::Completed, None))
    }

    pub(crate) fn cancel(&self) -> bool {
        self.update(State::cancel).unwrap_or(false)
    }

    pub(crate) fn cancel_on_drop(&self) {
        self.visit(|state, id| state.ops[id].flags.cancel_on_drop = true);
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.update(State::detach);
    }
}

impl State {
    /// The slot of a handle's operation, if it still has one.
    fn find(&self, Claim { id, sequence }: Claim) -> Option<OpId> {
        self.ops.get(id).filter(|op| op.flags.handle && op.sequence == sequence).map(|_| id)
    }

    /// Lets the work up to `at` go to the driver without waiting to see whether it is cancelled.
    pub(super) fn push(&mut self, at: Position) {
        let lane = self.lane(at.lane);
        if lane.pushed < at.index {
            lane.pushed = at.index;
            if lane.passed < at.index {
                self.touch(at.lane);
            }
        }
    }

    fn await_op(&mut self, id: OpId, effects: &mut Effects) {
        let op = &mut self.ops[id];
        op.flags.wanted = true;
        op.waker.take().into_iter().for_each(|waker| effects.push(Effect::Forget(waker)));
        if !op.state.is_final() {
            let at = op.at;
            self.push(at);
        }
    }

    /// The point whose being reached would bring an operation nearer its end.
    fn next_point(&self, id: OpId) -> Option<Point> {
        let op = &self.ops[id];
        let lane = &self.lanes[op.at.lane as usize];
        let own = Point { lane: op.at.lane, point: op.point };
        let points =
            if op.at.index > lane.passed { [lane.stall, None] } else { [Some(own), lane.blocker] };
        points.into_iter().flatten().find(|at| at.point > self.lanes[at.lane as usize].reached)
    }

    /// Notes that someone has seen a final state. That is when a `sync` picks its failure, so that
    /// it leaves out those that other futures have reported since it ended.
    fn see(&mut self, id: OpId) {
        let op = &mut self.ops[id];
        if op.state.is_final()
            && !std::mem::replace(&mut op.flags.seen, true)
            && (op.role, op.state) == (Role::Sync, LaunchState::Completed)
            && let Some(error) = self.lanes[op.at.lane as usize].first_unreported(op.sequence)
        {
            (op.state, op.error) = (LaunchState::Failed, Some(error.clone()));
        }
    }

    pub(super) fn take_outcome(&mut self, id: OpId, effects: &mut Effects) -> Outcome {
        self.see(id);
        let op = &mut self.ops[id];
        // A cancelled operation needs its error until it retires.
        let error = if op.flags.queued { op.error.clone() } else { op.error.take() };
        if let Some(error) = &error {
            self.lanes[op.at.lane as usize].report(op.sequence, error);
        }
        let outcome = Outcome { state: op.state, error, output: op.output.take() };
        op.flags.handle = false;
        self.free_op(id, effects);
        outcome
    }

    fn cancel(&mut self, id: OpId, effects: &mut Effects) -> bool {
        let op = &mut self.ops[id];
        if op.state == LaunchState::Queued && !op.flags.committed {
            let error = match op.work.action().and_then(|action| action.program()) {
                Some(program) => format!("the launch of `{}` was cancelled", program.name()),
                None => "the work was cancelled".to_owned(),
            };
            (op.flags.doomed, op.cursor) = (true, 0);
            let lane = op.at.lane;
            self.finish(id, Some(Error::new(ErrorKind::Cancelled, error)), effects);
            effects.discard(self.ops[id].output.take());
            self.touch(lane);
        }
        self.ops[id].state == LaunchState::Cancelled
    }

    pub(super) fn detach(&mut self, id: OpId, effects: &mut Effects) {
        let op = &mut self.ops[id];
        op.waker.take().into_iter().for_each(|waker| effects.push(Effect::Forget(waker)));
        if op.flags.cancel_on_drop {
            self.cancel(id, effects);
        }
        let op = &mut self.ops[id];
        op.flags.handle = false;
        match op.state {
            LaunchState::Queued => {
                let lane = op.at.lane;
                self.touch(lane);
            }
            LaunchState::Failed if !op.flags.seen && op.role.is_reported() => {
                op.error.iter().for_each(|error| effects.push(Effect::Log(error.clone())));
            }
            _ => {}
        }
        self.free_op(id, effects);
    }
}
