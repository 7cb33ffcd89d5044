//! CUDA graphs, and how their replays report failed checks.

mod areas;
mod build;
mod executable;
mod shape;
mod skip;
mod spares;

use std::mem::ManuallyDrop;
use std::sync::{Arc, Weak};

use millstream_driver::{Command, Node, Program, Result};
use millstream_ir::Fault;

pub(crate) use self::areas::Turn;
use self::executable::Executable;
use self::shape::Shape;
use self::spares::MOST_SPARE_NODES;
pub(crate) use self::spares::Spares;
use crate::code::{Native, Settled};
use crate::device::Device;
use crate::library::types::{GraphNode, Stream};

pub(crate) struct NativeGraph {
    executable: ManuallyDrop<Executable>,
    /// Where the executable goes when the graph is dropped.
    spares: Weak<Spares>,
    /// Each launch, unless the areas share their slots.
    retargeted: Vec<KernelLaunch>,
    /// The fault slots whose nodes may be stopped.
    stoppable: Vec<usize>,
}

/// A node that runs compiled code, and what it was made from.
struct KernelLaunch {
    node: GraphNode,
    program: Program,
    words: Box<[u64]>,
    settled: Settled,
}

impl NativeGraph {
    /// Updates a spare executable, or else builds one. Gives `None` if the driver would wait for a long
    /// kernel in order to do that, or can't run the loops. This may block.
    pub(crate) fn build(
        device: &'static Device,
        spares: &Arc<Spares>,
        nodes: &[Node<'_>],
    ) -> Result<Option<Self>> {
        device.context.health()?;
        let shape = (nodes.len() <= MOST_SPARE_NODES).then(|| Shape::of(device, nodes)).flatten();
        if let Some(graph) = shape.as_ref().and_then(|shape| Self::reuse(spares, shape, nodes)) {
            return Ok(Some(graph));
        }
        Ok(Executable::build(device, nodes, shape)?.map(|built| Self::new(built, spares, nodes)))
    }

    /// Updates a spare executable, if there is one and no call would block.
    pub(crate) fn try_reuse(
        device: &'static Device,
        spares: &Arc<Spares>,
        nodes: &[Node<'_>],
    ) -> Option<Self> {
        let shape = (!spares.is_empty()).then(|| Shape::of(device, nodes))??;
        let _shared = device.exclusive.try_share().filter(|_| device.context.health().is_ok())?;
        Self::reuse(spares, &shape, nodes)
    }

    fn reuse(spares: &Arc<Spares>, shape: &Shape, nodes: &[Node<'_>]) -> Option<Self> {
        let executable = spares.take(shape)?;
        let report = |error: &_| tracing::debug!(%error, "a CUDA graph can't be updated");
        executable.update(nodes).inspect_err(report).ok()?;
        Some(Self::new(executable, spares, nodes))
    }

    fn new(executable: Executable, spares: &Arc<Spares>, nodes: &[Node<'_>]) -> Self {
        let (owners, shares_slots) =
            (&executable.slot_owners, executable.areas.lock().shares_slots);
        let keep = |&(at, node): &(u32, GraphNode)| match nodes[at as usize].command {
            Command::Launch { program, words } if !shares_slots => {
                let settled = shape::settled(nodes, &nodes[at as usize]);
                Some(KernelLaunch { node, program: program.clone(), words: words.into(), settled })
            }
            _ => None,
        };
        let is_stoppable = |slot: &usize| nodes[owners[*slot].0 as usize].stoppable;
        Self {
            retargeted: owners.iter().filter_map(keep).collect(),
            stoppable: (0..owners.len()).filter(is_stoppable).collect(),
            executable: ManuallyDrop::new(executable),
            spares: Arc::downgrade(spares),
        }
    }

    pub(crate) fn nodes(&self) -> usize {
        self.executable.nodes
    }

    /// Tells the graph from other live ones. One that is captured again and again keeps it.
    pub(crate) fn id(&self) -> u64 {
        self.executable.exec.0.addr() as u64
    }

    /// Reserves an area for a replay, unless all are in use.
    pub(crate) fn take_turn(&self) -> Option<Turn> {
        self.executable.areas.lock().take_turn()
    }

    /// Puts a replay on a stream.
    ///
    /// # Safety
    ///
    /// The stream is ordered behind every earlier replay, and the nodes' memory stays valid.
    pub(crate) unsafe fn launch(&self, turn: Turn, stream: Stream) -> Result<()> {
        let Executable { device, exec, faults, slot_owners, .. } = &*self.executable;
        if turn.retargets {
            self.retarget(turn.first_slot)?;
        }
        // SAFETY: the area has a record for each slot, and the caller vouches for the rest.
        unsafe {
            if turn.arms {
                faults.arm(stream, turn.first_slot, turn.first_record, slot_owners.len())?;
            }
            device.context.graph_launch(*exec, stream)
        }
    }

    /// Has later replays use the slots from `first_slot` on. Those that are queued keep theirs.
    fn retarget(&self, first_slot: usize) -> Result<()> {
        self.retargeted.iter().zip(first_slot..).try_for_each(|(launch, slot)| {
            let (KernelLaunch { node, program, words, settled }, executable) =
                (launch, &self.executable);
            let slot = executable.faults.slot(slot);
            program
                .get::<Native>()
                .launch(words, slot, *settled, |step| executable.set(*node, step))
        })
    }

    /// The records of the nodes that may be stopped, in the replay that has `turn`.
    fn stoppable_records(&self, turn: Turn) -> impl DoubleEndedIterator<Item = usize> {
        self.stoppable.iter().map(move |slot| turn.first_record + slot)
    }

    /// Asks the replay that has `turn` to stop.
    pub(crate) fn request_stop(&self, turn: Turn) {
        let faults = &self.executable.faults;
        self.stoppable_records(turn).rev().for_each(|record| faults.request_stop(record));
    }

    /// Withdraws that request from a replay that is over, and says whether any node saw it.
    pub(crate) fn withdraw_stop(&self, turn: Turn) -> bool {
        let faults = &self.executable.faults;
        self.stoppable_records(turn).fold(false, |seen, it| faults.withdraw_stop(it) | seen)
    }

    /// Reports each node that failed in a replay, and ends its turn. The slots are reset before the
    /// next replay if a node failed, or if the caller says that they are `dirty`.
    ///
    /// # Safety
    ///
    /// That replay is over.
    pub(crate) unsafe fn end_turn(
        &self,
        turn: Turn,
        mut dirty: bool,
        mut report: impl FnMut(u32, Fault),
    ) {
        let Executable { faults, slot_owners, areas, .. } = &*self.executable;
        for (slot, &(node, _)) in slot_owners.iter().enumerate() {
            // SAFETY: the record is in the area, which nothing else has yet.
            if let Some(fault) = unsafe { faults.take(turn.first_record + slot) } {
                dirty = true;
                report(node, fault);
            }
        }
        areas.lock().end_turn(turn, dirty);
    }
}

impl Drop for NativeGraph {
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        let executable = unsafe { ManuallyDrop::take(&mut self.executable) };
        if let Some(spares) = self.spares.upgrade() {
            spares.keep(executable);
        }
    }
}
