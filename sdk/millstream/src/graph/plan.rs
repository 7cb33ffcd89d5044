//! A graph in the form that the scheduler replays.

use std::ops::Range;

use millstream_driver::{self as driver, Driver};
use smallvec::SmallVec;

use super::edges::{Edges, Tracer};
use crate::Result;
use crate::background::{CHORES, wait};
use crate::schedule::{Access, Action};

/// Dropping this many nodes takes long enough to be left to a background thread.
const HEAVY: usize = 1024;

#[derive(Clone)]
pub(crate) struct Node {
    pub(crate) action: Action,
    pub(crate) accesses: SmallVec<[Access; 3]>,
    /// The action is a copy from a buffer that holds the recorded data.
    pub(super) is_upload: bool,
}

/// A run of nodes that needs no word from the host once it has started.
pub(crate) struct Part {
    pub(crate) nodes: Range<u32>,
    pub(crate) native: Option<driver::Graph>,
    /// It has guarded nodes, so it starts only when all that they read is known to be good or bad.
    pub(crate) guarded: bool,
}

/// It owns no memory. The graph does, and a replay's accesses keep that for longer.
pub(crate) struct Plan {
    pub(crate) nodes: Vec<Node>,
    /// There is one part, unless a guarded node reads what a node that may fault makes.
    pub(crate) parts: Vec<Part>,
    pub(crate) guarded: bool,
    pub(super) edges: Vec<Edges>,
    /// What all the nodes together do with each range.
    pub(super) summary: Vec<Access>,
}

impl Plan {
    /// Orders nodes whose programs are loaded, and has the driver build its graphs. It blocks.
    pub(super) fn new(mut nodes: Vec<Node>, driver: &dyn Driver) -> Result<Self> {
        nodes.shrink_to_fit();
        let (mut tracer, mut parts) = (Tracer::default(), Vec::<Part>::new());
        // For each node, the last one whose fault would spoil its output.
        let mut suspects = Vec::<Option<u32>>::with_capacity(nodes.len());
        for (node, index) in nodes.iter().zip(0..) {
            let sources = tracer.add(&node.accesses);
            let suspect = sources.iter().filter_map(|source| suspects[*source as usize]).max();
            suspects.push(if node.action.may_fault() { Some(index) } else { suspect });
            let guarded = node.action.is_guarded();
            match parts.last_mut().filter(|part| !guarded || suspect < Some(part.nodes.start)) {
                Some(part) => (part.nodes.end, part.guarded) = (index + 1, part.guarded || guarded),
                None => parts.push(Part { nodes: index..index + 1, native: None, guarded }),
            }
        }

        for part in &mut parts {
            let Range { start, end } = part.nodes;
            let inside =
                |edges: &Edges| edges.iter().filter_map(|other| other.checked_sub(start)).collect();
            let edges: Vec<Edges> =
                tracer.edges[start as usize..end as usize].iter().map(inside).collect();
            let native = nodes[start as usize..].iter().zip(&edges);
            let native: Vec<_> = native
                .map(|(node, after)| driver::Node { command: node.action.command(), after })
                .collect();
            part.native = wait(driver.graph(&native))?;
        }
        let guarded = parts.iter().any(|part| part.guarded);
        Ok(Self { nodes, parts, guarded, summary: tracer.summary(), edges: tracer.edges })
    }

    /// The part that has this node, and its index.
    pub(crate) fn part_of(&self, node: u32) -> Option<(usize, &Part)> {
        let index = self.parts.partition_point(|part| part.nodes.end <= node);
        Some((index, self.parts.get(index)?))
    }
}

impl Drop for Plan {
    fn drop(&mut self) {
        if self.nodes.len() >= HEAVY {
            let heavy = (std::mem::take(&mut self.nodes), std::mem::take(&mut self.parts));
            CHORES.detach(move || drop(heavy));
        }
    }
}
