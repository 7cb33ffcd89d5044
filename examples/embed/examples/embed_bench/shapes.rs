//! Times each kernel alone, in the shapes that `Tiling` picks from.

use std::time::Duration;

use millstream::prelude::*;
use millstream::{Call, Result};
use millstream_embed::kernels::attention::attend;
use millstream_embed::kernels::norm::add_and_normalize;
use millstream_embed::kernels::{PATCHES, Patch, TILE};
use millstream_embed::weights::Dense;
use millstream_embed::{Fatal, HEADS, INNER, Linear, Tiling, WIDTH};

/// The launches in a timed graph.
const LAUNCHES: u32 = 8;

/// The inputs, outputs and activation of a layer's four products.
const PRODUCTS: [(usize, usize, bool); 4] =
    [(WIDTH, 3 * WIDTH, false), (WIDTH, WIDTH, false), (WIDTH, INNER, true), (INNER, WIDTH, false)];

/// A name, the number of tokens that a batch must be a multiple of, and the call.
type Shape = (
    &'static str,
    usize,
    for<'a> fn(&'a Linear, &'a Slice<Patch>, &'a mut Slice<Patch>) -> Call<'a>,
);

macro_rules! tiled {
    ($(($m:literal $($rest:literal)*; $threads:literal))*) => {
        &[$((stringify!($m $($rest)*; $threads), $m, |layer, x, y| layer.tiled::<$m, $($rest),*>($threads, x, y))),*]
    };
}

const TILED: &[Shape] = tiled! {
    (16 8 128 1 1; 128) (16 8 128 2 1; 256) (16 16 128 2 1; 256) (16 16 128 2 2; 256)
    (32 8 128 2 1; 256) (32 16 128 4 1; 256) (32 16 128 2 2; 256) (32 16 128 4 2; 256)
    (32 32 64 4 2; 256) (32 32 64 4 4; 128) (64 32 64 4 4; 256) (32 96 32 4 6; 128)
    (64 96 32 4 6; 256) (64 96 16 8 6; 128) (64 96 32 8 6; 128) (128 96 16 8 6; 256)
};

const BROADCAST: &[Shape] = &[
    ("16", TILE, |layer, x, y| layer.broadcast::<16>(x, y)),
    ("32", TILE, |layer, x, y| layer.broadcast::<32>(x, y)),
];

pub(crate) async fn time_all(device: &Device, sizes: &[u16]) -> Result<(), Fatal> {
    let (stream, tiling) = (device.stream(), Tiling::best_for(device));
    let mut layers = Vec::new();
    for (inputs, outputs, activate) in PRODUCTS {
        let dense = Dense { weights: numbers(inputs * outputs), bias: numbers(outputs) };
        layers.push(Linear::upload(&stream, tiling, &dense, activate).await?);
    }
    println!("{}, in µs", device.info());
    for tokens in sizes.iter().map(|&tokens| usize::from(tokens).next_multiple_of(TILE)) {
        println!("\n{:<27}     qkv   merge  expand  shrink TFLOP/s", format!("{tokens} tokens"));
        let x = stream.upload(numbers(tokens * INNER).as_chunks().0.as_chunks().0).await?;
        let mut y = stream.zeros(x.len()).await?;
        let shapes = if tiling == Tiling::SharedMemory { TILED } else { BROADCAST };
        for (name, _, call) in shapes.iter().filter(|shape| tokens.is_multiple_of(shape.1)) {
            print!("linear {name:<20}");
            let (mut operations, mut total) = (0, 0.0);
            for (layer, (inputs, outputs, _)) in layers.iter().zip(PRODUCTS) {
                let x = x.slice(..tokens / TILE * inputs / TILE);
                let micros = time(&stream, |s| s.launch(call(layer, x, &mut y))).await?;
                (operations, total) = (operations + 2 * tokens * inputs * outputs, total + micros);
                print!("{micros:8.1}");
            }
            println!("{:8.3}", operations as f64 / total / 1e6);
        }
        time_the_rest(&stream, tokens, &x, &mut y).await?;
    }
    Ok(())
}

/// Attention within texts of up to 128 tokens, and the norm.
async fn time_the_rest(
    stream: &DeviceStream,
    count: usize,
    x: &Slice<Patch>,
    y: &mut Slice<Patch>,
) -> Result<()> {
    let (tiles, count) = (count / TILE, count as u32);
    let tokens = stream.upload((0..count).map(|n| [0, n / 128]).collect::<Vec<_>>()).await?;
    let spans = (0..count).step_by(128).map(|start| [start, (count - start).min(128)]);
    let spans = stream.upload(spans.collect::<Vec<_>>()).await?;
    for (keys, kernel) in
        [(2, attend::<2> as Attend), (4, attend::<4>), (8, attend::<8>), (16, attend::<16>)]
    {
        let (blocks, threads) = ([HEADS, tiles], [TILE, TILE / keys]);
        let micros =
            time(stream, |s| s.launch(kernel(&tokens, &spans, x, y).grid(blocks, threads))).await?;
        println!("attention {keys:<17}{micros:8.1}");
    }
    let affine = stream.upload([[[1.0, 0.0]; TILE]; PATCHES]).await?;
    let norm = |s: &DeviceStream| {
        s.launch(add_and_normalize(1e-12, x, &affine, y).grid(tiles, [TILE, PATCHES]))
    };
    println!("norm {:30.1}", time(stream, norm).await?);
    Ok(())
}

type Attend = for<'a> fn(
    &'a Slice<[u32; 2]>,
    &'a Slice<[u32; 2]>,
    &'a Slice<Patch>,
    &'a mut Slice<Patch>,
) -> Call<'a>;

/// The microseconds for one launch, in the best of a few replays of a chain of them.
async fn time(
    stream: &DeviceStream,
    mut launch: impl FnMut(&DeviceStream) -> Launch,
) -> Result<f64> {
    let chain = async |s| {
        (0..LAUNCHES).for_each(|_| drop(launch(&s)));
        Ok(())
    };
    let (graph, mut best) = (stream.capture(chain).await?, Duration::MAX);
    for _ in 0..5 {
        best = best.min(stream.time(async |s| s.replay(&graph).await).await?.1);
    }
    Ok(best.as_secs_f64() * 1e6 / f64::from(LAUNCHES))
}

fn numbers(count: usize) -> Vec<f32> {
    (0..count).map(|n| (n as f32).sin() * 0.1).collect()
}
