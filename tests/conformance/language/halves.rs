use millstream::prelude::*;

use super::{each, pairs};

#[device_fn]
fn generic<T: Float>(a: T, b: T) -> [T; 6] {
    let mut c = T::from_f32(0.3);
    c *= a;
    c += T::ONE;
    [a.abs().sqrt(), a.mul_add(b, c), Float::floor(b), <T as Float>::recip(a), a.powi(3), c]
}

macro_rules! every_half {
    ($($name:ident: $ty:ident)*) => {$(
        mod $name {
            use super::*;

            fn samples() -> Vec<$ty> {
                let spread = (0..=u16::MAX).step_by(1777).map($ty::from_bits);
                let plain = [-0.0, 0.1, 1.0, -1.5, 3.3, 1000.0].map($ty::from_f32);
                spread.chain(plain).chain([$ty::from_bits(1), $ty::MAX, $ty::INFINITY, $ty::NAN]).collect()
            }

            #[tokio::test]
            async fn each_operation_is_rounded_as_the_half_crate_rounds_it() {
                each!(|[a, b]: [$ty; 2]| -> [$ty; 12] {
                    let flags = u8::from(a < b) + 2 * u8::from(a == b) + 4 * u8::from(a.is_normal());
                    let sum: $ty = [a, b, a].iter().sum();
                    [
                        a + b, a - b, a * b, a / b, a % b, -a, a * b + a, (a + b) / b - a, flags.into(), sum,
                        $ty::from_f32(a.to_f32() * 1.001), $ty::from_bits(a.to_bits() ^ 1),
                    ]
                })
                .agrees_on(pairs(&samples()))
                .await;
            }

            #[tokio::test]
            async fn every_value_converts_exactly() {
                each!(|a: $ty| -> [f64; 3] {
                    [a.to_f64(), f32::from(a).into(), $ty::from_f64(a.into()).to_f64()]
                })
                .agrees_on((0..=u16::MAX).step_by(7).map($ty::from_bits))
                .await;
            }

            #[tokio::test]
            async fn generic_code_takes_it() {
                each!(|[a, b]: [$ty; 2]| -> [$ty; 6] { generic(a, b) }).agrees_on(pairs(&samples())).await;
            }

            #[tokio::test]
            async fn kept_in_f32_an_expression_is_rounded_once_where_it_is_bound() {
                let kernel = each!(|[a, b]: [$ty; 2]| -> $ty {
                    let c = a * b + a;
                    (c - b) * b
                });
                let inputs = pairs(&[0.1, 0.7, 1.3, 3.3, 17.1].map($ty::from_f32));
                let once = Vec::from_iter(inputs.iter().map(|pair| {
                    let [a, b] = pair.map($ty::to_f32);
                    $ty::from_f32(($ty::from_f32(a * b + a).to_f32() - b) * b)
                }));
                let wide = kernel.launch(&inputs, |call| call.half_in_f32().over(inputs.len())).await;
                assert_eq!(wide.unwrap(), once);
                assert_ne!(kernel.run(&inputs).await.unwrap(), once);
            }
        }
    )*};
}

every_half!(binary16: f16 brain: bf16);

#[tokio::test]
async fn generic_code_takes_the_wide_floats_too() {
    let inputs = [0.0, -2.5, 0.1, 1e20];
    each!(|[a, b]: [f64; 2]| -> [f64; 6] { generic(a, b) }).agrees_on(pairs(&inputs)).await;
}
