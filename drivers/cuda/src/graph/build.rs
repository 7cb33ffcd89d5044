//! Builds a graph node by node. The driver's stream capture is used only for a library's call, since
//! it makes one chain of everything and unrelated calls can spoil it.
//!
//! A loop is a conditional node. One of the [`LoopKernels`] comes before it, and the other ends its body.

use std::{ptr, slice};

use millstream_driver::sync::Mutex;
use millstream_driver::{Callback, Command, Error, Node, Program, Result};
use smallvec::SmallVec;

use super::areas::Areas;
use super::executable::{Executable, Reuse};
use super::shape::{Shape, steps};
use crate::device::Device;
use crate::faults::Faults;
use crate::library::types::{
    CAPTURE_RELAXED, CopyNode, Edge, GraphExec, GraphNode, MemsetNode, RawGraph, Stream, WhileNode,
};
use crate::loop_kernels::{LoopHandle, LoopKernels};
use crate::memory::PinnedBlock;
use crate::step::{Step, call_library};
use crate::timestamp::TimedEvent;

/// A graph of more nodes is instantiated only on an idle device. On an H100, doing that for 5,000
/// nodes waits for every running kernel, and for 300 it doesn't.
const MOST_NODES_BESIDE_WORK: usize = 300;

/// The driver's nodes that stand for the end of some work.
#[derive(Clone, Default)]
struct Ends {
    nodes: SmallVec<[GraphNode; 2]>,
    /// The blocks of the launch, if that is all that there is.
    blocks: Option<u64>,
}

/// A loop whose end has not been added yet.
struct OpenLoop {
    handle: LoopHandle,
    first_slot: usize,
    /// The conditional node, and the graph that it is in.
    node: GraphNode,
    outer: RawGraph,
}

struct Builder<'a> {
    device: &'static Device,
    nodes: &'a [Node<'a>],
    faults: &'a Faults,
    /// The node that has each fault slot, and the driver's node for each of those that are added.
    slot_owners: &'a [u32],
    owner_nodes: Vec<GraphNode>,
    root: RawGraph,
    /// Where nodes are added: the root, or the body of the innermost open loop.
    graph: RawGraph,
    loops: Vec<OpenLoop>,
    watch_lists: Vec<PinnedBlock>,
    steps: Vec<GraphNode>,
    /// The stream that libraries are captured on, once there is one.
    capturing: Option<Stream>,
}

impl Executable {
    /// Gives `None` if the driver would wait for a long kernel in order to instantiate the graph, or
    /// can't run its loops. With a `shape`, the executable can be updated later.
    pub(super) fn build(
        device: &'static Device,
        nodes: &[Node<'_>],
        shape: Option<Shape>,
    ) -> Result<Option<Self>> {
        let has_loops = nodes.iter().any(|node| matches!(node.command, Command::LoopStart));
        let streams = branches(nodes);
        if (has_loops && !can_run_loops(device, nodes)) || !device.reserve_streams(streams)? {
            return Ok(None);
        }
        match Self::instantiate(device, nodes, shape, has_loops) {
            Ok(mut executable) => {
                executable.streams = streams;
                Ok(Some(executable))
            }
            Err(error) => {
                device.release_streams(streams);
                // What a conditional node may hold differs between drivers.
                if !has_loops || matches!(error, Error::Lost(_) | Error::OutOfMemory) {
                    return Err(error);
                }
                tracing::debug!(%error, "the host runs a graph's loops");
                Ok(None)
            }
        }
    }

    fn instantiate(
        device: &'static Device,
        nodes: &[Node<'_>],
        shape: Option<Shape>,
        has_loops: bool,
    ) -> Result<Self> {
        let context = device.context;
        let has_slot = |&at: &u32| {
            matches!(nodes[at as usize].command, Command::Launch { .. } | Command::LoopEnd { .. })
        };
        let slot_owners: Vec<_> = (0..nodes.len() as u32).filter(has_slot).collect();
        let areas = Areas::new(slot_owners.len(), has_loops);
        let faults = Faults::new(device, areas.slots(), areas.records())?;

        let mut builder = Builder::new(device, nodes, &faults, &slot_owners)?;
        let mut built: Vec<Ends> = Vec::with_capacity(nodes.len());
        for (index, Node { after, .. }) in nodes.iter().enumerate() {
            let mut before = Ends::default();
            before.nodes.extend(after.iter().flat_map(|&at| &built[at as usize].nodes).copied());
            before.nodes.sort_unstable();
            before.nodes.dedup();
            if let [only] = after[..] {
                before.blocks = built[only as usize].blocks;
            }
            built.push(builder.add(index, &before)?);
        }

        let mut exec = GraphExec::default();
        // The first launch uploads the graph. Nothing orders a launch behind a `cuGraphUpload` on another
        // stream, and which stream the launch will have is not known yet.
        // SAFETY: the driver writes one handle.
        let instantiate = || unsafe { context.instantiate(&mut exec, builder.root, 0) };
        match nodes.len() {
            ..=MOST_NODES_BESIDE_WORK => device.exclusive.run(instantiate),
            _ => device.exclusive.when_idle(instantiate),
        }?;
        let (template, steps) = (std::mem::take(&mut builder.root), builder.steps.split_off(0));
        let (owner_nodes, _watch_lists) =
            (builder.owner_nodes.split_off(0), builder.watch_lists.split_off(0));
        drop(builder);
        Ok(Self {
            device,
            exec,
            template,
            nodes: nodes.len(),
            streams: 0,
            slot_owners: slot_owners.into_iter().zip(owner_nodes).collect(),
            faults,
            areas: Mutex::new(areas),
            _watch_lists,
            reuse: shape.map(|shape| Reuse { shape, steps, _programs: programs(nodes) }),
        })
    }
}

fn programs(nodes: &[Node<'_>]) -> Vec<Program> {
    let program = |node: &Node<'_>| match node.command {
        Command::Launch { program, .. } => Some(program.clone()),
        Command::Foreign(launch) => Some(launch.program.clone()),
        _ => None,
    };
    nodes.iter().filter_map(program).collect()
}

/// Whether the driver has conditional nodes, and none would hold a library's call, which may allocate.
fn can_run_loops(device: &Device, nodes: &[Node<'_>]) -> bool {
    let mut depth = 0;
    device.loop_kernels.is_some()
        && nodes.iter().all(|node| {
            depth += nesting(node);
            depth == 0 || !matches!(node.command, Command::Callback { .. })
        })
}

/// What a node adds to the number of open loops.
fn nesting(node: &Node<'_>) -> i32 {
    match node.command {
        Command::LoopStart => 1,
        Command::LoopEnd { .. } => -1,
        _ => 0,
    }
}

/// How many chains cover the nodes, which is about how many streams the driver gives the graph. The
/// body of a loop has its own.
fn branches(nodes: &[Node<'_>]) -> usize {
    let mut is_continued: Vec<_> = nodes.iter().map(|node| nesting(node) > 0).collect();
    let mut continue_chain = |at: &u32| !std::mem::replace(&mut is_continued[*at as usize], true);
    nodes.iter().filter(|node| !node.after.iter().rev().any(&mut continue_chain)).count()
}

impl<'a> Builder<'a> {
    fn new(
        device: &'static Device,
        nodes: &'a [Node<'a>],
        faults: &'a Faults,
        slot_owners: &'a [u32],
    ) -> Result<Self> {
        let mut root = RawGraph::default();
        // SAFETY: the driver writes one handle.
        unsafe { device.context.graph_create(&mut root, 0) }?;
        Ok(Self {
            device,
            nodes,
            faults,
            slot_owners,
            owner_nodes: Vec::new(),
            root,
            graph: root,
            loops: Vec::new(),
            watch_lists: Vec::new(),
            steps: Vec::new(),
            capturing: None,
        })
    }

    /// The fault slot of the node at `index`, or else of the next node that has one.
    fn slot_of(&self, index: usize) -> usize {
        self.slot_owners.partition_point(|&owner| (owner as usize) < index)
    }

    fn add(&mut self, index: usize, before: &Ends) -> Result<Ends> {
        let (command, mut ends) = (self.nodes[index].command, Ends::default());
        match command {
            Command::Marker => return Ok(before.clone()),
            Command::Callback { callback, words } => return self.capture(callback, words, before),
            Command::LoopStart => self.begin_loop(index, before)?,
            Command::LoopEnd { flag, .. } => ends.nodes.push(self.end_loop(flag, before)?),
            Command::Timestamp(timestamp) => {
                let (event, mut node) = (timestamp.get::<TimedEvent>().event, GraphNode::default());
                let (after, count) = (before.nodes.as_ptr(), before.nodes.len());
                // SAFETY: `after` are nodes of this graph, and the runtime keeps the event as long.
                unsafe {
                    self.device.context.add_event_node(&mut node, self.graph, after, count, event)
                }?;
                ends.nodes.push(node);
            }
            _ => {
                let add = |step: Step<'_>| {
                    ends.blocks = step.blocks().filter(|_| ends.nodes.is_empty());
                    self.add_step(step, before).map(|node| ends.nodes.push(node))
                };
                steps(
                    self.device,
                    self.nodes,
                    &self.nodes[index],
                    || self.faults.slot(self.owner_nodes.len()),
                    add,
                )?;
                self.steps.extend_from_slice(&ends.nodes);
                if matches!(command, Command::Launch { .. }) {
                    self.owner_nodes.push(ends.nodes[0]);
                }
            }
        }
        Ok(ends)
    }

    fn loop_kernels(&self) -> Result<&'static LoopKernels> {
        let none = || Error::Unsupported("the NVIDIA driver has no conditional nodes".into());
        self.device.loop_kernels.as_ref().ok_or_else(none)
    }

    /// Adds the conditional node of the loop that starts at `start`. Later nodes go into its body.
    fn begin_loop(&mut self, start: usize, before: &Ends) -> Result<()> {
        let (context, mut depth) = (self.device.context, 0);
        let closing = self.nodes.iter().enumerate().skip(start).find(|(_, node)| {
            depth += nesting(node);
            depth == 0
        });
        let Some((end, &Node { command: Command::LoopEnd { limit, watched, .. }, .. })) = closing
        else {
            return Err(Error::InvalidArgument("a graph's loop has no end".into()));
        };
        let earlier = watched.iter().take_while(|&&node| (node as usize) < start);
        let earlier =
            Vec::from_iter(earlier.map(|&it| self.faults.slot(self.slot_of(it as usize))));
        let list = self.device.pinned.take(size_of_val(&earlier[..]))?;
        // SAFETY: the block has room, and nothing else uses it.
        unsafe { list.pointer().copy_from(earlier.as_ptr().cast(), size_of_val(&earlier[..])) };
        let watched = [list.pointer().expose_provenance(), earlier.len()].map(|it| it as u64);
        self.watch_lists.push(list);

        let mut handle = LoopHandle { condition: 0, slot: self.faults.slot(self.slot_of(end)) };
        // SAFETY: the graph is live, and the driver writes one handle.
        unsafe { context.condition_create(&mut handle.condition, self.graph, context.raw, 0, 0) }?;
        let add = |step: Step<'_>| self.add_step(step, before);
        let begin = self.loop_kernels()?.begin_loop(handle, limit, watched, add)?;
        let (mut node, mut repeat) =
            (GraphNode::default(), WhileNode::new(handle.condition, context.raw));
        // SAFETY: `begin` is a node of this graph. The driver points `repeat.bodies` at one graph, which
        // the new node owns.
        let body = unsafe {
            context.add_while_node(&mut node, self.graph, &begin, 1, &mut repeat)?;
            *repeat.bodies
        };
        let outer = std::mem::replace(&mut self.graph, body);
        self.loops.push(OpenLoop { handle, first_slot: self.slot_of(start), node, outer });
        Ok(())
    }

    /// Ends the body of the innermost loop, and gives its conditional node.
    fn end_loop(&mut self, flag: u64, before: &Ends) -> Result<GraphNode> {
        let none = || Error::InvalidArgument("a graph's loop has no start".into());
        let OpenLoop { handle, first_slot, node, outer } = self.loops.pop().ok_or_else(none)?;
        let add = |step: Step<'_>| self.add_step(step, before);
        let end =
            self.loop_kernels()?.end_round(handle, self.faults.slot(first_slot), flag, add)?;
        self.owner_nodes.push(end);
        self.graph = outer;
        Ok(node)
    }

    fn add_step(&self, step: Step<'_>, before: &Ends) -> Result<GraphNode> {
        let (context, graph) = (self.device.context, self.graph);
        let overlap = step.may_overlap(before.blocks, &self.device.hardware)
            && context.library.api.add_edges.is_some();
        let (after, count) = (before.nodes.as_ptr(), if overlap { 0 } else { before.nodes.len() });
        let mut node = GraphNode::default();
        // SAFETY: `after` are nodes of this graph, and the driver copies each description.
        unsafe {
            match step {
                Step::Launch(launch) => {
                    context.add_kernel_node(&mut node, graph, after, count, &launch.node())
                }
                Step::Memset { dst, value, width, count: elements } => {
                    let memset = MemsetNode::linear(dst, value, width, elements);
                    context.add_memset_node(&mut node, graph, after, count, &memset, context.raw)
                }
                Step::Copy { src, dst, bytes } => {
                    let copy = CopyNode::on_device(src, dst, bytes);
                    context.add_copy_node(&mut node, graph, after, count, &copy, context.raw)
                }
            }?;
            if overlap {
                context.add_edges(graph, after, &node, &Edge::PROGRAMMATIC, 1)?;
            }
        }
        Ok(node)
    }

    /// Adds whatever a library puts on a stream. It goes straight into the graph, because a child
    /// graph can't hold the allocations that cuBLAS makes.
    fn capture(&mut self, callback: &Callback, words: &[u64], before: &Ends) -> Result<Ends> {
        let (context, graph) = (self.device.context, self.graph);
        let stream = match self.capturing {
            Some(stream) => stream,
            None => *self.capturing.insert(context.new_stream(0)?),
        };
        let (after, count) = (before.nodes.as_ptr(), before.nodes.len());
        let (mut state, mut last, mut last_count) = (0, ptr::null(), 0);
        // SAFETY: the stream is this builder's own. The list of nodes is the driver's, and is copied
        // before the capture ends.
        unsafe {
            context.begin_capture_to(stream, graph, after, ptr::null(), count, CAPTURE_RELAXED)?;
            let ends = call_library(context, callback, stream, words).and_then(|()| {
                let (id, of) = (ptr::null_mut(), ptr::null_mut());
                context.capture_info(stream, &mut state, id, of, &mut last, &mut last_count)?;
                let nodes =
                    if last_count == 0 { &[] } else { slice::from_raw_parts(last, last_count) };
                Ok(Ends { nodes: nodes.into(), blocks: None })
            });
            let ended = context.end_capture(stream, &mut RawGraph::default());
            if ended.is_err() {
                // The driver may have destroyed the graph of a spoiled capture.
                self.root = RawGraph::default();
            }
            ends.and_then(|ends| ended.map(|()| ends))
        }
    }
}

impl Drop for Builder<'_> {
    fn drop(&mut self) {
        let context = self.device.context;
        // SAFETY: only this builder has the handles. A failure leaks them.
        unsafe {
            if self.root != RawGraph::default() {
                let _ = context.graph_destroy(self.root);
            }
            let _ = self.capturing.map(|stream| context.stream_destroy(stream));
        }
    }
}
