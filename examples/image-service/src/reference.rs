//! What the kernels should compute, in plain Rust, and a picture to try them on.

use crate::Picture;

/// Blurs the picture and takes its gradient, on this thread.
pub fn find_edges(picture: &Picture) -> Picture {
    const BINOMIAL: [u32; 5] = [1, 4, 6, 4, 1];
    const SOBEL: [[i32; 3]; 3] = [[-1, 0, 1], [-2, 0, 2], [-1, 0, 1]];

    let blurred = paint(picture.width, picture.height, |x, y| {
        let mut sums = [0; 4];
        for (row, column, [red, green, blue, alpha]) in window::<5>(picture, x, y) {
            for (sum, value) in sums.iter_mut().zip([red, green, blue, 255]) {
                *sum += BINOMIAL[row] * BINOMIAL[column] * u32::from(alpha) * u32::from(value);
            }
        }
        sums.map(|sum| (sum / (256 * 255)) as u8)
    });
    paint(picture.width, picture.height, |x, y| {
        let mut gradients = [(0, 0); 4];
        for (row, column, pixel) in window::<3>(&blurred, x, y) {
            for ((across, down), value) in gradients.iter_mut().zip(pixel) {
                *across += SOBEL[row][column] * i32::from(value);
                *down += SOBEL[column][row] * i32::from(value);
            }
        }
        let [red, green, blue, alpha] =
            gradients.map(|(a, b)| (a * a + b * b).isqrt().min(255) as u8);
        [red.max(alpha), green.max(alpha), blue.max(alpha), 255]
    })
}

/// Coloured rings over a chequered gradient.
pub fn test_card(width: usize, height: usize) -> Picture {
    paint(width, height, |x, y| {
        let (u, v) = (x as f32 / width as f32, y as f32 / height as f32);
        let radius = ((u - 0.5) * width as f32 / height as f32).hypot(v - 0.5);
        match (radius * 16.0) as usize {
            ring @ 0..7 => [[240, 80, 60, 255], [250, 220, 90, 255], [40, 160, 220, 255]][ring % 3],
            _ => [
                (u * 255.0) as u8,
                (v * 255.0) as u8,
                if (x / 64 + y / 64) % 2 == 0 { 40 } else { 140 },
                255,
            ],
        }
    })
}

fn paint(width: usize, height: usize, colour: impl Fn(usize, usize) -> [u8; 4]) -> Picture {
    let pixels =
        (0..width * height).map(|index| u32::from_le_bytes(colour(index % width, index / width)));
    Picture { width, height, pixels: pixels.collect() }
}

/// The `N`×`N` pixels around a point, each with its row and column. The border repeats outwards.
fn window<const N: usize>(
    picture: &Picture,
    x: usize,
    y: usize,
) -> impl Iterator<Item = (usize, usize, [u8; 4])> {
    (0..N * N).map(move |index| {
        let (row, column) = (index / N, index % N);
        let x = (x + column).saturating_sub(N / 2).min(picture.width - 1);
        let y = (y + row).saturating_sub(N / 2).min(picture.height - 1);
        (row, column, picture.pixels[y * picture.width + x].to_le_bytes())
    })
}
