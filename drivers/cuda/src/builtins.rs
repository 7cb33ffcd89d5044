//! The kernels that the driver itself launches.

use std::ptr;

use millstream_driver::{Address, Result};

use crate::context::Context;
use crate::library::types::Function;
use crate::module::{find, load};
use crate::step::{Launch, Step};

const THREADS: u32 = 256;

/// Enough blocks to fill any GPU's memory bus.
const MOST_BLOCKS: u64 = 2048;

/// The bytes of a pattern that one launch of `fill` takes.
const PIECE: usize = 1024;

#[derive(Debug)]
pub(crate) struct Builtins {
    arm: Function,
    fill: Function,
    copy: Function,
}

impl Builtins {
    pub(crate) fn load(context: &Context) -> Result<Self> {
        let module = load(context, concat!(include_str!("builtins.ptx"), "\0").as_bytes())?;
        let find = |name| find(context, module, name);
        Ok(Self { arm: find(c"arm")?, fill: find(c"fill")?, copy: find(c"copy")? })
    }

    /// Gives `take` the step that makes fault slots unclaimed and points them at their records.
    pub(crate) fn arm(
        &self,
        [slots, records, count]: [u64; 3],
        take: impl FnOnce(Step<'_>) -> Result<()>,
    ) -> Result<()> {
        let arguments = [&slots, &records, &count].map(|word| ptr::from_ref(word).cast());
        take(launch(self.arm, count.div_ceil(THREADS.into()), &arguments))
    }

    /// Gives `take` the step that copies some `u32`s without a copy engine. `dst` may be pinned memory.
    pub(crate) fn copy(
        &self,
        [dst, src, count]: [u64; 3],
        take: impl FnOnce(Step<'_>) -> Result<()>,
    ) -> Result<()> {
        let arguments = [&dst, &src, &count].map(|word| ptr::from_ref(word).cast());
        take(launch(self.copy, count.div_ceil(THREADS.into()).max(1), &arguments))
    }

    /// Gives `take` a launch of one thread that touches no memory. It fits wherever any kernel does.
    pub(crate) fn empty(&self, take: impl FnOnce(Step<'_>) -> Result<()>) -> Result<()> {
        // The `copy` kernel, with a count of 0.
        let (function, arguments) = (self.copy, &[ptr::from_ref(&0u64).cast(); 3]);
        let (grid, block) = ([1; 3], [1; 3]);
        take(Step::Launch(Launch {
            function,
            grid,
            block,
            shared_bytes: 0,
            arguments,
            waits: false,
        }))
    }

    /// The number of steps that a fill with this pattern takes.
    pub(crate) fn fill_steps(pattern: &[u8]) -> usize {
        pattern.len().div_ceil(PIECE)
    }

    /// Gives `take` the steps that repeat `pattern` over a range. They don't depend on each other.
    pub(crate) fn fill(
        &self,
        dst: Address,
        bytes: u64,
        pattern: &[u8],
        mut take: impl FnMut(Step<'_>) -> Result<()>,
    ) -> Result<()> {
        let stride = pattern.len() as u64;
        let count = bytes / stride;
        if matches!(stride, 1 | 2 | 4) && dst.is_multiple_of(stride) {
            let value = pattern.iter().rfold(0, |value, &byte| value << 8 | u32::from(byte));
            return take(Step::Memset { dst, value, width: stride as u32, count });
        }
        let unit: u32 = if (dst | stride).is_multiple_of(4) { 4 } else { 1 };
        for (index, part) in pattern.chunks(PIECE).enumerate() {
            let mut piece = [0u8; PIECE];
            piece[..part.len()].copy_from_slice(part);
            let (at, units) = (dst + (index * PIECE) as u64, part.len() as u32 / unit);
            let blocks = (count * u64::from(units)).div_ceil(THREADS.into()).min(MOST_BLOCKS);
            let arguments = [
                ptr::from_ref(&at).cast(),
                ptr::from_ref(&count).cast(),
                ptr::from_ref(&stride).cast(),
                ptr::from_ref(&units).cast(),
                ptr::from_ref(&unit).cast(),
                piece.as_ptr().cast(),
            ];
            take(launch(self.fill, blocks, &arguments))?;
        }
        Ok(())
    }
}

/// A launch of one of the driver's own kernels.
pub(crate) fn launch(
    function: Function,
    blocks: u64,
    arguments: &[*const std::ffi::c_void],
) -> Step<'_> {
    let (grid, block) = ([blocks as u32, 1, 1], [THREADS, 1, 1]);
    Step::Launch(Launch { function, grid, block, shared_bytes: 0, arguments, waits: false })
}
