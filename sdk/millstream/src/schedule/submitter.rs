//! Submission threads, for streams that are given work faster than their driver takes it.
//!
//! A GPU's driver takes several times as long over a launch as the scheduler does. So once a stream
//! has had a quick run of commands with much work outstanding, its callers only enqueue and park. A
//! thread of its own takes turns at a fixed period: it polls the queue, retires what is over, and
//! submits what is ready. Each turn so moves several operations for one hold of the scheduler's lock.
//! The thread leaves when the run ends.

use std::num::NonZero;
use std::sync::Arc;
use std::time::{Duration, Instant};

use millstream_driver::Info;

use super::effects::{Effect, Effects};
use super::state::State;
use super::stream::{Fence, Submitter};
use super::{Scheduler, StreamId};

/// A stream gets a thread if it submits this many commands within this time.
pub(super) const RUN: usize = 32;
const RUN_TIME: Duration = Duration::from_millis(1);

/// With fewer [outstanding](super::stream::StreamState::outstanding) operations, callers are waiting
/// for results rather than for the driver, and a thread would only delay them. A thread that is there
/// stays down to half as many.
const MANY_OUTSTANDING: usize = 32;

/// The least time from the start of one turn to the start of the next.
const PERIOD: Duration = Duration::from_micros(30);

/// How long the thread stays with nothing to submit.
const PATIENCE: Duration = Duration::from_micros(200);

/// How many of a device's streams may have a thread at once. Each keeps a core busy.
pub(super) fn limit(info: &Info) -> usize {
    let cores = || std::thread::available_parallelism().map_or(1, NonZero::get);
    if info.capabilities.slow_submission { (cores() / 4).min(4) } else { 0 }
}

impl State {
    /// Starts a thread for a stream whose callers have submitted a [`RUN`] of commands, if one would pay.
    #[cold]
    pub(super) fn consider_submitter(&mut self, id: StreamId, effects: &mut Effects) {
        let stream = &mut self.streams[id];
        let is_wanted = self.spare_submitters > 0 && stream.outstanding() >= MANY_OUTSTANDING;
        let Submitter::Callers { count, since } = &mut stream.submitter else { return };
        let now = is_wanted.then(Instant::now);
        let was_quick = since.zip(now).is_some_and(|(since, now)| now < since + RUN_TIME);
        (*count, *since) = (0, now);
        if was_quick {
            stream.submitter = Submitter::Starting;
            stream.holders += 1;
            self.spare_submitters -= 1;
            effects.push(Effect::StartSubmitter(id));
        }
    }
}

impl Scheduler {
    /// The body of a stream's submission thread.
    pub(super) fn run_submitter(self: &Arc<Self>, id: StreamId) {
        let queue = self.update(|state, _| {
            state.streams[id].submitter = Submitter::Thread;
            state.streams[id].queue().clone()
        });
        let (mut last, mut submitted_at) = (0, Instant::now());
        loop {
            let began = Instant::now();
            let take_turn = |state: &mut State, effects: &mut Effects| {
                effects.submits_for = Some(id);
                state.wake(id);
                state.collect(id, effects);
            };
            let (accepted, outstanding) = self.update_then(take_turn, |state, (), _| {
                (state.streams[id].accepted, state.streams[id].outstanding())
            });
            if std::mem::replace(&mut last, accepted) != accepted {
                submitted_at = Instant::now();
            }
            if outstanding < MANY_OUTSTANDING / 2 || submitted_at.elapsed() > PATIENCE {
                break;
            }
            while began.elapsed() < PERIOD {
                std::hint::spin_loop();
            }
            // The next turn collects whatever this finds.
            let _ = queue.poll(accepted);
        }
        self.update(|state, effects| {
            state.streams[id].submitter = Submitter::default();
            state.spare_submitters += 1;
            state.wake(id);
            state.collect(id, effects);
            // Nobody subscribed to anything while the thread was polling (S8).
            let stream = &state.streams[id];
            for value in stream.signalled + 1..=stream.accepted {
                state.subscribe(Fence { stream: id, value }, effects);
            }
            state.release_stream(id, effects);
        });
    }
}
