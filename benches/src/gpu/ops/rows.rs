//! The transpose, softmax and the norms, beside a copy of as many bytes.

use std::time::Instant;

use anyhow::{Result, ensure};
use millstream::{DeviceStream, Slice};
use millstream_ops as ops;

use super::{Buffers, as_floats};
use crate::harness::{Goal, OURS, Suite, Unit};

const COPY: &str = "a copy";
const EPSILON: f32 = 1e-5;

/// Each operation, and the length of its rows.
const SHAPES: [(&str, usize); 9] = [
    ("transpose", 16384),
    ("transpose", 5001),
    ("softmax", 256),
    ("softmax", 4096),
    ("softmax", 16384),
    ("layer_norm", 768),
    ("layer_norm", 8192),
    ("rms_norm", 768),
    ("rms_norm", 8192),
];

pub(super) async fn run(suite: &mut Suite, stream: &DeviceStream, buffers: &mut Buffers) {
    for (operation, columns) in SHAPES {
        let name = format!("gpu/ops/{operation}/{columns} columns");
        if suite.wants(&name) {
            let len = buffers.floats.len() / columns * columns;
            let (x, y) = (buffers.floats.slice(..len), buffers.outputs[0].slice_mut(..len));
            let outcome = measure(suite, stream, &name, operation, x, columns, as_floats(y)).await;
            suite.conclude(&name, outcome);
        }
    }
}

/// The norms take the first row of `x` as their weights and biases.
pub(super) async fn enqueue(
    stream: &DeviceStream,
    operation: &str,
    x: &Slice<f32>,
    columns: usize,
    y: &mut Slice<f32>,
) -> millstream::Result<()> {
    let first = x.slice(..columns);
    match operation {
        "transpose" => ops::transpose(stream, x, columns, y).await,
        "softmax" => ops::softmax(stream, x, columns, y).await,
        "layer_norm" => ops::layer_norm(stream, x, first, first, EPSILON, y).await,
        _ => ops::rms_norm(stream, x, first, EPSILON, y).await,
    }
}

async fn measure(
    suite: &mut Suite,
    stream: &DeviceStream,
    name: &str,
    operation: &str,
    x: &Slice<f32>,
    columns: usize,
    y: &mut Slice<f32>,
) -> Result<()> {
    const RUNS: usize = 4;
    enqueue(stream, operation, x, columns, y).await?;
    check(stream, operation, x, columns, y).await?;
    let mut race = suite.race(9, &[COPY]);
    while let Some(who) = race.turn() {
        let start = Instant::now();
        for _ in 0..RUNS {
            if who == OURS {
                enqueue(stream, operation, x, columns, y).await?;
            } else {
                stream.copy(x, y);
            }
        }
        stream.sync().await?;
        race.record("time", start.elapsed().as_secs_f64() / RUNS as f64);
    }
    suite.add(race.row(name, "time", Unit::Seconds).against(COPY, Goal::AtMost(1.0 / 0.8)));
    Ok(())
}

/// Checks what became of the last row of `x`.
async fn check(
    stream: &DeviceStream,
    operation: &str,
    x: &Slice<f32>,
    columns: usize,
    y: &Slice<f32>,
) -> Result<()> {
    let (rows, last) = (x.len() / columns, x.len() - columns);
    let (first, row) =
        (stream.read(x.slice(..columns)).await?, stream.read(x.slice(last..)).await?);
    let mean_of = |f: &(dyn Fn(f32) -> f32 + Sync)| {
        (row.iter().map(|&v| f64::from(f(v))).sum::<f64>() / columns as f64) as f32
    };
    let (mean, square, power) = (mean_of(&|v| v), mean_of(&|v| v * v), mean_of(&f32::exp));
    for column in (0..columns).rev().step_by(37) {
        let (v, weight) = (row[column], first[column]);
        let (i, expected, size) = match operation {
            "transpose" => (column * rows + rows - 1, v, 0.0),
            "softmax" => (last + column, v.exp() / power / columns as f32, 1.0 / columns as f32),
            "layer_norm" => {
                let deviation = (square - mean * mean + EPSILON).sqrt();
                (last + column, ((v - mean) / deviation + 1.0) * weight, 1.0)
            }
            _ => (last + column, v / (square + EPSILON).sqrt() * weight, 1.0),
        };
        let found = stream.read(y.slice(i..=i)).await?[0];
        ensure!((found - expected).abs() <= 1e-4 * size, "element {i} is {found}, not {expected}");
    }
    Ok(())
}
