//! Keeps the sign of a zero that a predicate chooses.
//!
//! The assembler takes a choice between -0.0 and 1.0 or -1.0 for a flag that is converted to a float,
//! and gives 0.0. It also folds a negation into a choice between constants, and leaves a zero as it was.
//! It does neither to the same operations on bits.

use std::collections::HashSet;

use super::Instruction;

/// -0.0, 1.0 and -1.0. A choice's other operand may turn out constant too, once its loop is unrolled.
const MISTAKEN: [&str; 3] = ["0f80000000", "0f3F800000", "0fBF800000"];

/// The registers that hold a choice, or a conversion of one.
#[derive(Debug, Default)]
pub(super) struct Choices<'a>(HashSet<&'a str>);

impl<'a> Choices<'a> {
    pub(super) fn of(code: impl Iterator<Item = &'a Instruction<'a>>) -> Self {
        let mut chosen = HashSet::new();
        for Instruction { name, to, from } in code {
            let passes_on = name.starts_with("cvt.") && from.iter().any(|it| chosen.contains(it));
            if name.starts_with("selp.") || passes_on {
                chosen.insert(*to);
            }
        }
        Self(chosen)
    }

    /// The same as an operation on bits, if it could lose a zero's sign.
    pub(super) fn corrected(&self, instruction: &Instruction<'_>) -> Option<String> {
        let Instruction { name, to, from } = instruction;
        match (*name, &from[..]) {
            ("selp.f32", _) if from.iter().any(|it| MISTAKEN.contains(it)) => {
                Some(format!("selp.b32 {to}, {};", from.join(", ").replace("0f", "0x")))
            }
            ("neg.f32", [x]) if self.0.contains(x) => Some(format!("xor.b32 {to}, {x}, 1 << 31;")),
            ("neg.f64", [x]) if self.0.contains(x) => Some(format!("xor.b64 {to}, {x}, 1 << 63;")),
            _ => None,
        }
    }
}
