//! Products of matrices.

mod batch;
pub(crate) mod kernels;
mod options;
pub(crate) mod tiling;

use millstream::lang::tile::Factor;
use millstream::lang::{Captures, Number};
use millstream::{
    Call, DeviceClosure, DeviceInfo, DeviceKind, DeviceStream, Error, MatrixArithmetic, MatrixView,
    MatrixViewMut, Result,
};

use self::batch::{Batch, Operand};
use self::kernels::{BatchStride, Sizes};
pub use self::options::{Epilogue, MatmulOptions};
use self::tiling::{Tiling, has_largest_tilings};

/// With fewer multiply-adds than this, copying an awkward factor takes longer than it saves.
const LEAST_REPACKED_WORK: usize = 1 << 22;

/// `c = a · b`, for `f16`, `bf16`, `f32` or `i8` factors.
///
/// Floats are summed in `f32`, in rising `k`, and rounded once to the float that `c` holds. `i8`s are
/// summed in `i32`, which `c` holds. A sum of zero is positive. A row of the result has the same bits
/// whatever the other rows of `a` are, and however many.
///
/// Any views work. On a GPU, a large factor that isn't [aligned](MatrixView::is_aligned) is first
/// copied to scratch memory, and so is one of `i8`s whose `k` isn't contiguous.
///
/// # Errors
///
/// `InvalidArgument` if a view doesn't fit its slice or the sizes don't agree, and `OutOfMemory`.
///
/// # Examples
///
/// ```
/// # use millstream::prelude::*;
/// # #[tokio::main] async fn main() -> millstream::Result<()> {
/// let stream = Device::best().await?.stream();
/// let x = stream.upload([1.0f32, 2.0, 3.0]).await?;
/// let weights = stream.upload([1.0f32, 1.0, 1.0, 0.0, 0.0, 10.0]).await?;
/// let mut y = stream.zeros::<f32>(2).await?;
/// let (x, weights) = (x.matrix(1, 3), weights.matrix(2, 3));
/// millstream_ops::matmul(&stream, x, weights.t(), y.matrix_mut(1, 2)).await?;
/// assert_eq!(stream.read(&y).await?, [6.0, 30.0]);
/// # Ok(()) }
/// ```
pub async fn matmul<T: Factor, U: Number>(
    stream: &DeviceStream,
    a: MatrixView<'_, T>,
    b: MatrixView<'_, T>,
    c: MatrixViewMut<'_, U>,
) -> Result<()>
where
    (): Epilogue<T::Sum, U>,
{
    multiply::<T, U, false>(stream, a, b, c, MatmulOptions::new()).await
}

/// [`matmul`] with a bias, an epilogue, or a batch of products.
///
/// # Errors
///
/// Those of [`matmul`]. Also `InvalidArgument` if the bias doesn't have an element for each column, or
/// a view can't be cut into the batch.
///
/// # Examples
///
/// ```
/// # use millstream::prelude::*;
/// use millstream::device_closure;
/// use millstream_ops::{MatmulOptions, matmul_with};
///
/// # #[tokio::main] async fn main() -> millstream::Result<()> {
/// let stream = Device::best().await?.stream();
/// let x = stream.upload([1.0f32, 2.0]).await?;
/// let weights = stream.upload([1.0f32, 1.0, 1.0, -9.0]).await?;
/// let (bias, mut y) = (stream.upload([0.5f32, 0.5]).await?, stream.zeros::<f32>(2).await?);
///
/// let relu = device_closure!(|sum: f32, _: usize, _: usize| sum.max(0.0));
/// let options = MatmulOptions::new().bias(&bias).epilogue(relu);
/// let (x, weights) = (x.matrix(1, 2), weights.matrix(2, 2));
/// matmul_with(&stream, x, weights.t(), y.matrix_mut(1, 2), options).await?;
/// assert_eq!(stream.read(&y).await?, [3.5, 0.0]);
/// # Ok(()) }
/// ```
pub async fn matmul_with<T: Factor, U: Number>(
    stream: &DeviceStream,
    a: MatrixView<'_, T>,
    b: MatrixView<'_, T>,
    c: MatrixViewMut<'_, U>,
    options: MatmulOptions<'_, T::Sum, impl Epilogue<T::Sum, U>>,
) -> Result<()> {
    match options.batch {
        1 => multiply::<T, U, false>(stream, a, b, c, options).await,
        _ => multiply::<T, U, true>(stream, a, b, c, options).await,
    }
}

pub(crate) async fn multiply<T: Factor, U: Number, const BATCHED: bool>(
    stream: &DeviceStream,
    a: MatrixView<'_, T>,
    b: MatrixView<'_, T>,
    mut c: MatrixViewMut<'_, U>,
    options: MatmulOptions<'_, T::Sum, impl Epilogue<T::Sum, U>>,
) -> Result<()> {
    let (count, device) = (options.batch, stream.device().info());
    let (mut a, mut b) = (Operand::new("a", a, count)?, Operand::new("b", b, count)?);
    c.validate()?;
    let results = Batch::new("c", [c.rows(), c.columns()], c.is_transposed(), count)?;
    let sizes @ Sizes { m, n, k } = product_sizes(a.batch.shape, b.batch.shape, results.shape)?;
    let bias = options.bias_row(n)?;
    if m == 0 || n == 0 {
        return Ok(());
    }

    if uses_gpu_kernels(device) && (count * m * n).saturating_mul(k) >= LEAST_REPACKED_WORK {
        // Tensor cores take bytes only with `k` contiguous.
        let is_bytes = size_of::<T>() == 1;
        let transposed =
            [!is_bytes && a.view().is_transposed(), is_bytes || b.view().is_transposed()];
        a.repack(stream, transposed[0]).await?;
        b.repack(stream, transposed[1]).await?;
    }
    let strides = [a.batch, b.batch, results].map(Batch::stride);
    let epilogue = options.epilogue.into_closure();
    for nth in 0.. {
        let (a, b, c) = (a.view(), b.view(), c.reborrow());
        let arguments = MatmulArguments { a, b, sizes, strides, bias, epilogue, c };
        let Some(call) = arguments.call::<BATCHED>(nth, device, count) else { break };
        stream.launch(call);
    }
    Ok(())
}

/// The sizes of `c = a · b`, given each matrix's rows and columns.
pub(crate) fn product_sizes(a: [usize; 2], b: [usize; 2], c: [usize; 2]) -> Result<Sizes> {
    let ([m, k], [depth, n], [rows, columns]) = (a, b, c);
    let problem = if k != depth {
        "is not defined: the first needs a column for each row of the second".to_owned()
    } else if c != [m, n] {
        format!("is {m}×{n}, and `c` is {rows}×{columns}")
    } else {
        return Ok(Sizes { m, n, k });
    };
    Err(Error::invalid_argument(format!("a {m}×{k} matrix times a {depth}×{n} one {problem}")))
}

/// The check device runs the kernels that a GPU would, so that those are what it checks.
pub(crate) fn uses_gpu_kernels(device: &DeviceInfo) -> bool {
    device.kind != DeviceKind::Cpu
}

/// What [`kernels::matmul`] takes.
struct MatmulArguments<'a, T: Factor, U, F, C> {
    a: MatrixView<'a, T>,
    b: MatrixView<'a, T>,
    sizes: Sizes,
    strides: [BatchStride; 3],
    bias: Option<MatrixView<'a, T::Sum>>,
    epilogue: DeviceClosure<F, C>,
    c: MatrixViewMut<'a, U>,
}

impl<'a, T: Factor, U: Number, F, C: Captures> MatmulArguments<'a, T, U, F, C>
where
    F: Fn(T::Sum, usize, usize) -> U + 'static,
{
    /// The [`nth` call](Tiling::nth_call) for the device and the sizes.
    fn call<const BATCHED: bool>(
        self,
        nth: usize,
        device: &DeviceInfo,
        count: usize,
    ) -> Option<Call<'a>> {
        macro_rules! tilings {
            ($($m:literal x $n:literal x $k:literal, $threads:literal, $swapped:literal $(, $suits:expr)?;)*) => {
                &[$(Tiling {
                    tile: [$m, $n],
                    threads: $threads,
                    suits: [$($suits,)? |_, _| true][0],
                    kernel: |Self { a, b, sizes, strides, bias, epilogue, c }| {
                        kernels::matmul::<T, U, $m, $n, $k, $swapped, BATCHED>(
                            a, b, sizes, strides, bias, epilogue, c,
                        )
                    },
                }),*]
            };
        }
        // Each line has the tile, the threads of a block, whether the factors are swapped, and any
        // condition on the waves and `k`. A shallower tile pads a short `k` less, and a deeper one
        // helps where no second block hides the waits. Where two blocks share a multiprocessor, an odd
        // one takes as long as a pair.
        let tilings: &[Tiling<'a, Self>] = if !uses_gpu_kernels(device) {
            let tilings: &[Tiling<'a, Self>] = tilings! {
                256 x 256 x 128, 256, false;
                128 x 128 x 128, 64, false;
                32 x 64 x 64, 32, false;
                4 x 64 x 256, 64, false;
                1 x 64 x 256, 64, false;
            };
            // With only a few of the largest for each core, one slow core holds up the rest.
            let largest = (count * self.sizes.m).saturating_mul(self.sizes.n) / (256 * 256);
            let has_few = largest < 4 * device.units as usize;
            &tilings[usize::from(has_few && device.pack_target.is_none())..]
        } else if const { size_of::<T>() == 4 } {
            tilings! {
                128 x 128 x 32, 128, false, |waves: usize, _| waves.is_multiple_of(2) || waves > 6;
                64 x 64 x 32, 128, false;
                16 x 32 x 64, 128, false;
            }
        } else if const { size_of::<T>() == 1 } {
            tilings! {
                128 x 256 x 128, 256, false;
                128 x 128 x 128, 256, false;
                64 x 64 x 128, 128, false;
                16 x 64 x 256, 128, true;
            }
        } else {
            let tilings: &[Tiling<'a, Self>] = tilings! {
                128 x 256 x 64, 256, false;
                128 x 128 x 64, 256, false, |waves, _| waves > 1;
                64 x 128 x 128, 128, false, |waves, _| waves == 1;
                64 x 128 x 64, 128, false;
                64 x 64 x 64, 128, false, |waves, _| waves != 3;
                16 x 64 x 128, 128, true, |_, k| k < 1024;
                16 x 64 x 256, 128, true;
                16 x 16 x 256, 32, true;
            };
            // Before Hopper, a GPU hasn't the shared memory to pipeline the largest. On Hopper, the
            // smallest is too small for `wgmma`, and slower than its more blocks make up for.
            let has_wgmma = device.matrix_arithmetic == MatrixArithmetic::Hopper;
            let last = tilings.len() - usize::from(has_wgmma && device.pack_target.is_none());
            &tilings[usize::from(!has_largest_tilings(device))..last]
        };
        Tiling::nth_call(
            nth,
            tilings,
            device,
            [count, self.sizes.m, self.sizes.n],
            self.sizes.k,
            self,
        )
    }
}
