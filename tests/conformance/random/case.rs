//! A kernel with all that one launch of it needs.

use std::fmt;
use std::sync::Arc;

use millstream_ir::{Geometry, Kernel, Scalar, Variant};

use super::rng::Rng;

#[derive(Clone, Debug)]
pub(super) struct Case {
    pub(super) kernel: Arc<Kernel>,
    pub(super) shape: Shape,
    /// One for each parameter.
    pub(super) arguments: Vec<Argument>,
    /// Whether at most one thread can fail, so that there is only one right message.
    pub(super) has_one_fault: bool,
}

#[derive(Clone, Debug)]
pub(super) enum Argument {
    Scalar(Scalar, u64),
    /// The bits of a slice's scalars, and how many elements it starts past an aligned address.
    Slice {
        scalars: Vec<u64>,
        offset: u64,
    },
}

/// The variant and size of a launch.
#[derive(Clone, Copy, Debug)]
pub(super) struct Shape {
    pub(super) variant: Variant,
    /// The size words, or the counts of an indirect launch.
    pub(super) size: [u64; 3],
}

const BLOCKS: [[u32; 3]; 22] = [
    [1, 1, 1],
    [2, 1, 1],
    [31, 1, 1],
    [32, 1, 1],
    [33, 1, 1],
    [48, 1, 1],
    [64, 1, 1],
    [100, 1, 1],
    [128, 1, 1],
    [256, 1, 1],
    [1024, 1, 1],
    [16, 16, 1],
    [16, 4, 1],
    [10, 10, 1],
    [32, 3, 1],
    [48, 2, 1],
    [1, 40, 1],
    [4, 8, 1],
    [8, 8, 4],
    [3, 5, 7],
    [2, 1, 20],
    [64, 2, 2],
];

impl Shape {
    pub(super) fn random(rng: &mut Rng, checked: bool) -> Self {
        let rank = rng.pick(&[1, 1, 1, 2, 2, 3]);
        let over = Geometry::Over { rank };
        let (grid, large) = (Geometry::Grid, Geometry::OverLarge);
        let geometry = rng.pick(&[grid, grid, grid, grid, Geometry::Indirect, over, over, large]);
        let (block, size) = if geometry == over || geometry == large {
            let width = rng.pick(&[32, 32, 64, 96, 128, 256]);
            match rank {
                1 => ([width, 1, 1], [1 + rng.below(700), 1, 1]),
                2 => ([width, rng.pick(&[1, 2, 4]), 1], [1 + rng.below(140), 1 + rng.below(7), 1]),
                _ => ([width, 2, rng.pick(&[1, 2])], [70, 4, 4].map(|most| 1 + rng.below(most))),
            }
        } else {
            let block = rng.pick(&BLOCKS);
            let most = if block.iter().product::<u32>() > 200 { [2, 2, 1] } else { [4, 3, 2] };
            let blocks =
                |axis: usize| if axis < rank.into() { 1 + rng.below(most[axis]) } else { 1 };
            (block, std::array::from_fn(blocks))
        };
        Self { variant: Variant { block, geometry, checked }, size }
    }

    /// Whether the kernel may know of blocks.
    pub(super) fn has_blocks(&self) -> bool {
        matches!(self.variant.geometry, Geometry::Grid | Geometry::Indirect)
    }

    /// The threads along each axis of the whole launch.
    pub(super) fn extent(&self) -> [u64; 3] {
        let each =
            |axis: usize| if self.has_blocks() { self.variant.block[axis].into() } else { 1 };
        std::array::from_fn(|axis| self.size[axis] * each(axis))
    }

    pub(super) fn threads(&self) -> u64 {
        self.extent().iter().product()
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{:?}, size {:?}", self.shape.variant, self.shape.size)?;
        for (number, argument) in self.arguments.iter().enumerate() {
            match argument {
                Argument::Scalar(ty, bits) => write!(f, "p{number} = {}; ", ty.show(*bits))?,
                Argument::Slice { scalars, .. } => {
                    write!(f, "p{number} has {} scalars; ", scalars.len())?;
                }
            }
        }
        write!(f, "\n{}", self.kernel)
    }
}
