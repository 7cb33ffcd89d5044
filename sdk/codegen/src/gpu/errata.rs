//! Steers PTX round what NVIDIA's assembler gets wrong, as seen in ptxas 13.0.
//!
//! LLVM forms some of these instructions by itself, so they are caught in its output. Each is passed
//! through a 32-bit register, which costs next to nothing.
//!
//! - `neg.s16` and `abs.s16` of `i16::MIN` leave 32768 in the register, taken for sign-extended, so
//!   a later comparison or widening is wrong.
//! - Storing the low byte of what `cvt.rn.f16.f32` gave stores the float's value, not its bits.

pub(crate) fn correct(ptx: &[u8]) -> Vec<u8> {
    let text = String::from_utf8_lossy(ptx);
    let lines = text.split_inclusive('\n').map(|line| corrected(line).unwrap_or(line.to_owned()));
    lines.collect::<String>().into_bytes()
}

fn corrected(line: &str) -> Option<String> {
    let (name, operands) = line.trim().strip_suffix(';')?.split_once(char::is_whitespace)?;
    let (to, from) = operands.trim().split_once(',')?;
    let into_wide = match name {
        "neg.s16" | "abs.s16" => format!("cvt.s32.s16 wide,{from}; {}.s32 wide, wide;", &name[..3]),
        "cvt.rn.f16.f32" => format!("{name} {to},{from}; cvt.u32.u16 wide, {to};"),
        _ => return None,
    };
    Some(format!("\t{{ .reg .b32 wide; {into_wide} cvt.u16.u32 {to}, wide; }}\n"))
}
