//! What a launch in a graph may do while the kernel before it is still running.
//!
//! That kernel lets the launch start only once its own predecessors have finished. So a matrix that it
//! doesn't write itself is *settled*, and can be loaded at once.

use std::ops::Range;

use millstream_ir::{Param, TensorMap, abi};

/// A bit for each of a launch's tensor maps whose matrix is settled. The default is none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub(crate) struct Settled(u64);

/// A kernel's slice parameters.
pub(super) struct Slices(Vec<SliceParam>);

struct SliceParam {
    /// The word that holds its address. The next holds its length.
    word: usize,
    element_bytes: u64,
    is_mutable: bool,
}

impl SliceParam {
    fn addresses(&self, words: &[u64]) -> Range<u64> {
        words[self.word]..words[self.word] + words[self.word + 1] * self.element_bytes
    }
}

impl Slices {
    pub(super) fn new(params: &[Param]) -> Self {
        let slice = |(param, word): (&Param, usize)| {
            let &Param::Slice { ty, width, mutable: is_mutable } = param else { return None };
            Some(SliceParam { word, element_bytes: (ty.bytes() * width).into(), is_mutable })
        };
        Self(params.iter().zip(abi::offsets(params)).filter_map(slice).collect())
    }

    /// Whether a launch on `words` may write any of `addresses`.
    fn may_write(&self, words: &[u64], addresses: &Range<u64>) -> bool {
        let written = self.0.iter().filter(|slice| slice.is_mutable);
        let mut written = written.map(|slice| slice.addresses(words));
        written.any(|range| range.start < addresses.end && addresses.start < range.end)
    }

    /// Those of `maps` whose matrix in `words` a launch of `other` on `theirs` doesn't write.
    pub(super) fn settled(
        &self,
        maps: &[TensorMap],
        words: &[u64],
        other: &Self,
        theirs: &[u64],
    ) -> Settled {
        let is_settled = |map: &TensorMap| {
            let slice = self.0.iter().find(|slice| slice.word == map.word as usize);
            slice.is_some_and(|slice| !other.may_write(theirs, &slice.addresses(words)))
        };
        Settled(maps.iter().rfold(0, |bits, map| bits << 1 | u64::from(is_settled(map))))
    }
}

#[cfg(test)]
mod tests {
    use millstream_ir::Scalar;

    use super::*;

    #[test]
    fn a_matrix_is_settled_unless_the_kernel_before_may_write_one_of_its_bytes() {
        let slice = |width, mutable| Param::Slice { ty: Scalar::U16, width, mutable };
        let product = Slices::new(&[slice(1, false), slice(1, false)]);
        let maps = [4, 6].map(|word| TensorMap { word, element_bytes: 2, panel: [64; 2] });
        // The matrices have the bytes from 1,000 to 1,200, and from there to 1,400.
        let words = [0, 0, 0, 0, 1000, 100, 1200, 100];
        let before = Slices::new(&[slice(1, false), Param::Scalar(Scalar::U32), slice(4, true)]);
        for (address, len, expected) in
            [(920, 10, 0b11), (928, 10, 0b10), (1192, 2, 0b00), (1392, 1, 0b01), (1400, 9, 0b11)]
        {
            let theirs = [0, 0, 0, 0, 1000, 200, 7, address, len];
            assert_eq!(
                product.settled(&maps, &words, &before, &theirs),
                Settled(expected),
                "{address}"
            );
        }
    }
}
