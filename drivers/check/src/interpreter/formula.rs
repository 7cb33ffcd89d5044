//! [`Op::Fast`] in other operations, as the CPU computes it.

use millstream_ir::{Builder, Fast, Op, Scalar, Site, Stmt, Value, ValueInfo, math};

/// Pure operations that take `input` to `output`.
#[derive(Debug)]
pub(super) struct Formula {
    pub(super) input: Value,
    pub(super) lets: Vec<(Value, Op)>,
    pub(super) output: Value,
}

impl Formula {
    /// Appends the formula's own values to `values`.
    pub(super) fn new(op: Fast, values: &mut Vec<ValueInfo>) -> Self {
        let mut b = Builder::new("");
        let (x, out) = (b.scalar_param(Scalar::F32), b.slice_param(Scalar::F32, 1, true));
        let (y, zero, site) = (math::fast(&mut b, op, x), b.u64(0), b.site(Site::default()));
        b.store(out, zero, y, site);
        let kernel = b.finish();

        let first = values.len() as u32;
        let moved = |value: Value| Value(first + value.0);
        values.extend(&kernel.values);
        let mut formula = Self { input: Value(first), lets: Vec::new(), output: Value(first) };
        for stmt in &kernel.body {
            match *stmt {
                Stmt::Let(value, Op::Param(_)) => formula.input = moved(value),
                Stmt::Let(value, op) if op.is_pure() => {
                    formula.lets.push((moved(value), op.map(moved)));
                }
                Stmt::Store(_, value) => formula.output = moved(value),
                _ => unreachable!("the fast functions neither branch nor read memory"),
            }
        }
        formula
    }
}
