//! A kernel for each function in [`millstream_numerics::FUNCTIONS`], and a way to run it by name.

use millstream::Result;
use millstream::prelude::*;
use millstream_numerics::{Function, Precision};

macro_rules! kernels {
    ($($unary:ident)*; $($binary:ident)*) => {
        $(
            #[kernel]
            fn $unary<T: Float>(x: &[T], #[out] result: &mut [T]) {
                let i = global_id().x;
                result[i] = x[i].$unary();
            }
        )*
        $(
            #[kernel]
            fn $binary<T: Float>(x: &[T], y: &[T], #[out] result: &mut [T]) {
                let i = global_id().x;
                result[i] = x[i].$binary(y[i]);
            }
        )*

        /// Launches `function` on each `x`, and on each `y` too if it takes two arguments.
        pub fn launch<T: Float>(
            stream: &DeviceStream,
            function: &Function,
            [x, y]: [&Slice<T>; 2],
            result: &mut Slice<T>,
        ) -> Launch {
            let n = x.len();
            match function.name {
                $(stringify!($unary) => stream.launch($unary(x, result).over(n)),)*
                $(stringify!($binary) => stream.launch($binary(x, y, result).over(n)),)*
                "rem" => stream.launch(rem(x, y, result).over(n)),
                other => panic!("no kernel computes `{other}`"),
            }
        }
    };
}

kernels! {
    exp exp2 exp_m1 ln log2 log10 ln_1p cbrt sin cos tan asin acos atan sinh cosh tanh erf round;
    powf hypot atan2
}

#[kernel]
fn rem<T: Float>(x: &[T], y: &[T], #[out] result: &mut [T]) {
    let i = global_id().x;
    result[i] = x[i] % y[i];
}

/// What the stream's device gives for `function` of each pair of arguments. Every NaN is made the
/// same, since devices may differ in those.
pub async fn evaluate(
    stream: &DeviceStream,
    function: &Function,
    precision: Precision,
    arguments: &[[f64; 2]],
) -> Result<Vec<f64>> {
    match precision {
        Precision::Single => evaluate_as(stream, function, arguments, |x| x as f32).await,
        Precision::Double => evaluate_as(stream, function, arguments, |x| x).await,
    }
}

async fn evaluate_as<T: Float + Into<f64>>(
    stream: &DeviceStream,
    function: &Function,
    arguments: &[[f64; 2]],
    narrow: fn(f64) -> T,
) -> Result<Vec<f64>> {
    let column = |i: usize| arguments.iter().map(|pair| narrow(pair[i])).collect::<Vec<T>>();
    let (x, y) = (stream.upload(column(0)).await?, stream.upload(column(1)).await?);
    let mut result = stream.zeros::<T>(arguments.len()).await?;
    launch(stream, function, [&x, &y], &mut result).await?;
    Ok(stream.read(&result).await?.into_iter().map(|x| canonical(x.into())).collect())
}

/// `x`, or one chosen NaN if it is any.
#[inline]
pub fn canonical(x: f64) -> f64 {
    if x.is_nan() { f64::from_bits(0x7ff8 << 48) } else { x }
}
