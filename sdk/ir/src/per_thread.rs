//! Values that depend on nothing but a thread's place in its block, worked out for every thread.

use crate::{Id, Kernel, Memory, Op, Region, Space, Stmt, Value, Variant, eval};

/// How far back a value is followed.
const DEPTH: u32 = 10;

/// Evaluates values of a specialized kernel at compile time.
#[derive(Debug)]
pub struct PerThread<'a> {
    kernel: &'a Kernel,
    variant: &'a Variant,
    defs: Vec<Option<Op>>,
}

impl<'a> PerThread<'a> {
    /// Gets ready to answer for `kernel`.
    pub fn new(kernel: &'a Kernel, variant: &'a Variant) -> Self {
        Self { kernel, variant, defs: kernel.definitions() }
    }

    /// The value in each thread of a block, if it is the same in every block of every launch.
    pub fn values(&self, value: Value) -> Option<Vec<u64>> {
        self.evaluate(value, DEPTH)
    }

    fn evaluate(&self, value: Value, depth: u32) -> Option<Vec<u64>> {
        let threads = 0..self.variant.threads() as usize;
        if let Some(bits) = self.kernel.constant(value) {
            return Some(vec![bits; threads.len()]);
        }
        let op = self.defs[value.index()].filter(|op| depth > 0 && op.is_pure())?;
        let args = op.operands().map(|operand| self.evaluate(operand, depth - 1));
        let args: Vec<Vec<u64>> = args.collect::<Option<_>>()?;
        let (ty, block) = (|value| self.kernel.ty(value), self.variant.block.map(u64::from));
        let in_thread = |t: usize| {
            Some(match op {
                Op::ThreadIndex => t as u64,
                Op::Id(Id::Local, axis) => {
                    let inner: u64 = block[..axis as usize].iter().product();
                    t as u64 / inner % block[axis as usize]
                }
                Op::Binary(op, a, _) => eval::binary(op, ty(a), args[0][t], args[1][t]),
                Op::Compare(op, a, _) => eval::compare(op, ty(a), args[0][t], args[1][t]).into(),
                Op::Select(..) => args[2 - args[0][t] as usize][t],
                Op::Cast(a) => eval::cast(ty(a), ty(value), args[0][t]),
                _ => return None,
            })
        };
        threads.map(in_thread).collect()
    }

    /// The shared arrays that must be zeroed: those not sure to be written whole before any read.
    pub fn shared_to_clear(&self) -> Vec<usize> {
        let arrays = self.kernel.arrays.iter().enumerate();
        let shared = arrays.filter(|(_, array)| array.space == Space::Shared);
        let seen = shared.filter(|(n, array)| {
            !self.is_filled(&self.kernel.body, Memory::Array(*n as u32), array.len)
        });
        seen.map(|(n, _)| n).collect()
    }

    /// Whether the first uses of `memory` in `region`, which has all of them, are stores that cover
    /// it and then a barrier. That barrier shows that every thread made those stores.
    fn is_filled(&self, region: &Region, memory: Memory, len: u32) -> bool {
        let touches = |stmt: &Stmt| stmt.access().is_some_and(|at| at.memory == memory);
        let uses = |region: &&Region| region.iter().any(|stmt| stmt.any(&touches));
        let mut inner = region.iter().flat_map(Stmt::regions).filter(uses);
        if let (Some(only), None, false) = (inner.next(), inner.next(), region.iter().any(touches))
        {
            return self.is_filled(only, memory, len);
        }
        let mut written = vec![false; len as usize];
        for stmt in region {
            match stmt {
                Stmt::Barrier(_) if written.iter().all(|&written| written) => return true,
                Stmt::Store(at, _) if at.memory == memory => {
                    for index in self.values(at.index).unwrap_or_default() {
                        if let Some(written) = written.get_mut(index as usize) {
                            *written = true;
                        }
                    }
                }
                _ if stmt.any(&touches) => return false,
                _ => {}
            }
        }
        false
    }
}
