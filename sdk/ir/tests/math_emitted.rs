//! What the maths functions emit, and the values of those that no kernel can call by name.
//!
//! The builder folds constants, so a function of a constant is evaluated as it is emitted. The
//! accuracy of the others is measured on devices, by the conformance tests.

use half::{bf16, f16};
use millstream_ir::{Builder, Fast, Kernel, Op, Scalar, Stmt, Value, math, verify};

type Emit = fn(&mut Builder, Value) -> Value;

fn evaluate(emit: impl Fn(&mut Builder, Value) -> Value, ty: Scalar, bits: u64) -> u64 {
    let mut b = Builder::new("constant");
    let x = b.constant(ty, bits);
    let result = emit(&mut b, x);
    b.as_constant(result).expect("a function of a constant folds")
}

fn kernel(ty: Scalar, emit: impl Fn(&mut Builder, Value) -> Value) -> Kernel {
    let mut b = Builder::new("function");
    let x = b.scalar_param(ty);
    let result = emit(&mut b, x);
    let (out, zero) = (b.slice_param(b.ty(result), 1, true), b.u64(0));
    let site = b.site(Default::default());
    b.store(out, zero, result, site);
    let kernel = b.finish();
    verify(&kernel).unwrap();
    kernel
}

#[test]
fn the_common_path_of_an_f32_function_is_short_and_has_only_32_bit_arithmetic() {
    let budgets: [(Emit, usize); 8] = [
        (math::exp, 19),
        (math::exp2, 18),
        (math::ln, 27),
        (math::log2, 30),
        (math::sin, 23),
        (math::cos, 22),
        (math::tanh, 21),
        (math::erf, 25),
    ];
    for (emit, budget) in budgets {
        let (kernel, mut operations) = (kernel(Scalar::F32, emit), 0);
        for stmt in &kernel.body {
            let Stmt::Let(value, op) = stmt else { continue };
            let ty = kernel.ty(*value);
            let saturates = matches!(op, Op::Cast(x) if kernel.ty(*x).is_float() && ty.is_int());
            assert!(ty.bits() <= 32 && op.is_pure() && !saturates, "{op:?} in {kernel}");
            operations += usize::from(!matches!(op, Op::Param(_) | Op::Bitcast(_)));
        }
        assert!(operations <= budget, "{operations} operations in {kernel}");
    }
}

#[test]
fn every_half_widens_as_the_half_crate_widens_it() {
    for bits in 0..=u16::MAX {
        let soft = evaluate(math::soft_f16_to_f32, Scalar::U16, bits.into());
        assert_eq!(soft as u32, f16::from_bits(bits).to_f32().to_bits(), "{bits:#x}");
        let got = f32::from_bits(evaluate(math::bf16_to_f32, Scalar::U16, bits.into()) as u32);
        let want = bf16::from_bits(bits).to_f32();
        assert!(got.to_bits() == want.to_bits() || (got.is_nan() && want.is_nan()), "{bits:#x}");
    }
}

/// Fractions of `width` bits: a tie at every bit, with an even and an odd bit above it, and the
/// neighbours of each.
fn fractions_near_ties(width: u32) -> Vec<u64> {
    let ties = (0..width).flat_map(|bit| [1 << bit, 3 << bit, u64::MAX << bit]).chain([0]);
    let near = |tie: u64| [tie.wrapping_sub(1), tie, tie.wrapping_add(1)];
    ties.flat_map(near).map(|bits| bits & ((1 << width) - 1)).collect()
}

#[test]
fn an_f32_narrows_as_the_half_crate_narrows_it() {
    let fractions = fractions_near_ties(23);
    for exponent in (0..3).chain(98..146).chain(253..256).flat_map(|e| [e, e + 256]) {
        for bits in fractions.iter().map(|fraction| exponent << 23 | fraction) {
            let x = f32::from_bits(bits as u32);
            let narrow = |emit: Emit| evaluate(emit, Scalar::F32, bits) as u16;
            assert_eq!(narrow(math::soft_f32_to_f16), f16::from_f32(x).to_bits(), "{bits:#x}");
            assert_eq!(narrow(math::f32_to_bf16), bf16::from_f32(x).to_bits(), "{bits:#x}");
        }
    }
}

#[test]
fn an_f64_narrows_to_the_nearest_f16_even_just_beside_a_tie() {
    let narrow = |x: f64| evaluate(math::f64_to_f16, Scalar::F64, x.to_bits()) as u16;
    for below in (0..0x7c00).step_by(31).chain([1, 0x3ff, 0x7bff]) {
        let [low, high] = [below, below + 1].map(|bits| f16::from_bits(bits).to_f64().min(65536.0));
        let tie = low.midpoint(high);
        let got = [low, tie.next_down(), tie, tie.next_up(), -tie.next_up()].map(narrow);
        assert_eq!(got, [below, below, (below + 1) & !1, below + 1, (below + 1) | 0x8000], "{tie}");
    }
    let extremes = [1e-300, -0.0, 1e300, f64::NEG_INFINITY].map(narrow);
    assert_eq!(extremes, [0, 0x8000, 0x7c00, 0xfc00]);
    assert!(f16::from_bits(narrow(f64::NAN)).is_nan());
}

#[test]
fn an_f64_narrows_to_bf16_as_the_half_crate_narrows_it() {
    let fractions = fractions_near_ties(52);
    for exponent in (886..899).chain([0, 1, 1023, 1150, 1151, 2046, 2047, 2048 + 1023]) {
        for bits in fractions.iter().map(|fraction| exponent << 52 | fraction) {
            let got = bf16::from_bits(evaluate(math::f64_to_bf16, Scalar::F64, bits) as u16);
            let want = bf16::from_f64(f64::from_bits(bits));
            assert!(
                got.to_bits() == want.to_bits() || (got.is_nan() && want.is_nan()),
                "{bits:#x}"
            );
        }
    }
}

#[test]
fn fast_functions_are_close_and_need_no_special_hardware() {
    type Exact = fn(f64) -> f64;
    let functions: [(Fast, Exact); 8] = [
        (Fast::Exp2, f64::exp2),
        (Fast::Log2, f64::log2),
        (Fast::Sin, f64::sin),
        (Fast::Cos, f64::cos),
        (Fast::Tanh, f64::tanh),
        (Fast::Sqrt, f64::sqrt),
        (Fast::Rsqrt, |x| x.sqrt().recip()),
        (Fast::Recip, f64::recip),
    ];
    for (op, exact) in functions {
        let emit = |b: &mut Builder, x| math::fast(b, op, x);
        assert!(!kernel(Scalar::F32, emit).any(|s| matches!(s, Stmt::Let(_, Op::Fast(..)))));
        for x in (-314..=314).map(|i| i as f32 / 50.0).chain([f32::NAN, f32::INFINITY]) {
            let got = f32::from_bits(evaluate(emit, Scalar::F32, x.to_bits().into()) as u32);
            let (got, want) = (f64::from(got), exact(x.into()));
            let close = (got - want).abs() <= 6e-7 * want.abs().max(1.0);
            assert!(got == want || close || (got.is_nan() && want.is_nan()), "{op:?}({x}) = {got}");
        }
    }
}
