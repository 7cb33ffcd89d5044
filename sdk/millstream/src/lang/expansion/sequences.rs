//! The twins of the methods of slices, iterators, ranges and `Option`.

use std::iter::{Cloned, Copied, Enumerate, Product, Rev, Skip, StepBy, Sum, Take, Zip};
use std::ops::RangeBounds;
use std::slice::{Chunks, ChunksExact, ChunksExactMut, ChunksMut, Iter, IterMut, Windows};

use super::{Called, Describe, Primitive, twins};

pub trait SliceMethods<T> {
    twins! { "slice":
        fn __ms_len(&self) -> usize;
        fn __ms_is_empty(&self) -> bool;
        fn __ms_as_slice(&self) -> &[T];
        fn __ms_as_mut_slice(&mut self) -> &mut [T];
        fn __ms_get(&self, _: usize) -> Option<&T>;
        fn __ms_get_mut(&mut self, _: usize) -> Option<&mut T>;
        fn __ms_first(&self) -> Option<&T>;
        fn __ms_first_mut(&mut self) -> Option<&mut T>;
        fn __ms_last(&self) -> Option<&T>;
        fn __ms_last_mut(&mut self) -> Option<&mut T>;
        fn __ms_split_first(&self) -> Option<(&T, &[T])>;
        fn __ms_split_last(&self) -> Option<(&T, &[T])>;
        fn __ms_split_at(&self, _: usize) -> (&[T], &[T]);
        fn __ms_split_at_mut(&mut self, _: usize) -> (&mut [T], &mut [T]);
        fn __ms_iter(&self) -> Iter<'_, T>;
        fn __ms_iter_mut(&mut self) -> IterMut<'_, T>;
        fn __ms_chunks(&self, _: usize) -> Chunks<'_, T>;
        fn __ms_chunks_mut(&mut self, _: usize) -> ChunksMut<'_, T>;
        fn __ms_chunks_exact(&self, _: usize) -> ChunksExact<'_, T>;
        fn __ms_chunks_exact_mut(&mut self, _: usize) -> ChunksExactMut<'_, T>;
        fn __ms_windows(&self, _: usize) -> Windows<'_, T>;
        fn __ms_contains(&self, _: &T) -> bool;
        fn __ms_swap(&mut self, _: usize, _: usize) -> ();
        fn __ms_reverse(&mut self) -> ();
        fn __ms_fill(&mut self, _: T) -> ();
        fn __ms_copy_from_slice(&mut self, _: &[T]) -> ();
    }
}

impl<T> SliceMethods<T> for [T] {}

pub trait IntoIteratorMethods: IntoIterator + Sized {
    twins! { "iterator":
        fn __ms_into_iter(self) -> Self::IntoIter;
    }
}

impl<I: IntoIterator> IntoIteratorMethods for I {}

pub trait IteratorMethods: Iterator + Sized {
    twins! { "iterator":
        fn __ms_copied(self) -> Copied<Self>;
        fn __ms_cloned(self) -> Cloned<Self>;
        fn __ms_enumerate(self) -> Enumerate<Self>;
        fn __ms_rev(self) -> Rev<Self>;
        fn __ms_zip[I: IntoIterator](self, _: I) -> Zip<Self, I::IntoIter>;
        fn __ms_step_by(self, _: usize) -> StepBy<Self>;
        fn __ms_skip(self, _: usize) -> Skip<Self>;
        fn __ms_take(self, _: usize) -> Take<Self>;
        fn __ms_min(self) -> Option<Self::Item>;
        fn __ms_max(self) -> Option<Self::Item>;
        fn __ms_count(self) -> usize;
        fn __ms_len(&self) -> usize;
        fn __ms_sum[S: Sum<Self::Item> + Primitive](self) -> S as S;
        fn __ms_product[P: Product<Self::Item> + Primitive](self) -> P as P;
    }
}

impl<I: Iterator> IteratorMethods for I {}

pub trait RangeMethods<T>: RangeBounds<T> {
    twins! { "range":
        fn __ms_contains(&self, _: &T) -> bool;
        fn __ms_is_empty(&self) -> bool;
    }
}

impl<T: Primitive, R: RangeBounds<T>> RangeMethods<T> for R {}

pub trait OptionMethods<T>: Sized {
    twins! { "option":
        fn __ms_is_some(&self) -> bool;
        fn __ms_is_none(&self) -> bool;
        fn __ms_unwrap(self) -> T;
        fn __ms_unwrap_or(self, _: T) -> T;
        fn __ms_or(self, _: Self) -> Self;
    }
}

impl<T> OptionMethods<T> for Option<T> {}

pub trait OptionRefMethods<T>: Sized {
    twins! { "option":
        fn __ms_copied(self) -> Option<T>;
        fn __ms_cloned(self) -> Option<T>;
    }
}

impl<T: Copy> OptionRefMethods<T> for Option<&T> {}
