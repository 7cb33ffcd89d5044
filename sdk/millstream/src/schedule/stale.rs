//! Memory that still holds an earlier buffer's contents, because the driver refused its first ones.
//!
//! A mark is not enough to hide them. An `#[out]` kernel clears marks without having to write
//! anything, and a replay runs its checked nodes on marked data. So nothing may touch such a range
//! but a write, fill or copy that replaces it.

use super::marks::Mark;
use super::state::State;
use super::{Action, OpId, Work};
use crate::Error;

impl State {
    /// Fails the operation that was to give a buffer its first contents.
    #[cold]
    pub(super) fn note_stale(&mut self, id: OpId, error: Error) {
        let op = &mut self.ops[id];
        for access in &op.accesses {
            let mark = Some(Mark::new(op.sequence, &error));
            self.memories[access.memory as usize].stale.replace(access.range(), mark, |_, _| ());
        }
        op.doom(error);
        self.any_stale = true;
    }

    /// Skips an operation that might show stale contents. All that it waits for has passed.
    #[cold]
    pub(super) fn skip_if_stale(&mut self, id: OpId) {
        let op = &mut self.ops[id];
        let replaces = matches!(
            op.work,
            Work::Upload { .. } | Work::Action(Action::Fill { .. } | Action::Copy { .. })
        );
        let exposed = op.accesses.iter().filter(|access| access.mode.reads() || !replaces);
        let cause = exposed
            .flat_map(|access| self.memories[access.memory as usize].stale.within(access.range()))
            .find_map(|(_, mark)| Some(Error::skipped(&mark.as_ref()?.root)));
        cause.into_iter().for_each(|cause| op.doom(cause));
    }

    /// Notes that the driver has accepted an operation, so what it writes is not stale.
    #[cold]
    pub(super) fn clear_stale(&mut self, id: OpId) {
        for access in self.ops[id].accesses.iter().filter(|access| access.mode.writes()) {
            self.memories[access.memory as usize].stale.tidy(access.range(), |mark| *mark = None);
        }
    }
}
