//! Checks on code from elsewhere. The driver takes an image with no length, and trusts its headers.

use std::ffi::CString;

use millstream_driver::{Error, Result};
use millstream_ir::CompileError;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Image<'a> {
    Ptx(CString),
    /// A cubin or a fat binary that is as long as it says.
    Binary(&'a [u8]),
}

impl<'a> Image<'a> {
    pub(super) fn parse(bytes: &'a [u8]) -> Result<Self> {
        let needed = match bytes {
            [0x7f, b'E', b'L', b'F', ..] => elf_length(bytes),
            [0x50, 0xed, 0x55, 0xba, ..] => {
                field(bytes, 6, 2).and_then(|header| header.checked_add(field(bytes, 8, 8)?))
            }
            _ => return text(bytes).map(Self::Ptx),
        };
        match needed {
            Some(needed) if needed <= bytes.len() as u64 => Ok(Self::Binary(bytes)),
            _ => Err(refuse(format!(
                "the binary is cut short or damaged: its headers point past its {} bytes",
                bytes.len()
            ))),
        }
    }
}

/// Source text as a compiler wants it: with no byte-order mark, and with Unix line ends.
pub(super) fn text(bytes: &[u8]) -> Result<CString> {
    let mut bytes = bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes);
    while let [rest @ .., 0] = bytes {
        bytes = rest;
    }
    let kept = |&(at, &byte): &(usize, &u8)| byte != b'\r' || bytes.get(at + 1) != Some(&b'\n');
    let unix: Vec<u8> = bytes.iter().enumerate().filter(kept).map(|(_, &byte)| byte).collect();
    if unix.trim_ascii().is_empty() {
        return Err(refuse("the code is empty".into()));
    }
    CString::new(unix).map_err(|error| {
        let at = error.nul_position();
        refuse(format!("the code is neither a cubin nor UTF-8 text: byte {at} is zero"))
    })
}

fn refuse(message: String) -> Error {
    CompileError::Target(message).into()
}

/// The little-endian integer of `width` bytes at `at`.
fn field(bytes: &[u8], at: u64, width: usize) -> Option<u64> {
    let bytes = bytes.get(usize::try_from(at).ok()?..)?.get(..width)?;
    Some(bytes.iter().rfold(0, |value, &byte| value << 8 | u64::from(byte)))
}

/// How far a 64-bit ELF file's tables and sections reach.
fn elf_length(bytes: &[u8]) -> Option<u64> {
    const NO_BITS: u64 = 8;
    const FIRST_VENDOR_TYPE: u64 = 0x7000_0000;
    let get = |at, width| field(bytes, at, width);
    let segments_end = get(0x20, 8)?.checked_add(get(0x36, 2)? * get(0x38, 2)?)?;
    let (sections, stride, count) = (get(0x28, 8)?, get(0x3a, 2)?, get(0x3c, 2)?);
    let mut end = segments_end.max(sections.checked_add(stride * count)?);
    for header in (0..count).map(|index| sections + index * stride) {
        let get = |at, width| get(header.checked_add(at)?, width);
        // Some of NVIDIA's own types, such as shared memory's, have a size and no bytes.
        let kind = get(4, 4)?;
        if kind != NO_BITS && kind < FIRST_VENDOR_TYPE {
            end = end.max(get(0x18, 8)?.checked_add(get(0x20, 8)?)?);
        }
    }
    Some(end)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_loses_its_byte_order_mark_carriage_returns_and_terminator() {
        let parsed = Image::parse(b"\xef\xbb\xbf.version 7.0\r\n.target sm_50\r\n\0");
        assert_eq!(parsed, Ok(Image::Ptx(c".version 7.0\n.target sm_50\n".into())));
    }

    #[test]
    fn empty_code_and_utf_16_are_refused() {
        for (bytes, cause) in [(&b" \n"[..], "empty"), (b"\xff\xfe.\0v\0e\0", "byte 3 is zero")] {
            assert!(Image::parse(bytes).unwrap_err().to_string().contains(cause));
        }
    }

    #[test]
    fn a_binary_is_refused_wherever_it_is_cut() {
        let mut elf = vec![0; 64 + 64 + 10];
        elf[..4].copy_from_slice(b"\x7fELF");
        (elf[0x28], elf[0x3a], elf[0x3c]) = (64, 64, 1);
        (elf[64 + 4], elf[64 + 0x18], elf[64 + 0x20]) = (1, 128, 10);
        let mut fat = vec![0; 16 + 5];
        fat[..9].copy_from_slice(&[0x50, 0xed, 0x55, 0xba, 1, 0, 16, 0, 5]);
        for whole in [elf, fat] {
            assert_eq!(Image::parse(&whole), Ok(Image::Binary(&whole)));
            for cut in 4..whole.len() {
                assert!(Image::parse(&whole[..cut]).unwrap_err().to_string().contains("cut short"));
            }
        }
    }
}
