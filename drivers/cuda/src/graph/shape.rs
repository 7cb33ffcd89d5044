//! What two graphs must have in common for one's executable to be updated into the other's.

use millstream_driver::{Address, Command, Error, Node, Result};

use crate::code::{Foreign, Native, Settled};
use crate::device::Device;
use crate::library::types::Function;
use crate::step::Step;

/// A graph's kernels, kinds of transfer and edges, without its arguments and sizes.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Shape(Vec<Feature>);

#[derive(Debug, PartialEq, Eq)]
enum Feature {
    /// Begins a node, whose edges and steps follow.
    Node,
    After(u32),
    Kernel {
        function: Function,
        overlaps: bool,
    },
    Memset {
        width: u32,
    },
    Copy,
}

impl Shape {
    /// Gives `None` if there is a loop, a timestamp or a library's call, none of which can be updated.
    pub(super) fn of(device: &Device, nodes: &[Node<'_>]) -> Option<Self> {
        let mut features = Vec::with_capacity(3 * nodes.len());
        let mut blocks = Vec::with_capacity(nodes.len());
        for node @ &Node { after, .. } in nodes {
            features.push(Feature::Node);
            features.extend(after.iter().map(|&at| Feature::After(at)));
            let before = if let [only] = *after { blocks[only as usize] } else { None };
            let (first, mut own) = (features.len(), before);
            let add = |step: Step<'_>| {
                own = step.blocks().filter(|_| features.len() == first);
                features.push(match step {
                    Step::Launch(launch) => Feature::Kernel {
                        function: launch.function,
                        overlaps: step.may_overlap(before, &device.hardware),
                    },
                    Step::Memset { width, .. } => Feature::Memset { width },
                    Step::Copy { .. } => Feature::Copy,
                });
                Ok(())
            };
            steps(device, nodes, node, || 0, add).ok()?;
            blocks.push(own);
        }
        Some(Self(features))
    }
}

/// The matrices that `node`, which is one of `nodes`, may load while the node before it runs.
pub(super) fn settled(nodes: &[Node<'_>], node: &Node<'_>) -> Settled {
    let before = if let [only] = *node.after { Some(nodes[only as usize].command) } else { None };
    match (node.command, before) {
        (
            Command::Launch { program, words },
            Some(Command::Launch { program: other, words: theirs }),
        ) => program.get::<Native>().settled(words, other.get(), theirs),
        _ => Settled::default(),
    }
}

/// Gives `take` the steps of one of `nodes`, which don't depend on each other. `slot` gives a launch's
/// fault slot.
pub(super) fn steps(
    device: &Device,
    nodes: &[Node<'_>],
    node: &Node<'_>,
    slot: impl FnOnce() -> Address,
    mut take: impl FnMut(Step<'_>) -> Result<()>,
) -> Result<()> {
    match node.command {
        Command::Marker => Ok(()),
        Command::Launch { program, words } => {
            program.get::<Native>().launch(words, slot(), settled(nodes, node), take)
        }
        Command::Foreign(launch) => Foreign::launch(launch, take),
        Command::Fill { dst, bytes, pattern } => device.builtins.fill(dst, bytes, pattern, take),
        Command::Copy { src, dst, bytes } => take(Step::Copy { src, dst, bytes }),
        command => Err(Error::Unsupported(format!("a CUDA graph can't hold {command:?}"))),
    }
}
