//! Leaves a device idle, then loads it by half and fully, and prints Millstream's samples beside a second opinion:
//! `nvidia-smi` for a GPU, and `vmstat`, which shows the kernel's accounting of every core, for the CPU.
//!
//! `cargo run --release --example utilization`. It fails if the two differ by more than ten points.

use std::error::Error;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use futures::StreamExt;
use millstream::prelude::*;

const THREADS: usize = 1 << 16;
const SECONDS: usize = 5;
const TOLERANCE: f32 = 10.0;

#[kernel]
fn churn(rounds: u32, state: &mut [u32]) {
    let i = global_id().x;
    let mut x = state[i];
    for round in 0..rounds {
        x = (x ^ (x >> 15)).wrapping_mul(0x2c1b_3c6d).wrapping_add(round);
    }
    state[i] = x;
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let device = Device::best().await?;
    let stream = device.stream();
    let mut state = stream.zeros::<u32>(THREADS).await?;

    // A launch of 10 to 20 ms is long beside its overhead, and short beside a counter's window.
    let mut rounds = 1;
    stream.launch(churn(rounds, &mut state).over(THREADS)).await?;
    while timed(stream.launch(churn(rounds, &mut state).over(THREADS))).await?
        < Duration::from_millis(10)
    {
        rounds *= 2;
    }

    let witness = Witness::start(&device)?;
    println!("{}\n{:<6}{:>18}{:>18}", device.info().name, "load", "Millstream", witness.name);
    let mut worst = 0.0f32;
    for (name, share) in [("idle", 0.0), ("half", 0.5), ("full", 1.0)] {
        let load = async {
            if share == 0.0 {
                return std::future::pending().await;
            }
            loop {
                let busy = timed(stream.launch(churn(rounds, &mut state).over(THREADS))).await?;
                if share < 1.0 {
                    tokio::time::sleep(busy.mul_f32(1.0 / share - 1.0)).await;
                }
            }
        };
        let outcome: Result<f32, Box<dyn Error>> = tokio::select! { failed = load => failed, difference = compare(name, &device, &witness) => difference };
        worst = worst.max(outcome?);
    }
    println!("The means differ by at most {worst:.1} points.");
    if worst <= TOLERANCE { Ok(()) } else { Err("the samples disagree".into()) }
}

async fn timed(launch: Launch) -> millstream::Result<Duration> {
    let start = Instant::now();
    launch.await.map(|()| start.elapsed())
}

/// Prints a line a second, and returns the difference between the two means.
async fn compare(load: &str, device: &Device, witness: &Witness) -> Result<f32, Box<dyn Error>> {
    // Both report on the recent past, so the previous load has to pass out of view.
    tokio::time::sleep(Duration::from_secs(2)).await;
    witness.lines.try_iter().for_each(drop);
    let mut samples = device.utilization(Duration::from_secs(1)).take(SECONDS);
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    while let Some(sample) = samples.next().await {
        let lines: Vec<String> = witness.lines.try_iter().collect();
        let figures: Vec<f32> = lines.iter().filter_map(|line| (witness.busy)(line)).collect();
        ours.push(sample.busy?);
        let second =
            if figures.is_empty() { "-".into() } else { format!("{:.1}%", mean(&figures)) };
        print!("{load:<6}{:>17.1}%{second:>18}", sample.busy?);
        if let (Some(used), Some(watts), Some(celsius)) =
            (sample.memory_used, sample.power_watts, sample.temperature)
        {
            let beside =
                lines.last().and_then(|line| line.split_once(',')).map_or("", |(_, rest)| rest);
            print!("    {} MiB, {watts:.2} W, {celsius} |{beside}", used.div_ceil(1 << 20));
        }
        println!();
        theirs.extend(figures);
    }
    if theirs.is_empty() {
        return Err(format!("{} gave no figure", witness.name).into());
    }
    println!("{:<6}{:>17.1}%{:>17.1}%\n", "mean", mean(&ours), mean(&theirs));
    Ok((mean(&ours) - mean(&theirs)).abs())
}

fn mean(figures: &[f32]) -> f32 {
    figures.iter().sum::<f32>() / figures.len() as f32
}

/// Another program that watches the same device, run again and again.
struct Witness {
    name: &'static str,
    /// The last line of each run.
    lines: mpsc::Receiver<String>,
    /// Finds the percentage in such a line.
    busy: fn(&str) -> Option<f32>,
}

impl Witness {
    fn start(device: &Device) -> Result<Self, Box<dyn Error>> {
        let (name, arguments, busy): (_, _, fn(&str) -> Option<f32>) = match device.info().uuid {
            Some(uuid) => {
                let hex = format!("{:032x}", u128::from_be_bytes(uuid));
                let id = [0..8, 8..12, 12..16, 16..20, 20..32].map(|part| &hex[part]).join("-");
                let fields = "utilization.gpu,memory.used,power.draw,temperature.gpu";
                let arguments = format!("--id=GPU-{id} --format=csv,noheader --query-gpu={fields}");
                ("nvidia-smi", arguments, |line| line.split_whitespace().next()?.parse().ok())
            }
            None => ("vmstat", "1 2".into(), |line| {
                // The columns of idle time and of time spent waiting for disks.
                let column = |index| line.split_whitespace().nth(index)?.parse::<f32>().ok();
                Some(100.0 - column(14)? - column(15)?)
            }),
        };
        let mut command = Command::new(name);
        command.args(arguments.split(' ')).stderr(Stdio::inherit());
        let mut ask = move || {
            let output = command.output().map_err(|error| format!("cannot run {name}: {error}"))?;
            let text = String::from_utf8_lossy(&output.stdout);
            Ok::<_, String>(text.lines().last().unwrap_or_default().to_owned())
        };
        let first = ask()?;
        busy(&first).ok_or(format!("{name} gave no figure: {first}"))?;

        let (sender, lines) = mpsc::channel();
        std::thread::spawn(move || {
            while ask().is_ok_and(|line| sender.send(line).is_ok()) {
                std::thread::sleep(Duration::from_millis(50));
            }
        });
        Ok(Self { name, lines, busy })
    }
}
