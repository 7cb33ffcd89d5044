//! From a PNG or JPEG to pixels, and back to a PNG. All of it is slow enough to belong off the executor.

use std::fmt::Display;
use std::io::Cursor;

use image::codecs::png::{CompressionType, FilterType, PngDecoder, PngEncoder};
use image::metadata::Orientation;
use image::{
    DynamicImage, ExtendedColorType, ImageDecoder, ImageEncoder, ImageFormat, Limits, RgbImage,
};
use zune_jpeg::JpegDecoder;
use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;

use crate::{MAX_PIXELS, Refusal};

/// The most that a PNG's decoder may allocate beside the pixels; a compressed profile can claim much more.
const PNG_WORKSPACE_BYTES: u64 = 64 << 20;

/// Rows of pixels, from the top left.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Picture {
    /// Pixels in a row.
    pub width: usize,
    /// Rows.
    pub height: usize,
    /// Red in the lowest byte, then green, blue and alpha.
    pub pixels: Vec<u32>,
}

/// Decodes a PNG or JPEG of any colour type, turned the way that its EXIF data says.
///
/// # Errors
///
/// Refuses another format, a damaged file, and from its header alone a picture of more than [`MAX_PIXELS`].
pub fn decode(bytes: &[u8]) -> Result<Picture, Refusal> {
    pixel_count(bytes)?;
    let (mut image, exif) = match Format::of(bytes)? {
        Format::Png => decode_png(bytes)?,
        Format::Jpeg => decode_jpeg(bytes)?,
    };
    if let Some(orientation) = exif.as_deref().and_then(Orientation::from_exif_chunk) {
        image.apply_orientation(orientation);
    }
    let image = image.into_rgba8();
    let pixels =
        image.as_raw().as_chunks().0.iter().map(|&pixel| u32::from_le_bytes(pixel)).collect();
    Ok(Picture { width: image.width() as usize, height: image.height() as usize, pixels })
}

/// Encodes the colours, without alpha.
///
/// # Errors
///
/// Fails for a picture with no pixels.
pub fn encode_png(picture: &Picture) -> Result<Vec<u8>, Refusal> {
    let colour = |pixel: &u32| [0, 8, 16].map(|shift| (pixel >> shift) as u8);
    let colours: Vec<[u8; 3]> = picture.pixels.iter().map(colour).collect();
    let mut png = Vec::new();
    PngEncoder::new_with_quality(&mut png, CompressionType::Fast, FilterType::Up)
        .write_image(
            colours.as_flattened(),
            picture.width as u32,
            picture.height as u32,
            ExtendedColorType::Rgb8,
        )
        .map_err(|error| Refusal::Internal(error.to_string()))?;
    Ok(png)
}

/// Reads only the header.
pub(crate) fn pixel_count(bytes: &[u8]) -> Result<u32, Refusal> {
    let (width, height) = match Format::of(bytes)? {
        Format::Png => {
            let mut decoder = png::Decoder::new(Cursor::new(bytes));
            decoder.read_header_info().map_err(|error| Format::Png.damaged(error))?.size()
        }
        Format::Jpeg => jpeg_header(bytes)?.1,
    };
    width
        .checked_mul(height)
        .filter(|&count| count <= MAX_PIXELS)
        .ok_or(Refusal::TooManyPixels { width, height })
}

#[derive(Clone, Copy)]
enum Format {
    Png,
    Jpeg,
}

impl Format {
    /// Goes by the bytes, since a file's name and a request's content type are often wrong.
    fn of(bytes: &[u8]) -> Result<Self, Refusal> {
        match image::guess_format(bytes) {
            Ok(ImageFormat::Png) => Ok(Self::Png),
            Ok(ImageFormat::Jpeg) => Ok(Self::Jpeg),
            Ok(other) => Err(Refusal::Format(other.to_mime_type().into())),
            Err(_) if bytes.is_empty() => Err(Refusal::Empty),
            Err(_) if bytes.starts_with(b"--") => Err(Refusal::Format("a multipart form".into())),
            Err(_) if bytes.get(4..11) == Some(b"ftyphei") => {
                Err(Refusal::Format("image/heic".into()))
            }
            Err(_) => Err(Refusal::Format("not a picture of any known format".into())),
        }
    }

    fn damaged(self, cause: impl Display) -> Refusal {
        let format = match self {
            Self::Png => "PNG",
            Self::Jpeg => "JPEG",
        };
        Refusal::Undecodable { format, cause: cause.to_string().trim().into() }
    }
}

/// An image and its EXIF data.
type Decoded = (DynamicImage, Option<Vec<u8>>);

fn decode_png(bytes: &[u8]) -> Result<Decoded, Refusal> {
    let mut limits = Limits::no_limits();
    limits.max_alloc = Some(PNG_WORKSPACE_BYTES);
    let decoded = PngDecoder::with_limits(Cursor::new(bytes), limits).and_then(|mut decoder| {
        let exif = decoder.exif_metadata()?;
        Ok((DynamicImage::from_decoder(decoder)?, exif))
    });
    decoded.map_err(|error| Format::Png.damaged(error))
}

fn decode_jpeg(bytes: &[u8]) -> Result<Decoded, Refusal> {
    let (mut decoder, (width, height)) = jpeg_header(bytes)?;
    let colours = decoder.decode().map_err(|error| Format::Jpeg.damaged(error))?;
    let image = RgbImage::from_raw(width, height, colours)
        .ok_or_else(|| Format::Jpeg.damaged("too few pixels"))?;
    Ok((image.into(), decoder.exif().cloned()))
}

type Jpeg<'a> = JpegDecoder<ZCursor<&'a [u8]>>;

/// The `image` crate drives this decoder leniently, which paints the rest of a damaged picture grey and succeeds.
fn jpeg_header(bytes: &[u8]) -> Result<(Jpeg<'_>, (u32, u32)), Refusal> {
    let options =
        DecoderOptions::default().set_strict_mode(false).jpeg_set_out_colorspace(ColorSpace::RGB);
    let options = options.set_max_width(usize::MAX).set_max_height(usize::MAX);
    let mut decoder = JpegDecoder::new_with_options(ZCursor::new(bytes), options);
    decoder.decode_headers().map_err(|error| Format::Jpeg.damaged(error))?;
    // Padding between the headers is harmless, so only the pixels are read strictly.
    decoder.set_options(options.set_strict_mode(true));
    match decoder.dimensions() {
        Some((width @ 1.., height @ 1..)) => Ok((decoder, (width as u32, height as u32))),
        _ => Err(Format::Jpeg.damaged("its header gives no size")),
    }
}
