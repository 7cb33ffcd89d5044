//! Work that is recorded once and replayed.

mod capture;
mod dot;
mod edges;
mod fusion;
mod labels;
mod loops;
mod node;
mod parts;
mod plan;
mod profile;
mod recorder;
mod summary;
mod temporaries;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rustc_hash::{FxHashMap, FxHashSet};

pub(crate) use dot::axes;
pub(crate) use loops::PendingPlan;
pub(crate) use node::Node;
pub(crate) use plan::ReplayPlan;
pub use profile::{NodeTime, Profile};
pub(crate) use recorder::Recorder;

use crate::memory::{Allocation, Contents};
use crate::schedule::{Access, MemoryId, Request, Work};
use crate::stream::Destination;
use crate::sync::Mutex;
use crate::{Device, DeviceStream, Event, Launch, Result};

/// The most nodes in a graph.
const MOST_NODES: usize = 100_000;

/// Work that [`capture`](DeviceStream::capture) recorded, and what its block returned.
///
/// It owns all that its work touches, so replaying it is safe whatever has been dropped. Nodes that
/// touch different ranges may run at the same time. Clones are cheap. Dropping the last one never
/// waits: its memory is released once its replays are over.
///
/// # Examples
///
/// ```
/// # use millstream::prelude::*;
/// # #[tokio::main] async fn main() -> millstream::Result<()> {
/// let stream = Device::best().await?.stream();
/// let mut input = stream.upload([1u32, 2]).await?;
///
/// let graph = stream.capture(async |s| {
///     let mut twice = s.zeros::<u32>(4).await?;
///     s.copy(&input, twice.slice_mut(..2));
///     s.copy(&input, twice.slice_mut(2..));
///     Ok(twice)
/// }).await?;
///
/// stream.write(&mut input, [3, 4]);
/// stream.replay(&graph);
/// assert_eq!(stream.read(graph.output()).await?, [3, 4, 3, 4]);
/// # Ok(()) }
/// ```
pub struct Graph<T = ()>(Arc<(Holdings, T)>);

struct Holdings {
    plan: Arc<ReplayPlan>,
    /// What one replay touches.
    accesses: Vec<Access>,
    allocations: Arc<FxHashMap<MemoryId, Arc<Allocation>>>,
    /// The memory that its temporaries share.
    slots: Vec<Arc<Allocation>>,
    /// The plans of its latest loops, the newest first.
    loops: Mutex<Vec<(loops::Condition, Arc<PendingPlan>)>>,
    /// The buffers that hold nothing until the first replay.
    outputs: Vec<Arc<Allocation>>,
    replayed: AtomicBool,
    waits: Vec<Event>,
    /// What replays take turns by.
    turn: Arc<Allocation>,
}

impl Holdings {
    fn device(&self) -> &Device {
        &self.turn.device
    }

    /// Refuses a replay that needs a buffer which another graph has still to make.
    fn check_inputs(&self) -> Result<()> {
        // Its own scratch buffers were cleared as it was built.
        let own: FxHashSet<_> = self.outputs.iter().map(|allocation| allocation.id).collect();
        self.accesses.iter().filter(|access| !own.contains(&access.memory)).try_for_each(|access| {
            let allocation = self.allocations.get(&access.memory);
            allocation.map_or(Ok(()), |allocation| allocation.check_initialised(access.mode))
        })
    }
}

impl<T> Graph<T> {
    /// What the block returned. A buffer that it allocated can be read after the first replay.
    pub fn output(&self) -> &T {
        &self.0.1
    }

    /// How many nodes were recorded, however many are fused. Another graph's replay counts as its
    /// nodes, and a [`replay_while`](DeviceStream::replay_while) as one more.
    pub fn len(&self) -> usize {
        let plan = &self.0.0.plan;
        plan.recorded - (loops::CONTROL_NODES - 1) * plan.loops.len()
    }

    /// Whether nothing was recorded.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether a GPU's driver replays this as a graph of its own. That is so on a CUDA device,
    /// unless it has a [collective](crate::collective) call, or building it would have had to wait for
    /// another stream's long kernel.
    pub fn is_hardware(&self) -> bool {
        let holdings = &self.0.0;
        holdings.device().driver().info().capabilities.hardware_graphs
            && holdings.plan.parts.iter().all(|part| part.native.is_some())
    }

    /// The nodes as they run, with their kernels and sizes, and the edges between them, for Graphviz.
    pub fn to_dot(&self) -> String {
        dot::dot(&self.0.0.plan)
    }
}

impl<T> Clone for Graph<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> fmt::Debug for Graph<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Graph")
            .field("device", &self.0.0.device().info().id)
            .field("nodes", &self.len())
            .finish_non_exhaustive()
    }
}

impl DeviceStream {
    /// Does what running the graph's operations again would do, with the scalars, ranges and sizes
    /// that were recorded. Replays of one graph never overlap, on whichever streams they are.
    ///
    /// # Errors
    ///
    /// The launch gives the error of the first node that fails or is skipped. Only what a live run
    /// would have marked is marked, and the graph can be replayed again. It may also give
    /// `InvalidArgument` for another device's graph, `QueueFull`, `Cancelled`, `TimedOut` or
    /// `DeviceLost`, which mark all that the graph writes.
    pub fn replay<T>(&self, graph: &Graph<T>) -> Launch {
        self.replay_holdings(&graph.0.0)
    }

    fn replay_holdings(&self, graph: &Holdings) -> Launch {
        let foreign = self.check_device(graph.device());
        if let Destination::Recording(recorder) = self.destination() {
            let recorded = foreign
                .map_err(|error| recorder.fail(error))
                .and_then(|()| recorder.record_graph(graph, None));
            return Launch::ready(recorded.map(|()| None), drop);
        }
        self.enqueue_replay(graph, foreign.map(|()| Work::Replay(graph.plan.clone())), None)
    }

    /// Enqueues work that runs a graph's nodes, and may read a `flag` too.
    fn enqueue_replay(&self, graph: &Holdings, work: Result<Work>, flag: Option<Access>) -> Launch {
        let (id, work) = match self.live_id("this replay").and_then(|id| Ok((id, work?))) {
            Ok(accepted) => accepted,
            Err(error) => {
                graph.device().scheduler().poison(&graph.accesses, &error);
                // Other ranks wait for the graph's collective calls, and must hear of the error.
                let mut request = Request { links: graph.plan.links(), ..Err(error).into() };
                return self.submit(&[], &mut request, drop);
            }
        };

        graph.waits.iter().for_each(|event| self.wait(event));
        let is_first = !graph.replayed.load(Ordering::Acquire);
        let refusal = if is_first { graph.check_inputs().err() } else { None };
        let initialises = is_first && refusal.is_none();
        let links = if let Work::Replay(plan) = &work { plan.links() } else { None };
        let mut request = Request { work, links, refusal, ..Request::default() };
        let with_flag = flag.map(|flag| [&graph.accesses[..], &[flag]].concat());
        let accesses = with_flag.as_ref().unwrap_or(&graph.accesses);
        let launch =
            Launch::new(self.device().scheduler().enqueue(id, &mut request, accesses), drop);
        if initialises {
            graph.outputs.iter().for_each(|allocation| allocation.advance(Contents::Initialised));
            graph.replayed.store(true, Ordering::Release);
        }
        launch
    }
}
