//! Heat spreading from a moving torch: one step is captured once and replayed thousands of times.
//!
//! ```text
//! cargo run --release --example heat -- [PICTURE.png] [STEPS]
//! ```

use std::error::Error;
use std::f32::consts::TAU;
use std::fs::File;
use std::io::BufWriter;
use std::process::ExitCode;

use indicatif::ProgressBar;
use millstream::StreamOptions;
use millstream::prelude::*;

const WIDTH: usize = 640;
const HEIGHT: usize = 400;

/// Moves each cell towards its neighbours, cools it a little, and heats those under the torch.
#[kernel]
fn diffuse(torch: &[[f32; 2]], heat: &[f32], #[out] next: &mut [f32]) {
    let (x, y) = (global_id().x, global_id().y);
    let here = y * WIDTH + x;
    let left = if x > 0 { heat[here - 1] } else { 0.0 };
    let right = if x + 1 < WIDTH { heat[here + 1] } else { 0.0 };
    let up = if y > 0 { heat[here - WIDTH] } else { 0.0 };
    let down = if y + 1 < HEIGHT { heat[here + WIDTH] } else { 0.0 };
    let spread = heat[here] + 0.2 * (left + right + up + down - 4.0 * heat[here]);

    let (dx, dy) = (x as f32 - torch[0][0], y as f32 - torch[0][1]);
    next[here] = if dx * dx + dy * dy < 200.0 { 1.0 } else { 0.9999 * spread };
}

/// Black through red and yellow to white.
#[kernel]
fn paint(heat: &[f32], #[out] pixels: &mut [[u8; 3]]) {
    let i = global_id().x;
    let glow = 765.0 * heat[i].sqrt();
    pixels[i] = [glow as u8, (glow - 255.0) as u8, (glow - 510.0) as u8];
}

#[tokio::main]
async fn main() -> ExitCode {
    let Err(error) = run().await else { return ExitCode::SUCCESS };
    eprintln!("error: {error}");
    ExitCode::FAILURE
}

async fn run() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1);
    let path = arguments.next().unwrap_or_else(|| "heat.png".into());
    if !path.to_lowercase().ends_with(".png") {
        return Err(format!("{path} doesn't end in .png. Usage: heat [PICTURE.png] [STEPS]").into());
    }
    let steps: u32 = match arguments.next() {
        Some(steps) => steps.parse().map_err(|error| format!("STEPS is {steps:?}: {error}"))?,
        None => 2000,
    };

    let device = Device::best().await?;
    // A short queue keeps the progress bar close to what the device has really done.
    let stream = device.stream_with(StreamOptions::new().max_operations(64));
    let mut torch = stream.zeros::<[f32; 2]>(1).await?;
    let mut heat = stream.zeros::<f32>(WIDTH * HEIGHT).await?;

    let step = stream
        .capture(async |s| {
            let mut between = s.zeros::<f32>(WIDTH * HEIGHT).await?;
            s.launch(diffuse(&torch, &heat, &mut between).over([WIDTH, HEIGHT]));
            s.launch(diffuse(&torch, &between, &mut heat).over([WIDTH, HEIGHT])).await
        })
        .await?;

    let progress = ProgressBar::new(steps.into());
    for index in 0..steps {
        let angle = TAU * index as f32 / steps as f32;
        let x = WIDTH as f32 * (0.5 + 0.38 * angle.sin());
        let y = HEIGHT as f32 * (0.5 + 0.33 * (2.0 * angle).sin());
        // The graph's scalars are fixed, so the value that changes goes through a buffer.
        stream.ready().await?;
        stream.fill(&mut torch, [x, y]);
        stream.ready().await?;
        stream.replay(&step);
        progress.inc(1);
    }
    stream.sync().await?;
    let seconds = progress.elapsed().as_secs_f64();
    progress.finish_and_clear();

    let mut pixels = stream.zeros::<[u8; 3]>(WIDTH * HEIGHT).await?;
    stream.launch(paint(&heat, &mut pixels).over(WIDTH * HEIGHT));
    let pixels = stream.read(&pixels).await?;

    let file = File::create(&path).map_err(|error| format!("{path} can't be written: {error}"))?;
    let mut encoder = png::Encoder::new(BufWriter::new(file), WIDTH as u32, HEIGHT as u32);
    encoder.set_color(png::ColorType::Rgb);
    let mut writer = encoder.write_header()?;
    writer.write_image_data(pixels.as_flattened())?;
    writer.finish()?;
    println!("{steps} steps in {seconds:.2} s on {}; the picture is {path}", device.info());
    Ok(())
}
