//! A kernel with all that one launch of it needs.

use std::sync::Arc;

use millstream_ir::{Geometry, Kernel, Memory, Op, Scalar, Stmt, Variant};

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
    /// A scalar, and the seed of its other values if it may have any.
    Scalar { ty: Scalar, bits: u64, variety: Option<u64> },
    /// The bits of a slice's scalars, and how many elements it starts past an aligned address.
    Slice { scalars: Vec<u64>, offset: u64 },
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

impl Case {
    /// The same kernel with other arguments, but for round 0. Launches cost far less than compiling.
    pub(super) fn varied(&self, round: u64) -> Self {
        let mut case = self.clone();
        for argument in case.arguments.iter_mut().filter(|_| round > 0) {
            let Argument::Scalar { ty, bits, variety: Some(seed) } = argument else { continue };
            let mut rng = Rng(*seed ^ round << 32);
            let number = match rng.below(10) {
                _ if !ty.is_int() => rng.bits(*ty).into(),
                0..3 => continue,
                3 | 4 => ty.to_int(*bits) + rng.within(-3..4),
                5 => rng.pick(&[-1, 0, 1, 1, 2, 31, 32, 33]),
                6 => rng.within(-40..140),
                7 => rng.pick(&[ty.max_int(), ty.min_int()]) + rng.within(-40..40),
                8 => rng.near_wrap(),
                _ => rng.bits(*ty).into(),
            };
            *bits = ty.wrap(number);
        }
        case
    }

    /// The scalars that the kernel reads, and the length of each slice that it uses.
    pub(super) fn describe_arguments(&self) -> String {
        let describe = |(number, argument): (u32, &Argument)| {
            let is_used = self.kernel.any(|stmt| {
                matches!(stmt, Stmt::Let(_, Op::Param(n)) if *n == number)
                    || stmt.access().is_some_and(|at| at.memory == Memory::Param(number))
            });
            is_used.then(|| match argument {
                Argument::Scalar { ty, bits, .. } => format!("p{number} = {}", ty.show(*bits)),
                Argument::Slice { scalars, .. } => {
                    format!("p{number} of {} scalars", scalars.len())
                }
            })
        };
        (0..).zip(&self.arguments).filter_map(describe).collect::<Vec<_>>().join(", ")
    }
}
