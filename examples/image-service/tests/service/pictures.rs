//! Pictures that must work.

use futures::future::join_all;
use jpeg_encoder::ColorType as JpegColour;
use millstream_image_service::{Picture, decode, reference};
use png::BitDepth::{Eight, One, Sixteen, Two};
use png::ColorType::{Grayscale, GrayscaleAlpha, Indexed, Rgb, Rgba};

use crate::Server;
use crate::files::{exif, jpeg, noise, of_type, png};

fn colours(picture: &Picture) -> Vec<[u8; 4]> {
    picture.pixels.iter().map(|pixel| pixel.to_le_bytes()).collect()
}

fn greys(picture: &Picture) -> Vec<u8> {
    colours(picture).iter().map(|[red, ..]| *red).collect()
}

#[tokio::test]
async fn a_step_gives_the_edge_that_arithmetic_predicts() {
    // The blur makes 0 0 1 5 11 15 16 16, and Sobel gives four times the difference between neighbours.
    let step = png(8, 1, &[0, 0, 0, 0, 16, 16, 16, 16], |_| {});
    assert_eq!(greys(&Server::start().await.edges(step).await), [0, 4, 20, 40, 40, 20, 4, 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn concurrent_requests_of_every_shape_each_get_their_own_edges() {
    let server = Server::start().await;
    let shapes = [(1, 1), (1, 40), (40, 1), (2, 2), (5, 3), (31, 33), (32, 32), (129, 17)];
    let requests = shapes.map(async |(width, height)| {
        let file = png(width, height, &noise(4 * (width * height) as usize), of_type(Rgba, Eight));
        let expected = reference::find_edges(&decode(&file).unwrap());
        assert_eq!(server.edges(file).await, expected, "{width}x{height}");
    });
    join_all(requests).await;
}

#[tokio::test]
async fn colours_under_full_transparency_leave_no_edges() {
    let hidden: Vec<u8> = noise(64).into_iter().flat_map(|grey| [grey, 0]).collect();
    let edges =
        Server::start().await.edges(png(8, 8, &hidden, of_type(GrayscaleAlpha, Eight))).await;
    assert_eq!(colours(&edges), [[0, 0, 0, 255]; 64]);
}

#[tokio::test]
async fn every_kind_of_png_is_read_as_the_colours_that_it_holds() {
    let server = Server::start().await;
    let palette = png(2, 1, &[0b0100_0000], |info| {
        of_type(Indexed, Two)(info);
        (info.palette, info.trns) = (Some(vec![1, 2, 3, 4, 5, 6].into()), Some(vec![9].into()));
    });
    let deep = |bytes: &[u8]| bytes.iter().flat_map(|&byte| [byte; 2]).collect::<Vec<_>>();
    for (file, expected) in [
        (png(2, 1, &[0b1000_0000], of_type(Grayscale, One)), [[255; 4], [0, 0, 0, 255]]),
        (png(2, 1, &[7, 200], of_type(Grayscale, Eight)), [[7, 7, 7, 255], [200, 200, 200, 255]]),
        (
            png(2, 1, &[0x80, 0x01, 0, 0x70], of_type(Grayscale, Sixteen)),
            [[128, 128, 128, 255], [0, 0, 0, 255]],
        ),
        (png(2, 1, &[7, 8, 9, 10], of_type(GrayscaleAlpha, Eight)), [[7, 7, 7, 8], [9, 9, 9, 10]]),
        (png(2, 1, &[1, 2, 3, 4, 5, 6], of_type(Rgb, Eight)), [[1, 2, 3, 255], [4, 5, 6, 255]]),
        (
            png(2, 1, &deep(&[1, 2, 3, 4, 5, 6, 7, 255]), of_type(Rgba, Sixteen)),
            [[1, 2, 3, 4], [5, 6, 7, 255]],
        ),
        (palette, [[4, 5, 6, 255], [1, 2, 3, 9]]),
    ] {
        let picture = decode(&file).unwrap();
        assert_eq!(colours(&picture), expected);
        assert_eq!(server.edges(file).await, reference::find_edges(&picture));
    }
}

#[tokio::test]
async fn every_kind_of_jpeg_is_read_as_the_colours_that_it_holds() {
    let server = Server::start().await;
    for (colour, pixel, expected) in [
        (JpegColour::Luma, &[90][..], [90, 90, 90, 255]),
        (JpegColour::Rgb, &[200, 100, 20], [200, 100, 20, 255]),
        (JpegColour::Cmyk, &[0, 255, 155, 0], [255, 0, 100, 255]),
        (JpegColour::CmykAsYcck, &[55, 255, 0, 127], [100, 0, 128, 255]),
    ] {
        for (progressive, side) in [(false, 1), (false, 17), (true, 17)] {
            let data = pixel.repeat(usize::from(side * side));
            let mut file =
                jpeg((side, side), &data, colour, |encoder| encoder.set_progressive(progressive));
            // Some cameras pad their headers; the first segment ends at byte 20.
            file.splice(20..20, [0; 16]);
            file.extend(b"Phones append video and other data after the picture.");
            let picture = decode(&file).unwrap();
            for found in colours(&picture) {
                assert!(
                    found.iter().zip(expected).all(|(a, b)| a.abs_diff(b) <= 2),
                    "{colour:?} gave {found:?}"
                );
            }
            assert_eq!(server.edges(file).await, reference::find_edges(&picture));
        }
    }
}

#[test]
fn a_picture_is_turned_as_its_exif_data_says() {
    let stored = [0, 50, 100, 150, 200, 250];
    for (orientation, width, expected) in [
        (1, 3, [0, 1, 2, 3, 4, 5]),
        (2, 3, [2, 1, 0, 5, 4, 3]),
        (3, 3, [5, 4, 3, 2, 1, 0]),
        (4, 3, [3, 4, 5, 0, 1, 2]),
        (5, 2, [0, 3, 1, 4, 2, 5]),
        (6, 2, [3, 0, 4, 1, 5, 2]),
        (7, 2, [5, 2, 4, 1, 3, 0]),
        (8, 2, [2, 5, 1, 4, 0, 3]),
        (99, 3, [0, 1, 2, 3, 4, 5]),
    ] {
        let segment = [b"Exif\0\0", &exif(orientation)[..]].concat();
        for file in [
            png(3, 2, &stored, |info| info.exif_metadata = Some(exif(orientation).into())),
            jpeg((3, 2), &stored, JpegColour::Luma, |encoder| {
                encoder.add_app_segment(1, &segment).unwrap()
            }),
        ] {
            let picture = decode(&file).unwrap();
            let order: Vec<_> =
                greys(&picture).into_iter().map(|grey| (u32::from(grey) + 25) / 50).collect();
            assert_eq!(
                (picture.width, order),
                (width, expected.to_vec()),
                "orientation {orientation}"
            );
        }
    }
}
