//! What each polynomial approximates.

use millstream_numerics::Real;

/// A polynomial `P` to derive.
pub(crate) struct Fit {
    pub(crate) name: &'static str,
    pub(crate) formula: &'static str,
    /// For `f32` and `f64`: how many coefficients `P` has (0 if it is not needed), and its domain.
    pub(crate) shapes: [(usize, [f64; 2]); 2],
    /// What `P` should be, and the factor that turns its error into the one to minimise, which
    /// is the formula's relative error unless the target says otherwise.
    pub(crate) target: fn(&Real) -> (Real, Real),
}

const fn both(counts: [usize; 2], domain: [f64; 2]) -> [(usize, [f64; 2]); 2] {
    [(counts[0], domain), (counts[1], domain)]
}

/// The target for `exact = leading + factor * P`.
fn tail(exact: Real, leading: impl Into<Real>, factor: Real) -> (Real, Real) {
    ((&exact - leading) / &factor, factor / exact)
}

/// The target for `exact = 1 + r P`, with the error counted in last places, which halve below 1.
fn around_one(exact: Real, r: &Real) -> (Real, Real) {
    ((exact - 1.0) / r, r * if r.to_f64() < 0.0 { 2.0 } else { 1.0 })
}

/// The target for `f(x) = x + x³ P(z)`, where `z = x²`.
fn odd(z: &Real, f: fn(&Real) -> Real) -> (Real, Real) {
    let x = z.sqrt();
    tail(f(&x), &x, &x * z)
}

pub(crate) const FITS: &[Fit] = &[
    Fit {
        name: "EXP",
        formula: "exp(r) = 1 + r P(r)",
        shapes: both([5, 11], [-0.3467, 0.3467]),
        target: |r| around_one(r.exp(), r),
    },
    Fit {
        name: "EXP2",
        formula: "2^r = 1 + r P(r)",
        shapes: both([5, 11], [-0.5001, 0.5001]),
        target: |r| around_one((Real::from(2.0).ln() * r).exp(), r),
    },
    Fit {
        name: "EXP_M1",
        formula: "exp(r) - 1 = r + r² P(r)",
        shapes: both([5, 11], [-0.3467, 0.3467]),
        target: |r| tail(r.exp() - 1.0, r, r * r),
    },
    Fit {
        name: "EXP2_LONG",
        formula: "2^r = 1 + r P(r)",
        shapes: both([6, 11], [-0.5001, 0.5001]),
        target: |r| tail((Real::from(2.0).ln() * r).exp(), 1.0, r.clone()),
    },
    Fit {
        name: "LN",
        formula: "ln(1 + f) = f + f² P(f)",
        shapes: both([8, 21], [-0.2929, 0.4143]),
        target: |f| tail((f + 1.0).ln(), f, f * f),
    },
    Fit {
        name: "ATANH",
        formula: "atanh(s) = s + s³/3 + s⁵ P(s²)",
        shapes: both([3, 7], [0.0, 0.02944]),
        target: |z| {
            let s = z.sqrt();
            let exact = ((&s + 1.0) / (-s.clone() + 1.0)).ln() / 2.0;
            tail(exact, &s + &s * z / 3.0, &s * z * z)
        },
    },
    Fit {
        name: "SIN",
        formula: "sin(r) = r + r³ P(r²)",
        shapes: both([3, 6], [0.0, 0.626]),
        target: |z| odd(z, Real::sin),
    },
    Fit {
        name: "COS",
        formula: "cos(r) = 1 + r² P(r²)",
        shapes: both([4, 7], [0.0, 0.626]),
        target: |z| tail(z.sqrt().cos(), 1.0, z.clone()),
    },
    Fit {
        name: "SIN_PI",
        formula: "sin(πr) = r P(r²)",
        shapes: both([5, 0], [0.0, 0.25]),
        target: |z| tail((Real::pi() * z.sqrt()).sin(), 0.0, z.sqrt()),
    },
    Fit {
        name: "ATAN",
        formula: "atan(t) = t + t³ P(t²)",
        shapes: both([9, 21], [0.0, 1.0]),
        target: |z| odd(z, Real::atan),
    },
    Fit {
        name: "SINH",
        formula: "sinh(x) = x + x³ P(x²)",
        shapes: both([4, 7], [0.0, 1.0]),
        target: |z| odd(z, Real::sinh),
    },
    Fit {
        name: "TANH",
        formula: "tanh(r) = r + r³ P(r²)",
        shapes: [(3, [0.0, 0.0676]), (13, [0.0, 0.49])],
        target: |z| odd(z, Real::tanh),
    },
    Fit {
        name: "ERF",
        formula: "erf(x) = x + x P(x²)",
        shapes: both([6, 13], [0.0, 1.0]),
        target: |z| tail(z.sqrt().erf(), z.sqrt(), z.sqrt()),
    },
    Fit {
        name: "ERF_TAIL",
        formula: "erf(1 + u) = 1 - P(u)⁴",
        shapes: [(9, [0.0, 3.0]), (22, [0.0, 5.0])],
        target: |u| {
            let root = (-(u + 1.0).erf() + 1.0).sqrt().sqrt();
            // The second term holds `P` close where the first alone would let it stray.
            let weight = &root * &root * &root * 4.0 + &root * &root / 16.0;
            (root, weight)
        },
    },
];
