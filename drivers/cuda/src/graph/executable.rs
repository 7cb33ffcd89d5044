//! An instantiated graph, which may outlive the graph that it was made for.

use millstream_driver::sync::Mutex;
use millstream_driver::{Node, Program, Result};

use super::areas::Areas;
use super::shape::{Shape, steps};
use crate::device::Device;
use crate::faults::Faults;
use crate::garbage::Garbage;
use crate::library::types::{CopyNode, GraphExec, GraphNode, MemsetNode, RawGraph};
use crate::memory::PinnedBlock;
use crate::step::Step;

pub(super) struct Executable {
    pub(super) device: &'static Device,
    pub(super) exec: GraphExec,
    /// What `exec` was instantiated from, whose nodes name its own.
    pub(super) template: RawGraph,
    pub(super) nodes: usize,
    /// The room that it has in the driver's table of streams.
    pub(super) streams: usize,
    /// For each fault slot, the launch or the loop's end that has it, and the driver's node for that.
    pub(super) slot_owners: Vec<(u32, GraphNode)>,
    pub(super) faults: Faults,
    pub(super) areas: Mutex<Areas>,
    /// The slots that its loops look at as they begin.
    pub(super) _watch_lists: Vec<PinnedBlock>,
    pub(super) reuse: Option<Reuse>,
}

/// What it takes to update an executable.
pub(super) struct Reuse {
    pub(super) shape: Shape,
    /// The driver's node for each step, in order.
    pub(super) steps: Vec<GraphNode>,
    /// Keeps the shape's functions loaded, so that no other function gets one's handle.
    pub(super) _programs: Vec<Program>,
}

impl Executable {
    /// Has later replays run `nodes`, which have this executable's shape. After an error it is unusable.
    pub(super) fn update(&self, nodes: &[Node<'_>]) -> Result<()> {
        let mut handles = self.reuse.iter().flat_map(|reuse| &reuse.steps);
        let mut slots = self.areas.lock().named_slots().map(|slot| self.faults.slot(slot));
        nodes.iter().try_for_each(|node| {
            let set = |step: Step<'_>| handles.next().map_or(Ok(()), |it| self.set(*it, step));
            steps(self.device, nodes, node, || slots.next().unwrap_or_default(), set)
        })
    }

    /// Has one of the template's nodes do `step`, of its own kind, in the replays that are launched later.
    pub(super) fn set(&self, node: GraphNode, step: Step<'_>) -> Result<()> {
        let (context, exec) = (self.device.context, self.exec);
        // SAFETY: the executable is live, and the driver copies each description.
        unsafe {
            match step {
                Step::Launch(launch) => context.set_kernel_node(exec, node, &launch.node()),
                Step::Memset { dst, value, width, count } => {
                    let memset = MemsetNode::linear(dst, value, width, count);
                    context.set_memset_node(exec, node, &memset, context.raw)
                }
                Step::Copy { src, dst, bytes } => {
                    let copy = CopyNode::on_device(src, dst, bytes);
                    context.set_copy_node(exec, node, &copy, context.raw)
                }
            }
        }
    }
}

impl Drop for Executable {
    fn drop(&mut self) {
        let Self { device, exec, template, nodes, streams, .. } = *self;
        device.destroy_when_idle(Garbage::Graph { exec, template, nodes, streams });
    }
}
