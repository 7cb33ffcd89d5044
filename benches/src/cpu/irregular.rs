//! The [irregular kernels](crate::irregular), beside rayon.

use std::time::Instant;

use anyhow::{Result, ensure};
use millstream::Device;

use crate::harness::{Goal, OURS, Suite, Unit, in_huge_pages};
use crate::irregular::{Job, jobs};

const RAYON: &str = "rayon";
const WORDS: usize = 1 << 24;

pub(super) async fn run(suite: &mut Suite, device: &Device) {
    for job in jobs() {
        let name = format!("cpu/irregular/{}", job.name);
        if suite.wants(&name) {
            let outcome = measure(suite, device, &name, job).await;
            suite.conclude(&name, outcome);
        }
    }
    suite.add_mean("cpu/irregular", jobs().len(), RAYON, Goal::AtMost(0.6));
}

async fn measure(suite: &mut Suite, device: &Device, name: &str, job: &Job) -> Result<()> {
    let (stream, data) = (device.stream(), job.data(WORDS));
    let (inputs, mut ours) = (data.upload(&stream).await?, stream.zeros(data.output_words).await?);
    let mut theirs = in_huge_pages((0..data.output_words).map(|_| 0));
    stream.launch((job.call)(data.count, &inputs, &mut ours));
    (job.rayon)(data.count, &data.inputs, &mut theirs);
    ensure!(stream.read(&ours).await? == theirs, "the result differs from rayon's");

    let mut race = suite.race(15, &[RAYON]);
    while let Some(who) = race.turn() {
        let start = Instant::now();
        if who == OURS {
            stream.launch((job.call)(data.count, &inputs, &mut ours)).await?;
        } else {
            (job.rayon)(data.count, &data.inputs, &mut theirs);
        }
        race.record("time", start.elapsed().as_secs_f64());
    }
    let row = race.row(name, "time", Unit::Seconds);
    suite.add(if job.is_same_work { row.against(RAYON, Goal::AtMost(2.0)) } else { row });
    Ok(())
}
