//! How a block of weights is rounded, in any layout.

use millstream::prelude::*;

/// The weights that share a scale.
pub(crate) const BLOCK: usize = 32;

/// Decoding passes through numbers up to 2¹⁷ times a weight, which must be finite.
const MAGNITUDE_LIMIT: f32 = 1e33;

/// The scale that makes the block's weight of greatest magnitude the least integer of so many `bits`.
/// It is NaN if that weight is a NaN or too large.
#[device_fn]
pub(crate) fn scale_of(weight: impl Fn(usize) -> f32, bits: usize) -> bf16 {
    let mut extreme = 0f32;
    for place in 0..BLOCK {
        let weight = weight(place);
        if weight.abs() > extreme.abs() || weight.is_nan() {
            extreme = weight;
        }
    }
    let least = -((1 << (bits - 1)) as f32);
    bf16::from_f32(if extreme.abs() < MAGNITUDE_LIMIT { extreme / least } else { f32::NAN })
}

/// The integer of so many `bits` whose product with `scale` is nearest to `weight`.
#[device_fn]
pub(crate) fn integer_of(weight: f32, scale: bf16, bits: usize) -> i32 {
    let (scale, half) = (scale.to_f32(), 1i32 << (bits - 1));
    let steps = if scale == 0.0 { 0.0 } else { (weight / scale).round_ties_even() };
    (steps as i32).max(-half).min(half - 1)
}
