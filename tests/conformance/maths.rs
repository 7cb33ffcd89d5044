//! The maths functions keep their error bounds, and give the same bits on every device.

use millstream::prelude::*;
use millstream_numerics::{FUNCTIONS, Function, Precision, edges, samples};
use millstream_tests::device;
use millstream_tests::maths::evaluate;

fn arguments(function: &Function, precision: Precision, count: usize) -> Vec<[f64; 2]> {
    [edges(function, precision), samples(function, precision, 7, count)].concat()
}

async fn assert_within_bounds(precision: Precision, count: usize) {
    let stream = device().await.stream();
    for function in FUNCTIONS {
        let arguments = arguments(function, precision, count);
        let results = evaluate(&stream, function, precision, &arguments).await.unwrap();
        for (at, got) in arguments.into_iter().zip(results) {
            let (name, error) = (function.name, function.error(precision, at, got));
            assert!(error <= function.bound, "{name}{at:?} = {got:?} is {error} ULP out");
        }
    }
}

#[tokio::test]
async fn each_f32_function_is_within_its_bound() {
    assert_within_bounds(Precision::Single, 4000).await;
}

#[tokio::test]
async fn each_f64_function_is_within_its_bound() {
    assert_within_bounds(Precision::Double, 500).await;
}

#[tokio::test]
async fn each_function_gives_the_bits_that_the_check_device_gives() {
    let stream = device().await.stream();
    let check = Device::open("check").await.unwrap().stream();
    for function in FUNCTIONS {
        for precision in [Precision::Single, Precision::Double] {
            let arguments = arguments(function, precision, 2000);
            let got = evaluate(&stream, function, precision, &arguments).await.unwrap();
            let want = evaluate(&check, function, precision, &arguments).await.unwrap();
            for ((at, got), want) in arguments.iter().zip(got).zip(want) {
                assert_eq!(got.to_bits(), want.to_bits(), "{} {precision:?} {at:?}", function.name);
            }
        }
    }
}

#[tokio::test]
async fn results_that_people_expect_to_be_exact_are_exact() {
    let stream = device().await.stream();
    let powers = || (-149..128).map(|n| (f64::from(n), 2f64.powi(n)));
    let whole = || (1..100).map(f64::from);
    type Case = ([f64; 2], f64);
    let cases: [(&str, Vec<Case>); 7] = [
        ("exp2", powers().map(|(n, power)| ([n, 0.0], power)).collect()),
        ("log2", powers().map(|(n, power)| ([power, 0.0], n)).collect()),
        ("powf", powers().map(|(n, power)| ([2.0, n], power)).collect()),
        ("cbrt", whole().map(|n| ([-n * n * n, 0.0], -n)).collect()),
        ("hypot", whole().map(|n| ([3.0 * n, 4.0 * n], 5.0 * n)).collect()),
        ("tanh", whole().map(|n| ([n + 19.0, 0.0], 1.0)).collect()),
        ("erf", whole().map(|n| ([-n - 5.0, 0.0], -1.0)).collect()),
    ];
    for (name, cases) in cases {
        let function = FUNCTIONS.iter().find(|function| function.name == name).unwrap();
        let (arguments, want): (Vec<_>, Vec<_>) = cases.into_iter().unzip();
        for precision in [Precision::Single, Precision::Double] {
            let got = evaluate(&stream, function, precision, &arguments).await.unwrap();
            assert_eq!(got, want, "{name} {precision:?}");
        }
    }
}
