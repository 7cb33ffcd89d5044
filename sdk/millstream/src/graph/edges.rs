//! What the ranges that nodes touch say about their order.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::memory::Mode;
use crate::range_map::RangeMap;
use crate::schedule::{Access, MemoryId};

pub(super) type Edges = SmallVec<[u32; 4]>;

#[derive(Clone, Default, PartialEq)]
struct Segment {
    writer: Option<u32>,
    /// The readers since the writer.
    readers: Vec<u32>,
    /// Whether what was there before the graph is read.
    is_input: bool,
}

/// Takes nodes in order, and finds what each must wait for.
#[derive(Default)]
pub(super) struct Tracer {
    memories: FxHashMap<MemoryId, RangeMap<Segment>>,
    /// What each node waits for.
    pub(super) edges: Vec<Edges>,
    /// The chain of each node, and the last node of each chain. A node of a chain waits for the one
    /// before it, so waiting for one stands for waiting for all before it.
    chains: Vec<u32>,
    tails: Vec<u32>,
}

impl Tracer {
    /// Adds a node, and returns those that make what it reads.
    pub(super) fn add(&mut self, accesses: &[Access]) -> Edges {
        let node = self.edges.len() as u32;
        let (mut after, mut sources) = (Vec::new(), Edges::new());
        for access in accesses {
            let map = self.memories.entry(access.memory).or_default();
            map.edit(access.range(), |_, segment| {
                if access.mode.reads() {
                    sources.extend(segment.writer);
                    segment.is_input |= segment.writer.is_none();
                }
                if !access.mode.writes() {
                    after.extend(segment.writer);
                    segment.readers.push(node);
                } else if segment.readers.is_empty() {
                    after.extend(segment.writer.replace(node));
                } else {
                    after.append(&mut segment.readers);
                    segment.writer = Some(node);
                }
            });
            if access.mode.writes() {
                map.tidy(access.range(), |_| ());
            }
        }
        let edges = self.reduce(node, after);
        self.edges.push(edges);
        sources
    }

    /// Leaves out the edges that others are seen to imply, and puts the node on a chain.
    fn reduce(&mut self, node: u32, mut after: Vec<u32>) -> Edges {
        after.retain(|other| *other != node);
        after.sort_unstable_by_key(|other| {
            (self.chains[*other as usize], std::cmp::Reverse(*other))
        });
        after.dedup_by_key(|other| self.chains[*other as usize]);

        // The latest node on each chain that one of those waits for in its turn.
        let mut implied = FxHashMap::<u32, u32>::default();
        if after.len() > 1 {
            for parent in
                after.iter().flat_map(|other| self.edges[*other as usize].iter().rev().take(8))
            {
                let latest = implied.entry(self.chains[*parent as usize]).or_insert(*parent);
                *latest = (*parent).max(*latest);
            }
        }
        after.retain(|other| {
            implied.get(&self.chains[*other as usize]).is_none_or(|latest| latest < other)
        });
        after.sort_unstable();

        let mut chains = after.iter().rev().map(|other| (self.chains[*other as usize], *other));
        let open = chains.find(|(chain, other)| self.tails[*chain as usize] == *other);
        let chain = open.map_or(self.tails.len() as u32, |(chain, _)| chain);
        match self.tails.get_mut(chain as usize) {
            Some(tail) => *tail = node,
            None => self.tails.push(node),
        }
        self.chains.push(chain);
        after.into()
    }

    /// What all the nodes together do with each range.
    pub(super) fn summary(&self) -> Vec<Access> {
        let mut summary = Vec::<Access>::new();
        for (&memory, map) in &self.memories {
            for (range, segment) in map.within(0..u64::MAX) {
                let mode = match (segment.is_input, segment.writer) {
                    (_, None) => Mode::Read,
                    (true, Some(_)) => Mode::Update,
                    (false, Some(_)) => Mode::Overwrite,
                };
                match summary.last_mut() {
                    Some(last)
                        if (last.memory, last.end, last.mode) == (memory, range.start, mode) =>
                    {
                        last.end = range.end;
                    }
                    _ => summary.push(Access { memory, start: range.start, end: range.end, mode }),
                }
            }
        }
        summary
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::{Access, Mode, Tracer};

    fn access(memory: u32, start: u64, end: u64, mode: Mode) -> Access {
        Access { memory, start, end, mode }
    }

    #[test]
    fn two_nodes_are_ordered_exactly_when_a_path_of_conflicts_joins_them() {
        let mut random = StdRng::seed_from_u64(5);
        for _ in 0..200 {
            let (mut tracer, mut nodes) = (Tracer::default(), Vec::<Vec<Access>>::new());
            let (mut by_edges, mut by_conflicts) = (Vec::<u64>::new(), Vec::<u64>::new());
            for node in 0..40 {
                let mut accesses = Vec::new();
                for memory in 0..5 {
                    let start = random.random_range(0..7);
                    let mode = [Mode::Read, Mode::Read, Mode::Update, Mode::Overwrite]
                        [random.random_range(0..4)];
                    let touched = access(memory, start, random.random_range(start + 1..=8), mode);
                    accesses.extend(random.random_bool(0.3).then_some(touched));
                }
                tracer.add(&accesses);
                let clash = |a: &Access, b: &Access| {
                    a.memory == b.memory
                        && a.start < b.end
                        && b.start < a.end
                        && (a.mode.writes() || b.mode.writes())
                };
                let conflicts = (0..node).filter(|other| {
                    nodes[*other].iter().any(|a| accesses.iter().any(|b| clash(a, b)))
                });
                by_conflicts
                    .push(conflicts.fold(0, |all, other| all | 1 << other | by_conflicts[other]));
                let edges = tracer.edges[node].iter();
                by_edges
                    .push(edges.fold(0, |all, other| all | 1 << other | by_edges[*other as usize]));
                nodes.push(accesses);
            }
            assert_eq!(by_edges, by_conflicts);
        }
    }

    #[test]
    fn a_chain_through_three_buffers_has_one_edge_a_node() {
        let mut tracer = Tracer::default();
        for node in 0..30 {
            tracer.add(&[
                access(node % 3, 0, 8, Mode::Read),
                access((node + 1) % 3, 0, 8, Mode::Update),
            ]);
        }
        assert!((1..30).all(|node| tracer.edges[node as usize][..] == [node - 1]));
    }
}
