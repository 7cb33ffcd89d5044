//! 256 MiB between the host and the device.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use cudarc::driver::result::{memcpy_dtoh_sync, memcpy_htod_sync};

use super::raw::address;
use super::{Gpu, RAW};
use crate::harness::{Goal, OURS, Suite, Unit};

const LEN: usize = (256 << 20) / size_of::<u32>();

/// Each turn sends the data up and brings it back, and checks it.
pub(super) async fn run(suite: &mut Suite, gpu: &Gpu) -> Result<()> {
    let (stream, context) = (gpu.device.stream(), &gpu.raw.context);
    let raw_stream = context.new_stream()?;
    let data: Vec<u32> = (0..LEN as u32).map(|index| index.wrapping_mul(0x9e37_79b9)).collect();
    let (mut buffer, mut theirs) =
        (stream.zeros::<u32>(LEN).await?, raw_stream.alloc_zeros::<u32>(LEN)?);
    let at = address(&theirs);

    let mut source = gpu.device.pinned::<u32>(LEN).await?;
    source.copy_from_slice(&data);
    let (source, mut landing) = (Arc::new(source), gpu.device.pinned::<u32>(LEN).await?);
    // SAFETY: both are written before they are read.
    let [raw_source, raw_landing] =
        [(); 2].map(|()| unsafe { context.alloc_pinned_with_flags(LEN, 0) });
    let (mut raw_source, mut raw_landing) = (raw_source?, raw_landing?);
    raw_source.as_mut_slice()?.copy_from_slice(&data);

    for (name, pinned, up, down) in [("vec", false, 0.5, None), ("pinned", true, 1.05, Some(1.05))]
    {
        let name = format!("gpu/transfer/{name}");
        if !suite.wants(&name) {
            continue;
        }
        let mut race = suite.race(6, &[RAW]);
        while let Some(who) = race.turn() {
            stream.fill(&mut buffer, 0).await?;
            raw_stream.memset_zeros(&mut theirs)?;
            raw_stream.synchronize()?;
            let vec = if pinned { Vec::new() } else { data.clone() };
            let mut time =
                |quantity, start: Instant| race.record(quantity, start.elapsed().as_secs_f64());

            let start = Instant::now();
            match (who, pinned) {
                (OURS, true) => stream.write(&mut buffer, source.clone()).await?,
                (OURS, false) => stream.write(&mut buffer, vec).await?,
                _ => {
                    let from = if pinned { raw_source.as_slice()? } else { &vec };
                    // SAFETY: the device's buffer has the same length, and the context is current.
                    unsafe { memcpy_htod_sync(at, from) }?;
                    context.synchronize()?;
                }
            }
            time("up", start);
            // Millstream frees the `Vec` in the background, which would slow the next step.
            tokio::time::sleep(Duration::from_millis(if pinned { 0 } else { 40 })).await;

            context.bind_to_thread()?;
            let (mut vec, start) = (Vec::new(), Instant::now());
            let back: &mut [u32] = match (who, pinned) {
                (OURS, true) => {
                    landing = stream.read_into(&buffer, landing).await?;
                    &mut landing
                }
                (OURS, false) => {
                    vec = stream.read(&buffer).await?;
                    &mut vec
                }
                _ => {
                    if !pinned {
                        vec = vec![0; LEN];
                    }
                    let to = if pinned { raw_landing.as_mut_slice()? } else { &mut vec };
                    // SAFETY: as above.
                    unsafe { memcpy_dtoh_sync(to, at) }?;
                    to
                }
            };
            time("down", start);
            ensure!(*back == *data, "{who} brought back other data");
            back.fill(0);
        }
        let row = |way| race.row(format!("{name}/{way}"), way, Unit::Seconds);
        suite.add(row("up").against(RAW, Goal::AtMost(up)));
        suite.add(
            down.into_iter().fold(row("down"), |row, down| row.against(RAW, Goal::AtMost(down))),
        );
    }
    Ok(())
}
