//! Memory whose owner is gone while work still uses it.
//!
//! It goes back to the pool when that work retires. Before then, a new buffer may take it over
//! together with its hazards, so the new work waits for the old. On the stream that has all the old
//! work that costs nothing, and a pipeline's temporaries then share memory with no await between.

use super::effects::{Effect, Effects};
use super::hazards::Hazards;
use super::state::State;
use super::{Access, LaneId, MemoryId};
use crate::memory::{Extent, Mode};

/// How many orphans of about the right size a request looks at.
const SEARCH: usize = 32;

impl State {
    /// Takes an allocation from its owner, and frees it once no operation uses it.
    pub(super) fn orphan(&mut self, id: MemoryId, extent: Option<Extent>, effects: &mut Effects) {
        let memory = &mut self.memories[id as usize];
        memory.orphan = Some(extent);
        if let Some(extent) = extent {
            self.pool.expect(extent);
            if memory.uses > 0 {
                self.orphans.insert((extent.size, id));
            }
        }
        self.free_memory(id, effects);
    }

    pub(super) fn free_memory(&mut self, id: MemoryId, effects: &mut Effects) {
        if let Hazards { uses: 0, orphan: Some(extent), .. } = self.memories[id as usize] {
            effects.discard(self.memories.remove(id as usize).owner);
            if let Some(extent) = extent {
                self.orphans.remove(&(extent.size, id));
                if self.pool.put(extent) {
                    effects.push(Effect::Freed);
                }
            }
        }
    }

    /// Gives an orphan to a new buffer of `bytes`, whose first work will be on `lane`. It takes one
    /// that other lanes use only if the pool would otherwise grow far ahead of the device.
    pub(super) fn take_over(&mut self, lane: LaneId, bytes: u64) -> Option<(MemoryId, Extent)> {
        let (least, most) = Extent::sizes_for(bytes).into_inner();
        let fitting = || self.orphans.range((least, 0)..=(most, MemoryId::MAX)).take(SEARCH);
        let own = fitting().find(|(_, id)| self.memories[*id as usize].only_lane == Some(lane));
        let other = || {
            let mut fitting = fitting().peekable();
            fitting.peek().filter(|_| self.pool.is_pressed(bytes))?;
            fitting.find(|(_, id)| self.needs_only_the_device(*id))
        };
        let key = *own.or_else(other)?;
        let memory = &mut self.memories[key.1 as usize];
        let extent = self.pool.take_over(memory.orphan??, bytes)?;
        memory.orphan = None;
        self.orphans.remove(&key);
        Some((key.1, extent))
    }

    /// Whether an orphan's work is sure to end. A host future ahead of it might be waiting for the
    /// very request that takes it over.
    fn needs_only_the_device(&self, memory: MemoryId) -> bool {
        let whole = Access { memory, start: 0, end: u64::MAX, mode: Mode::Overwrite };
        let mut work = self.memories[memory as usize].conflicts(whole);
        self.outside == 0 || work.all(|at| at.index <= self.lanes[at.lane as usize].passed)
    }
}
