//! Turning a call into what a launch needs.

use millstream_ir::{Geometry, Param, abi, limits};
use smallvec::SmallVec;

use super::{Call, Size, Source};
use crate::memory::{Mode, Touch};
use crate::program::{Form, Shape};
use crate::{Error, Result};

/// The bytes of an indirect launch's counts.
const COUNTS_BYTES: u64 = 12;

pub(crate) type Touches<'a> = SmallVec<[Touch<'a>; 15]>;

impl<'a> Call<'a> {
    /// Lists each slice argument and then any counts, and puts their addresses into the words. It
    /// is called once.
    #[inline]
    pub(crate) fn bind(&mut self, touches: &mut Touches<'a>) {
        for slice in &self.slices {
            let [token, len] = [0, 1].map(|word| self.words[slice.word as usize + word]);
            let bytes = len * slice.element_bytes as u64;
            // SAFETY: these are the token and the size of a slice that the call borrows for `'a`.
            let touch = unsafe { Touch::at(token as usize, bytes, slice.mode) };
            self.words[slice.word as usize] = touch.address();
            touches.push(touch);
        }
        if let Size::Indirect { token, counts: 3.., .. } = self.size {
            // SAFETY: as above, and the slice has three `u32`s or more.
            let touch = unsafe { Touch::at(token, COUNTS_BYTES, Mode::Read) };
            self.words[abi::SIZE] = touch.address();
            touches.push(touch);
        }
    }

    /// Checks the size against the limits, and puts it into the words. `None` if it has no threads.
    #[inline(always)]
    pub(crate) fn form(&mut self) -> Result<Option<Form>> {
        let refuse = |why: String| Error::invalid(format!("kernel `{}` {why}", self.source.name()));
        if let Source::Dynamic(kernel) = &self.source
            && !self.matches(&kernel.params)
        {
            return Err(refuse("has other parameters than the call's arguments".into()));
        }
        if let Some(misfit) = &self.matrices.misfit {
            return Err(refuse(format!("can't take one of its arguments: {misfit}")));
        }
        let (shape, size) = match self.size {
            Size::Missing => {
                return Err(refuse("has no size: call `over`, `grid` or `grid_from`".into()));
            }
            Size::Over { threads, .. } if threads.contains(&0) => return Ok(None),
            Size::Over { threads, rank } => {
                let total = threads.iter().fold(1, |total, size| size.saturating_mul(total));
                if total > limits::THREADS {
                    let (threads, limit) = (&threads[..rank.into()], limits::THREADS);
                    return Err(refuse(format!(
                        "can't run {threads:?} threads: the limit is {limit}"
                    )));
                }
                (Shape::Over { threads, rank, block: None }, threads)
            }
            Size::Grid { blocks, block } => {
                let block = checked_block(block).map_err(refuse)?;
                if blocks.contains(&0) || block.contains(&0) {
                    return Ok(None);
                } else if (0..3).any(|axis| blocks[axis] > limits::GRID[axis]) {
                    let limit = limits::GRID;
                    return Err(refuse(format!(
                        "can't run {blocks:?} blocks: the limit is {limit:?}"
                    )));
                }
                (Shape::Grid(block, Geometry::grid(blocks)), blocks)
            }
            Size::Indirect { counts: counts @ ..3, .. } => {
                return Err(refuse(format!("needs 3 block counts, and the slice has {counts}")));
            }
            Size::Indirect { block, .. } => {
                let block = checked_block(block).map_err(refuse)?;
                if block.contains(&0) {
                    return Ok(None);
                }
                (Shape::Indirect(block), [self.words[abi::SIZE], 1, 1])
            }
        };
        self.words[abi::SIZE..abi::SIZE + 3].copy_from_slice(&size);
        Ok(Some(Form { shape, checked: self.checked }))
    }

    /// Whether the arguments are of the kinds and sizes of `params`.
    fn matches(&self, params: &[Param]) -> bool {
        let offsets = abi::offsets(params);
        let expected = params.iter().zip(&offsets).filter_map(|(param, word)| match param {
            Param::Scalar(_) => None,
            Param::Slice { ty, width, mutable } => {
                Some((*word, (ty.bytes() * width) as usize, *mutable))
            }
        });
        let given = self.slices.iter();
        let given =
            given.map(|slice| (slice.word as usize, slice.element_bytes, slice.mode.writes()));
        offsets.last() == Some(&self.words.len()) && expected.eq(given)
    }
}

pub(crate) fn checked_block(block: [u64; 3]) -> Result<[u32; 3], String> {
    let (along, total) = (limits::BLOCK, limits::BLOCK_THREADS);
    if (0..3).all(|axis| block[axis] <= along[axis]) && block.iter().product::<u64>() <= total {
        return Ok(block.map(|threads| threads as u32));
    }
    Err(format!(
        "can't run blocks of {block:?} threads: the limits are {along:?} along each axis and {total} in all"
    ))
}
