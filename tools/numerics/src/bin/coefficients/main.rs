//! Derives every constant of `millstream_ir::math`, and prints them as Rust:
//!
//! ```text
//! cargo run -p millstream-numerics --bin coefficients > coefficients.rs
//! mv coefficients.rs sdk/ir/src/math/
//! ```

mod fits;
mod remez;

use millstream_numerics::Real;

/// Rounds to `f32`, and to `f64`.
const ROUNDINGS: [fn(&Real) -> f64; 2] = [|x| (x.to_f64() as f32).into(), Real::to_f64];

fn main() {
    println!("//! Made by `cargo run -p millstream-numerics --bin coefficients`. Do not edit.");
    println!("//!\n//! Polynomials start with their lowest coefficient.\n");
    println!("#![allow(clippy::approx_constant, reason = \"these are derived, not typed in\")]\n");
    println!("use super::number::Table;");
    for fit in fits::FITS {
        let [single, double] = [0, 1].map(|i| match fit.shapes[i] {
            (0, _) => (Vec::new(), String::new()),
            (count, domain) => {
                let (found, error) = remez::fit(domain, count, fit.target, ROUNDINGS[i]);
                (found, format!("\n/// - `f{}`: within {error:.1e} for {domain:?}", 32 << i))
            }
        });
        let doc = format!("`{}`{}{}", fit.formula, single.1, double.1);
        print_table(fit.name, &doc, [single.0, double.0]);
    }
    let ln = |x: f64| Real::from(x).ln();
    for (name, formula, value, count) in [
        ("LN_2", "ln(2)", ln(2.0), 2),
        ("LOG2_E", "log2(e)", Real::from(1.0) / ln(2.0), 2),
        ("LOG10_E", "log10(e)", Real::from(1.0) / ln(10.0), 2),
        ("LOG10_2", "log10(2)", ln(2.0) / ln(10.0), 2),
        ("THIRD", "1/3", Real::from(1.0) / 3.0, 2),
        ("HALF_PI", "π/2", Real::pi() / 2.0, 3),
    ] {
        let terms = ROUNDINGS.map(|round| split(value.clone(), count, round));
        print_table(name, &format!("Terms whose sum is `{formula}`."), terms);
    }
    println!("\n/// The binary fraction `2/π`, most significant word first.");
    println!("#[rustfmt::skip]\npub(super) const TWO_OVER_PI: [u64; 19] = [");
    print_rows(Real::two_over_pi(19).iter().map(|word| format!("{word:#018x},")).collect(), 4);
    println!("];");
}

fn split(mut rest: Real, count: usize, round: fn(&Real) -> f64) -> Vec<f64> {
    let term = |_| {
        let term = round(&rest);
        rest = &rest - term;
        term
    };
    (0..count).map(term).collect()
}

fn print_table(name: &str, doc: &str, [single, double]: [Vec<f64>; 2]) {
    println!("\n/// {doc}\n#[rustfmt::skip]\npub(super) const {name}: Table = Table {{");
    println!("    single: &[");
    print_rows(single.iter().map(|&c| format!("{:e},", c as f32)).collect(), 8);
    println!("    ],\n    double: &[");
    print_rows(double.iter().map(|c| format!("{c:e},")).collect(), 8);
    println!("    ],\n}};");
}

fn print_rows(items: Vec<String>, indent: usize) {
    let widest = items.iter().map(String::len).max().unwrap_or(0);
    for row in items.chunks((100 - indent) / (widest + 1)) {
        println!("{:indent$}{}", "", row.join(" "));
    }
}
