//! Rewrites PTX to avoid what NVIDIA's assembler gets wrong, as seen in ptxas 12.1 to 13.0.
//!
//! LLVM forms some of these instructions by itself, so they are caught in its output. Each fix costs
//! an instruction or two.
//!
//! - `neg.s16` and `abs.s16` of `i16::MIN` leave 32768 in the register, taken for sign-extended, so
//!   a later comparison or widening is wrong.
//! - Storing the low byte of an instruction's `f16` result stores the float's value, not its bits.
//! - The bits 1 or 0, chosen by a predicate and widened as an `f16`, may become 1.0 or 0.0.
//! - 64-bit multiples of one value are confused if their factors agree in 32 bits; see [`factors`].
//! - A zero that a predicate chooses may lose its sign; see [`zeros`].
//! - Versions 12.1 to 12.6 crash on a ballot of a constant in divergent code, if its result is unused.

mod factors;
mod zeros;

use std::collections::HashSet;

use self::factors::Factors;
use self::zeros::Choices;

/// A line of PTX that gives one register a value.
#[derive(Debug)]
struct Instruction<'a> {
    name: &'a str,
    to: &'a str,
    from: Vec<&'a str>,
}

pub(crate) fn correct(ptx: &[u8]) -> Vec<u8> {
    let text = String::from_utf8_lossy(ptx);
    let lines: Vec<_> =
        text.split_inclusive('\n').map(|line| (line, Instruction::parse(line))).collect();
    let code = || lines.iter().filter_map(|(_, parsed)| parsed.as_ref());
    let (factors, choices) = (Factors::of(code()), Choices::of(code()));
    let unused = unused_ballots(&text, code());
    let widens_half = |it: &&Instruction<'_>| matches!(it.name, "cvt.f32.f16" | "cvt.f64.f16");
    let conversions = code().filter(widens_half);
    let halves: HashSet<&str> = conversions.flat_map(|it| it.from.iter().copied()).collect();
    let mut correct = String::with_capacity(text.len());
    for (line, parsed) in &lines {
        let fix = |it: &Instruction<'_>| {
            it.widened()
                .or_else(|| factors.corrected(it))
                .or_else(|| it.with_opaque_vote(&unused))
                .or_else(|| it.as_no_flag(&halves))
                .or_else(|| choices.corrected(it))
        };
        match parsed.as_ref().and_then(fix) {
            Some(block) => correct.extend(["\t{ ", &block, " }\n"]),
            None => correct.push_str(line),
        }
    }
    correct.into_bytes()
}

/// The result registers of ballots that `text` names nowhere else. Such a ballot stays, since the rest of
/// its warp waits at it.
fn unused_ballots<'a>(
    text: &str,
    code: impl Iterator<Item = &'a Instruction<'a>>,
) -> HashSet<&'a str> {
    let ballots = code.filter(|it| it.name == "vote.sync.ballot.b32");
    let mut unused: HashSet<&str> = ballots.map(|it| it.to).collect();
    if !unused.is_empty() {
        let mut seen = HashSet::new();
        for word in text.split(|c: char| c != '%' && !c.is_ascii_alphanumeric()) {
            if unused.contains(word) && !seen.insert(word) {
                unused.remove(word);
            }
        }
    }
    unused
}

impl<'a> Instruction<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let (name, operands) = line.trim().strip_suffix(';')?.split_once(char::is_whitespace)?;
        let mut operands = operands.split(',').map(str::trim);
        let to = operands.next().filter(|to| to.starts_with('%') && !name.starts_with('.'))?;
        Some(Self { name, to, from: operands.collect() })
    }

    /// The same by way of 32 bits, if it has a 16-bit result that needs that.
    fn widened(&self) -> Option<String> {
        let Self { name, to, from } = self;
        let into_wide = match *name {
            "neg.s16" | "abs.s16" => {
                format!("cvt.s32.s16 wide, {}; {}.s32 wide, wide;", from.first()?, &name[..3])
            }
            _ if name.contains("f16") && to.starts_with("%rs") => {
                format!("{name} {to}, {}; cvt.u32.u16 wide, {to};", from.join(", "))
            }
            _ => return None,
        };
        Some(format!(".reg .b32 wide; {into_wide} cvt.u16.u32 {to}, wide;"))
    }

    /// The same from a 32-bit value that is no flag, if it chooses 1 or 0 as the bits of one of `halves`.
    fn as_no_flag(&self, halves: &HashSet<&str>) -> Option<String> {
        let Self { name, to, from } = self;
        let ([yes @ "1", no @ "0", test] | [yes @ "0", no @ "1", test]) = from[..] else {
            return None;
        };
        (name.starts_with("selp.") && halves.contains(to)).then(|| {
            format!(
                ".reg .b32 both; .reg .b16 high; selp.b32 both, 0x{yes}000{yes}, 0x{no}000{no}, {test}; \
                 mov.b32 {{{to}, high}}, both;"
            )
        })
    }

    /// The same with a vote that the assembler can't take for a constant, if it is an `unused` ballot.
    /// It doesn't know that a lane's `%lanemask_le` is never 0.
    fn with_opaque_vote(&self, unused: &HashSet<&str>) -> Option<String> {
        let Self { name, to, from } = self;
        let [vote, mask] = from[..] else { return None };
        unused.contains(to).then(|| {
            format!(
                ".reg .b32 lanes; .reg .pred same; mov.u32 lanes, %lanemask_le; \
                 setp.eq.xor.u32 same, lanes, 0, {vote}; {name} {to}, same, {mask};"
            )
        })
    }
}

#[cfg(test)]
mod tests {
    /// The numbers of the lines that are rewritten.
    fn rewritten(ptx: &str) -> Vec<usize> {
        let ptx = ptx.replace("; ", ";\n");
        let correct = String::from_utf8(super::correct(ptx.as_bytes())).unwrap();
        let pairs = ptx.lines().zip(correct.lines()).enumerate();
        pairs.filter(|(_, (before, after))| before != after).map(|(number, _)| number).collect()
    }

    #[test]
    fn every_half_result_is_widened() {
        let ptx = "cvt.rn.f16.s16 %rs2, %rs1; add.rn.f16 %rs3, %rs2, %rs2; cvt.f32.f16 %r1, %rs3;";
        assert_eq!(rewritten(ptx), [0, 1]);
    }

    #[test]
    fn only_a_ballot_that_nothing_reads_has_its_vote_hidden() {
        let ptx = "vote.sync.ballot.b32 %r1, %p1, -1; vote.sync.ballot.b32 %r2, %p1, %r1; \
                   vote.sync.ballot.b32 %r20, %p2, %r1; st.global.b32 [%rd1], %r20;";
        assert_eq!(rewritten(ptx), [1]);
    }

    #[test]
    fn only_a_flag_that_is_read_as_a_half_is_disguised() {
        let ptx = "selp.b16 %rs1, 1, 0, %p1; selp.b16 %rs2, 0, 1, %p1; selp.b16 %rs3, 2, 0, %p1; \
                   cvt.f64.f16 %rd1, %rs2; cvt.f32.f16 %r1, %rs3;";
        assert_eq!(rewritten(ptx), [1]);
    }

    #[test]
    fn only_a_choice_that_may_give_a_negative_zero_is_made_on_bits() {
        let ptx = "selp.f32 %r1, 0fBF800000, 0f80000000, %p1; selp.f32 %r2, %r1, %r9, %p1; \
                   selp.b32 %r3, 1, 0, %p1; cvt.rn.f32.u32 %r4, %r3; neg.f32 %r5, %r4; \
                   neg.f32 %r6, %r9;";
        assert_eq!(rewritten(ptx), [0, 4]);
    }

    #[test]
    fn an_index_is_left_alone() {
        let ptx = "mul.wide.u32 %rd1, %r1, 256; mad.lo.s64 %rd2, %rd1, 4096, %rd9; \
                   mul.lo.s64 %rd3, %rd2, %rd8; shl.b64 %rd4, %rd3, 12; add.s64 %rd4, %rd4, 64;";
        assert_eq!(rewritten(ptx), [0; 0]);
    }

    #[test]
    fn a_factor_is_cut_before_it_overflows_in_a_chain_or_a_loop() {
        let chain = "shl.b64 %rd2, %rd1, 16; add.s64 %rd3, %rd2, 1; mul.lo.s64 %rd4, %rd3, -65537;";
        assert_eq!(rewritten(chain), [2]);
        assert_eq!(rewritten("mad.lo.s64 %rd2, %rd1, 6, 1; mov.b64 %rd1, %rd2;"), [0]);
        let by_count = "mov.b64 %rd2, 1; mul.lo.s64 %rd1, %rd2, %rd1; add.s64 %rd2, %rd2, 1;";
        assert_eq!(rewritten(by_count), [1]);
        assert_eq!(rewritten("shl.b64 %rd2, %rd1, 31; shl.b64 %rd3, %rd1, 32;"), [0]);
    }
}
