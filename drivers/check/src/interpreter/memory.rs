//! Slices and arrays, behind a test of every index.

use std::sync::atomic::{AtomicU64, Ordering};

use millstream_driver::Address;
use millstream_ir::{Kernel, Memory, Param, Space};

use super::races::{AccessHistory, AccessKind, Extent, Witness};
use super::tiles::TileValues;
use super::{Block, Code};
use crate::heap::pointer;

/// One thread's access to one scalar.
#[derive(Clone, Copy, Debug)]
pub(super) struct Touch {
    pub(super) memory: Memory,
    pub(super) index: u64,
    pub(super) how: AccessKind,
    /// The thread's index in its block.
    pub(super) thread: u32,
    /// The index of the step that makes it.
    pub(super) step: usize,
}

/// Why an access is refused.
#[derive(Clone, Copy, Debug)]
pub(super) enum Mistake {
    /// The memory has only this many scalars.
    OutOfBounds(u64),
    NeverWritten,
    Race(Witness),
    HistoryFull,
}

/// The arrays of one space, end to end, with a `T` for each scalar.
#[derive(Debug)]
struct Arrays<T> {
    starts: Vec<usize>,
    cells: Vec<T>,
}

impl<T> Default for Arrays<T> {
    fn default() -> Self {
        Self { starts: Vec::new(), cells: Vec::new() }
    }
}

impl<T: Clone + Default> Arrays<T> {
    fn reset(&mut self, kernel: &Kernel, space: &Space) {
        self.starts.clear();
        self.cells.clear();
        for array in &kernel.arrays {
            self.starts.push(self.cells.len());
            if array.space == *space {
                self.cells.resize(self.cells.len() + array.len as usize, T::default());
            }
        }
    }

    fn cell(&mut self, array: usize, index: u64) -> &mut T {
        &mut self.cells[self.starts[array] + index as usize]
    }
}

/// The private arrays of a warp's threads.
#[derive(Debug, Default)]
pub(super) struct Private(Arrays<PrivateCell>);

#[derive(Clone, Debug, Default)]
struct PrivateCell {
    values: [u64; 32],
    written: u32,
}

impl Private {
    pub(super) fn reset(&mut self, kernel: &Kernel) {
        self.0.reset(kernel, &Space::Private);
    }
}

/// A slice parameter. A scalar parameter counts as an empty one.
#[derive(Clone, Copy, Debug, Default)]
struct Slice {
    address: Address,
    scalars: u64,
    scalar_bytes: u32,
    mutable: bool,
}

/// The memory that threads share.
#[derive(Debug, Default)]
pub(super) struct Store {
    slices: Vec<Slice>,
    shared: Arrays<u64>,
    pub(super) tiles: TileValues,
    history: AccessHistory,
}

impl Store {
    /// # Safety
    ///
    /// Until the next launch begins, the slices in `words` are as [`Workspace::launch`] demands
    /// whenever [`touch`](Self::touch) is called.
    ///
    /// [`Workspace::launch`]: super::Workspace::launch
    pub(super) unsafe fn begin_launch(&mut self, code: &Code, words: &[u64]) {
        let params = code.kernel.params.iter().zip(&code.offsets);
        self.slices.clear();
        self.slices.extend(params.map(|(param, &word)| match *param {
            Param::Scalar(_) => Slice::default(),
            Param::Slice { ty, width, mutable } => Slice {
                address: words[word],
                scalars: words[word + 1] * u64::from(width),
                scalar_bytes: ty.bytes(),
                mutable,
            },
        }));
        self.history.clear();
    }

    pub(super) fn end_launch(&mut self) {
        self.history.clear();
    }

    pub(super) fn begin_block(&mut self, code: &Code) {
        self.shared.reset(&code.kernel, &Space::Shared);
        self.tiles.reset(&code.kernel);
        self.history.begin_block(code.has_barrier);
    }

    pub(super) fn pass_barrier(&mut self) {
        self.history.pass_barrier();
    }

    /// Gives the scalar's bits, and replaces them with what `update` makes of them.
    #[inline]
    pub(super) fn touch(
        &mut self,
        touch: Touch,
        block: &Block<'_>,
        private: &mut Private,
        update: impl FnOnce(u64) -> Option<u64>,
    ) -> Result<u64, Mistake> {
        let Touch { index, .. } = touch;
        let within = |len: u64| if index < len { Ok(()) } else { Err(Mistake::OutOfBounds(len)) };
        let number = match touch.memory {
            Memory::Array(number) => number as usize,
            Memory::Param(number) => {
                let slice = self.slices[number as usize];
                within(slice.scalars)?;
                if slice.mutable {
                    self.history.note(Extent::Global, touch)?;
                }
                let at = pointer(slice.address + index * u64::from(slice.scalar_bytes));
                // SAFETY: the scalar is in the slice, which `begin_launch`'s caller vouched for,
                // and is written only if the slice is mutable.
                return Ok(unsafe {
                    let old = read(at, slice.scalar_bytes);
                    if let Some(new) = update(old).filter(|_| slice.mutable) {
                        write(at, slice.scalar_bytes, new);
                    }
                    old
                });
            }
        };
        let array = &block.code.kernel.arrays[number];
        within(array.len.into())?;
        let cell = match &array.space {
            Space::Constant(values) => return Ok(values[index as usize]),
            Space::Shared => {
                self.history.note(Extent::Shared, touch)?;
                self.shared.cell(number, index)
            }
            Space::Private => {
                let (cell, lane) = (private.0.cell(number, index), touch.thread % 32);
                if touch.how == AccessKind::Read && cell.written >> lane & 1 == 0 {
                    return Err(Mistake::NeverWritten);
                }
                cell.written |= 1 << lane;
                &mut cell.values[lane as usize]
            }
        };
        let old = *cell;
        *cell = update(old).unwrap_or(old);
        Ok(old)
    }
}

/// # Safety
///
/// `at` is readable for `bytes`, which is 1, 2, 4 or 8.
unsafe fn read(at: *const u8, bytes: u32) -> u64 {
    // SAFETY: each arm reads `bytes`.
    unsafe {
        match bytes {
            1 => at.read().into(),
            2 => at.cast::<u16>().read_unaligned().into(),
            4 => at.cast::<u32>().read_unaligned().into(),
            // The host reads and writes a console's words while the kernel runs.
            _ if at.cast::<u64>().is_aligned() => {
                AtomicU64::from_ptr(at.cast_mut().cast()).load(Ordering::Acquire)
            }
            _ => at.cast::<u64>().read_unaligned(),
        }
    }
}

/// # Safety
///
/// `at` is writable for `bytes`, which is 1, 2, 4 or 8.
unsafe fn write(at: *mut u8, bytes: u32, bits: u64) {
    // SAFETY: each arm writes `bytes`.
    unsafe {
        match bytes {
            1 => at.write(bits as u8),
            2 => at.cast::<u16>().write_unaligned(bits as u16),
            4 => at.cast::<u32>().write_unaligned(bits as u32),
            _ if at.cast::<u64>().is_aligned() => {
                AtomicU64::from_ptr(at.cast()).store(bits, Ordering::Release);
            }
            _ => at.cast::<u64>().write_unaligned(bits),
        }
    }
}
