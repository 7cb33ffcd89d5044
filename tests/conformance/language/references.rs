use std::mem::{replace, swap};

use millstream::prelude::*;

use super::{each, pairs, stream};

#[device_fn]
fn row(matrix: &[u32], width: usize, index: usize) -> &[u32] {
    &matrix[index * width..][..width]
}

#[device_fn]
fn weigh(values: &[u32]) -> u32 {
    let mut total = 0;
    for (i, value) in values.iter().enumerate() {
        total += (i as u32 + 1) * value;
    }
    total
}

#[tokio::test]
async fn subslices_are_made_passed_and_returned() {
    each!(|[a, b]: [usize; 2]| -> [u32; 7] {
        let values = [3, 1, 4, 1, 5, 9, 2, 6, 5, 3, 5, 8];
        let (left, right) = values.split_at(a + b);
        let ends = match right {
            [] => 0,
            [only] => *only,
            [first, middle @ .., last] => first * 100 + last * 10 + weigh(middle),
        };
        [
            weigh(row(&values, 2, a.min(5))),
            weigh(&values[a..=a + b.min(5)]),
            weigh(&values[..b]) + weigh(&values[2..5]),
            weigh(left),
            ends,
            left.last().copied().unwrap_or(77) + right.get(b).unwrap_or(&1000),
            u32::from(left.contains(&9))
                + 2 * u32::from(left.is_empty())
                + 4 * u32::from(*left == values[..3]),
        ]
    })
    .agrees_on(pairs(&[0, 1, 2, 5, 6]))
    .await;
}

#[tokio::test]
async fn slices_are_changed_in_place() {
    each!(|n: usize| -> [u32; 9] {
        let mut values = [1, 2, 3, 4, 5, 6, 7, 8, 9];
        values[n..].reverse();
        let (left, right) = values.split_at_mut(4);
        left[1..3].copy_from_slice(&right[n % 3..][..2]);
        right[..n % 2].fill(0);
        if let Some(value) = right.get_mut(n) {
            *value += 100;
        }
        for chunk in values.chunks_mut(n + 1) {
            chunk[0] += chunk.len() as u32 * 1000;
        }
        values
    })
    .agrees_on(0..9)
    .await;
}

#[tokio::test]
async fn iterators_are_adapted_and_consumed() {
    each!(|n: usize| -> [u32; 6] {
        let values = [3, 1, 4, 1, 5, 9, 2];
        let mut out = [0; 6];
        for (i, (&a, b)) in values.iter().skip(n).zip(values).rev().enumerate() {
            out[0] += a * b * i as u32;
        }
        for window in values.windows(n + 1) {
            out[1] = out[1] * 3 + weigh(window);
        }
        for chunk in values.chunks_exact(n + 1).rev() {
            out[2] = out[2] * 3 + weigh(chunk);
        }
        for (value, scale) in values.into_iter().step_by(n + 1).zip(10..) {
            out[3] += value * scale;
        }
        out[4] = values.iter().copied().take(n).product();
        out[5] = values.chunks(n + 1).count() as u32;
        out
    })
    .agrees_on(0..9)
    .await;
}

#[tokio::test]
async fn locals_are_lent_mutably() {
    #[device_fn]
    fn order(low: &mut i32, high: &mut i32) {
        if *low > *high {
            swap(low, high);
        }
    }

    #[device_fn]
    fn halve(values: &mut [i32; 2]) {
        let [first, second] = values;
        (*first, *second) = (*first / 2, replace(second, 0) / 2);
    }

    each!(|[a, b]: [i32; 2]| -> [i32; 5] {
        let (mut low, mut high, mut pair) = (a, b, [a, b]);
        order(&mut low, &mut high);
        order(&mut low, &mut 3);
        halve(&mut pair);
        *(if a % 2 == 0 { &mut low } else { &mut high }) += 100;
        [low, high, pair[0], pair[1], std::cmp::max(a, b)]
    })
    .agrees_on(pairs(&[-7, 2, 9]))
    .await;
}

#[tokio::test]
async fn a_reference_moves_between_arrays_and_tables() {
    const TABLE: [u32; 3] = [100, 200, 300];

    each!(|n: usize| -> [u32; 3] {
        let (mut ping, mut pong) = ([1, 2, 3, 4], [0; 4]);
        let (mut from, mut to) = (&mut ping, &mut pong);
        for _ in 0..n {
            for i in 0..4 {
                to[i] = from[i] + from[(i + 1) % 4];
            }
            swap(&mut from, &mut to);
        }
        let (mut rest, mut total) = (&from[..], 0);
        for round in 0..n {
            total = total * 2 + weigh(rest);
            rest = if round == 2 { &TABLE } else { &rest[rest.len().min(1)..] };
        }
        [total, weigh(&ping), weigh([&ping[1..], &pong, &TABLE][n % 3])]
    })
    .agrees_on(0..7)
    .await;
}

#[tokio::test]
async fn a_kernel_chooses_between_its_slices_at_run_time() {
    struct View<'a> {
        values: &'a mut [u32],
        stride: usize,
    }

    #[device_fn]
    impl View<'_> {
        fn at(&mut self, index: usize) -> &mut u32 {
            &mut self.values[index * self.stride]
        }
    }

    #[kernel]
    fn deal(evens: &mut [u32], odds: &mut [u32]) {
        let i = global_id().x;
        let mut view = match i % 2 {
            0 => View { values: evens, stride: 1 },
            _ => View { values: odds, stride: 2 },
        };
        *view.at(i / 2) = i as u32 + 1;
    }

    let stream = stream().await;
    let (mut evens, mut odds) = (stream.zeros(4).await.unwrap(), stream.zeros(5).await.unwrap());
    stream.launch(deal(&mut evens, &mut odds).over(7));
    assert_eq!(stream.read(&evens).await.unwrap(), [1, 3, 5, 7]);
    assert_eq!(stream.read(&odds).await.unwrap(), [2, 0, 4, 0, 6]);

    // Each slice keeps its own length.
    let error = stream.launch(deal(&mut evens, &mut odds).over(8)).await.unwrap_err();
    assert!(error.to_string().contains("the len is 5 but the index is 6"), "{error}");
}

#[tokio::test]
async fn a_reference_to_a_reference_is_coerced() {
    #[device_fn]
    fn doubled(pair: &[u32; 2]) -> u32 {
        let mut copy = *pair;
        copy[0] *= 2;
        weigh(&copy)
    }

    #[allow(clippy::needless_borrow, reason = "the extra borrow is what is tested")]
    each!(|n: u32| -> [u32; 2] {
        let mut pair = [n, 1];
        pair[1] += 1;
        let lent = &pair;
        [doubled(&lent), pair[0]]
    })
    .agrees_on(0..3)
    .await;
}

#[tokio::test]
async fn a_slice_splits_at_either_end_unless_it_is_empty() {
    each!(|len: usize| -> [u32; 3] {
        let row = [3, 5, 7, 11];
        let (_, all_but_one) = row.split_last().unwrap();
        let Some((first, rest)) = row[..len].split_first() else { return [0; 3] };
        match rest.split_last() {
            Some((last, middle)) => [*first, middle.iter().sum(), *last],
            None => [*first, all_but_one[2], 1],
        }
    })
    .agrees_on(0..=4)
    .await;
}

#[tokio::test]
async fn a_shared_array_is_looped_over_by_reference() {
    #[kernel]
    fn sevens(total: &mut [u32]) {
        let mut tile = shared::<u32, 3>();
        for slot in &mut tile {
            *slot = 7;
        }
        for slot in &tile {
            total[0] += slot;
        }
    }

    let stream = stream().await;
    let mut total = stream.upload(&mut [1][..]).await.unwrap();
    stream.launch(sevens(&mut total).grid(1, 1));
    assert_eq!(stream.read(&total).await.unwrap(), [22]);
}
