//! Measures the maths functions' errors on the device that `MILLSTREAM_DEVICE` names.
//!
//! With a stride of 1 it tries all 2^32 arguments of each one-argument `f32` function, and seeded
//! samples of the rest. Two devices that print the same checksums gave the same bits. It fails if
//! any function is outside its bound.

mod sweep;
mod tally;

use std::num::NonZeroU32;
use std::process::ExitCode;
use std::time::Instant;

use millstream::Device;
use millstream_numerics::{FUNCTIONS, Function, Precision};

#[tokio::main]
async fn main() -> ExitCode {
    let outcome = match parse(std::env::args().skip(1)) {
        Ok((stride, functions)) => run(stride, &functions).await.map_err(|error| error.to_string()),
        Err(problem) => Err(format!("{problem}\nusage: accuracy STRIDE [FUNCTION...]")),
    };
    match outcome {
        Ok(0) => return ExitCode::SUCCESS,
        Ok(rows) => eprintln!("error: {rows} of these are outside their bounds"),
        Err(problem) => eprintln!("error: {problem}"),
    }
    ExitCode::FAILURE
}

fn parse(mut words: impl Iterator<Item = String>) -> Result<(u32, Vec<&'static Function>), String> {
    let stride: Option<NonZeroU32> = words.next().and_then(|word| word.parse().ok());
    let stride = stride.ok_or("the stride must be a whole number from 1 to 2^32 - 1")?;
    let find = |name: String| {
        let found = FUNCTIONS.iter().find(|function| function.name == name);
        found.ok_or_else(|| format!("there is no function called {name:?}"))
    };
    let named: Vec<_> = words.map(find).collect::<Result<_, _>>()?;
    Ok((stride.get(), if named.is_empty() { FUNCTIONS.iter().collect() } else { named }))
}

/// Prints the table, and gives the number of its rows that are outside their bounds.
async fn run(stride: u32, functions: &[&'static Function]) -> millstream::Result<usize> {
    let (device, started) = (Device::best().await?, Instant::now());
    println!("{}, stride {stride}\n", device.info().name);
    println!("| Function | Type | Arguments | Bound | Worst ULP | Checksum | Worst at |");
    println!("|---|---|--:|--:|--:|---|---|");
    let mut outside = 0;
    for (precision, ty) in [(Precision::Single, "f32"), (Precision::Double, "f64")] {
        for &function in functions {
            let Function { name, bound, is_binary, .. } = *function;
            let tally = sweep::measure(&device, function, precision, stride).await?;
            let show = |x: f64| match precision {
                Precision::Single => format!("{:?}", x as f32),
                Precision::Double => format!("{x:?}"),
            };
            let at = tally.worst_at.map(show)[..=usize::from(is_binary)].join(", ");
            let (count, worst, checksum) = (tally.count, tally.worst, tally.checksum);
            println!(
                "| {name:6} | {ty} | {count:10} | {bound} | {worst:.3} | {checksum:016x} | {at} |"
            );
            outside += usize::from(worst > bound || worst.is_nan());
        }
    }
    println!("\n{:.0} s", started.elapsed().as_secs_f64());
    Ok(outside)
}
