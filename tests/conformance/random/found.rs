//! The smallest forms of kernels on which a device once differed from the interpreter.

use std::sync::Arc;

use futures::executor::block_on;
use millstream_codegen::{Target, compile};
use millstream_ir::{Axis, Builder, Geometry, Id, Op, Scalar, Unary, Value, Variant};
use millstream_tests::device;

use super::case::{Argument, Case, Shape};
use super::judge::Judge;

const THREADS: u32 = 48;

/// Each thread stores the `U64` that `compute` makes of its id. The kernel must also compile to PTX,
/// so that a machine with no GPU keeps that much of it working.
fn agrees(compute: impl FnOnce(&mut Builder, Value) -> Value) {
    let mut b = Builder::new("found");
    let (out, site) = (b.slice_param(Scalar::U64, 1, true), b.site(Default::default()));
    let id = b.id(Id::Global, Axis::X);
    let result = compute(&mut b, id);
    b.store(out, id, result, site);
    judge(b);
}

/// Each thread stores the low byte of a half: the integer that `compute` makes of its id, and perhaps of
/// a zero that it loads.
fn low_byte_of_half_agrees(
    compute: impl FnOnce(&mut Builder, Value, &dyn Fn(&mut Builder) -> Value) -> Value,
) {
    let mut b = Builder::new("found");
    let (out, site) = (b.slice_param(Scalar::U8, 1, true), b.site(Default::default()));
    let id = b.id(Id::Global, Axis::X);
    let integer = compute(&mut b, id, &|b| b.load(out, id, site));
    let float = b.cast(integer, Scalar::F32);
    let half = b.unary(Unary::ToF16, float);
    let byte = b.cast(half, Scalar::U8);
    b.store(out, id, byte, site);
    judge(b);
}

/// Runs a kernel whose one parameter has a scalar for each thread.
fn judge(b: Builder) {
    let variant = Variant { block: [THREADS, 1, 1], geometry: Geometry::Grid, checked: true };
    let case = Case {
        kernel: Arc::new(b.finish()),
        shape: Shape { variant, size: [1; 3] },
        arguments: vec![Argument::Slice { scalars: vec![0; THREADS as usize], offset: 0 }],
        has_one_fault: true,
    };
    compile(&case.kernel, &variant, &Target::ptx(90, 13_000).unwrap()).unwrap();
    Judge::new(block_on(device()).driver().clone()).compare(&case).unwrap();
}

#[test]
fn a_loops_result_reaches_a_warp_operation_that_other_lanes_jump_past() {
    agrees(|b, id| {
        let [zero, one, limit] = [0, 1, 100].map(|number| b.u64(number));
        let (total, end) = (b.var(zero), b.begin_block());
        let count = b.begin_for(zero, id, one);
        let before = b.get(total);
        let after = b.add(before, count);
        b.set(total, after);
        let is_over = b.gt(after, limit);
        b.begin_if(is_over);
        b.jump(end);
        b.end_if();
        b.end_loop();
        let own = b.get(total);
        let prefix = b.op(Op::ScanSum(own), Scalar::U64);
        b.set(total, prefix);
        b.end_block();
        b.get(total)
    });
}

#[test]
fn the_low_byte_of_a_half_is_its_bits_and_not_its_value() {
    low_byte_of_half_agrees(|_, id, _| id);
}

#[test]
fn a_step_of_a_third_of_its_type_makes_three_rounds() {
    agrees(|b, id| {
        let (one, factor) = (b.u64(1), b.u64(33));
        let (total, start) = (b.var(one), b.cast(id, Scalar::U32));
        let (end, step) = (b.u32(u32::MAX - 4), b.u32(1_513_508_791));
        b.begin_for(start, end, step);
        let before = b.get(total);
        let scaled = b.mul(before, factor);
        let after = b.add(scaled, one);
        b.set(total, after);
        b.end_loop();
        b.get(total)
    });
}

#[test]
fn the_low_byte_of_a_half_that_was_an_integer_is_its_bits() {
    low_byte_of_half_agrees(|b, id, load| {
        let (zero, own) = (load(b), b.cast(id, Scalar::U8));
        let byte = b.add(zero, own);
        b.cast(byte, Scalar::I8)
    });
}

#[test]
fn multiples_whose_factors_agree_in_32_bits_still_differ() {
    for (factors, shifts) in
        [([65_536, 65_536, 6], false), ([196_608, 196_608, 7], false), ([16, 16, 2], true)]
    {
        agrees(|b, id| {
            let scrambler = b.u64(0x9e37_79b9_7f4a_7c15);
            let product = b.mul(id, scrambler);
            let mut value = b.unary(Unary::ReverseBits, product);
            let mut mixed = value;
            for (factor, addend) in factors.into_iter().zip([1, 2, 3]) {
                let factor = b.u64(if shifts { 1 << factor } else { factor });
                let (scaled, addend) = (b.mul(value, factor), b.u64(addend << 20 | 1));
                value = b.add(scaled, addend);
                mixed = b.xor(mixed, value);
            }
            mixed
        });
    }
}

#[test]
fn a_zero_that_a_condition_chooses_keeps_its_sign() {
    for (ty, other) in [(Scalar::F32, 1.0), (Scalar::F32, -1.0), (Scalar::F64, -1.0)] {
        agrees(|b, id| {
            let three = b.u64(3);
            let (is_third, [other, zero]) =
                (b.eq(id, three), [other, -0.0].map(|x| b.float(ty, x)));
            let chosen = b.select(is_third, other, zero);
            let bits = b.bitcast(chosen, if ty == Scalar::F32 { Scalar::U32 } else { Scalar::U64 });
            b.cast(bits, Scalar::U64)
        });
    }
}
