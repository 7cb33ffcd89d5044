//! What a product does beyond `c = a · b`.

use millstream::lang::{Captures, Number};
use millstream::{DeviceClosure, Error, Float, MatrixView, Result, Slice, device_closure};

/// The options of [`matmul_with`](crate::matmul_with), [`matmul_packed`](crate::matmul_packed) and
/// [`matmul_quantized`](crate::matmul_quantized). `S` is the type of the sums.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct MatmulOptions<'a, S: Number, E = ()> {
    pub(crate) batch: usize,
    bias: Option<&'a Slice<S>>,
    pub(crate) epilogue: E,
}

impl<S: Number> MatmulOptions<'_, S> {
    /// One product, with no bias and no epilogue.
    pub fn new() -> Self {
        Self { batch: 1, bias: None, epilogue: () }
    }
}

impl<S: Number> Default for MatmulOptions<'_, S> {
    fn default() -> Self {
        Self::new()
    }
}

impl<'a, S: Number, E> MatmulOptions<'a, S, E> {
    /// Computes `count` products of one shape.
    ///
    /// Each view holds its `count` matrices one after another in memory: each is below the one
    /// before or, if the view is transposed, to its right. All have the same bias and epilogue.
    pub fn batch(self, count: usize) -> Self {
        Self { batch: count, ..self }
    }

    /// Adds `bias[column]` to each finished sum, before the epilogue.
    pub fn bias(self, bias: &'a Slice<S>) -> Self {
        Self { bias: Some(bias), ..self }
    }

    /// Stores `epilogue(sum, row, column)` in place of each sum.
    ///
    /// It is a [`device_closure!`] that takes an `S` and two `usize`s, and gives an element of the
    /// result. It may also be run for positions past the result's edges, so it must not fail there.
    pub fn epilogue<F, C>(
        self,
        epilogue: DeviceClosure<F, C>,
    ) -> MatmulOptions<'a, S, DeviceClosure<F, C>> {
        MatmulOptions { batch: self.batch, bias: self.bias, epilogue }
    }

    /// The bias as one row, if it suits a result with this many columns.
    pub(crate) fn bias_row(&self, columns: usize) -> Result<Option<MatrixView<'a, S>>> {
        match self.bias {
            Some(bias) if bias.len() != columns => Err(Error::invalid_argument(format!(
                "the bias has {} elements, and the product has {columns} columns",
                bias.len()
            ))),
            bias => Ok(bias.map(|bias| bias.matrix(1, columns))),
        }
    }
}

/// What turns a product's sums, of type `S`, into its results, of type `U`. The trait is sealed.
///
/// It is a [`device_closure!`] of the sum, its row and its column, or else `()`, which rounds an `f32`
/// to any float and leaves an `i32` as it is.
#[diagnostic::on_unimplemented(
    message = "this product's `{S}` sums can't be stored as `{U}`",
    note = "give `MatmulOptions::epilogue` a `device_closure!` from `({S}, usize, usize)` to `{U}`"
)]
pub trait Epilogue<S, U>: sealed::Epilogue<S, U> + Send {}

pub(crate) mod sealed {
    use super::{Captures, DeviceClosure};

    pub trait Epilogue<S, U> {
        fn into_closure(
            self,
        ) -> DeviceClosure<impl Fn(S, usize, usize) -> U + Copy + 'static, impl Captures>;
    }
}

impl<U: Float> Epilogue<f32, U> for () {}

impl<U: Float> sealed::Epilogue<f32, U> for () {
    fn into_closure(
        self,
    ) -> DeviceClosure<impl Fn(f32, usize, usize) -> U + Copy + 'static, impl Captures> {
        device_closure!(|sum: f32, _: usize, _: usize| U::from_f32(sum))
    }
}

impl Epilogue<i32, i32> for () {}

impl sealed::Epilogue<i32, i32> for () {
    fn into_closure(
        self,
    ) -> DeviceClosure<impl Fn(i32, usize, usize) -> i32 + Copy + 'static, impl Captures> {
        device_closure!(|sum: i32, _: usize, _: usize| sum)
    }
}

impl<S, U, F, C: Captures> Epilogue<S, U> for DeviceClosure<F, C> where
    F: Fn(S, usize, usize) -> U + Copy + Send + 'static
{
}

impl<S, U, F, C: Captures> sealed::Epilogue<S, U> for DeviceClosure<F, C>
where
    F: Fn(S, usize, usize) -> U + Copy + 'static,
{
    fn into_closure(
        self,
    ) -> DeviceClosure<impl Fn(S, usize, usize) -> U + Copy + 'static, impl Captures> {
        self
    }
}
