//! Arguments that are likely to find a function's worst error.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_PI_2, FRAC_PI_4, LN_2};

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::{Function, Precision};

/// Special values, the ends of the type's ranges, and the points where an algorithm changes.
/// A function of two arguments gets every pair of the first two kinds.
pub fn edges(function: &Function, precision: Precision) -> Vec<[f64; 2]> {
    let (fraction, greatest) = precision.shape();
    let (last_place, normal) = (2f64.powi(-fraction), 2f64.powi(1 - greatest));
    let (subnormal, largest) = (normal * last_place, (2.0 - last_place) * 2f64.powi(greatest));
    let mut values = vec![0.0, 0.5, 1.0, 2.0, 3.0, f64::INFINITY, f64::NAN];
    values.extend([subnormal, 3.0 * subnormal, normal, largest, 1.0 / last_place + 1.0]);
    if !function.is_binary {
        let (overflow, underflow) = (f64::from(greatest + 1), f64::from(greatest + fraction));
        let ends =
            [overflow, underflow, overflow * LN_2, underflow * LN_2, (overflow + 1.0) * LN_2];
        let seams = [0.5, 0.7, 1.0, 2.5, 4.0, 6.0, 10.0, 40.0, 2f64.powi(17), 2f64.powi(40)];
        for point in [&ends[..], &seams, &[FRAC_1_SQRT_2, FRAC_PI_4, FRAC_PI_2]].concat() {
            values.extend([1.0 - last_place / 2.0, 1.0, 1.0 + last_place].map(|near| point * near));
        }
        // The `f32` and the `f64` that come nearest to a multiple of π/2.
        values.extend([16367173.0 * 2f64.powi(72), 6381956970095103.0 * 2f64.powi(797)]);
    }
    let values: Vec<f64> =
        values.iter().flat_map(|&x| [x, -x]).map(|x| precision.round(x)).collect();
    let seconds = if function.is_binary { &values[..] } else { &[0.0] };
    values.iter().flat_map(|&x| seconds.iter().map(move |&y| [x, y])).collect()
}

/// `count` random arguments, which depend on the seed and not on the host's maths library.
pub fn samples(
    function: &Function,
    precision: Precision,
    seed: u64,
    count: usize,
) -> Vec<[f64; 2]> {
    let mut random = SmallRng::seed_from_u64(seed);
    let pair = |_| {
        let [x, mut y] = [(); 2].map(|()| precision.round(number(&mut random, precision)));
        if function.name == "powf" && random.random_ratio(3, 4) {
            // Left to chance, most powers would overflow or underflow.
            let (fraction, greatest) = precision.shape();
            let reach = f64::from(greatest + fraction) / libm::log2(x.abs());
            y = random.random_range(-1.0..1.0) * reach;
            y = if x < 0.0 { y.round() } else { y };
        }
        [x, precision.round(y)]
    };
    (0..count).map(pair).collect()
}

fn number(random: &mut SmallRng, precision: Precision) -> f64 {
    let (fraction, greatest) = precision.shape();
    let unit: f64 = random.random();
    let kind = random.random_range(0..8);
    let mut scaled =
        |low: i32, high: i32| libm::scalbn(1.0 + unit, random.random_range(low..=high));
    let size = match kind {
        0 => scaled(-greatest - fraction, greatest),
        1 => scaled(-greatest - fraction, -greatest),
        2 => scaled(-12, 10),
        3 => scaled(-3, 2),
        4 => 1.0 + scaled(-fraction, -2),
        5 => 1.0 - scaled(-fraction, -2),
        6 => scaled(0, fraction).round() * FRAC_PI_2,
        _ => 2.0 * unit,
    };
    if random.random_ratio(1, 3) { -size } else { size }
}
