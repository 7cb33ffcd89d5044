//! A value in each lane of a warp, and the operations that cross lanes.

use millstream_ir::{Binary, Reduce, Scalar, eval};

/// One value's bits in each lane. Those of lanes that did not compute it mean nothing.
pub(super) type Lanes = [u64; 32];

/// The lanes whose bits are set, lowest first.
pub(super) fn each(mut mask: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then(|| mask.trailing_zeros() as usize % 32);
        mask &= mask.wrapping_sub(1);
        lane
    })
}

/// The active lanes in which a `Bool` is true.
pub(super) fn ballot(value: &Lanes, active: u32) -> u32 {
    each(active).fold(0, |mask, lane| mask | u32::from(value[lane] != 0) << lane)
}

fn with_identity(op: Reduce, ty: Scalar, value: &Lanes, active: u32) -> Lanes {
    let mut lanes = [op.identity(ty); 32];
    each(active).for_each(|lane| lanes[lane] = value[lane]);
    lanes
}

fn butterfly(op: Binary, ty: Scalar, total: &Lanes, distance: usize) -> Lanes {
    std::array::from_fn(|lane| eval::binary(op, ty, total[lane], total[lane ^ distance]))
}

/// [`Op::Reduce`](millstream_ir::Op::Reduce).
pub(super) fn reduce(op: Reduce, ty: Scalar, value: &Lanes, active: u32) -> Lanes {
    let round = |total, distance| butterfly(op.binary(), ty, &total, distance);
    [16, 8, 4, 2, 1].into_iter().fold(with_identity(op, ty, value, active), round)
}

/// [`Op::ScanSum`](millstream_ir::Op::ScanSum).
pub(super) fn scan_sum(ty: Scalar, value: &Lanes, active: u32) -> Lanes {
    let mut total = with_identity(Reduce::Sum, ty, value, active);
    let mut prefix = total;
    for distance in [1, 2, 4, 8, 16] {
        for lane in (0..32).filter(|lane| lane & distance != 0) {
            prefix[lane] = eval::binary(Binary::Add, ty, prefix[lane], total[lane ^ distance]);
        }
        total = butterfly(Binary::Add, ty, &total, distance);
    }
    prefix
}

/// [`Op::Shuffle`](millstream_ir::Op::Shuffle).
pub(super) fn shuffle(value: &Lanes, from: &Lanes, active: u32) -> Lanes {
    std::array::from_fn(|lane| match from[lane] {
        source @ 0..32 if active >> source & 1 == 1 => value[source as usize],
        _ => value[lane],
    })
}
