//! A graph in the form that the scheduler replays.

use std::ops::Range;

use millstream_driver::{self as driver, Command, Driver};
use rustc_hash::FxHashMap;

use super::Node;
use super::edges::{Edges, Tracer};
use super::loops::{CONTROL_NODES, LoopState, watched_nodes};
use super::parts::{Part, split};
use crate::Result;
use crate::background::{BLOCKING_POOL, wait};
use crate::schedule::{Action, Links};

/// Dropping this many nodes takes long enough to be left to a background thread.
const HEAVY: usize = 1024;

/// It owns no memory. The graph does, and a replay's accesses keep that for longer.
pub(crate) struct ReplayPlan {
    pub(crate) nodes: Vec<Node>,
    /// How many recorded nodes those stand for.
    pub(crate) recorded: usize,
    /// There is one part, unless a node that needs valid inputs reads what one that may fault makes.
    pub(crate) parts: Vec<Part>,
    pub(crate) needs_valid_inputs: bool,
    /// The nodes that are collective calls. Each is a part of its own, with no native graph.
    pub(super) collectives: Vec<u32>,
    /// Whether bad inputs might keep one of its nodes from ever ending.
    pub(crate) may_not_end: bool,
    /// Whether every device can stop each of its kernels.
    pub(crate) is_stoppable: bool,
    /// What the host keeps while it runs a loop, by the index of the loop's end.
    pub(crate) loops: FxHashMap<u32, LoopState>,
    /// If the plan is one small loop, the launch that the driver's graph has instead of the nodes.
    pub(super) persistent: Option<Action>,
    pub(super) edges: Vec<Edges>,
}

impl ReplayPlan {
    /// Orders nodes whose programs are loaded. The plan has no graphs of the driver's yet.
    pub(super) fn new(mut nodes: Vec<Node>) -> Self {
        nodes.shrink_to_fit();
        let (mut tracer, mut loops) = (Tracer::default(), FxHashMap::default());
        for (node, index) in nodes.iter().zip(0..) {
            if node.action.is_loop_control() || matches!(node.action, Action::Timestamp(_)) {
                tracer.add_barrier();
            } else {
                tracer.add(&node.accesses);
            }
            if matches!(node.action, Action::LoopEnd { .. }) {
                loops.insert(index, LoopState::default());
            }
        }
        let parts = split(&mut nodes);
        let is_collective = |node: &u32| nodes[*node as usize].action.collective().is_some();
        Self {
            collectives: (0..nodes.len() as u32).filter(is_collective).collect(),
            needs_valid_inputs: parts.iter().any(|part| part.needs_valid_inputs),
            may_not_end: nodes.iter().any(Node::may_not_end),
            is_stoppable: nodes.iter().all(|node| {
                !node.action.is_foreign() && (node.stoppable || node.action.program().is_none())
            }),
            recorded: nodes.iter().map(|node| node.recorded().len()).sum(),
            nodes,
            parts,
            loops,
            persistent: None,
            edges: tracer.edges,
        }
    }

    /// Has the driver make the plan's graph if that is quick, and says whether it did.
    pub(super) fn try_instantiate(&mut self, driver: &dyn Driver) -> bool {
        let [part] = &self.parts[..] else { return self.parts.is_empty() };
        self.parts[0].native = self.describe(part, |nodes| driver.try_graph(nodes)).flatten();
        self.parts[0].native.is_some()
    }

    /// Has the driver build a graph for each part. The host runs the loops that it can't. It blocks.
    pub(super) fn instantiate(mut self, driver: &dyn Driver) -> Result<Self> {
        let build = |plan: &Self, part: &Part| {
            plan.describe(part, |nodes| wait(driver.graph(nodes))).unwrap_or(Ok(None))
        };
        for mut part in std::mem::take(&mut self.parts) {
            part.native = build(&self, &part)?;
            if part.native.is_some() || !part.has_loops {
                self.parts.push(part);
                continue;
            }
            for mut piece in part.cut_at_loops(&mut self.nodes) {
                piece.native = if piece.has_loops { None } else { build(&self, &piece)? };
                self.parts.push(piece);
            }
        }
        Ok(self)
    }

    /// Gives `take` a part as the driver's nodes, unless only the host can run it or its loops.
    fn describe<T>(&self, part: &Part, take: impl FnOnce(&[driver::Node<'_>]) -> T) -> Option<T> {
        let Range { start, end } = part.nodes;
        if self.collectives.binary_search(&start).is_ok() {
            return None;
        }
        let range = start as usize..end as usize;
        if let Some(launch) = self.persistent.as_ref().filter(|_| range.len() == self.nodes.len()) {
            // A fault is known by its node's index, so the launch takes that of the body's last.
            let marker = || driver::Node { command: Command::Marker, after: &[], stoppable: true };
            let mut nodes = Vec::from_iter(range.map(|_| marker()));
            nodes[self.nodes.len() - CONTROL_NODES].command = launch.command();
            return Some(take(&nodes));
        }
        let watched = watched_nodes(&self.nodes[range.clone()])?;
        let inside = |edges: &Edges| edges.iter().filter_map(|at| at.checked_sub(start)).collect();
        let edges: Vec<Edges> = self.edges[range.clone()].iter().map(inside).collect();
        let mut watched = watched.iter();
        let nodes = self.nodes[range].iter().zip(&edges).map(|(node, after)| {
            let command = match node.action {
                Action::LoopStart { .. } => Command::LoopStart,
                Action::LoopEnd { flag, limit, .. } => {
                    Command::LoopEnd { flag, limit, watched: watched.next().map_or(&[], |it| it) }
                }
                ref action => action.command(),
            };
            driver::Node { command, after, stoppable: node.stoppable }
        });
        Some(take(&Vec::from_iter(nodes)))
    }

    /// What a replay needs for the turns of its collective calls, if it has any.
    #[inline]
    pub(super) fn links(&self) -> Option<Box<Links>> {
        let turn = |&node: &u32| Some(self.nodes[node as usize].action.collective()?.turn(node));
        let turns = self.collectives.iter().filter_map(turn);
        (!self.collectives.is_empty())
            .then(|| Box::new(Links { turns: turns.collect(), ..Links::default() }))
    }

    /// The part that has this node, and its index.
    pub(crate) fn part_of(&self, node: u32) -> Option<(usize, &Part)> {
        let index = self.parts.partition_point(|part| part.nodes.end <= node);
        Some((index, self.parts.get(index)?))
    }
}

impl Drop for ReplayPlan {
    fn drop(&mut self) {
        if self.recorded >= HEAVY {
            let heavy = (std::mem::take(&mut self.nodes), std::mem::take(&mut self.parts));
            BLOCKING_POOL.detach(move || drop(heavy));
        }
    }
}
