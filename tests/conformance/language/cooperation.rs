use millstream::prelude::*;

use super::{each, stream};

#[tokio::test]
async fn every_thread_of_a_three_dimensional_grid_knows_where_it_is() {
    #[kernel]
    fn locate(out: &mut [[[usize; 3]; 3]]) {
        let (at, local, block, size, grid) =
            (global_id(), local_id(), block_id(), block_dim(), grid_dim());
        let index = (at.z * grid.y * size.y + at.y) * grid.x * size.x + at.x;
        out[index] =
            [[local.x, local.y, local.z], [block.x, block.y, block.z], [lane_id(), size.z, grid.z]];
    }

    let stream = stream().await;
    let mut out = stream.zeros(10 * 9 * 12).await.unwrap();
    stream.launch(locate(&mut out).grid([2, 3, 4], [5, 3, 3]));
    for (index, found) in stream.read(&out).await.unwrap().into_iter().enumerate() {
        let (x, y, z) = (index % 10, index / 10 % 9, index / 90);
        let lane = (x % 5 + 5 * (y % 3) + 15 * (z % 3)) % 32;
        assert_eq!(found, [[x % 5, y % 3, z % 3], [x / 5, y / 3, z / 3], [lane, 3, 4]]);
    }
}

#[tokio::test]
async fn shared_memory_starts_as_zeros_and_belongs_to_one_block() {
    #[kernel]
    fn neighbours(out: &mut [[usize; 2]]) {
        let mut ids = shared::<usize, 256>();
        let t = local_id().x;
        let before = ids[t];
        ids[t] = block_id().x + 1;
        barrier();
        out[global_id().x] = [before, ids[(t + 1) % block_dim().x]];
    }

    let stream = stream().await;
    for threads in [2, 32, 48, 256] {
        let mut out = stream.zeros(9 * threads).await.unwrap();
        stream.launch(neighbours(&mut out).grid(9, threads));
        let expected = Vec::from_iter((0..9 * threads).map(|i| [0, i / threads + 1]));
        assert_eq!(stream.read(&out).await.unwrap(), expected);
    }
}

#[tokio::test]
async fn two_shared_arrays_swap_roles_and_a_failed_assertion_skips_no_barrier() {
    #[kernel]
    fn prefix_sums(x: &mut [u32]) {
        let (mut from, mut to) = (shared::<u32, 64>(), shared::<u32, 64>());
        let t = local_id().x;
        if x[t] == 0 {
            panic!("element {t} is zero");
        }
        from[t] = x[t];
        for level in 0..6 {
            barrier();
            to[t] = from[t] + if t >= 1 << level { from[t - (1 << level)] } else { 0 };
            std::mem::swap(&mut from, &mut to);
        }
        x[t] = from[t];
    }

    let stream = stream().await;
    let mut x = stream.upload(Vec::from_iter(1..=64)).await.unwrap();
    stream.launch(prefix_sums(&mut x).grid(1, 64));
    assert_eq!(stream.read(&x).await.unwrap(), Vec::from_iter((1..=64).map(|n| n * (n + 1) / 2)));

    stream.fill(x.slice_mut(40..41), 0);
    let error = stream.launch(prefix_sums(&mut x).grid(1, 64)).await.unwrap_err();
    assert!(error.to_string().contains("element 40 is zero"), "{error}");
}

#[tokio::test]
async fn warp_operations_cover_the_lanes_that_are_active() {
    let is_active = |i: i32| (0..50).contains(&i) && i % 3 != 0;
    let expected = |i: i32| {
        let (first, lane) = (i / 32 * 32, i % 32);
        let lanes = || (first..first + 32).filter(|&j| is_active(j));
        let from = |lane| {
            if (0..32).contains(&lane) && is_active(first + lane) { first + lane } else { i }
        };
        let all = [
            lanes().sum(),
            lanes().min().unwrap(),
            lanes().max().unwrap(),
            lanes().filter(|&j| j <= i).sum(),
            lanes().any(|j| j == 40).into(),
            lanes().all(|j| j < 40).into(),
            lanes().filter(|j| j % 2 == 1).fold(0, |mask, j| mask | 1 << (j % 32)),
            from(5),
            from(lane ^ 4),
            from(lane - 2),
            from(lane + 7),
            i,
            2 * from(lane ^ 1),
        ];
        if is_active(i) { all } else { [-1; 13] }
    };
    each!(|i: i32| -> [i32; 13] {
        if i % 3 == 0 {
            return [-1; 13];
        }
        let (byte, [float]) = warp::shuffle_xor((i as u8, [f64::from(i)]), 1usize);
        [
            warp::sum(i),
            warp::min(i as f32) as i32,
            warp::max(f16::from_f32(i as f32)).to_f32() as i32,
            warp::scan_sum(i as u64) as i32,
            warp::any(i == 40).into(),
            warp::all(i < 40).into(),
            warp::ballot(i % 2 == 1) as i32,
            warp::shuffle(i, 5),
            warp::shuffle_xor(i, 4u32),
            warp::shuffle_up(i, 2),
            warp::shuffle_down(i, 7),
            warp::shuffle(i, 1u64 << 32),
            i32::from(byte) + float as i32,
        ]
    })
    .gives(0..50, expected)
    .await;
}

#[tokio::test]
async fn atomics_lose_no_update_and_give_what_was_there() {
    #[kernel]
    fn contend(ints: &mut [i64], floats: &mut [f32], tickets: &mut [u32], winners: &mut [u32]) {
        let i = global_id().x;
        atomic::add(ints, 0, i as i64);
        atomic::min(ints, 1, 5 - i as i64);
        atomic::max(ints, 2, i as i64);
        atomic::and(ints, 3, !(1 << (i % 40)));
        atomic::or(ints, 4, 1 << (i % 40));
        atomic::xor(&mut ints[5..], 0, i as i64 + 1);
        atomic::add(floats, 0, 0.5);
        atomic::max(floats, 1, i as f32);
        let ticket = atomic::add(tickets, 0, 1);
        tickets[1 + ticket as usize] = 1;
        if atomic::compare_exchange(winners, 0, 0, 7) == 0 {
            atomic::add(winners, 1, 1);
        }
        if atomic::swap(winners, 2, 9) == 0 {
            atomic::add(winners, 3, 1);
        }
    }

    let stream = stream().await;
    let mut ints = stream.upload([0, 0, 0, -1, 0, 0]).await.unwrap();
    let (mut floats, mut winners) =
        (stream.zeros(2).await.unwrap(), stream.zeros(4).await.unwrap());
    let mut tickets = stream.zeros(1001).await.unwrap();
    stream.launch(contend(&mut ints, &mut floats, &mut tickets, &mut winners).over(1000));
    let expected = [499_500, -994, 999, -1 << 40, (1 << 40) - 1, 1000];
    assert_eq!(stream.read(&ints).await.unwrap(), expected);
    assert_eq!(stream.read(&floats).await.unwrap(), [500.0, 999.0]);
    assert_eq!(stream.read(&winners).await.unwrap(), [7, 1, 9, 1]);
    assert_eq!(stream.read(tickets.slice(1..)).await.unwrap(), [1; 1000]);
}

#[tokio::test]
async fn atomics_work_on_a_thread_s_own_array() {
    each!(|n: u32| -> [u32; 4] {
        let mut own = [1, 2, 3, 4];
        own[3] =
            atomic::add(&mut own, n as usize, 10) + atomic::compare_exchange(&mut own, 1, 2, n);
        own
    })
    .agrees_on(0..3)
    .await;
}
