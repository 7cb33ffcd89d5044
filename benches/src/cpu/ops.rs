//! The sum, scan, selection and sorts of `millstream-ops`, beside rayon.

use std::time::Instant;

use anyhow::{Result, ensure};
use millstream::{Device, DeviceStream, device_closure};
use millstream_ops as ops;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use rayon::prelude::*;

use super::native::natively;
use crate::harness::{Goal, OURS, Suite, Unit, in_huge_pages};

const RAYON: &str = "rayon";
const LEN: usize = 1 << 24;

/// The elements that one of rayon's tasks takes.
const PIECE: usize = 1 << 16;

/// Work on words: its name, and rayon's way, which gives the length of its result.
type Pass = (&'static str, fn(&[u32], &mut [u32]) -> usize);

const PASSES: [Pass; 3] = [("sum", sum), ("scan", scan), ("select_odd", select_odd)];

pub(super) async fn run(suite: &mut Suite, device: &Device) -> Result<()> {
    let (stream, mut random) = (device.stream(), StdRng::seed_from_u64(1));
    let words = in_huge_pages((0..LEN).map(|_| random.random::<u32>()));
    for pass in PASSES {
        if suite.wants(&format!("cpu/ops/{}", pass.0)) {
            measure_pass(suite, &stream, &words, pass).await?;
        }
    }
    if suite.wants("cpu/ops/sort_u32") {
        measure_sort(suite, &stream, &words).await?;
    }
    if suite.wants("cpu/ops/sort_u64_pairs") {
        let pairs = Vec::from_iter(words.iter().map(|&value| (random.random(), value)));
        measure_sort_pairs(suite, &stream, &pairs).await?;
    }
    Ok(())
}

async fn measure_pass(
    suite: &mut Suite,
    stream: &DeviceStream,
    words: &[u32],
    (name, theirs): Pass,
) -> Result<()> {
    let (x, mut y, mut count) =
        (stream.upload(words).await?, stream.zeros(LEN).await?, stream.zeros(1).await?);
    let (mut expected, mut len) = (in_huge_pages(words.iter().copied()), 0);
    let is_odd = device_closure!(|word: u32| word % 2 == 1);
    let mut race = suite.race(31, &[RAYON]);
    while let Some(who) = race.turn() {
        let start = Instant::now();
        if who == OURS {
            match name {
                "sum" => ops::sum(stream, &x, &mut y).await?,
                "scan" => ops::inclusive_sum(stream, &x, &mut y).await?,
                _ => ops::select(stream, &x, is_odd, &mut y, &mut count).await?,
            }
            stream.sync().await?;
        } else {
            len = theirs(words, &mut expected);
        }
        race.record("time", start.elapsed().as_secs_f64());
    }
    ensure!(stream.read(y.slice(..len)).await? == expected[..len], "the {name}s differ");
    let row = race.row(format!("cpu/ops/{name}"), "time", Unit::Seconds);
    suite.add(row.against(RAYON, Goal::AtMost(1.05)));
    Ok(())
}

async fn measure_sort(suite: &mut Suite, stream: &DeviceStream, words: &[u32]) -> Result<()> {
    let (mut ours, mut theirs) = (stream.zeros(LEN).await?, in_huge_pages(words.iter().copied()));
    let mut race = suite.race(7, &[RAYON]);
    while let Some(who) = race.turn() {
        let start;
        if who == OURS {
            stream.write(&mut ours, words).await?;
            start = Instant::now();
            ops::sort(stream, &mut ours).await?;
            stream.sync().await?;
        } else {
            theirs.copy_from_slice(words);
            start = Instant::now();
            theirs.par_sort();
        }
        race.record("time", start.elapsed().as_secs_f64());
    }
    ensure!(stream.read(&ours).await? == theirs, "the sorted keys differ");
    suite
        .add(race.row("cpu/ops/sort_u32", "time", Unit::Seconds).against(RAYON, Goal::AtMost(0.5)));
    Ok(())
}

async fn measure_sort_pairs(
    suite: &mut Suite,
    stream: &DeviceStream,
    pairs: &[(u64, u32)],
) -> Result<()> {
    let (host_keys, host_values): (Vec<_>, Vec<_>) = pairs.iter().copied().unzip();
    let (mut keys, mut values) = (stream.zeros(LEN).await?, stream.zeros(LEN).await?);
    let mut theirs = in_huge_pages(pairs.iter().copied());
    let mut race = suite.race(5, &[RAYON]);
    while let Some(who) = race.turn() {
        let start;
        if who == OURS {
            stream.write(&mut keys, &host_keys[..]);
            stream.write(&mut values, &host_values[..]).await?;
            start = Instant::now();
            ops::sort_by_key(stream, &mut keys, &mut values).await?;
            stream.sync().await?;
        } else {
            theirs.copy_from_slice(pairs);
            start = Instant::now();
            theirs.par_sort_by_key(|pair| pair.0);
        }
        race.record("time", start.elapsed().as_secs_f64());
    }
    let ours = stream.read(&keys).await?.into_iter().zip(stream.read(&values).await?);
    ensure!(ours.eq(theirs), "the sorted pairs differ");
    let row = race.row("cpu/ops/sort_u64_pairs", "time", Unit::Seconds);
    suite.add(row.against(RAYON, Goal::AtMost(0.8)));
    Ok(())
}

/// The sum of `term` over each piece of `x`.
fn piece_totals(x: &[u32], term: impl Fn(u32) -> u32 + Sync) -> Vec<u32> {
    let total = |piece: &[u32]| {
        let mut total = 0u32;
        natively(
            #[inline(always)]
            || total = piece.iter().fold(0, |sum, &word| sum.wrapping_add(term(word))),
        );
        total
    };
    x.par_chunks(PIECE).map(total).collect()
}

fn sum(x: &[u32], y: &mut [u32]) -> usize {
    y[0] = piece_totals(x, |word| word).into_iter().fold(0, u32::wrapping_add);
    1
}

fn scan(x: &[u32], y: &mut [u32]) -> usize {
    let (mut starts, mut total) = (piece_totals(x, |word| word), 0u32);
    for start in &mut starts {
        (*start, total) = (total, total.wrapping_add(*start));
    }
    y.par_chunks_mut(PIECE).zip(x.par_chunks(PIECE)).zip(starts).for_each(|((y, x), mut sum)| {
        for (y, &word) in y.iter_mut().zip(x) {
            sum = sum.wrapping_add(word);
            *y = sum;
        }
    });
    x.len()
}

/// Counts, and then copies with no branch on the data.
fn select_odd(x: &[u32], mut y: &mut [u32]) -> usize {
    let counts = piece_totals(x, |word| word % 2);
    let parts =
        counts.iter().map(|&count| y.split_off_mut(..count as usize).expect("y is as long as x"));
    Vec::from_iter(parts).into_par_iter().zip(x.par_chunks(PIECE)).for_each(|(y, x)| {
        let mut next = 0;
        for &word in x {
            let Some(place) = y.get_mut(next) else { break };
            *place = word;
            next += word as usize % 2;
        }
    });
    counts.into_iter().sum::<u32>() as usize
}
