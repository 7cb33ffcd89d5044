//! Runs a function on many arguments, in batches that the host's cores judge side by side.

use futures::{StreamExt, stream};
use millstream::prelude::*;
use millstream::{Error, Result};
use millstream_numerics::{Function, Precision, edges, samples};
use millstream_tests::maths::{canonical, evaluate, launch};

use crate::tally::Tally;

/// Measures `function` on one in `stride` of the arguments that a full run tries.
pub(crate) async fn measure(
    device: &Device,
    function: &'static Function,
    precision: Precision,
    stride: u32,
) -> Result<Tally> {
    let exhaustive = precision == Precision::Single && !function.is_binary;
    let (full, batch_size) = match precision {
        Precision::Single if exhaustive => (1 << 31, 1 << 19),
        Precision::Single => (1 << 26, 1 << 18),
        Precision::Double => (1 << 17, 1 << 9),
    };
    let total = u32::div_ceil(full, stride);
    let batches = (0..total).step_by(batch_size as usize).map(|first| {
        let (stream, count) = (device.stream(), u32::min(batch_size, total - first));
        tokio::spawn(async move {
            if exhaustive {
                in_order(&stream, function, first, count, stride).await
            } else {
                at_random(&stream, function, precision, first, count).await
            }
        })
    });
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let mut batches = stream::iter(batches).buffered(2 * cores);
    let mut tally = Tally::default();
    while let Some(batch) = batches.next().await {
        tally.merge(batch.map_err(Error::other)??);
    }
    Ok(tally)
}

/// Every `stride`th float from the `first`th, each followed by its negation.
#[kernel]
fn signed_pairs(first: u32, stride: u32, #[out] x: &mut [f32]) {
    let i = global_id().x;
    x[i] = f32::from_bits(((first + i as u32 / 2) * stride) | ((i as u32) << 31));
}

async fn in_order(
    stream: &DeviceStream,
    function: &Function,
    first: u32,
    count: u32,
    stride: u32,
) -> Result<Tally> {
    let n = 2 * count as usize;
    let (mut x, mut results) = (stream.zeros::<f32>(n).await?, stream.zeros::<f32>(n).await?);
    stream.launch(signed_pairs(first, stride, &mut x).over(n));
    launch(stream, function, [&x, &x], &mut results);
    let results = stream.read(&results).await?;

    let mut tally = Tally::default();
    for (i, pair) in (first..).zip(results.chunks_exact(2)) {
        let x = f64::from(f32::from_bits(i * stride));
        // The reference takes most of the time, so one call serves both signs where it can.
        let exact = (function.host)(x, 0.0);
        let mirrored =
            function.parity.map_or_else(|| (function.host)(-x, 0.0), |sign| sign * exact);
        for (side, x, exact) in [(0, x, exact), (1, -x, mirrored)] {
            let got = canonical(pair[side].into());
            let error = Precision::Single.error(got, exact);
            tally.add(2 * u64::from(i) + side as u64, [x, 0.0], got, error);
        }
    }
    Ok(tally)
}

async fn at_random(
    stream: &DeviceStream,
    function: &Function,
    precision: Precision,
    first: u32,
    count: u32,
) -> Result<Tally> {
    let mut arguments = samples(function, precision, first.into(), count as usize);
    if first == 0 {
        arguments.extend(edges(function, precision));
    }
    let results = evaluate(stream, function, precision, &arguments).await?;
    let mut tally = Tally::default();
    for ((index, at), got) in (u64::from(first) << 32..).zip(arguments).zip(results) {
        tally.add(index, at, got, function.error(precision, at, got));
    }
    Ok(tally)
}
