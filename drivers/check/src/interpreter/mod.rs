//! Runs a launch: block after block, and between barriers, warp after warp.

mod code;
mod formula;
mod lanes;
mod memory;
mod ordering;
mod races;
mod report;
mod tensor_core;
mod tiles;
mod warp;

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use millstream_driver::{Cause, Error};
use millstream_ir::{Fault, Geometry, Id, abi, float_mode, limits};

pub(crate) use self::code::Code;
use self::code::FlatStmt;
use self::memory::Store;
use self::warp::{Pause, Warp};
use crate::heap::pointer;

/// What a launch works in. It is kept from one to the next to save allocating it.
#[derive(Debug, Default)]
pub(crate) struct Workspace {
    warps: Vec<Warp>,
    store: Store,
}

/// What all the threads of the running block have in common.
#[derive(Debug)]
struct Block<'a> {
    code: &'a Code,
    words: &'a [u64],
    stopped: &'a AtomicBool,
    stop_word: &'a AtomicU32,
    grid: [u64; 3],
    /// Its number, along x, then y, then z.
    number: u64,
    place: [u64; 3],
}

/// The coordinates of the item with this number, in a box of this shape.
fn coordinates(number: u64, [x, y, _]: [u64; 3]) -> [u64; 3] {
    [number % x, number / x % y, number / x / y]
}

impl Block<'_> {
    fn shape(&self) -> [u64; 3] {
        self.code.variant.block.map(u64::from)
    }

    fn id(&self, id: Id, axis: usize, thread: u32) -> u64 {
        let local = || coordinates(thread.into(), self.shape())[axis];
        match id {
            Id::Global => self.place[axis] * self.shape()[axis] + local(),
            Id::Local => local(),
            Id::Block => self.place[axis],
            Id::BlockDim => self.shape()[axis],
            Id::GridDim => self.grid[axis],
            Id::Size => self.words[abi::SIZE + axis],
        }
    }

    fn is_sized_by_threads(&self) -> bool {
        matches!(self.code.variant.geometry, Geometry::Over { .. } | Geometry::OverLarge)
    }

    /// The lanes that the launch has in the warp which starts at thread `first`.
    fn lanes_from(&self, first: u32) -> u32 {
        let count = (self.code.variant.threads() - first).min(32);
        let present = u32::MAX >> (32 - count);
        if !self.is_sized_by_threads() {
            return present;
        }
        // The warp lies within one row, since rows are whole warps.
        let room =
            |axis| self.id(Id::Size, axis, first).saturating_sub(self.id(Id::Global, axis, first));
        match room(0).min(32) as u32 {
            width if width > 0 && room(1) > 0 && room(2) > 0 => u32::MAX >> (32 - width),
            _ => 0,
        }
    }

    fn still_wanted(&self) -> Result<(), Cause> {
        if self.stopped.load(Ordering::Relaxed) || self.stop_word.load(Ordering::Relaxed) != 0 {
            return Err(Cause::Error(Error::Other("the device stopped".into())));
        }
        Ok(())
    }
}

impl Workspace {
    /// Runs `code` on the `words` of [`abi`], up to its first mistake or until the stop word is set.
    ///
    /// # Safety
    ///
    /// The [ranges](Code::ranges) of `words` are initialised memory that nothing else writes, and
    /// that nothing else reads if the kernel may write it. The fault word is 0, or the address of an
    /// `AtomicU32` that outlives the call.
    pub(crate) unsafe fn launch(
        &mut self,
        code: &Code,
        words: &[u64],
        stopped: &AtomicBool,
    ) -> Result<(), Cause> {
        let mut size: [u64; 3] = std::array::from_fn(|axis| words[abi::SIZE + axis]);
        if code.variant.geometry == Geometry::Indirect {
            // SAFETY: the counts are one of the ranges.
            size = unsafe { pointer(size[0]).cast::<[u32; 3]>().read_unaligned() }.map(u64::from);
            if size.contains(&0) {
                return Err(Cause::Fault(Fault::new(Fault::EMPTY_GRID, [0; 3])));
            }
            if (0..3).any(|axis| size[axis] > limits::GRID[axis]) {
                return Err(Cause::Fault(Fault::new(Fault::GRID_TOO_LARGE, size)));
            }
        }
        let grid = code.variant.blocks(size);
        // Without a barrier, each warp is over before the next starts.
        let warps = if code.has_barrier { code.variant.threads().div_ceil(32) as usize } else { 1 };
        self.warps.resize_with(self.warps.len().max(warps), Warp::default);
        self.warps[..warps].iter_mut().for_each(|warp| warp.prepare(code));
        // SAFETY: the slices are the other ranges, and the store is used only during this call.
        unsafe { self.store.begin_launch(code, words) };

        let stand_in = AtomicU32::new(0);
        // SAFETY: the caller vouches for the fault word.
        let stop_word = unsafe { pointer(words[abi::FAULT]).cast::<AtomicU32>().as_ref() };
        let stop_word = stop_word.unwrap_or(&stand_in);
        let outcome = (0..grid.iter().product()).try_for_each(|number| {
            let place = coordinates(number, grid);
            let block = Block { code, words, stopped, stop_word, grid, number, place };
            float_mode::with_default(|| self.run_block(&block))
        });
        self.store.end_launch();
        match outcome {
            Err(Cause::Error(_)) if stop_word.load(Ordering::Relaxed) != 0 => Ok(()),
            _ => outcome,
        }
    }

    fn run_block(&mut self, block: &Block<'_>) -> Result<(), Cause> {
        block.still_wanted()?;
        self.store.begin_block(block.code);
        let threads = block.code.variant.threads();
        let mut firsts = (0..threads).step_by(32);
        if !block.code.has_barrier {
            return firsts.try_for_each(|first| {
                self.warps[0].start(block, first);
                self.warps[0].run(block, &mut self.store).map(drop)
            });
        }
        let warps = &mut self.warps[..firsts.len()];
        warps.iter_mut().zip(firsts).for_each(|(warp, first)| warp.start(block, first));
        loop {
            let pause = warps[0].run(block, &mut self.store)?;
            for warp in &mut warps[1..] {
                if warp.run(block, &mut self.store)? != pause {
                    return Err(report::missed_barrier(block));
                }
            }
            match pause {
                Pause::Done => return Ok(()),
                Pause::Barrier(_) => self.store.pass_barrier(),
                Pause::Tile(step) => {
                    let FlatStmt::Tile { stmt, .. } = &block.code.steps[step] else {
                        unreachable!("the warps paused at a tile statement")
                    };
                    tiles::run(&stmt.op, step, &mut warps[0], block, &mut self.store)?;
                }
            }
        }
    }
}
