//! Measures how the runtime's costs grow when a queue, the buffers, the streams or a graph grow
//! tenfold, and what a replay saves.
//!
//! ```text
//! MILLSTREAM_DEVICE=cpu cargo run --release -p millstream-tests --bin scaling
//! ```

use std::time::Instant;

use millstream::Result;
use millstream::prelude::*;
use millstream_tests::kernels::{accumulate, increment};
use millstream_tests::{Gate, device};

const SAMPLES: usize = 9;
const LAUNCHES: usize = 20_000;

#[tokio::main]
async fn main() -> Result<()> {
    let device = device().await;
    println!("microseconds for each operation on {}, medians of {SAMPLES}", device.info());
    compare("queue depth", [2_000, 20_000], async |depth| spread(&device, depth, 1, 1).await)
        .await?;
    compare("live buffers", [1_000, 10_000], async |buffers| {
        spread(&device, 100, buffers, 1).await
    })
    .await?;
    compare("streams", [10, 100], async |streams| spread(&device, 1_000, 100, streams).await)
        .await?;
    compare("nodes captured", [1_000, 10_000], async |nodes| capture(&device, nodes).await).await?;
    compare("100 launches", ["replayed", "one by one"], async |way| {
        chain(&device, way == "replayed").await
    })
    .await
}

/// Measures two cases in turn, and prints their medians and the ratio.
async fn compare<T: Copy + std::fmt::Display>(
    what: &str,
    cases: [T; 2],
    measure: impl AsyncFn(T) -> Result<f64>,
) -> Result<()> {
    let mut times = [Vec::new(), Vec::new()];
    for _ in 0..SAMPLES {
        for (case, times) in cases.into_iter().zip(&mut times) {
            times.push(measure(case).await?);
        }
    }
    let [first, second] = times.map(|mut times| {
        times.sort_by(f64::total_cmp);
        times[SAMPLES / 2]
    });
    println!(
        "{what:<15}{:>10}: {first:<7.3}{:>10}: {second:<7.3} ratio {:.2}",
        cases[0],
        cases[1],
        second / first
    );
    Ok(())
}

fn each(start: Instant, operations: usize) -> f64 {
    start.elapsed().as_secs_f64() * 1e6 / operations as f64
}

/// Launches over the buffers and streams in turn, with `depth` launches queued before any runs.
async fn spread(device: &Device, depth: usize, buffers: usize, streams: usize) -> Result<f64> {
    let streams: Vec<_> = (0..streams).map(|_| device.stream()).collect();
    let (x, mut ys) = (streams[0].zeros::<u32>(1).await?, Vec::new());
    for _ in 0..buffers {
        ys.push(streams[0].zeros::<u32>(1).await?);
    }
    streams[0].launch(accumulate(&x, &mut ys[0]).over(1)).await?;

    let start = Instant::now();
    for batch in (0..LAUNCHES).step_by(depth) {
        let gate = Gate::on(&streams[0]);
        streams[1..].iter().for_each(|stream| stream.wait(&streams[0].event()));
        for launch in batch..batch + depth {
            streams[launch % streams.len()]
                .launch(accumulate(&x, &mut ys[launch % buffers]).over(1));
        }
        drop(gate);
        futures::future::try_join_all(streams.iter().map(DeviceStream::sync)).await?;
    }
    Ok(each(start, LAUNCHES))
}

async fn capture(device: &Device, nodes: usize) -> Result<f64> {
    let stream = device.stream();
    let (x, mut y) = (stream.zeros::<u32>(1).await?, stream.zeros::<u32>(10).await?);
    let start = Instant::now();
    let block = async |s: DeviceStream| {
        (0..nodes).for_each(|node| {
            drop(s.launch(accumulate(&x, y.slice_mut(node % 10..=node % 10)).over(1)))
        });
        Ok(())
    };
    stream.capture(block).await.map(|_graph| each(start, nodes))
}

async fn chain(device: &Device, replayed: bool) -> Result<f64> {
    let stream = device.stream();
    let mut y = stream.zeros::<u32>(32).await?;
    let mut chain = async |s: DeviceStream| {
        (1..100).for_each(|_| drop(s.launch(increment(&mut y).over(32))));
        s.launch(increment(&mut y).over(32)).await
    };
    let graph = stream.capture(|s| chain(s)).await?;
    let start = Instant::now();
    for _ in 0..LAUNCHES / 100 {
        if replayed { stream.replay(&graph).await? } else { chain(stream.clone()).await? }
    }
    Ok(each(start, LAUNCHES))
}
