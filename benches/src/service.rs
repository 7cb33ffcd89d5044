//! A service under overload, and how soon an endless kernel stops. Both run on any device.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use millstream::prelude::*;
use millstream::{DeviceKind, StreamOptions};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::harness::{Goal, Row, Suite, Summary, Unit};

/// About how long a request has the whole device for.
const REQUEST: Duration = Duration::from_millis(5);

/// The clients' timeout, in requests' times. Requests share the device, so that many at once would
/// all end just too late; a sixth fewer fit.
const TIMEOUT: u32 = 18;
const FITTING_PERMITS: usize = 15;

const PHASE: Duration = Duration::from_millis(800);

fn stir(mut state: u32, rounds: u32) -> u32 {
    (0..rounds)
        .for_each(|_| state = (state ^ (state >> 7)).wrapping_mul(747_796_405).wrapping_add(1));
    state
}

/// Every thread does the same work, and the first few write its result.
#[kernel]
fn churn(rounds: u32, seeds: &[u32], results: &mut [u32]) {
    let i = global_id().x;
    let mut state = seeds[i % seeds.len()];
    for _ in 0..rounds {
        state = (state ^ (state >> 7)).wrapping_mul(747_796_405).wrapping_add(1);
    }
    if i < results.len() || state == 0 {
        results[i % results.len()] = state;
    }
}

/// Never ends if `start` is 0.
#[kernel]
pub(crate) fn collatz(start: u32, ends: &mut [u32]) {
    let mut n = start;
    while n != 1 {
        n = if n & 1 == 0 { n / 2 } else { n.wrapping_mul(3).wrapping_add(1) };
    }
    ends[0] = n;
}

#[derive(Clone)]
struct Service {
    device: Device,
    threads: usize,
    rounds: u32,
    expected: u32,
}

impl Service {
    /// A service whose requests take about [`REQUEST`] each.
    async fn new(device: &Device) -> Result<Self> {
        let per_unit = if device.info().kind == DeviceKind::Cuda { 16 << 10 } else { 8 << 10 };
        let threads = device.info().units as usize * per_unit;
        let mut service = Self { device: device.clone(), threads, rounds: 500, expected: 0 };
        for _ in 0..3 {
            service.expected = stir(1, service.rounds);
            service.handle().await?;
            let start = Instant::now();
            service.handle().await?;
            service.rounds =
                (f64::from(service.rounds) * REQUEST.div_duration_f64(start.elapsed())) as u32;
        }
        Ok(Self { expected: stir(1, service.rounds), ..service })
    }

    /// The handler of the book's recipe.
    async fn handle(&self) -> Result<()> {
        let stream = self.device.stream_with(StreamOptions::new().abort_on_drop());
        let (seeds, mut results) = (stream.upload([1; 256]).await?, stream.zeros(256).await?);
        stream.launch(churn(self.rounds, &seeds, &mut results).over(self.threads));
        ensure!(stream.read(&results).await? == [self.expected; 256], "an answer is wrong");
        Ok(())
    }

    /// The requests a second that four patient clients get.
    async fn capacity(&self) -> Result<f64> {
        const EACH: u32 = 25;
        let client = async |service: Self| {
            for _ in 0..EACH {
                service.handle().await?;
            }
            anyhow::Ok(())
        };
        let start = Instant::now();
        let clients = JoinSet::from_iter((0..4).map(|_| client(self.clone())));
        clients.join_all().await.into_iter().collect::<Result<()>>()?;
        Ok(f64::from(4 * EACH) / start.elapsed().as_secs_f64())
    }

    /// Offers half, four times and half the capacity. Gives for each request its phase, when in that
    /// phase it came, and whether it was answered in time.
    async fn offer(&self, capacity: f64, permits: usize) -> Result<Vec<(usize, Duration, bool)>> {
        let (permits, mut clients) = (Arc::new(Semaphore::new(permits)), JoinSet::new());
        let (start, patience) =
            (Instant::now(), Duration::from_secs_f64(f64::from(TIMEOUT) / capacity));
        for (phase, load) in [0.5, 4.0, 0.5].into_iter().enumerate() {
            let gap = Duration::from_secs_f64(1.0 / (load * capacity));
            for at in (1..).map(|count| gap * count).take_while(|at| *at <= PHASE) {
                sleep_until(start + PHASE * phase as u32 + at).await;
                let (service, permit) = (self.clone(), permits.clone().try_acquire_owned());
                clients.spawn(async move {
                    let Ok(_permit) = permit else { return Ok((phase, at, false)) };
                    let answer = timeout(patience, service.handle()).await.ok().transpose()?;
                    anyhow::Ok((phase, at, answer.is_some()))
                });
            }
        }
        clients.join_all().await.into_iter().collect()
    }
}

/// Adds the rows under `name`, such as "gpu/service".
pub(crate) async fn run(suite: &mut Suite, device: &Device, name: &str) -> Result<()> {
    let service = Service::new(device).await?;
    let capacity = service.capacity().await?;
    let mut add = |row: &str, unit, values: &[f64], target: Option<Goal>| {
        let row = Row::new(format!("{name}/{row}"), unit, Summary::of(values));
        suite.add(target.into_iter().fold(row, Row::aim));
    };
    add("capacity", Unit::PerSecond, &[capacity], None);
    let patience = Duration::from_secs_f64(f64::from(TIMEOUT) / capacity);
    for (label, permits, grace) in
        [("fitting", FITTING_PERMITS, Duration::ZERO), ("excess", 10_000, patience)]
    {
        let requests = service.offer(capacity, permits).await?;
        let count = |wanted: usize, from: Duration| {
            let offered = requests.iter().filter(|(phase, at, _)| *phase == wanted && *at > from);
            (
                offered.clone().filter(|(.., is_answered)| *is_answered).count() as f64,
                offered.count() as f64,
            )
        };
        let (overloaded, (answered, offered)) = (count(1, Duration::ZERO).0, count(2, grace));
        let target = Some(Goal::AtLeast(0.8)).filter(|_| permits == FITTING_PERMITS);
        let share = overloaded / (capacity * PHASE.as_secs_f64());
        add(&format!("{label} permits/of capacity at 4x"), Unit::Ratio, &[share], target);
        add(
            &format!("{label} permits/answered after"),
            Unit::Ratio,
            &[answered / offered],
            Some(Goal::AtLeast(1.0)),
        );
    }

    let stream = device.stream();
    let mut ends = stream.zeros(1).await?;
    for (label, threads) in [("one warp", 32), ("whole device", service.threads)] {
        stream.launch(collatz(1, &mut ends).over(threads)).await?;
        let mut times = Vec::new();
        for _ in 0..12 {
            let endless = stream.launch(collatz(0, &mut ends).over(threads));
            sleep(Duration::from_millis(20)).await;
            let start = Instant::now();
            endless.abort();
            let error = endless.await.err();
            times.push(start.elapsed().as_secs_f64());
            ensure!(error.is_some_and(|it| it.kind() == ErrorKind::Cancelled), "the kernel ended");
            stream.clear_failure(&mut ends).await?;
        }
        let slowest = times.into_iter().fold(0.0, f64::max);
        add(&format!("slowest abort/{label}"), Unit::Seconds, &[slowest], Some(Goal::AtMost(0.01)));
    }
    Ok(())
}
