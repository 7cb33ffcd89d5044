//! What the runtime, the drivers and compiled code agree on about a launch.

/// The choices that change how a kernel's source becomes IR.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct LowerOptions {
    /// Keeps `f16` and `bf16` arithmetic in `f32` through an expression, rounding once at its end.
    pub half_in_f32: bool,
    /// How products of tiles are rounded.
    pub arithmetic: crate::tile::Arithmetic,
    /// The layouts of the matrix arguments.
    pub matrices: MatrixLayouts,
    /// See [`Kernel::max_registers`](crate::Kernel::max_registers).
    pub max_registers: Option<u8>,
}

/// What code may assume of a matrix argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MatrixLayout {
    /// Whether the kernel sees the transpose of the row-major matrix that its parameters describe.
    pub transposed: bool,
    /// See [`Matrix::aligned`](crate::tile::Matrix::aligned).
    pub aligned: bool,
}

/// A [`MatrixLayout`] for each matrix argument in turn, in two bits each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct MatrixLayouts(u32);

impl MatrixLayouts {
    /// The most matrices that a kernel can take.
    pub const CAPACITY: u32 = u32::BITS / 2;

    /// Gives the matrix with this index its layout. One past the capacity is ignored, since its
    /// kernel is refused.
    pub fn set(&mut self, index: u32, layout: MatrixLayout) {
        let bits = u32::from(layout.transposed) | u32::from(layout.aligned) << 1;
        self.0 |= bits.unbounded_shl(2 * index);
    }

    /// The layout of the matrix with this index.
    pub fn get(self, index: u32) -> MatrixLayout {
        let bits = self.0.unbounded_shr(2 * index);
        MatrixLayout { transposed: bits & 1 != 0, aligned: bits & 2 != 0 }
    }
}

/// All that compiled code fixes about its launches, beside the kernel and the target.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Variant {
    /// The threads in a block.
    pub block: [u32; 3],
    /// What the header's three size words mean.
    pub geometry: Geometry,
    /// Whether [`Stmt::Check`](crate::Stmt::Check)s run.
    pub checked: bool,
}

impl Variant {
    /// The number of threads in a block.
    pub fn threads(&self) -> u32 {
        self.block.iter().product()
    }

    /// The most blocks that a launch can have along an axis.
    pub fn most_blocks(&self, axis: usize) -> u64 {
        let covering = |threads: u64| threads.div_ceil(self.block[axis].into());
        match self.geometry {
            Geometry::Grid | Geometry::GridLarge | Geometry::Indirect => limits::GRID[axis],
            Geometry::Over { rank } if axis >= rank.into() => 1,
            Geometry::Over { .. } => covering((1 << 31) - 1).min(limits::GRID[axis]),
            Geometry::OverLarge => covering(limits::THREADS),
        }
    }

    /// The blocks along each axis of a launch with these size words, or with these counts if it is
    /// indirect.
    pub fn blocks(&self, size: [u64; 3]) -> [u64; 3] {
        match self.geometry {
            Geometry::Grid | Geometry::GridLarge | Geometry::Indirect => size,
            Geometry::Over { .. } | Geometry::OverLarge => {
                std::array::from_fn(|axis| size[axis].div_ceil(self.block[axis].into()))
            }
        }
    }
}

/// A part of a pack whose code a device can run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PackTarget {
    /// The target that the part was built for, such as "sm_80" or "x86-64-v3".
    pub name: String,
    /// The compute capability of the card that kernels with tiles must have been compiled for, since
    /// they depend on its shared memory and its tensor cores. `None` for a CPU.
    pub card: Option<u32>,
}

/// The most blocks that a GPU is given to schedule; a larger launch loops over its blocks. The
/// hardware takes up to a nanosecond for each block, even for one that finds its launch stopped.
const MAX_HARDWARE_BLOCKS: u64 = 1 << 23;

/// How a launch's threads are counted. No size word is ever 0, but an indirect count may be.
///
/// In both `Over` forms a block's width is a multiple of 32, so that a warp is the same 32 threads
/// whichever block shape is picked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Geometry {
    /// The size words count blocks, within [`limits::GRID`]. There are at most 2^23 blocks.
    Grid,
    /// The size words count blocks, within [`limits::GRID`].
    GridLarge,
    /// The size words count threads. Each is below 2^31, those past `rank` are 1, and the blocks
    /// that cover them would make a [`Geometry::Grid`].
    Over {
        /// How many axes are in use: 1, 2 or 3.
        rank: u8,
    },
    /// The size words count threads, and their product is at most [`limits::THREADS`].
    OverLarge,
    /// The first size word is the address of three `u32` block counts. Counts past
    /// [`limits::GRID`] give [`Fault::GRID_TOO_LARGE`](crate::Fault::GRID_TOO_LARGE), unless one is 0,
    /// which gives [`Fault::EMPTY_GRID`](crate::Fault::EMPTY_GRID).
    Indirect,
}

impl Geometry {
    /// The geometry for exactly `size` threads, of which `rank` axes were given.
    pub fn over(size: [u64; 3], rank: u8, block: [u32; 3]) -> Self {
        let blocks = std::array::from_fn(|axis| size[axis].div_ceil(block[axis].into()));
        let fits = |axis: usize| size[axis] < 1 << 31 && blocks[axis] <= limits::GRID[axis];
        let is_small = (0..3).all(fits) && Self::grid(blocks) == Self::Grid;
        if is_small { Self::Over { rank } } else { Self::OverLarge }
    }

    /// The geometry for a grid of `blocks`, which is within [`limits::GRID`].
    pub fn grid(blocks: [u64; 3]) -> Self {
        let is_small = blocks.iter().product::<u64>() <= MAX_HARDWARE_BLOCKS;
        if is_small { Self::Grid } else { Self::GridLarge }
    }

    /// Whether GPU code loops over the blocks, so that any 1-D hardware grid runs all of them.
    pub fn is_looped(self) -> bool {
        matches!(self, Self::GridLarge | Self::OverLarge | Self::Indirect)
    }
}

/// The limits, which are the same on every device.
pub mod limits {
    /// Threads in a block.
    pub const BLOCK_THREADS: u64 = 1024;
    /// Threads along each axis of a block.
    pub const BLOCK: [u64; 3] = [1024, 1024, 64];
    /// Blocks along each axis of a grid.
    pub const GRID: [u64; 3] = [(1 << 31) - 1, 65_535, 65_535];
    /// Threads in a launch that is sized by threads.
    pub const THREADS: u64 = 1 << 48;
    /// Bytes of shared memory in a block. A GPU other than Hopper or Blackwell may have less.
    pub const SHARED_BYTES: u64 = 227 << 10;
    /// Rows, or columns, of a tile.
    pub const TILE_SIDE: u64 = 256;
    /// Elements of one tile for each thread of the block.
    pub const TILE_ELEMENTS_PER_THREAD: u64 = 256;
    /// Bytes of arrays that one thread indexes at run time.
    pub const PRIVATE_BYTES: u64 = 16 << 10;
    /// Bytes of constant tables.
    pub const CONSTANT_BYTES: u64 = 1 << 20;
    /// Argument words after the header.
    pub const WORDS: u64 = 496;
    /// Operations in a kernel, once its calls are inlined. LLVM's time grows faster than this
    /// count, and on the CPU reaches tens of seconds here.
    pub const OPERATIONS: u64 = 10_000;
    /// Branches and loops inside one another, once calls are inlined.
    pub const DEPTH: u64 = 200;
}

/// How compiled code is called.
///
/// A launch's arguments are `u64` words: a header of [`abi::HEADER`] words, then one for each scalar
/// parameter (its bits) and two for each slice (its address, then its length in elements).
///
/// The fault word is the address of the *stop word*, a `u32` that is 0 while the launch may go on.
/// A thread that fails a check sets it, and so may the host, at any time. It stays set until the
/// launch has ended. Code polls it at the start of blocks and in long loops, and ends without a
/// [`Fault`](crate::Fault) of its own; a short launch may never read it. No thread passes a barrier
/// or a warp operation that a stopped thread didn't reach.
///
/// On CUDA, each word is one kernel parameter, and the entry point is [`abi::symbol`]. The fault word
/// is the address of 32 bytes of device memory, aligned to 16: the stop word, a `u32` that polls keep
/// the time in, and the address of a record in host memory. A failing thread fills in the
/// [`Fault`](crate::Fault) at the record's start if it is the one to set the stop word. The host
/// doesn't set the stop word itself, but the record's word at [`abi::STOP_REQUEST`], which polls relay.
/// Threads that have failed read up to [`abi::FAULT_PADDING`] bytes from the fault word's
/// address in place of their slices. From `sm_90` on, code waits for the grids that it depends on
/// before it touches memory, but for [what the launch exempts](crate::GpuLaunch::tensor_maps). So any
/// launch may be a programmatic dependent one.
///
/// On the CPU, the entry point is an [`abi::CpuEntry`], and the stop word is an `AtomicU32`. There,
/// and in the interpreter, a fault word of 0 is a launch that nothing else can stop.
pub mod abi {
    /// The index of the first of the three size words; see [`Geometry`](crate::Geometry).
    pub const SIZE: usize = 0;
    /// The index of the fault word, which the driver fills in.
    pub const FAULT: usize = 3;
    /// What is stored in the stop word to stop a launch. Any value but 0 has that effect.
    pub const STOP: u32 = 1;
    /// The offset in a GPU launch's record of the `u32` that the host sets to stop the launch.
    pub const STOP_REQUEST: usize = size_of::<crate::Fault>();
    /// The offset there of the `u32` that code sets as it relays that request to the stop word.
    pub const STOP_RELAYED: usize = STOP_REQUEST + size_of::<u32>();
    /// The number of words before the parameters.
    pub const HEADER: usize = 4;
    /// The bytes that must be readable at the fault word's address.
    pub const FAULT_PADDING: usize = 256;
    /// The stack that a thread needs to call a [`CpuEntry`].
    pub const CPU_STACK_BYTES: usize = 64 << 20;

    /// Runs the blocks `first..end`, numbered along x, then y, then z, of a grid of `blocks`. It
    /// stops at the first failed check, which it writes to `fault`, or once the stop word is set.
    pub type CpuEntry = unsafe extern "C" fn(
        words: *const u64,
        blocks: *const [u64; 3],
        first: u64,
        end: u64,
        fault: *mut crate::Fault,
    );

    /// The name of the entry point for a kernel of this name.
    pub fn symbol(name: &str) -> String {
        let plain = |c: char| if c.is_ascii_alphanumeric() { c } else { '_' };
        "ms_".chars().chain(name.chars().take(100).map(plain)).collect()
    }

    /// The index of each parameter's first word, and then the number of words.
    pub fn offsets(params: &[crate::Param]) -> Vec<usize> {
        let mut offsets = vec![HEADER];
        for param in params {
            let words = if matches!(param, crate::Param::Slice { .. }) { 2 } else { 1 };
            offsets.push(offsets[offsets.len() - 1] + words);
        }
        offsets
    }
}
