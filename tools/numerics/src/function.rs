//! Each function's promised error and its true values.

use crate::Real;

/// A maths function that kernels can call. One of a single argument ignores its second.
#[derive(Debug)]
pub struct Function {
    /// The method's name.
    pub name: &'static str,
    /// The greatest error allowed, in units of the last place.
    pub bound: f64,
    /// Whether it takes two arguments.
    pub is_binary: bool,
    /// `f(-x) / f(x)`, if the function is odd or even.
    pub parity: Option<f64>,
    /// The host's `f64` function.
    pub host: fn(f64, f64) -> f64,
    /// The value up to its sign, where the arguments and the host's result are finite and not zero.
    /// `None` if the host's result is exact.
    pub(crate) real: Option<fn(Real, Real) -> Real>,
}

type Host = fn(f64, f64) -> f64;

const ODD: Option<f64> = Some(-1.0);
const EVEN: Option<f64> = Some(1.0);

const fn unary(
    name: &'static str,
    bound: f64,
    parity: Option<f64>,
    host: Host,
    real: fn(Real, Real) -> Real,
) -> Function {
    Function { name, bound, is_binary: false, parity, host, real: Some(real) }
}

const fn binary(
    name: &'static str,
    bound: f64,
    host: Host,
    real: fn(Real, Real) -> Real,
) -> Function {
    Function { is_binary: true, ..unary(name, bound, None, host, real) }
}

/// Every function whose error is measured.
pub const FUNCTIONS: &[Function] = &[
    unary("exp", 2.0, None, |x, _| x.exp(), |x, _| x.exp()),
    unary("exp2", 2.0, None, |x, _| x.exp2(), |x, _| (x * ln(2.0)).exp()),
    unary("exp_m1", 2.0, None, |x, _| x.exp_m1(), |x, _| exp_m1(x)),
    unary("ln", 2.0, None, |x, _| x.ln(), |x, _| x.ln()),
    unary("log2", 2.0, None, |x, _| x.log2(), |x, _| x.ln() / ln(2.0)),
    unary("log10", 2.0, None, |x, _| x.log10(), |x, _| x.ln() / ln(10.0)),
    unary("ln_1p", 2.0, None, |x, _| x.ln_1p(), |x, _| ln_1p(x)),
    unary("cbrt", 1.0, ODD, |x, _| x.cbrt(), |x, _| (x.abs().ln() / 3.0).exp()),
    unary("sin", 2.0, ODD, |x, _| x.sin(), |x, _| x.sin()),
    unary("cos", 2.0, EVEN, |x, _| x.cos(), |x, _| x.cos()),
    unary("tan", 4.0, ODD, |x, _| x.tan(), |x, _| x.sin() / x.cos()),
    unary("asin", 3.0, ODD, |x, _| x.asin(), |x, _| x.asin()),
    unary("acos", 3.0, None, |x, _| x.acos(), |x, _| x.acos()),
    unary("atan", 2.0, ODD, |x, _| x.atan(), |x, _| x.atan()),
    unary("sinh", 2.0, ODD, |x, _| x.sinh(), |x, _| x.sinh()),
    unary("cosh", 2.0, EVEN, |x, _| x.cosh(), |x, _| x.cosh()),
    unary("tanh", 2.0, ODD, |x, _| x.tanh(), |x, _| saturated(x).tanh()),
    unary("erf", 2.0, ODD, |x, _| libm::erf(x), |x, _| x.erf()),
    binary("powf", 4.0, f64::powf, |x, y| (x.abs().ln() * y).exp()),
    binary("hypot", 2.0, f64::hypot, |x, y| (&x * &x + &y * &y).sqrt()),
    binary("atan2", 2.0, f64::atan2, atan2),
    Function { real: None, ..unary("round", 0.0, ODD, |x, _| x.round(), |x, _| x) },
    Function { real: None, ..binary("rem", 0.0, |x, y| x % y, |x, _| x) },
];

fn ln(x: f64) -> Real {
    Real::from(x).ln()
}

/// `x`, kept to where its exponential can't overflow. The callers are flat beyond that.
fn saturated(x: Real) -> Real {
    x.to_f64().clamp(-1000.0, 1000.0).into()
}

fn exp_m1(x: Real) -> Real {
    let half = saturated(x) / 2.0;
    half.sinh() * half.exp() * 2.0
}

fn ln_1p(x: Real) -> Real {
    if x.to_f64().abs() < 1e-30 { &x - &x * &x / 2.0 } else { (x + 1.0).ln() }
}

fn atan2(y: Real, x: Real) -> Real {
    let acute = (y / &x).abs().atan();
    if x.to_f64() < 0.0 { Real::pi() - acute } else { acute }
}
