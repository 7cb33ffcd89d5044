//! Replaying a graph until a flag on the device says to stop.
//!
//! A loop is its body's nodes between a `LoopStart`, and a `ReadFlag` and a `LoopEnd`. A driver that
//! has loops runs all of it. Otherwise the scheduler fetches the flag, and goes back to the start.
//! The driver is given a small loop as one [`persistent`] kernel.

use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Arc, OnceLock};

use futures::executor::block_on;

use super::fusion::persistent;
use super::labels::Labels;
use super::{Graph, Holdings, Node, ReplayPlan};
use crate::background::BLOCKING_POOL;
use crate::memory::{Mode, Touch};
use crate::schedule::{Access, Action, Work};
use crate::stream::Destination;
use crate::{Device, DeviceStream, Error, ErrorKind, Launch, Result, Slice};

/// The nodes that a loop adds to its body.
pub(super) const CONTROL_NODES: usize = 3;

/// How many of its last loops a graph keeps the plans of.
const KEPT_PLANS: usize = 4;

/// The most loops times nodes in a part that a driver is given, since each loop is traced back alone.
const MOST_TRACED: usize = 1 << 22;

/// What the host keeps while it runs a loop. A plan's replays never overlap, so each has this in turn.
#[derive(Default)]
pub(crate) struct LoopState {
    /// Where the flag is fetched to.
    pub(crate) flag: AtomicU32,
    pub(crate) rounds: AtomicU64,
}

/// When a loop goes round again.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Condition {
    flag: Access,
    address: u64,
    limit: u64,
}

/// The plan of a graph in a loop, which a background thread makes.
pub(crate) struct PendingPlan {
    pub(crate) plan: OnceLock<Result<Arc<ReplayPlan>>>,
    /// Its [`ReplayPlan::recorded`].
    pub(crate) recorded: usize,
}

impl DeviceStream {
    /// Replays the graph, and again for as long as `flag[0]` is not 0 afterwards, `limit` times at
    /// most. The device decides, so no round waits for the host.
    ///
    /// It is one operation, which can be recorded in another capture. A round in which a node fails
    /// or is skipped is the last. With a `limit` of 0 nothing runs.
    ///
    /// # Errors
    ///
    /// Those of [`replay`](Self::replay). The launch also gives `InvalidArgument` if `flag` is empty
    /// or another device's, `Skipped` if `flag[0]` is marked, and `Unsupported` if the graph has a
    /// [collective](crate::collective) call.
    ///
    /// # Examples
    ///
    /// ```
    /// # use millstream::prelude::*;
    /// #[kernel]
    /// fn halve(x: &mut [u32], #[out] is_even: &mut [u32]) {
    ///     x[0] /= 2;
    ///     is_even[0] = 1 - x[0] % 2;
    /// }
    ///
    /// # #[tokio::main] async fn main() -> millstream::Result<()> {
    /// let stream = Device::best().await?.stream();
    /// let (mut x, mut is_even) = (stream.upload([40u32]).await?, stream.zeros(1).await?);
    /// let step = stream.capture(|s| s.launch(halve(&mut x, &mut is_even).over(1))).await?;
    /// stream.replay_while(&step, &is_even, 100);
    /// assert_eq!(stream.read(&x).await?, [5]);
    /// # Ok(()) }
    /// ```
    pub fn replay_while<T>(&self, graph: &Graph<T>, flag: &Slice<u32>, limit: usize) -> Launch {
        self.loop_holdings(
            &graph.0.0,
            Touch::of(flag.slice(..flag.len().min(1)), Mode::Read),
            limit,
        )
    }

    fn loop_holdings(&self, graph: &Holdings, flag: Touch<'_>, limit: usize) -> Launch {
        let condition = self.check_device(&flag.allocation().device).and_then(|()| {
            let empty = || Error::invalid("the flag of `replay_while` has no elements");
            let access = flag.access().ok_or_else(empty)?;
            Ok(Condition { flag: access, address: flag.address(), limit: limit as u64 })
        });
        let mut condition = self.check_device(graph.device()).and(condition);
        if !graph.plan.collectives.is_empty() {
            let message = "`replay_while` can't repeat a collective call, since its ranks might \
                           stop in different rounds: replay the graph in a loop on the host";
            condition = Err(Error::new(ErrorKind::Unsupported, message));
        }
        if limit == 0 {
            return self.submit(&[], &mut condition.map(|_| Work::Nothing).into(), drop);
        }
        if let Destination::Recording(recorder) = self.destination() {
            let recorded = condition
                .map_err(|error| recorder.fail(error))
                .and_then(|condition| recorder.record_graph(graph, Some((condition, flag))));
            return Launch::ready(recorded.map(|()| None), drop);
        }
        let is_made_by_the_graph = graph.outputs.iter().any(|it| it.id == flag.allocation().id);
        let condition = condition.and_then(|condition| match is_made_by_the_graph {
            true => Ok(condition),
            false => flag.allocation().check_initialised(Mode::Read).map(|()| condition),
        });
        let read = condition.as_ref().ok().map(|condition| condition.flag);
        self.enqueue_replay(graph, condition.map(|it| graph.looped(it, flag)), read)
    }
}

impl Holdings {
    /// The work of replaying the graph in a loop.
    fn looped(&self, condition: Condition, flag: Touch<'_>) -> Work {
        let mut kept = self.loops.lock();
        kept.retain(|(_, pending)| !matches!(pending.plan.get(), Some(Err(_))));
        if let Some((_, pending)) = kept.iter().find(|(other, _)| *other == condition) {
            return Work::PendingReplay(pending.clone());
        }
        let recorded = self.plan.recorded + CONTROL_NODES;
        let pending = Arc::new(PendingPlan { plan: OnceLock::new(), recorded });
        kept.truncate(KEPT_PLANS - 1);
        kept.insert(0, (condition, pending.clone()));
        drop(kept);

        let (body, device, cell) = (self.plan.clone(), self.device().clone(), pending.clone());
        // The driver's graph names this memory, even if the replay is cancelled meanwhile.
        let memory = (self.allocations.clone(), flag.share());
        BLOCKING_POOL.detach(move || {
            let mut plan = ReplayPlan::new(condition.around(&body.nodes).collect());
            let is_loaded =
                |launch: &Action| launch.program().is_some_and(|it| block_on(it.wait()).is_ok());
            plan.persistent = condition.persistent(&device, &body).filter(is_loaded);
            let plan = plan.instantiate(&**device.driver()).map(Arc::new);
            drop((memory, body));
            let _ = cell.plan.set(plan);
            device.scheduler().recheck();
        });
        Work::PendingReplay(pending)
    }
}

impl Condition {
    /// One launch that does the work of a loop with this body, if that is small.
    pub(super) fn persistent(self, device: &Device, body: &ReplayPlan) -> Option<Action> {
        persistent::launch(device, &body.nodes, self.flag, self.limit)
    }

    /// The nodes of a loop with this body.
    pub(super) fn around(self, body: &[Node]) -> impl Iterator<Item = Node> {
        let (span, Self { address: flag, limit, .. }) =
            ((body.len() + CONTROL_NODES - 1) as u32, self);
        let end = [
            Node::new(Action::ReadFlag { flag }, [self.flag]),
            Node::new(Action::LoopEnd { span, flag, limit }, []),
        ];
        [Node::new(Action::LoopStart { span }, [])]
            .into_iter()
            .chain(body.iter().cloned())
            .chain(end)
    }
}

/// For each loop's end in turn, the launches whose failure ends that loop: its own, and the earlier
/// ones that would spoil what it reads. `None` if a loop is only partly among the nodes.
pub(super) fn watched_nodes(nodes: &[Node]) -> Option<Vec<Vec<u32>>> {
    let mut loops = Vec::new();
    for (index, node) in nodes.iter().enumerate() {
        match node.action {
            Action::LoopStart { span } if index + span as usize >= nodes.len() => return None,
            Action::LoopEnd { span, .. } => loops.push(index.checked_sub(span as usize)?..index),
            _ => {}
        }
    }
    let trace = |body: std::ops::Range<usize>| {
        let (mut needed, mut watched) = (Labels::default(), Vec::new());
        for (index, node) in nodes[..body.end].iter().enumerate().rev() {
            for (place, recorded) in node.recorded().iter().enumerate().rev() {
                let matters = body.contains(&index) || needed.max(recorded.writes()) > 0;
                needed.assign(recorded.writes(), 0);
                needed.assign(recorded.reads().filter(|_| matters), 1);
                let is_launch = place == node.blamed() && node.action.program().is_some();
                if matters && is_launch && (body.contains(&index) || node.action.may_fault()) {
                    watched.push(index as u32);
                }
            }
        }
        watched.reverse();
        watched
    };
    (loops.len() * nodes.len() <= MOST_TRACED).then(|| loops.into_iter().map(trace).collect())
}
