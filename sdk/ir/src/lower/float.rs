//! The methods of floats. Those of halves are worked out in `F32`.

use super::tree::Tree;
use super::{Flow, Lowering};
use crate::syntax::Number;
use crate::{Builder, Scalar, Unary, Value, math};

/// The function of one float with this name.
fn function(name: &str) -> Option<fn(&mut Builder, Value) -> Value> {
    Some(match name {
        "sqrt" => |b, x| b.unary(Unary::Sqrt, x),
        "floor" => |b, x| b.unary(Unary::Floor, x),
        "ceil" => |b, x| b.unary(Unary::Ceil, x),
        "trunc" => |b, x| b.unary(Unary::Trunc, x),
        "round_ties_even" => |b, x| b.unary(Unary::RoundEven, x),
        "round" => math::round,
        "exp" => math::exp,
        "exp2" => math::exp2,
        "ln" => math::ln,
        "log2" => math::log2,
        "sin" => math::sin,
        "cos" => math::cos,
        "tanh" => math::tanh,
        "exp_m1" => math::exp_m1,
        "log10" => math::log10,
        "ln_1p" => math::ln_1p,
        "cbrt" => math::cbrt,
        "tan" => math::tan,
        "asin" => math::asin,
        "acos" => math::acos,
        "atan" => math::atan,
        "sinh" => math::sinh,
        "cosh" => math::cosh,
        "erf" => math::erf,
        "recip" => |b, x| {
            let one = b.float(b.ty(x), 1.0);
            b.div(one, x)
        },
        "fract" => |b, x| {
            let whole = b.unary(Unary::Trunc, x);
            b.sub(x, whole)
        },
        "to_degrees" => |b, x| scale(b, x, 1f32.to_degrees(), 1f64.to_degrees()),
        "to_radians" => |b, x| scale(b, x, 1f32.to_radians(), 1f64.to_radians()),
        _ => return None,
    })
}

fn scale(b: &mut Builder, x: Value, single: f32, double: f64) -> Value {
    let ty = b.ty(x);
    let factor = b.float(ty, if ty == Scalar::F32 { single.into() } else { double });
    b.mul(x, factor)
}

impl Lowering {
    pub(super) fn float_method(&mut self, name: &str, number: Number, args: &[Value]) -> Flow {
        let ty = number.computed();
        let (zero, one) = (self.b.float(ty, 0.0), self.b.float(ty, 1.0));
        let result = match (name, args) {
            (_, &[x]) if let Some(function) = function(name) => function(&mut self.b, x),
            (_, &[x]) if let Some(answer) = self.classify(name, number, x) => {
                return Ok(Tree::bool(answer));
            }
            ("sin_cos", &[x]) => {
                let both = [math::sin(&mut self.b, x), math::cos(&mut self.b, x)];
                return Ok(Tree::tuple(both.map(|value| self.result(number, value))));
            }
            ("mul_add", &[x, y, z]) => self.b.mul_add(x, y, z),
            ("powf", &[x, y]) => math::powf(&mut self.b, x, y),
            ("hypot", &[x, y]) => math::hypot(&mut self.b, x, y),
            ("atan2", &[y, x]) => math::atan2(&mut self.b, y, x),
            ("copysign", &[x, sign]) => self.copy_sign(x, sign),
            ("signum", &[x]) => {
                let (is_nan, sign) = (self.b.ne(x, x), self.copy_sign(one, x));
                self.b.select(is_nan, x, sign)
            }
            ("midpoint", &[x, y]) => self.float_midpoint(x, y),
            ("log", &[x, base]) => {
                let (x, base) = (math::ln(&mut self.b, x), math::ln(&mut self.b, base));
                self.b.div(x, base)
            }
            ("powi", &[x, exponent]) => {
                let magnitude = self.b.unary(Unary::Abs, exponent);
                let (magnitude, none) = (self.unsigned(magnitude), self.b.int(Scalar::I32, 0));
                let (power, negative) = (self.power(x, magnitude), self.b.lt(exponent, none));
                let inverse = self.b.div(one, power);
                self.b.select(negative, inverse, power)
            }
            ("rem_euclid", &[x, y]) => {
                let (rest, size) = (math::rem(&mut self.b, x, y), self.b.unary(Unary::Abs, y));
                let (negative, raised) = (self.b.lt(rest, zero), self.b.add(rest, size));
                self.b.select(negative, raised, rest)
            }
            ("div_euclid", &[x, y]) => {
                let (ratio, rest) = (self.b.div(x, y), math::rem(&mut self.b, x, y));
                let whole = self.b.unary(Unary::Trunc, ratio);
                let (down, up) = (self.b.sub(whole, one), self.b.add(whole, one));
                let (negative, positive) = (self.b.lt(rest, zero), self.b.gt(y, zero));
                let moved = self.b.select(positive, down, up);
                self.b.select(negative, moved, whole)
            }
            _ => return self.unknown(name),
        };
        Ok(self.result(number, result))
    }

    /// The answer to the question about a float that has this name.
    fn classify(&mut self, name: &str, number: Number, x: Value) -> Option<Value> {
        let ty = number.computed();
        let least_normal = match number {
            Number::F16 => half::f16::MIN_POSITIVE.into(),
            Number::Plain(Scalar::F64) => f64::MIN_POSITIVE,
            _ => f32::MIN_POSITIVE.into(),
        };
        let [zero, normal, infinity] =
            [0.0, least_normal, f64::INFINITY].map(|c| self.b.float(ty, c));
        let size = self.b.unary(Unary::Abs, x);
        Some(match name {
            "is_nan" => self.b.ne(x, x),
            "is_infinite" => self.b.eq(size, infinity),
            "is_finite" => self.b.lt(size, infinity),
            "is_normal" => {
                let (large, finite) = (self.b.ge(size, normal), self.b.lt(size, infinity));
                self.b.and(large, finite)
            }
            "is_subnormal" => {
                let (positive, small) = (self.b.gt(size, zero), self.b.lt(size, normal));
                self.b.and(positive, small)
            }
            "is_sign_negative" | "is_sign_positive" => {
                let (sign, clear) = (self.sign_bit(x), self.b.int(ty.unsigned(), 0));
                if name == "is_sign_negative" {
                    self.b.ne(sign, clear)
                } else {
                    self.b.eq(sign, clear)
                }
            }
            _ => return None,
        })
    }

    /// Halves the sum where that can't overflow, and otherwise sums the halves.
    fn float_midpoint(&mut self, x: Value, y: Value) -> Value {
        let ty = self.b.ty(x);
        let (half, infinity) = (self.b.float(ty, 0.5), self.b.float(ty, f64::INFINITY));
        let (sum, halves) = (self.b.add(x, y), [x, y].map(|value| self.b.mul(value, half)));
        let size = self.b.unary(Unary::Abs, sum);
        let (small, large) = (self.b.mul(sum, half), self.b.add(halves[0], halves[1]));
        let finite = self.b.lt(size, infinity);
        self.b.select(finite, small, large)
    }

    fn sign_bit(&mut self, x: Value) -> Value {
        let ty = self.b.ty(x).unsigned();
        let (bits, mask) = (self.unsigned(x), self.b.constant(ty, 1 << (ty.bits() - 1)));
        self.b.and(bits, mask)
    }

    fn copy_sign(&mut self, x: Value, sign: Value) -> Value {
        let size = self.b.unary(Unary::Abs, x);
        let (size, sign) = (self.unsigned(size), self.sign_bit(sign));
        let bits = self.b.or(size, sign);
        self.b.bitcast(bits, self.b.ty(x))
    }
}
