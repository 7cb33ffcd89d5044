//! Values over disjoint ranges of bytes.

use std::collections::BTreeMap;
use std::ops::Range;

/// Values over disjoint ranges, none of them empty. A gap stands for the default value.
#[derive(Clone, Debug, Default)]
pub(crate) struct RangeMap<V> {
    /// The one range, while `ranges` is empty. Most work touches whole buffers, and needs no tree.
    only: Option<(Range<u64>, V)>,
    /// The end and the value of each range, by its start.
    ranges: BTreeMap<u64, (u64, V)>,
}

impl<V: Clone + Default> RangeMap<V> {
    /// The values in `range`, each with its part of it, in order.
    pub(crate) fn within(&self, range: Range<u64>) -> impl Iterator<Item = (Range<u64>, &V)> {
        let only = self.only.iter().map(|(only, value)| (only.start, only.end, value));
        let ranges = self.ranges.range(self.first_touching(range.start)..range.end);
        only.chain(ranges.map(|(start, (end, value))| (*start, *end, value)))
            .map(move |(start, end, value)| (range.start.max(start)..range.end.min(end), value))
            .filter(|(part, _)| !part.is_empty())
    }

    /// Changes the value of every part of `range`, gaps included.
    pub(crate) fn edit(&mut self, range: Range<u64>, mut edit: impl FnMut(Range<u64>, &mut V)) {
        if self.is_empty() {
            self.only = Some((range.clone(), V::default()));
        }
        if let Some(value) = self.exactly(&range) {
            return edit(range, value);
        }
        self.split(range.start);
        self.split(range.end);
        let mut at = range.start;
        while at < range.end {
            let next =
                self.ranges.range(at..range.end).next().map_or(range.end, |(start, _)| *start);
            let (end, value) = self.ranges.entry(at).or_insert_with(|| (next, V::default()));
            edit(at..*end, value);
            at = *end;
        }
    }

    /// Gives all of `range` one value, after showing `old` each value that it replaces.
    pub(crate) fn replace(
        &mut self,
        range: Range<u64>,
        new: V,
        mut old: impl FnMut(Range<u64>, &V),
    ) {
        if self.is_empty() {
            return self.only = Some((range, new));
        } else if let Some(value) = self.exactly(&range) {
            old(range, value);
            *value = new;
            return;
        }
        self.split(range.start);
        self.split(range.end);
        for (start, (end, value)) in self.ranges.extract_if(range.clone(), |_, _| true) {
            old(start..end, &value);
        }
        self.ranges.insert(range.start, (range.end, new));
    }

    /// Changes the values in `range`, turns those that become the default into gaps, and joins those
    /// that become equal.
    pub(crate) fn tidy(&mut self, range: Range<u64>, mut edit: impl FnMut(&mut V))
    where
        V: PartialEq,
    {
        if let Some(value) = self.exactly(&range) {
            edit(value);
            if *value == V::default() && self.only.take().is_none() {
                self.ranges.remove(&range.start);
            }
            return;
        }
        self.split(range.start);
        self.split(range.end);
        let (mut at, mut kept) = (range.start, None);
        while let Some((&start, (end, value))) = self.ranges.range_mut(at..range.end).next() {
            edit(value);
            let end = *end;
            at = end;
            let value = &self.ranges[&start].1;
            let continued = |kept: &u64| {
                let (kept_end, kept_value) = &self.ranges[kept];
                *kept_end == start && kept_value == value
            };
            if *value == V::default() {
                self.ranges.remove(&start);
            } else if let Some(kept) = kept.filter(continued) {
                self.ranges.remove(&start);
                self.ranges.entry(kept).and_modify(|(kept_end, _)| *kept_end = end);
            } else {
                kept = Some(start);
            }
        }
    }

    fn is_empty(&self) -> bool {
        self.only.is_none() && self.ranges.is_empty()
    }

    fn exactly(&mut self, range: &Range<u64>) -> Option<&mut V> {
        if let Some((only, value)) = &mut self.only {
            return (only == range).then_some(value);
        }
        self.ranges
            .get_mut(&range.start)
            .filter(|(end, _)| *end == range.end)
            .map(|(_, value)| value)
    }

    /// The start of the range that holds `at`, or else `at`.
    fn first_touching(&self, at: u64) -> u64 {
        let before = self.ranges.range(..at).next_back();
        before.filter(|(_, (end, _))| *end > at).map_or(at, |(start, _)| *start)
    }

    /// Makes sure that all ranges are in the tree, and that none has `at` inside it.
    fn split(&mut self, at: u64) {
        if let Some((Range { start, end }, value)) = self.only.take() {
            self.ranges.insert(start, (end, value));
        }
        if let Some((_, (end, value))) = self.ranges.range_mut(..at).next_back()
            && *end > at
        {
            let tail = (std::mem::replace(end, at), value.clone());
            self.ranges.insert(at, tail);
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::RangeMap;

    #[test]
    fn random_changes_match_an_array_of_bytes() {
        // The smaller a map is, the more often it has one range or none.
        [2, 4, 40].into_iter().for_each(change_at_random);
    }

    fn change_at_random(size: usize) {
        let mut random = StdRng::seed_from_u64(1);
        let (mut map, mut bytes) = (RangeMap::<u8>::default(), vec![0u8; size]);
        for _ in 0..5000 {
            let start = random.random_range(0..size);
            let end = random.random_range(start + 1..=size);
            let (range, value) = (start as u64..end as u64, random.random_range(0..3));
            match random.random_range(0..3) {
                0 => {
                    map.edit(range, |_, old| *old ^= value);
                    bytes[start..end].iter_mut().for_each(|old| *old ^= value);
                }
                1 => {
                    map.replace(range, value, |part, old| {
                        assert!(part.into_iter().all(|at| bytes[at as usize] == *old));
                    });
                    bytes[start..end].fill(value);
                }
                _ => map.tidy(range, |_| ()),
            }
            let mut seen = vec![0; size];
            for (part, value) in
                map.within(start as u64..size as u64).chain(map.within(0..end as u64))
            {
                seen[part.start as usize..part.end as usize].fill(*value);
            }
            assert_eq!(seen, bytes);
        }
    }

    #[test]
    fn tidying_joins_equal_neighbours_and_drops_defaults() {
        let mut map = RangeMap::<u8>::default();
        (0..10).for_each(|at| map.replace(at..at + 1, at as u8, |_, _| ()));
        map.tidy(0..10, |value| *value /= 5);
        assert_eq!(map.within(0..10).collect::<Vec<_>>(), [(5..10, &1)]);
    }
}
