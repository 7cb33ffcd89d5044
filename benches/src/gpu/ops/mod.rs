//! The sums, scans, selection and sorts of `millstream-ops`, beside CUB's.
//!
//! Millstream's times include getting and clearing its scratch memory, which CUB is given beforehand.

mod cub;
mod rows;

use std::time::Instant;

use anyhow::{Result, ensure};
use millstream::{Buffer, DeviceStream, device_closure};
use millstream_ops as ops;

use self::cub::Cub;
use super::Gpu;
use crate::harness::{Goal, OURS, Suite, Unit};

const CUB: &str = "CUB";

/// The base-2 logarithms of the lengths. All but the first are replayed as graphs.
const SIZES: [u32; 3] = [28, 22, 16];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Work {
    Sum,
    SumF32,
    Scan,
    ScanF32,
    Select,
    Sort,
    SortPairs,
}

/// Each kind of work, with the name of its rows and of its function in `cub.cu`.
const WORK: [(Work, &str); 7] = [
    (Work::Sum, "sum"),
    (Work::SumF32, "sum_f32"),
    (Work::Scan, "scan"),
    (Work::ScanF32, "scan_f32"),
    (Work::Select, "select_odd"),
    (Work::Sort, "sort"),
    (Work::SortPairs, "sort_pairs"),
];

struct Buffers {
    words: Buffer<u32>,
    floats: Buffer<f32>,
    outputs: [Buffer<u32>; 2],
}

impl Buffers {
    async fn new(stream: &DeviceStream, len: usize) -> Result<Self> {
        let (mut words, mut floats) = (stream.zeros(len).await?, stream.zeros(len).await?);
        ops::random_bits(stream, 1, 0, &mut words).await?;
        ops::random_uniform(stream, 2, 0, &mut floats).await?;
        Ok(Self { words, floats, outputs: [stream.zeros(len).await?, stream.zeros(len).await?] })
    }

    /// Puts the inputs where the sorts, which work in place, will find them.
    fn unsort(&mut self, stream: &DeviceStream, len: usize) {
        let [keys, values] = self.outputs.each_mut().map(|output| output.slice_mut(..len));
        stream.copy(self.words.slice(..len), keys);
        stream.copy(self.floats.slice(..len), as_floats(values));
    }

    async fn enqueue(&mut self, s: DeviceStream, work: Work, len: usize) -> millstream::Result<()> {
        let (words, floats) = (self.words.slice(..len), self.floats.slice(..len));
        let [out, other] = self.outputs.each_mut().map(|output| output.slice_mut(..len));
        match work {
            Work::Sum => ops::sum(&s, words, out).await,
            Work::SumF32 => ops::sum(&s, floats, as_floats(out)).await,
            Work::Scan => ops::inclusive_sum(&s, words, out).await,
            Work::ScanF32 => ops::inclusive_sum(&s, floats, as_floats(out)).await,
            Work::Select => {
                let is_odd = device_closure!(|word: u32| word % 2 == 1);
                ops::select(&s, words, is_odd, out, other).await
            }
            Work::Sort => ops::sort(&s, out).await,
            Work::SortPairs => ops::sort_by_key(&s, out, other).await,
        }
    }

    /// Checks that the outputs are CUB's, but for rounding.
    async fn check(&self, stream: &DeviceStream, cub: &Cub, work: Work, len: usize) -> Result<()> {
        let lengths = match work {
            Work::Sum | Work::SumF32 => [1, 0],
            Work::Scan | Work::ScanF32 | Work::Sort => [len, 0],
            Work::Select => [cub.output(1, 1)?[0] as usize, 1],
            Work::SortPairs => [len, len],
        };
        for (which, len) in lengths.into_iter().enumerate().filter(|&(_, len)| len > 0) {
            let ours = stream.read(self.outputs[which].slice(..len)).await?;
            let theirs = cub.output(which, len)?;
            let is_close = |(&a, &b)| {
                (f32::from_bits(a) - f32::from_bits(b)).abs() <= 1e-4 * f32::from_bits(b)
            };
            let agree = match work {
                Work::SumF32 | Work::ScanF32 => ours.iter().zip(&theirs).all(is_close),
                _ => ours == theirs,
            };
            ensure!(agree, "Millstream's result is not CUB's");
        }
        Ok(())
    }
}

fn as_floats(words: &mut millstream::Slice<u32>) -> &mut millstream::Slice<f32> {
    words.cast_mut().expect("both have four bytes")
}

pub(super) async fn run(suite: &mut Suite, gpu: &Gpu) -> Result<()> {
    let stream = gpu.device.stream();
    let mut buffers = Buffers::new(&stream, 1 << SIZES[0]).await?;
    rows::run(suite, &stream, &mut buffers).await;

    let rows = SIZES.into_iter().flat_map(|size| WORK.map(|work| (work, size)));
    let rows = rows.map(|(work, size)| (format!("gpu/ops/{}/2^{size}", work.1), work, size));
    let rows: Vec<_> = rows.filter(|(name, ..)| suite.wants(name)).collect();
    if rows.is_empty() {
        return Ok(());
    }
    let float_bits = buffers.floats.cast().expect("both have four bytes");
    let inputs = [stream.read(&buffers.words).await?, stream.read(float_bits).await?];
    let cub = Cub::open(&gpu.raw, inputs.each_ref().map(Vec::as_slice))?;
    for (name, work, size) in rows {
        let outcome = measure(suite, &stream, &mut buffers, &cub, &name, work, size).await;
        suite.conclude(&name, outcome);
    }
    Ok(())
}

async fn measure(
    suite: &mut Suite,
    stream: &DeviceStream,
    buffers: &mut Buffers,
    cub: &Cub,
    name: &str,
    (work, function): (Work, &str),
    size: u32,
) -> Result<()> {
    let (len, is_replayed) = (1 << size, size < SIZES[0]);
    let mut theirs = cub.prepare(function, len, is_replayed)?;
    let mut graph = None;
    if is_replayed {
        graph = Some(stream.capture(|s| buffers.enqueue(s, work, len)).await?);
    }
    // Runs in a row share the cost of waiting, but a second sort would find its keys sorted.
    let is_sort = matches!(work, Work::Sort | Work::SortPairs);
    let (runs, rounds) = match (is_sort, is_replayed) {
        (true, true) => (1, 101),
        (true, false) => (1, 9),
        (false, true) => (16, 51),
        (false, false) => (8, 9),
    };

    let mut race = suite.race(rounds, &[CUB]);
    while let Some(who) = race.turn() {
        if is_sort && who == OURS {
            buffers.unsort(stream, len);
            stream.sync().await?;
        }
        let start = Instant::now();
        if who == OURS {
            for _ in 0..runs {
                match &graph {
                    Some(graph) => drop(stream.replay(graph)),
                    None => buffers.enqueue(stream.clone(), work, len).await?,
                }
            }
            stream.sync().await?;
        } else {
            theirs.run(runs)?;
        }
        race.record("time", start.elapsed().as_secs_f64() / runs as f64);
    }
    buffers.check(stream, cub, work, len).await?;
    let target = if work == Work::Sum && !is_replayed { 1.05 } else { 1.3 };
    suite.add(race.row(name, "time", Unit::Seconds).against(CUB, Goal::AtMost(target)));
    Ok(())
}
