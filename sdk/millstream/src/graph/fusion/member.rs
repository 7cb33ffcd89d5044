//! A node as a launch that can be fused.

use std::sync::Arc;

use millstream_ir::fusion::{Footprint, TransferKind, transfer_kernel};
use millstream_ir::{Geometry, Kernel, Param, Scalar, abi};
use rustc_hash::FxHashMap;

use crate::graph::Node;
use crate::schedule::{Access, Action, MemoryId};

/// A launch of no more threads than this leaves most of a device idle.
pub(super) const SMALL_LAUNCH: u64 = 1 << 16;

/// The most scalars in an element that a fused fill or copy moves.
const WIDEST_TRANSFER: u32 = 16;

pub(super) struct FusionMember {
    /// Its node's place in the recording.
    pub(super) index: usize,
    pub(super) kernel: Arc<Kernel>,
    /// The words of [`abi`].
    pub(super) words: Vec<u64>,
    pub(super) threads: [u64; 3],
    /// Each slice parameter that isn't empty, with its access.
    pub(super) slices: Vec<(u32, Access)>,
    pub(super) footprint: Footprint,
    /// Whether it is a fill or a copy.
    pub(super) is_transfer: bool,
}

/// The threads along each axis of a launch that isn't indirect or huge.
pub(super) fn threads_of(action: &Action) -> Option<[u64; 3]> {
    let Action::Launch { program, words, .. } = action else { return None };
    let variant = program.loaded().variant;
    let size: [u64; 3] = std::array::from_fn(|axis| words[abi::SIZE + axis]);
    match variant.geometry {
        Geometry::Over { .. } => Some(size),
        Geometry::Grid => Some(std::array::from_fn(|it| size[it] * u64::from(variant.block[it]))),
        Geometry::GridLarge | Geometry::OverLarge | Geometry::Indirect => None,
    }
}

/// The kernel and the threads of a launch whose kernel allows fusion.
fn fusable(node: &Node) -> Option<(&Arc<Kernel>, [u64; 3])> {
    let Action::Launch { program, words, .. } = &node.action else { return None };
    let loaded = program.loaded();
    let allows = loaded.lowered.can_be_fused && words.len() == loaded.call_words && !node.is_nested;
    Some((&loaded.lowered.kernel, threads_of(&node.action).filter(|_| allows)?))
}

/// How the first kernel that has each range as a slice sees it, and with how many threads. A fill or
/// a copy of the range takes the same form, so that the same thread moves each element.
#[derive(Default)]
pub(super) struct ElementTypes(FxHashMap<(MemoryId, u64, u64), (Param, [u64; 3])>);

impl ElementTypes {
    pub(super) fn of(nodes: &[Node]) -> Self {
        let mut types = Self::default();
        if nodes.iter().all(|node| node.action.program().is_some()) {
            return types;
        }
        for node in nodes {
            let Some((kernel, threads)) = fusable(node) else { continue };
            for ((param, _), it) in node.action.slices().zip(&node.accesses) {
                let seen_as = (kernel.params[param as usize], threads);
                types.0.entry((it.memory, it.start, it.end)).or_insert(seen_as);
            }
        }
        types
    }

    /// The scalar type, the scalars in an element, and the threads for a transfer with these accesses.
    fn for_transfer(&self, accesses: &[Access]) -> Option<(Scalar, u32, [u64; 3])> {
        let bytes = accesses.first().map(|access| access.end - access.start)?;
        let fits = |size: u32| {
            let mut edges = accesses.iter().flat_map(|access| [access.start, access.end]);
            edges.all(|edge| edge.is_multiple_of(size.into()))
        };
        let seen = accesses.iter().rev().find_map(|it| self.0.get(&(it.memory, it.start, it.end)));
        match seen {
            Some(&(Param::Slice { ty, width: width @ 1..=WIDEST_TRANSFER, .. }, threads))
                if fits(ty.bytes() * width) =>
            {
                let elements = bytes / u64::from(ty.bytes() * width);
                let is_same = threads.iter().product::<u64>() == elements;
                Some((ty, width, if is_same { threads } else { [elements, 1, 1] }))
            }
            // The device's own fills and copies are at least as fast as a kernel.
            _ => {
                let ty = if fits(4) { Scalar::U32 } else { Scalar::U8 };
                let elements = bytes / u64::from(ty.bytes());
                (elements <= SMALL_LAUNCH).then_some((ty, 1, [elements, 1, 1]))
            }
        }
    }
}

impl FusionMember {
    pub(super) fn of(node: &Node, index: usize, types: &ElementTypes) -> Option<Self> {
        let (kernel, words, threads, params): (_, _, _, Vec<u32>) = match &node.action {
            Action::Launch { words, .. } => {
                let (kernel, threads) = fusable(node)?;
                let params = node.action.slices().map(|(param, _)| param).collect();
                (kernel.clone(), words.to_vec(), threads, params)
            }
            Action::Fill { dst, pattern, .. } if !node.is_nested => {
                let (ty, width, threads) = types.for_transfer(&node.accesses)?;
                let (size, mut words) = (ty.bytes() as usize, vec![0; abi::HEADER]);
                if !(size * width as usize).is_multiple_of(pattern.len()) {
                    return None;
                }
                let mut bytes = pattern.iter().cycle();
                for _ in 0..width {
                    let mut scalar = [0; 8];
                    scalar[..size].iter_mut().zip(&mut bytes).for_each(|(to, byte)| *to = *byte);
                    words.push(u64::from_le_bytes(scalar));
                }
                words.extend([*dst, threads.iter().product(), threads[0], threads[1]]);
                (transfer_kernel(TransferKind::Fill, ty, width), words, threads, vec![width])
            }
            Action::Copy { src, dst, .. } if !node.is_nested => {
                let (ty, width, threads) = types.for_transfer(&node.accesses)?;
                let (len, mut words) = (threads.iter().product(), vec![0; abi::HEADER]);
                words.extend([*src, len, *dst, len, threads[0], threads[1]]);
                (transfer_kernel(TransferKind::Copy, ty, width), words, threads, vec![0, 1])
            }
            _ => return None,
        };
        let footprint = Footprint::of(&kernel, &words, threads);
        // A fused kernel may run on bad inputs, which is unsound only if a check could fail.
        (!footprint.may_fail || !node.action.needs_valid_inputs()).then(|| Self {
            slices: params.into_iter().zip(node.accesses.iter().copied()).collect(),
            is_transfer: node.action.program().is_none(),
            index,
            kernel,
            words,
            threads,
            footprint,
        })
    }
}
