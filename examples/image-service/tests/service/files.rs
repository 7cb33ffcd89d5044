//! PNG and JPEG files to send.

use jpeg_encoder::ColorType as JpegColour;
use png::{BitDepth, ColorType};

/// A PNG whose header `describe` has changed from that of 8-bit grey.
pub(crate) fn png(
    width: u32,
    height: u32,
    data: &[u8],
    describe: impl FnOnce(&mut png::Info<'_>),
) -> Vec<u8> {
    let (mut file, mut info) = (Vec::new(), png::Info::with_size(width, height));
    describe(&mut info);
    let mut writer = png::Encoder::with_info(&mut file, info).unwrap().write_header().unwrap();
    if !data.is_empty() {
        writer.write_image_data(data).unwrap();
    }
    drop(writer);
    file
}

pub(crate) fn of_type(colour: ColorType, depth: BitDepth) -> impl FnOnce(&mut png::Info<'_>) {
    move |info| (info.color_type, info.bit_depth) = (colour, depth)
}

pub(crate) fn jpeg(
    (width, height): (u16, u16),
    data: &[u8],
    colour: JpegColour,
    describe: impl FnOnce(&mut jpeg_encoder::Encoder<&mut Vec<u8>>),
) -> Vec<u8> {
    let mut file = Vec::new();
    let mut encoder = jpeg_encoder::Encoder::new(&mut file, 100);
    describe(&mut encoder);
    encoder.encode(data, width, height, colour).unwrap();
    file
}

/// EXIF data with one entry, the orientation.
pub(crate) fn exif(orientation: u8) -> Vec<u8> {
    [&b"MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0"[..], &[orientation], &[0; 6]].concat()
}

/// Bytes with no pattern.
pub(crate) fn noise(length: usize) -> Vec<u8> {
    let step = |state: &u32| Some(state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223));
    std::iter::successors(Some(7), step).map(|state| (state >> 24) as u8).take(length).collect()
}
