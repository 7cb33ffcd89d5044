//! Drops the edges that others imply. A node that is left with one can start early, and the driver
//! needs fewer signals between its hardware queues.

use smallvec::SmallVec;

pub(super) type Edges = SmallVec<[u32; 4]>;

/// Nodes that are known to come before one. It may miss some, so that it has a fixed size.
#[derive(Clone, Copy, Default)]
struct Ancestors {
    /// Every node below this.
    prefix: u32,
    /// Bit `n` stands for the node `n + 1` places back.
    recent: u128,
}

impl Ancestors {
    fn has(self, node: u32, earlier: u32) -> bool {
        earlier < self.prefix || self.recent.checked_shr(node - earlier - 1).unwrap_or(0) & 1 == 1
    }
}

/// Takes each node's predecessors, ascending, and gives those that are needed for the same order.
pub(super) fn reduce<'a>(nodes: impl Iterator<Item = &'a [u32]>) -> Vec<Edges> {
    let mut all: Vec<Ancestors> = Vec::new();
    let reduce_one = |after: &[u32]| {
        let node = all.len() as u32;
        let (mut mine, mut kept) = (Ancestors::default(), Edges::new());
        for &earlier in after.iter().rev() {
            if !mine.has(node, earlier) {
                kept.push(earlier);
                let theirs = all[earlier as usize];
                mine.prefix = mine.prefix.max(theirs.prefix);
                mine.recent |=
                    (theirs.recent << 1 | 1).checked_shl(node - earlier - 1).unwrap_or(0);
            }
        }
        while mine.prefix < node && mine.has(node, mine.prefix) {
            mine.prefix += 1;
        }
        all.push(mine);
        kept
    };
    nodes.map(reduce_one).collect()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    fn closure<'a>(nodes: impl Iterator<Item = &'a [u32]>) -> Vec<BTreeSet<u32>> {
        nodes.fold(Vec::new(), |mut all, after| {
            let inherited = after.iter().flat_map(|&earlier| &all[earlier as usize]);
            all.push(inherited.chain(after).copied().collect());
            all
        })
    }

    #[test]
    fn a_chain_with_shortcuts_of_any_length_becomes_a_chain() {
        let nodes: Vec<Vec<u32>> = (0..400).map(|node| (0..node).collect()).collect();
        for (node, kept) in reduce(nodes.iter().map(Vec::as_slice)).iter().enumerate().skip(1) {
            assert_eq!(kept[..], [node as u32 - 1]);
        }
    }

    #[test]
    fn random_graphs_keep_their_order() {
        let mut rng = StdRng::seed_from_u64(5);
        for density in [0.005, 0.02, 0.2] {
            let nodes: Vec<Vec<u32>> = (0..300)
                .map(|node| (0..node).filter(|_| rng.random_bool(density)).collect())
                .collect();
            let kept = reduce(nodes.iter().map(Vec::as_slice));
            let order = closure(nodes.iter().map(Vec::as_slice));
            assert_eq!(closure(kept.iter().map(Edges::as_slice)), order);
        }
    }
}
