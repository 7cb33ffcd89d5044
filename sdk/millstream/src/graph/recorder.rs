//! What a stream does with work while it is recording.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::loops::{CONTROL_NODES, Condition};
use super::temporaries::{LEAST_SHARED_BYTES, Temporaries};
use super::{Holdings, MOST_NODES, Node};
use crate::memory::{Allocation, Contents, HostBytes, Mode, Touch};
use crate::schedule::{Action, MemoryId, Request, Work};
use crate::sync::Mutex;
use crate::{Device, Error, Event, Result};

/// Looking for dropped buffers waits until this many bytes have been allocated for each one to look at.
const BYTES_PER_LOOK: u64 = 4 << 10;

#[derive(Default)]
pub(super) struct Recording {
    pub(super) nodes: Vec<Node>,
    /// How many recorded nodes those stand for.
    recorded: usize,
    /// The nodes that are uploads, whose source is not on the device yet, and their data.
    pub(super) uploads: Vec<(usize, HostBytes)>,
    /// All that the nodes touch.
    pub(super) allocations: FxHashMap<MemoryId, Arc<Allocation>>,
    /// The buffers that the block allocated.
    pub(super) allocated: FxHashMap<MemoryId, Arc<Allocation>>,
    /// Those that become temporaries if the block drops them, and the bytes allocated since the last
    /// look at them. A replay gives each all its contents first, and can tell every use of its address.
    candidates: Temporaries,
    unseen_bytes: u64,
    pub(super) temporaries: Temporaries,
    /// The memory of the temporaries of the graphs that it replays.
    pub(super) slots: FxHashMap<MemoryId, Arc<Allocation>>,
    /// Whether a dry run has done what no capture can.
    pub(super) is_live_only: bool,
    /// The persistent kernels that a dry run's loops would be if they ran live.
    pub(super) persistent: Vec<Action>,
    /// Those that the blocks of the graphs which it replays allocated.
    pub(super) adopted: FxHashMap<MemoryId, Arc<Allocation>>,
    pub(super) waits: Vec<Event>,
    /// The first thing that could not be recorded.
    pub(super) error: Option<Error>,
}

impl Recording {
    fn make_room(&self, nodes: usize) -> Result<()> {
        if self.recorded + nodes <= MOST_NODES {
            return Ok(());
        }
        Err(Error::capture(format!("a graph can't have more than {MOST_NODES} nodes")))
    }

    /// Makes temporaries of the candidates that the block has dropped, and frees the large ones' memory.
    pub(super) fn find_temporaries(&mut self) {
        // The two that are left are those in `allocated` and `allocations`.
        let is_dropped = |memory: &MemoryId| Arc::strong_count(&self.allocated[memory]) == 2;
        for memory in self.candidates.extract_if(is_dropped) {
            self.temporaries.insert(memory);
            if self.allocated[&memory].bytes >= LEAST_SHARED_BYTES {
                self.allocated[&memory].release();
            }
        }
        self.unseen_bytes = 0;
    }

    fn hold(&mut self, touch: &Touch<'_>, action: Option<&Action>) {
        let allocation = touch.allocation();
        if action.is_none_or(Action::is_foreign) {
            self.candidates.remove(&allocation.id);
        }
        self.allocations.entry(allocation.id).or_insert_with(|| {
            if matches!(action, Some(Action::Fill { .. } | Action::Copy { .. }))
                && (touch.mode, touch.bytes) == (Mode::Overwrite, allocation.bytes)
                && self.allocated.contains_key(&allocation.id)
            {
                self.candidates.insert(allocation.id);
            }
            touch.share()
        });
    }
}

pub(crate) struct Recorder {
    /// `None` once the block has been left.
    recording: Mutex<Option<Box<Recording>>>,
    /// It only finds out which kernels the block launches.
    dry: bool,
}

impl Recorder {
    pub(super) fn new(dry: bool) -> Self {
        Self { recording: Mutex::new(Some(Box::default())), dry }
    }

    pub(super) fn close(&self) -> Option<Recording> {
        self.recording.lock().take().map(|recording| *recording)
    }

    /// Changes the recording. An error fails the capture too, whether or not the block looks.
    fn change(&self, change: impl FnOnce(&mut Recording) -> Result<()>) -> Result<()> {
        let mut recording = self.recording.lock();
        let Some(recording) = recording.as_deref_mut() else {
            return Err(Error::capture(
                "a recording stream can't be used once its block has ended",
            ));
        };
        change(recording).inspect_err(|error| _ = recording.error.get_or_insert(error.clone()))
    }

    pub(crate) fn check_open(&self) -> Result<()> {
        self.change(|_| Ok(()))
    }

    /// Fails the capture, and gives the error.
    pub(super) fn fail(&self, error: Error) -> Error {
        self.change(|_| Err(error.clone())).err().unwrap_or(error)
    }

    pub(crate) fn refuse(&self, what: &str) -> Error {
        self.fail(Error::capture(format!(
            "{what} can't be recorded, since nothing runs during a capture"
        )))
    }

    /// Lets something that a graph can't hold through a dry run.
    pub(crate) fn only_if_dry(&self, what: &str) -> Result<()> {
        if !self.dry {
            return Err(self.refuse(what));
        }
        self.change(|recording| {
            recording.is_live_only = true;
            Ok(())
        })
    }

    pub(crate) async fn allocate(
        &self,
        device: &Device,
        bytes: Result<u64>,
    ) -> Result<Arc<Allocation>> {
        self.change(|recording| {
            recording.unseen_bytes += bytes.as_ref().map_or(0, |bytes| *bytes);
            if recording.unseen_bytes >= recording.candidates.len() as u64 * BYTES_PER_LOOK {
                recording.find_temporaries();
            }
            recording.make_room(1)
        })?;
        let allocation = match bytes {
            Ok(bytes) if self.dry => Allocation::pretend(device, bytes),
            Ok(bytes) => Allocation::reserve(device, bytes, Contents::Uninitialised, None).await,
            Err(error) => Err(error),
        };
        let allocation = allocation.map_err(|error| self.fail(error))?;
        self.change(|recording| {
            recording.allocated.insert(allocation.id, allocation.clone());
            Ok(())
        })?;
        Ok(allocation)
    }

    pub(crate) fn record(&self, touches: &[Touch<'_>], request: &mut Request) -> Result<()> {
        self.change(|recording| {
            request.refusal.take().map_or(Ok(()), Err)?;
            if !matches!(request.work, Work::Nothing) {
                recording.make_room(1)?;
            }
            let (action, is_upload) = match std::mem::take(&mut request.work) {
                Work::Action(action) => (action, false),
                Work::Upload { src, dst } => {
                    let action = Action::Copy { src: 0, dst, bytes: src.len() };
                    recording.uploads.push((recording.nodes.len(), src));
                    (action, true)
                }
                _ => return Ok(()),
            };
            touches.iter().for_each(|touch| recording.hold(touch, Some(&action)));
            let accesses = touches.iter().filter_map(Touch::access);
            recording.nodes.push(Node { is_upload, ..Node::new(action, accesses) });
            recording.recorded += 1;
            Ok(())
        })
    }

    /// Records a replay of another graph as its nodes, in a loop if there is a condition and its flag.
    pub(super) fn record_graph(
        &self,
        graph: &Holdings,
        repeat: Option<(Condition, Touch<'_>)>,
    ) -> Result<()> {
        let warmed = repeat.filter(|_| self.dry);
        let persistent = warmed.and_then(|(it, _)| it.persistent(graph.device(), &graph.plan));
        self.change(|recording| {
            recording.persistent.extend(persistent);
            let recorded = graph.plan.recorded + repeat.map_or(0, |_| CONTROL_NODES);
            recording.make_room(recorded)?;
            recording.recorded += recorded;
            let first = recording.nodes.len();
            match repeat {
                Some((condition, flag)) => {
                    recording.nodes.extend(condition.around(&graph.plan.nodes));
                    recording.hold(&flag, None);
                }
                None => recording.nodes.extend_from_slice(&graph.plan.nodes),
            }
            recording.nodes[first..].iter_mut().for_each(|node| node.is_nested = true);
            for allocation in graph.allocations.values() {
                recording.hold(&Touch::whole(allocation, Mode::Read), None);
            }
            let by_id = |allocation: &Arc<Allocation>| (allocation.id, allocation.clone());
            recording.adopted.extend(graph.outputs.iter().map(by_id));
            recording.slots.extend(graph.slots.iter().map(by_id));
            recording.waits.extend_from_slice(&graph.waits);
            Ok(())
        })
    }

    pub(crate) fn wait(&self, event: &Event) {
        let _ = self.change(|recording| {
            recording.waits.push(event.clone());
            Ok(())
        });
    }
}
