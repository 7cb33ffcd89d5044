use millstream::prelude::*;

use super::{each, pairs, stream};

#[derive(Clone, Copy)]
struct Particle {
    place: [f32; 2],
    alive: bool,
    id: Id,
}

#[derive(Clone, Copy)]
struct Id(u16, i8);

#[derive(Clone, Copy, Debug, PartialEq, DeviceValue)]
enum Edge {
    Clamp,
    Wrap = 7,
    Zero,
}

#[device_fn]
#[derive(Clone, Copy, PartialEq, DeviceValue)]
enum Shape {
    Point,
    Circle(f32),
    Box { width: f32, height: f32 },
}

#[derive(Clone, Copy, Default, DeviceValue)]
struct Affine<T> {
    scale: T,
    offset: [T; 2],
}

impl Affine<i32> {
    const DOUBLE: Self = Self { scale: 2, offset: [10, 20] };
}

#[tokio::test]
async fn tuples_structs_and_arrays_are_copied_and_taken_apart() {
    each!(|[a, b, c, d]: [u8; 4]| -> [f32; 7] {
        let first = Particle { id: Id(a.into(), -1), alive: b > 1, place: [c.into(), 0.5] };
        let mut second = Particle { alive: true, ..first };
        second.place[1] += f32::from(d);
        second.id.0 *= 3;
        let Particle { place: [x, y], id: Id(number, sign), .. } =
            if first.alive { first } else { second };
        let (mut low, _, mut high) = (x, (), (y, 2.0));
        (low, high.0) = (high.0, low);
        let [head, middle @ .., _] = [a, b, c, d];
        let ref_equal = u8::from(middle == [2, 3]) + 2 * u8::from((a, b) != (1, 2));
        [
            low,
            high.0 * high.1,
            number.into(),
            sign.into(),
            first.place[1],
            head.into(),
            ref_equal.into(),
        ]
    })
    .agrees_on([[1, 2, 3, 4], [5, 0, 7, 8]])
    .await;
}

#[tokio::test]
async fn arrays_are_indexed_at_run_time_at_any_depth() {
    each!(|[i, j]: [usize; 2]| -> [[u32; 3]; 4] {
        let mut grid = [[1; 3]; 4];
        grid[i][j] = 50;
        let before = grid;
        grid[3 - i] = [7, 8, 9];
        grid[j][2 - j] += before[i][j] + [10, 20, 30][j];
        grid[i].swap(0, j);
        grid
    })
    .agrees_on(pairs(&[0, 1, 2]))
    .await;
}

#[tokio::test]
async fn arrays_of_structs_are_indexed_at_run_time() {
    each!(|n: usize| -> [f32; 3] {
        let mut all = [Particle { place: [0.0; 2], alive: false, id: Id(0, 0) }; 5];
        for (i, particle) in all.iter_mut().enumerate() {
            particle.place[i % 2] = i as f32 + 0.5;
            particle.alive = i != n;
            particle.id = Id(i as u16 * 100, -(i as i8));
        }
        all[n / 2] = all[4 - n];
        let mut sums = [0.0; 3];
        for Particle { place, alive, id } in &all {
            if *alive {
                sums = [
                    sums[0] + place[0],
                    sums[1] + place[1],
                    sums[2] + f32::from(id.0) + f32::from(id.1),
                ];
            }
        }
        sums
    })
    .agrees_on(0..5)
    .await;
}

#[tokio::test]
async fn large_arrays_are_values_too() {
    #[device_fn]
    fn bumped(mut counts: [[u16; 20]; 15], at: usize) -> [[u16; 20]; 15] {
        counts[at % 15][at % 20] += 5;
        counts
    }

    each!(|n: usize| -> [u16; 100] {
        let mut counts = [[n as u16; 20]; 15];
        let old = counts;
        for step in 0..n {
            counts = bumped(counts, step * 7);
        }
        let mut out = [0; 100];
        let temporary = &mut (old, 0).0;
        temporary[0][1] = 999;
        for i in 0..100 {
            out[i] = counts[i % 15][i % 20] * 3 - old[i % 15][1];
        }
        out
    })
    .agrees_on([0, 1, 9])
    .await;
}

#[tokio::test]
async fn constants_and_tables_come_from_the_host() {
    const SQUARES: [u32; 300] = {
        let (mut table, mut i) = ([0; 300], 0);
        while i < 300 {
            table[i] = (i * i) as u32;
            i += 1;
        }
        table
    };
    const STEPS: &[(i8, bool)] = &[(-1, true), (0, false), (4, true)];
    const UNDERIVED: Particle = Particle { place: [1.0, 2.0], alive: true, id: Id(3, 4) };
    static WEIGHTS: [[f32; 2]; 3] = [[0.5, 1.5], [2.5, 3.5], [4.5, 5.5]];

    each!(|n: usize| -> [f32; 7] {
        let (step, on) = STEPS[n % STEPS.len()];
        let Affine { scale, offset } = if on { Affine::DOUBLE } else { Affine::default() };
        [
            SQUARES[n] as f32 + SQUARES[7] as f32,
            WEIGHTS[n % 3][n % 2] + UNDERIVED.place[n % 2] * f32::from(UNDERIVED.id.1),
            (i32::from(step) * scale + offset[n % 2]) as f32,
            std::f32::consts::PI * f32::EPSILON,
            (u32::MAX - u8::BITS) as f32,
            b"kernel"[n % 6].into(),
            (const { 6 * 7 } + size_of::<Id>()) as f32,
        ]
    })
    .agrees_on([0, 1, 2, 3, 299])
    .await;
}

#[tokio::test]
async fn enums_are_made_matched_compared_and_cast() {
    each!(|n: u8| -> [f32; 3] {
        let shapes =
            [Shape::Point, Shape::Circle(n.into()), Shape::Box { height: 2.0, width: 3.0 }];
        let mut shape = shapes[usize::from(n % 3)];
        if let Shape::Box { width, .. } = &mut shape {
            *width += f32::from(n);
        }
        let area = match shape {
            Shape::Point => 0.0,
            Shape::Circle(radius) => 3.0 * radius * radius,
            Shape::Box { width, height } => width * height,
        };
        let edge = [Edge::Clamp, Edge::Wrap, Edge::Zero][usize::from(n / 3)];
        let flags = u8::from(shape == Shape::Circle(4.0)) + 2 * u8::from(edge != Edge::Wrap);
        [area, (edge as u8).into(), flags.into()]
    })
    .agrees_on(0..9)
    .await;
}

#[tokio::test]
async fn aggregates_are_kernel_arguments() {
    #[kernel]
    fn unpack(
        (flag, small): (bool, i8),
        map: Affine<f16>,
        shape: Shape,
        out: &mut [f32],
        mut weights: [u64; 3],
        limit: Option<f64>,
    ) {
        weights[out.len() % 3] += 1;
        let Shape::Box { width, height } = shape else { return };
        out.copy_from_slice(&[
            f32::from(flag) + f32::from(small),
            (map.scale * map.offset[1]).to_f32(),
            width - height,
            weights.iter().sum::<u64>() as f32,
            limit.unwrap_or(0.0) as f32,
        ]);
    }

    let stream = stream().await;
    let mut out = stream.zeros(5).await.unwrap();
    let map = Affine { scale: f16::from_f32(1.5), offset: [f16::ONE, f16::from_f32(4.0)] };
    let shape = Shape::Box { width: 9.0, height: 2.0 };
    stream.launch(unpack((true, -5), map, shape, &mut out, [1, 20, 300], Some(2.5)).over(1));
    assert_eq!(stream.read(&out).await.unwrap(), [-4.0, 6.0, 7.0, 322.0, 2.5]);
}
