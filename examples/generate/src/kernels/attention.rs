//! The rotary position embedding, the cache of keys and values, and attention for one new token.
//!
//! A prompt's tokens always attend through `millstream_ops::attention`, and sampled ones always
//! through [`attend`], so the two needn't round alike.
//!
//! Features come in *pairs*, two `bf16`s in a `u32`. A pair of a query or key is two features that
//! turn together, which are half a head apart in the checkpoint's order.

use std::array::from_fn;

use millstream::prelude::*;
use millstream::{Call, DeviceInfo, MatrixArithmetic};

use super::features::reciprocal;
use super::{PADDING, PAGE, Row, cast_mut};

/// The sizes of head that [`attend_call`] has a kernel for.
pub(crate) const HEAD_SIZES: [usize; 6] = [16, 32, 64, 80, 96, 128];

/// [`attend`] deals a sequence's keys to this many warps, in runs of one for each lane.
const WARPS: usize = 8;
const RUN: usize = 32;

/// The heads of the queries, those of the keys and values, and the features of each.
#[derive(Clone, Copy, Debug, DeviceValue)]
pub(crate) struct Heads {
    pub(crate) queries: usize,
    pub(crate) keys: usize,
    pub(crate) size: usize,
}

impl Heads {
    /// The heads of the queries that each head of the keys serves.
    pub(crate) fn group(self) -> usize {
        self.queries / self.keys
    }

    pub(crate) fn query_width(self) -> usize {
        self.queries * self.size
    }

    pub(crate) fn key_width(self) -> usize {
        self.keys * self.size
    }

    /// The features of a token's queries, keys and values together.
    pub(crate) fn qkv_width(self) -> usize {
        self.query_width() + 2 * self.key_width()
    }
}

/// What the kernels of a layer read.
#[derive(Clone, Copy, DeviceValue)]
pub(crate) struct Inputs<'a> {
    pub(crate) heads: Heads,
    pub(crate) rows: &'a [Row],
    pub(crate) pages: &'a [u32],
    /// The sine and cosine that turn each pair of each row.
    pub(crate) rotations: &'a [[f32; 2]],
    pub(crate) qkv: &'a [bf16],
}

#[device_fn]
impl Inputs<'_> {
    /// The row of the cache that holds a position of the row's sequence.
    fn cache_row(self, row: Row, position: usize) -> usize {
        self.pages[row.first_page as usize + position / PAGE] as usize * PAGE + position % PAGE
    }

    /// One pair of a row's query and key, turned for its position, and one of its value. A head has
    /// `pairs` pairs.
    fn pairs(
        self,
        row: usize,
        [head, key_head]: [usize; 2],
        pair: usize,
        pairs: usize,
    ) -> [u32; 3] {
        let Heads { queries, keys, .. } = self.heads;
        let start = |head: usize| (row * (queries + 2 * keys) + head) * 2 * pairs;
        let read = |at: usize, apart: usize| [self.qkv[at].to_f32(), self.qkv[at + apart].to_f32()];
        let query = read(start(head) + pair, pairs);
        let key = read(start(queries + key_head) + pair, pairs);
        let value = read(start(queries + keys + key_head) + 2 * pair, 1);
        let [sin, cos] = self.rotations[row * pairs + pair];
        let turned = |[x, y]: [f32; 2]| pack([x * cos - y * sin, y * cos + x * sin]);
        [turned(query), turned(key), pack(value)]
    }
}

#[device_fn]
fn pack(pair: [f32; 2]) -> u32 {
    let [low, high] = pair.map(|feature| u32::from(bf16::from_f32(feature).to_bits()));
    low | high << 16
}

#[device_fn]
fn unpack(pair: u32) -> [f32; 2] {
    [f32::from_bits(pair << 16), f32::from_bits(pair & 0xffff_0000)]
}

/// Turns a prompt's queries, and puts its keys and values in the cache. It runs over
/// `[pairs in a head, heads of the keys, rows]`.
#[kernel]
pub(crate) fn rotate_and_cache(
    group: usize,
    inputs: Inputs<'_>,
    #[out] queries: &mut [u32],
    keys: &mut [u32],
    values: &mut [u32],
) {
    let (pair, key_head, index) = (global_id().x, global_id().y, global_id().z);
    let (heads, row, pairs) = (inputs.heads, inputs.rows[index], inputs.heads.size / 2);
    if row.position == PADDING {
        return;
    }
    let [_, key, value] = inputs.pairs(index, [0, key_head], pair, pairs);
    let cached = inputs.cache_row(row, row.position as usize) * heads.keys + key_head;
    for head in key_head * group..(key_head + 1) * group {
        let [query, ..] = inputs.pairs(index, [head, key_head], pair, pairs);
        queries[(index * heads.queries + head) * pairs + pair] = query;
    }
    (keys[cached * pairs + pair], values[cached * pairs + pair]) = (key, value);
}

/// The call of [`attend`] for this many rows.
pub(crate) fn attend_call<'a>(
    inputs: InputsArgument<'a>,
    rows: usize,
    device: &DeviceInfo,
    [keys, values, out]: [&'a mut Slice<bf16>; 3],
) -> Call<'a> {
    let heads = inputs.heads;
    // Heads that share a block share its loads, and separate ones finish sooner. No bit depends on that.
    let is_crowded = heads.queries * rows > 256;
    let shares = |count: &usize| is_crowded && heads.group().is_multiple_of(*count);
    let together = [4, 3, 2].into_iter().find(shares).unwrap_or(1);
    macro_rules! call {
        ($pairs:literal, $held:literal, $lanes:literal) => {
            [
                attend::<$pairs, $held, $lanes, 1>,
                attend::<$pairs, $held, $lanes, 2>,
                attend::<$pairs, $held, $lanes, 3>,
                attend::<$pairs, $held, $lanes, 4>,
            ][together - 1](inputs, cast_mut(keys), cast_mut(values), cast_mut(out))
        };
    }
    // A GPU loads fastest if a lane has 16 bytes, and a CPU if a warp has one head. The order of the sums
    // differs, so the choice follows the arithmetic, which is `Fused` on a CPU unless another is asked for.
    let call = match (heads.size, device.matrix_arithmetic == MatrixArithmetic::Fused) {
        (16, _) => call!(8, 4, 2),
        (32, _) => call!(16, 4, 4),
        (64, true) => call!(32, 1, 32),
        (64, false) => call!(32, 4, 8),
        (80, _) => call!(40, 4, 16),
        (96, _) => call!(48, 4, 16),
        (_, true) => call!(64, 2, 32),
        (_, false) => call!(64, 4, 16),
    };
    call.grid([heads.group() / together, heads.keys, rows], [32, WARPS])
}

/// Sums each of `shares` over a group of `LANES` lanes, and gives the group's `n`th lane the `n`th sum.
/// Lanes swap half of what they have left in each round, which takes fewer shuffles than separate sums.
#[device_fn]
fn sum_each<const LANES: usize>(mut shares: [f32; LANES]) -> f32 {
    for round in 1..=LANES.ilog2() {
        let half = LANES >> round;
        for n in 0..half {
            let (low, high) = (shares[n], shares[half + n]);
            let (kept, sent) = if lane_id() & half == 0 { (low, high) } else { (high, low) };
            shares[n] = kept + warp::shuffle_xor(sent, half);
        }
    }
    shares[0]
}

/// A warp's running softmax for one head. A group of lanes has some keys of each run, and each of its
/// lanes one vector of their features.
#[derive(Clone, Copy)]
struct Softmax<const HELD: usize> {
    greatest: f32,
    /// The weights of this lane's own key in each run.
    total: f32,
    /// This lane's features of the group's weighted values.
    sums: [[f32; 2]; HELD],
}

#[device_fn]
impl<const HELD: usize> Softmax<HELD> {
    /// Takes in a run, given the score of this lane's own key, and the group's values.
    fn add<const LANES: usize>(&mut self, score: f32, values: [[u32; HELD]; LANES]) {
        let raised = self.greatest.max(warp::max(score));
        let (decay, weight) = ((self.greatest - raised).exp(), (score - raised).exp());
        (self.greatest, self.total) = (raised, self.total.mul_add(decay, weight));
        self.sums = self.sums.map(|pair| pair.map(|sum| sum * decay));
        for key in 0..LANES {
            let weight = warp::shuffle(weight, lane_id() / LANES * LANES + key);
            let value = values[key].map(unpack);
            self.sums =
                from_fn(|pair| from_fn(|n| weight.mul_add(value[pair][n], self.sums[pair][n])));
        }
    }
}

/// Caches each row's key and value, and attends to its whole sequence.
///
/// A block takes `HEADS` heads of one row that share their keys. A head has `PAIRS` pairs, and a group of
/// `LANES` lanes, with a vector of `HELD` each, has room for them. Each warp takes its runs through a running softmax, and the new token
/// counts as one more warp's. Then a warp for each head merges those.
#[kernel]
fn attend<const PAIRS: usize, const HELD: usize, const LANES: usize, const HEADS: usize>(
    inputs: Inputs<'_>,
    keys: &mut [[u32; HELD]],
    values: &mut [[u32; HELD]],
    #[out] out: &mut [[u32; PAIRS]],
) {
    // The reduction shows the compiler that a warp's lanes all branch the same way.
    let warp = warp::max(local_id().y as u32) as usize % WARPS;
    let (key_head, index, lane) = (block_id().y, block_id().z, lane_id());
    let (heads, row) = (inputs.heads, inputs.rows[index]);
    if row.position == PADDING {
        return;
    }
    let first_head = (key_head * grid_dim().x + block_id().x) * HEADS;
    let (position, vectors) = (row.position as usize, PAIRS / HELD);
    let head_at = |position| (inputs.cache_row(row, position) * heads.keys + key_head) * vectors;
    let own_vector = if vectors < LANES { (lane % LANES).min(vectors - 1) } else { lane % LANES };
    // Past the sequence's end, or the head's, a lane reads the last again.
    let load_run = |start: usize| {
        let (last, step) = ((position - start).min(RUN) as u32 - 1, (heads.keys * vectors) as u32);
        let (first, len) = (head_at(start), (last * step) as usize + vectors);
        let (group, vector) = ((lane / LANES * LANES) as u32, own_vector as u32);
        let at = |key: usize| ((group + key as u32).min(last) * step + vector) as usize;
        let (keys, values) = (&keys[first..][..len], &values[first..][..len]);
        [from_fn::<_, LANES, _>(|key| keys[at(key)]), from_fn(|key| values[at(key)])]
    };
    // With wide loads, the first run is on its way while the queries are turned.
    let (own_start, is_wide) = (warp * RUN, LANES < RUN);
    let has_first = is_wide && own_start < position;
    let first_run = if has_first { load_run(own_start) } else { [[[0; HELD]; LANES]; 2] };

    let scale = 1.0 / (2.0 * PAIRS as f32).sqrt();
    let mut queries = shared::<[[u32; HELD]; LANES], HEADS>();
    let mut totals = shared::<[[f32; 2]; WARPS + 1], HEADS>();
    let mut sums = shared::<[[[[f32; 2]; HELD]; LANES]; WARPS + 1], HEADS>();
    let mut newest = shared::<[u32; 2], PAIRS>();
    if warp < HEADS {
        let mut score = 0f32;
        for_own_pairs::<PAIRS>(|pair| {
            let [query, key, value] =
                inputs.pairs(index, [first_head + warp, key_head], pair, PAIRS);
            queries[warp][pair / HELD][pair % HELD] = query;
            sums[warp][WARPS][pair / HELD][pair % HELD] = unpack(value);
            score += dot([query], [key]);
            if warp == 0 {
                newest[pair] = [key, value];
            }
        });
        let score = warp::sum(score) * scale;
        if lane == 0 {
            totals[warp][WARPS] = [score, 1.0];
        }
    }
    barrier();

    let mut softmaxes =
        [Softmax::<HELD> { greatest: f32::MIN, total: 0.0, sums: [[0.0; 2]; HELD] }; HEADS];
    let mut add_run = |start: usize, [keys, values]: [[[u32; HELD]; LANES]; 2]| {
        for head in 0..HEADS {
            let query = queries[head][lane % LANES];
            let score = sum_each(keys.map(|key| dot(query, key))) * scale;
            let score = if start + lane < position { score } else { f32::NEG_INFINITY };
            softmaxes[head].add(score, values);
        }
    };
    if has_first {
        add_run(own_start, first_run);
    }
    for start in (own_start + usize::from(is_wide) * WARPS * RUN..position).step_by(WARPS * RUN) {
        add_run(start, load_run(start));
    }
    let cached = head_at(position);
    for head in 0..HEADS {
        let (total, mut own) = (warp::sum(softmaxes[head].total), softmaxes[head].sums);
        for round in LANES.ilog2()..5 {
            own = own.map(|pair| pair.map(|sum| sum + warp::shuffle_xor(sum, 1 << round)));
        }
        if lane < LANES {
            sums[head][warp][lane] = own;
        }
        if lane == 0 {
            totals[head][warp] = [softmaxes[head].greatest, total];
        }
    }
    barrier();

    if warp < HEADS {
        let [greatest, total] = if lane <= WARPS { totals[warp][lane] } else { [f32::MIN, 0.0] };
        let decay = (greatest - warp::max(greatest)).exp();
        let decays: [f32; WARPS + 1] = from_fn(|part| warp::shuffle(decay, part));
        let scale = reciprocal(warp::sum(total * decay));
        for_own_pairs::<PAIRS>(|pair| {
            let mut mean = [0f32; 2];
            for part in 0..=WARPS {
                mean = from_fn(|n| {
                    decays[part].mul_add(sums[warp][part][pair / HELD][pair % HELD][n], mean[n])
                });
            }
            out[index * heads.queries + first_head + warp][pair] =
                pack(mean.map(|sum| sum * scale));
        });
    } else if warp == HEADS && block_id().x == 0 {
        for_own_pairs::<PAIRS>(|pair| {
            [keys[cached + pair / HELD][pair % HELD], values[cached + pair / HELD][pair % HELD]] =
                newest[pair];
        });
    }
}

/// The dot product of some pairs.
#[device_fn]
fn dot<const PAIRS: usize>(query: [u32; PAIRS], key: [u32; PAIRS]) -> f32 {
    let mut sum = 0f32;
    for pair in 0..PAIRS {
        let (query, key) = (unpack(query[pair]), unpack(key[pair]));
        sum = query[1].mul_add(key[1], query[0].mul_add(key[0], sum));
    }
    sum
}

/// Deals a head's pairs to the lanes of a warp.
#[device_fn]
fn for_own_pairs<const PAIRS: usize>(mut visit: impl FnMut(usize)) {
    for round in 0..PAIRS.div_ceil(32) {
        if round * 32 + lane_id() < PAIRS {
            visit(round * 32 + lane_id());
        }
    }
}
