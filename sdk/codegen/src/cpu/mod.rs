//! The CPU back end: a warp is one LLVM vector of 32 lanes, and the loop over blocks is compiled in.
//!
//! A value takes one of the [`Form`]s. Integers that follow from the thread's id stay symbolic (see
//! [`affine`]), so a check costs one scalar comparison for the warp, and an access is a plain vector
//! load or store. A loop in which each lane walks its own row goes through a [`transposed`] tile.
//! Anything else is scalarised, as a loop over the lanes (see [`lanes`]). Divergent branches become
//! masks (see [`control`]), and barriers cut a block into loops over its warps (see [`phases`]). No
//! code runs under an empty mask, and a failed check returns at once.

mod affine;
mod atomics;
mod checks;
mod control;
mod interchange;
mod lanes;
mod loads;
mod memory;
mod ownership;
mod permuted;
mod phases;
mod predicates;
mod prefetch;
mod privatized;
mod report;
mod row_accesses;
mod serial;
mod stop;
mod stores;
mod streaming;
mod tile;
mod transposed;
mod values;
mod vector;
mod warp;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use millstream_ir::{
    Axis, Binary, Builder, CompileError, Divergence, Id, Indices, Interval, Kernel, Label,
    LaneCause, Location, Memory, Op, PerThread, Polling, Scalar, Space, TargetOptions, Unary,
    Value, Variant, abi, math, specialize,
};

use self::control::MaskedExit;
use self::interchange::GridStride;
use self::ownership::Pitch;
use self::phases::{OuterExit, Phase};
use self::privatized::PrivateTable;
use self::row_accesses::AccessKey;
use self::tile::TileStorage;
use self::transposed::TransposedTile;
use self::values::{Emitted, Form};
use crate::llvm::PassPipeline;
use crate::target::Features;
use crate::text::{Block, Function, Hint, Slot, Ty, Val, list};

pub(crate) const PIPELINE: PassPipeline =
    PassPipeline { passes: PASSES, optimizes_machine_code: true };

const PASSES: &str = "function(sroa,early-cse<memssa>,simplifycfg,\
    instcombine<no-verify-fixpoint>,jump-threading,correlated-propagation,simplifycfg,reassociate,\
    loop-mssa(loop-rotate,licm,indvars,loop-deletion),loop-unroll<O2;no-runtime;no-peeling>,gvn,\
    instcombine<no-verify-fixpoint>,loop-mssa(licm),adce,simplifycfg)";

/// Several of LLVM's passes, and its register allocator, take time that grows with the square of the
/// number of loops. Nearly every access to memory has a loop over lanes to fall back on, and this
/// many of those take about 5 s. A kernel with more gets [`LINEAR_PIPELINE`], and slower code.
const MAX_OPTIMIZED_LANE_LOOPS: u32 = 600;
const LINEAR_PIPELINE: PassPipeline = PassPipeline {
    passes: "function(sroa,early-cse,simplifycfg,adce)",
    optimizes_machine_code: false,
};

const LANES: u32 = 32;
const ALL_LANES: Val = Val::u32(u32::MAX);

/// Each statement is several instructions here, and a larger tile would not fit the registers.
const UNROLL_BUDGET: u64 = 512;

/// The stack that is left for LLVM's spills and the worker's own frames.
const STACK_RESERVE: u64 = 16 << 20;

/// A kernel as LLVM's text.
pub(crate) struct Module {
    pub(crate) text: String,
    pub(crate) pipeline: PassPipeline,
    /// The source lines whose usual path goes a lane at a time.
    pub(crate) scalarized: BTreeSet<(Location, LaneCause)>,
}

pub(crate) fn module(
    kernel: &Kernel,
    variant: &Variant,
    features: Features,
) -> Result<Module, CompileError> {
    let expand = |b: &mut Builder, op: Op| match op {
        Op::Id(Id::Local, axis) => Some(local_id(b, variant.block, axis)),
        Op::Fast(function, x) => Some(math::fast(b, function, x)),
        Op::Unary(Unary::FromF16, x) if !features.f16 => Some(math::soft_f16_to_f32(b, x)),
        Op::Unary(Unary::ToBf16, x) => Some(math::f32_to_bf16(b, x)),
        Op::Unary(Unary::ToF16, x) if !features.f16 => Some(math::soft_f32_to_f16(b, x)),
        _ => None,
    };
    let options = TargetOptions { unroll_budget: UNROLL_BUDGET, lockstep: true, expand: &expand };
    let kernel = &tile::expand_unsupported(kernel, features);
    let specialized = specialize(kernel, variant, options);
    let (owned_slices, kernel) = (ownership::of(kernel, variant), &specialized.kernel);

    let mut f = Function::new();
    let [words, blocks, fault] = [(); 3].map(|()| f.register(Ty::Pointer(0)));
    let [first, end] = [(); 2].map(|()| f.register(Scalar::U64.into()));
    let offsets = abi::offsets(&kernel.params);
    let grid_dim = read_words(&mut f, blocks, 3);
    let word_values = read_words(&mut f, words, offsets[kernel.params.len()]);
    let (divergence, indices) = (Divergence::in_lockstep(kernel), Indices::of(kernel));
    let grid_strides = interchange::loops(kernel, variant, &divergence, &indices);
    let has_phases = kernel.any(|stmt| stmt.is_barrier()) || !grid_strides.is_empty();
    let mut emitter = Emitter {
        kernel,
        variant,
        features,
        intervals: &specialized.intervals,
        divergence,
        per_thread: PerThread::new(kernel, variant),
        indices,
        used: kernel.used_values(),
        split_products: vector::split_in_halves(kernel),
        emitted: vec![None; kernel.values.len()],
        polling: Polling::new(kernel, &specialized.intervals),
        stop_word: stop::address(&mut f, &word_values),
        words: word_values,
        offsets,
        arrays: memory::arrays(&mut f, kernel, variant, has_phases),
        scopes: Box::new(f.alias_scopes(kernel)),
        scratch: [(); 4].map(|()| f.stack_array(Scalar::U64, LANES.into(), 64)),
        fault,
        failure: None,
        grid_dim,
        block_id: [Val::u64(0); 3],
        mask: ALL_LANES,
        pending_stores: None,
        unrolled_loads: 0,
        lane_loops: 0,
        scalarized: BTreeSet::new(),
        serial_statements: 0,
        grid_strides,
        stride: None,
        transposed: HashMap::new(),
        transposed_count: 0,
        tile_storage: TileStorage::new(&mut f, kernel),
        owned_slices,
        streamed: BTreeMap::new(),
        prefetched: if features.streaming { prefetch::loads(kernel) } else { HashSet::new() },
        private_tables: BTreeMap::new(),
        resume: Vec::new(),
        exits: HashMap::new(),
        outer_exits: HashMap::new(),
        masks: f.stack_array(Scalar::U32, LANES.into(), 4),
        phase: Phase::first(&mut f, has_phases),
        f,
    };
    emitter.streamed = emitter.large_outputs();
    emitter.blocks(first, end);
    emitter.leave();
    emitter.report_failures();

    let is_optimized = emitter.lane_loops <= MAX_OPTIMIZED_LANE_LOOPS;
    // Without optimisation no stack slot is reused, for a value or for a step in computing one.
    let spills = if is_optimized { 0 } else { 2 * emitter.f.value_bytes };
    let (needed, limit) =
        (emitter.f.frame_bytes + spills, abi::CPU_STACK_BYTES as u64 - STACK_RESERVE);
    if needed > limit {
        return Err(CompileError::Limit { what: "bytes of stack for a block", needed, limit });
    }
    let signature = format!(
        r#"void @{}({}) nounwind "min-legal-vector-width"="512" "prefer-vector-width"="512" "probe-stack"="inline-asm""#,
        abi::symbol(&kernel.name),
        list([words, blocks, first, end, fault]),
    );
    Ok(Module {
        text: emitter.f.finish(&signature, ""),
        pipeline: if is_optimized { PIPELINE } else { LINEAR_PIPELINE },
        scalarized: emitter.scalarized,
    })
}

fn read_words(f: &mut Function, from: Val, count: usize) -> Vec<Val> {
    let read = |n| {
        let place = f.element(from, Scalar::U64, Val::u64(n));
        f.load(Scalar::U64.into(), place)
    };
    (0..count as u64).map(read).collect()
}

/// Computes a local id from the thread's index. Where the block's shape allows, it is written in terms
/// of the warp's number, so that the divergence analysis finds it uniform or affine.
fn local_id(b: &mut Builder, block: [u32; 3], axis: Axis) -> Value {
    let (inner, size) = (block[..axis as usize].iter().product::<u32>(), block[axis as usize]);
    let outermost = block[axis as usize + 1..].iter().all(|&threads| threads == 1);
    let thread = b.op(Op::ThreadIndex, Scalar::U32);
    let by = |b: &mut Builder, op, value, number| {
        let number = b.u32(number);
        b.binary(op, value, number)
    };
    let warp = by(b, Binary::Shr, thread, 5);
    let id = if inner == 1 && !outermost && size.is_multiple_of(LANES) {
        let (in_row, lane) = (by(b, Binary::Rem, warp, size / LANES), b.lane());
        let first = by(b, Binary::Mul, in_row, LANES);
        b.add(first, lane)
    } else {
        let rows = match inner % LANES {
            0 => by(b, Binary::Div, warp, inner / LANES),
            _ => by(b, Binary::Div, thread, inner),
        };
        if outermost { rows } else { by(b, Binary::Rem, rows, size) }
    };
    b.cast(id, Scalar::U64)
}

struct Emitter<'a> {
    f: Function,
    kernel: &'a Kernel,
    variant: &'a Variant,
    features: Features,
    intervals: &'a [Interval],
    divergence: Divergence,
    per_thread: PerThread<'a>,
    indices: Indices<'a>,
    /// Whether anything reads each value.
    used: Vec<bool>,
    split_products: HashSet<Value>,
    emitted: Vec<Option<Emitted>>,
    polling: Polling<'a>,
    stop_word: Val,
    words: Vec<Val>,
    offsets: Vec<usize>,
    arrays: Vec<Val>,
    scopes: Box<dyn Fn(Memory) -> (u32, u32)>,
    /// Room for the operands and the result of a loop over lanes.
    scratch: [Val; 4],
    fault: Val,
    /// Where failed checks go, and the slot in which they leave the thread's index in its block.
    failure: Option<(Block, Slot)>,
    grid_dim: Vec<Val>,
    block_id: [Val; 3],
    /// A bit for each active lane.
    mask: Val,
    /// How many loads so far have asked to be unrolled into one scalar load for each lane.
    unrolled_loads: u32,
    /// The loops over lanes so far.
    lane_loops: u32,
    scalarized: BTreeSet<(Location, LaneCause)>,
    /// The statements that have a scalar copy so far.
    serial_statements: u32,
    grid_strides: Vec<GridStride<'a>>,
    /// In an interchanged loop, what the last iteration added to its index.
    stride: Option<Val>,
    /// The transposed tiles that loops have prepared, and no access has taken yet.
    transposed: HashMap<AccessKey, TransposedTile>,
    /// How many transposed tiles have been taken.
    transposed_count: u32,
    tile_storage: TileStorage<'a>,
    owned_slices: HashMap<Memory, Pitch>,
    streamed: BTreeMap<Memory, Val>,
    prefetched: HashSet<Value>,
    private_tables: BTreeMap<Memory, PrivateTable>,
    pending_stores: Option<stores::PendingStores>,
    /// Where to go when the mask empties: the innermost point at which other lanes wait.
    resume: Vec<Block>,
    exits: HashMap<Label, MaskedExit>,
    outer_exits: HashMap<Label, OuterExit>,
    /// Each warp's mask between phases, while some threads may have left early.
    masks: Val,
    phase: Phase,
}

impl Emitter<'_> {
    /// Runs the blocks from `first` up to `end`.
    fn blocks(&mut self, first: Val, end: Val) {
        let (done, idle) = (self.f.block(), self.f.block());
        let (any, count) = (self.f.lt(first, end), self.f.sub(end, first));
        self.f.require(any, idle, Hint::None);
        self.clear_private_tables(count);
        let f = &mut self.f;
        let axes = (0..3).rfind(|&axis| self.variant.most_blocks(axis) > 1).map_or(1, |n| n + 1);
        let mut rest = first;
        let mut ids: Vec<Slot> = Vec::new();
        for &blocks in &self.grid_dim[..axes - 1] {
            let id = f.rem(rest, blocks);
            rest = f.div(rest, blocks);
            ids.push(f.slot_with(id));
        }
        ids.push(f.slot_with(rest));
        let number = f.slot_with(first);

        let head = f.loop_head();
        self.poll();
        for (axis, &slot) in ids.iter().enumerate() {
            let id = self.f.get(slot);
            let most = self.variant.most_blocks(axis).next_power_of_two();
            self.block_id[axis] = self.f.and(id, Val::u64(most - 1));
        }
        for array in self.per_thread.shared_to_clear() {
            let (base, array) = (self.arrays[array], &self.kernel.arrays[array]);
            debug_assert_eq!(array.space, Space::Shared);
            let bytes = Val::u64((array.len * array.ty.bytes()).into());
            let args = [base, Val::bits(Scalar::U8, 0), bytes, Val::FALSE];
            self.f.call_void("llvm.memset.p0.i64", &args);
        }
        self.begin_between_phases();
        self.outer_region(&self.kernel.body);
        self.end_phase();

        let (f, mut carry) = (&mut self.f, Val::u64(1));
        for (&slot, &blocks) in ids.iter().zip(&self.grid_dim) {
            let id = f.get(slot);
            let id = f.add(id, carry);
            let wraps = if axes > 1 { f.eq(id, blocks) } else { Val::FALSE };
            let id = f.select(wraps, Val::u64(0), id);
            f.set(slot, id);
            carry = f.cast(wraps, Scalar::U64);
        }
        f.update(number, Binary::Add, Val::u64(1));
        let next = f.get(number);
        let more = f.lt(next, end);
        f.branch(more, head, done, Hint::Rolled);
        f.enter(done);
        self.merge_private_tables();
        self.f.enter(idle);
    }

    /// The result of an operation that only reads an argument, or the block's place in the launch.
    fn launch_value(&mut self, op: Op, ty: Scalar) -> Option<Val> {
        Some(match op {
            Op::Param(n) => self.f.word_as(self.words[self.offsets[n as usize]], ty),
            Op::Len(n) => self.words[self.offsets[n as usize] + 1],
            Op::Id(Id::Block, axis) => self.block_id[axis as usize],
            Op::Id(Id::GridDim, axis) => self.grid_dim[axis as usize],
            Op::Id(_, axis) => self.words[abi::SIZE + axis as usize],
            _ => return None,
        })
    }

    /// Computes an operation in the form that suits it.
    fn op(&mut self, value: Value, op: Op) -> Form {
        let ty = self.kernel.ty(value);
        Form::Materialized(match op {
            _ if let Some(given) = self.launch_value(op, ty) => given,
            Op::ThreadIndex => return Form::Affine(self.thread_index()),
            Op::Load(at) => self.load(value, at),
            Op::Element(tile, row, column) => self.tile_element(value, tile, [row, column]),
            Op::Atomic(..) | Op::CompareExchange(..) => self.atomic(value, op),
            _ if op.is_warp() => self.warp_op(op),
            _ => return self.pure(value, op),
        })
    }
}
