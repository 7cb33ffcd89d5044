use millstream::prelude::*;

use super::{each, pairs};

const LIMIT: i32 = 20;

#[tokio::test]
async fn match_takes_ranges_alternatives_constants_and_guards() {
    each!(|[a, b]: [i32; 2]| -> [i32; 4] {
        let first = match a {
            i32::MIN..-3 => 0,
            -3 | 1 | 5 => 1,
            LIMIT => 2,
            n @ 6..=LIMIT if n % 2 == b % 2 => n,
            21.. => 3,
            _ => 4,
        };
        let second = match (a, b) {
            (0, n) | (n, 0) if n > 2 => n,
            (1, n) | (n, 1) => -n,
            (x, y) if x == y => 100,
            (..) => 200,
        };
        let third = match a as f32 / 2.0 {
            0.0 => 1,
            -1.5..=2.5 => 2,
            _ => 3,
        };
        let retried = match [a, b] {
            [n, _] | [_, n] if n == 5 => 1,
            _ => i32::from(matches!(b, 2..=7 | -4 if a > 0)) * 2,
        };
        [first, second, third, retried]
    })
    .agrees_on(pairs(&[-9, -4, -3, 0, 1, 2, 5, 6, 7, 19, 20, 21]))
    .await;
}

#[tokio::test]
async fn loops_and_blocks_are_left_by_label_with_values() {
    each!(|n: u32| -> [u32; 4] {
        let (mut steps, mut value) = (0, n.max(1));
        while value != 1 {
            value = if value % 2 == 0 { value / 2 } else { 3 * value + 1 };
            steps += 1;
        }
        let mut visited = 0;
        'rows: for row in 0..n {
            for column in 0..n {
                if column > row {
                    continue 'rows;
                }
                if row * column > 50 {
                    break 'rows;
                }
                if column % 3 == 0 {
                    continue;
                }
                visited += column;
            }
        }
        let mut divisor = 2;
        let factor = 'search: loop {
            for _ in 0..3 {
                if divisor * divisor > n {
                    break 'search n;
                }
                if n.is_multiple_of(divisor) {
                    break 'search divisor;
                }
                divisor += 1;
            }
        };
        let class = 'class: {
            if n < 3 {
                break 'class 0;
            }
            if n == factor {
                break 'class 1;
            }
            2
        };
        [steps, visited, factor, class]
    })
    .agrees_on(0..70)
    .await;
}

#[tokio::test]
async fn a_function_returns_from_inside_its_loops() {
    each!(|n: u32| -> [u32; 2] {
        for a in 1..n {
            for b in a..n {
                if a * a + b * b == n {
                    return [a, b];
                }
            }
        }
        [0, n]
    })
    .agrees_on(0..70)
    .await;
}

macro_rules! ranges_of {
    ($($name:ident: $ty:ident)*) => {$(
        #[tokio::test]
        async fn $name() {
            let near = |edge: $ty| (-3..=3).map(move |by: i8| edge.wrapping_add(by as $ty));
            let ends = Vec::from_iter(near($ty::MAX).chain(near(0)).chain([9, 20]));
            let short = pairs(&ends).into_iter().filter(|[a, b]| a > b || a.abs_diff(*b) < 255);
            each!(|[a, b]: [$ty; 2]| -> [u64; 9] {
                let mut hashes = [0; 9];
                for i in a..b {
                    mix(&mut hashes[0], i as u64);
                }
                for i in a..=b {
                    mix(&mut hashes[1], i as u64);
                }
                for i in (a..b).rev() {
                    mix(&mut hashes[2], i as u64);
                }
                for i in (a..=b).rev() {
                    mix(&mut hashes[3], i as u64);
                }
                for i in (a..b).step_by(3) {
                    mix(&mut hashes[4], i as u64);
                }
                for i in (a..=b).step_by(2).skip(1) {
                    mix(&mut hashes[5], i as u64);
                }
                for i in (a..b).rev().step_by(4).take(3) {
                    mix(&mut hashes[6], i as u64);
                }
                for i in (a..b).step_by((1 << 32) + 1) {
                    mix(&mut hashes[7], i as u64);
                }
                for (n, i) in (a.max(1)..=4).enumerate() {
                    mix(&mut hashes[8], n as u64 * 10 + i as u64);
                }
                hashes
            })
            .agrees_on(short)
            .await;
        }
    )*};
}

#[device_fn]
fn mix(hash: &mut u64, value: u64) {
    *hash = (*hash ^ value).wrapping_mul(0x100_0000_01b3).wrapping_add(1);
}

ranges_of! {
    ranges_of_i8_stop_at_the_type_s_edges: i8
    ranges_of_u32_stop_at_the_type_s_edges: u32
    ranges_of_i64_stop_at_the_type_s_edges: i64
    ranges_of_usize_stop_at_the_type_s_edges: usize
}

#[tokio::test]
async fn a_range_is_a_value_and_may_have_no_end() {
    each!(|n: u32| -> [u32; 4] {
        let range = 3..n;
        let flags = u32::from(range.contains(&7)) + 2 * u32::from(range.is_empty());
        let mut root = 0;
        for i in 0.. {
            if i * i > n {
                break;
            }
            root = i;
        }
        let mut last = 0;
        for i in (0..=u64::MAX).rev().take(n as usize) {
            last = i as u32;
        }
        [flags + range.end, range.sum(), root, last]
    })
    .agrees_on(0..12)
    .await;
}

#[tokio::test]
async fn operands_are_evaluated_in_rust_s_order_and_only_when_needed() {
    #[device_fn]
    fn next(counter: &mut usize) -> usize {
        *counter += 1;
        *counter
    }

    each!(|n: usize| -> [usize; 8] {
        let (mut c, mut out) = (n % 2, [0; 8]);
        out[next(&mut c)] = next(&mut c) * 10;
        out[next(&mut c) % 8] += next(&mut c);
        out[0] = c + next(&mut c) * c.max(next(&mut c));
        let guarded = n != 0 && 12 / n > 3 || next(&mut c) > 100;
        out[7] = c + usize::from(guarded);
        out
    })
    .agrees_on(0..6)
    .await;
}

#[tokio::test]
async fn variables_may_be_shadowed_or_set_later() {
    each!(|n: i32| -> [i32; 3] {
        let (sign, mut size);
        if n < 0 {
            (sign, size) = (-1, -n);
        } else {
            sign = 1;
            size = n;
        }
        size += 1;
        let n = {
            const LIMIT: i32 = 3;
            let n = n * LIMIT;
            n + 1
        };
        [sign, size, n + LIMIT]
    })
    .agrees_on(-2..3)
    .await;
}

#[tokio::test]
async fn equal_names_from_different_macros_are_different_variables() {
    macro_rules! around {
        ($theirs:ident, $body:expr) => {
            each!(|$theirs: u32| -> u32 {
                let x = 1000;
                $body + x
            })
        };
    }
    around!(x, x * 2).gives([1, 2], |x| x * 2 + 1000).await;
}

#[tokio::test]
async fn options_work_with_let_forms_and_the_question_mark() {
    #[device_fn]
    fn ratio(a: u8, b: u8) -> Option<u8> {
        let whole = a.checked_div(b)?;
        if whole == 3 { None } else { whole.checked_mul(40) }
    }

    each!(|[a, b]: [u8; 2]| -> [u8; 4] {
        let Some(sum) = a.checked_add(b) else { return [9; 4] };
        let chained = if let Some(r) = ratio(a, b)
            && r > 40
            && let (0, Some(d)) = (sum % 2, r.checked_sub(b))
        {
            d
        } else {
            1
        };
        let (mut best, mut rest, mut rounds) = (None, sum, 0);
        while let Some(less) = rest.checked_sub(7) {
            match best {
                Some((value, _)) if value >= less % 10 => {}
                _ => best = Some((less % 10, rounds)),
            }
            (rest, rounds) = (less, rounds + 1);
        }
        let equal = u8::from(ratio(a, b) == Some(80)) + 2 * u8::from(best.is_none());
        [chained, best.or((a > 1).then_some((0, 77))).unwrap_or((0, 99)).1, rest, equal]
    })
    .agrees_on(pairs(&[0, 1, 2, 4, 6, 12, 50, 200]))
    .await;
}
