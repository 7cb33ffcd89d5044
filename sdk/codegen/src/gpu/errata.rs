//! Steers PTX round what NVIDIA's assembler gets wrong.

/// Does 16-bit negation and absolute value in 32 bits. For `i16::MIN`, ptxas 13.0 leaves 32768 in
/// the register and takes it for sign-extended, so a later comparison or widening is wrong. LLVM
/// forms these instructions by itself, so they can only be caught in its output.
pub(crate) fn correct(ptx: &[u8]) -> Vec<u8> {
    let corrected = |line: &str| {
        let (name, operands) = line.trim().split_once(".s16")?;
        let (to, from) = operands.trim_end_matches(';').split_once(',')?;
        matches!(name, "neg" | "abs").then(|| {
            let steps = format!("cvt.s32.s16 wide,{from}; {name}.s32 wide, wide;");
            format!("\t{{ .reg .b32 wide; {steps} cvt.u16.u32 {}, wide; }}\n", to.trim())
        })
    };
    let text = String::from_utf8_lossy(ptx);
    let lines = text.split_inclusive('\n').map(|line| corrected(line).unwrap_or(line.to_owned()));
    lines.collect::<String>().into_bytes()
}
