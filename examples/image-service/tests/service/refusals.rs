//! Requests that must be refused, with the cause.

use jpeg_encoder::ColorType as JpegColour;
use millstream_image_service::{MAX_BODY_BYTES, MAX_REQUESTS, Refusal, decode};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use crate::Server;
use crate::files::{jpeg, noise, png};

fn samples() -> [Vec<u8>; 3] {
    let photo = |progressive| {
        jpeg((40, 40), &noise(4800), JpegColour::Rgb, |it| it.set_progressive(progressive))
    };
    [png(40, 40, &noise(1600), |_| {}), photo(false), photo(true)]
}

/// A small JPEG whose header claims another size.
fn jpeg_claiming(width: u16, height: u16) -> Vec<u8> {
    let mut file = jpeg((8, 8), &noise(64), JpegColour::Luma, |_| {});
    let frame = file.windows(2).position(|marker| marker == [0xff, 0xc0]).unwrap();
    file[frame + 5..][..4]
        .copy_from_slice([height.to_be_bytes(), width.to_be_bytes()].as_flattened());
    file
}

/// Sends the headers of an upload and none of its body. Returns the connection and the answer's first line.
async fn announce(server: &Server, length: usize) -> (BufReader<TcpStream>, String) {
    let mut connection = BufReader::new(TcpStream::connect(server.address).await.unwrap());
    let head = format!(
        "POST /edges HTTP/1.1\r\nHost: test\r\nExpect: 100-continue\r\nContent-Length: {length}\r\n\r\n"
    );
    connection.write_all(head.as_bytes()).await.unwrap();
    let mut line = String::new();
    connection.read_line(&mut line).await.unwrap();
    (connection, line)
}

#[tokio::test]
async fn a_bad_upload_is_told_why_and_the_next_good_one_works() {
    let server = Server::start().await;
    let [good, photo, _] = samples();
    let mut flipped = good.clone();
    flipped[200] ^= 1;
    for (file, status, cause) in [
        (vec![], 400, "empty"),
        (b"photo.jpg".to_vec(), 415, "not a picture"),
        (b"GIF89a\x01\0\x01\0".to_vec(), 415, "image/gif"),
        (b"\0\0\0\x18ftypheic\0\0\0\0".to_vec(), 415, "image/heic"),
        (b"--boundary\r\nContent-Disposition: form-data".to_vec(), 415, "multipart form"),
        (flipped, 422, "the PNG is corrupt"),
        (good[..good.len() / 2].to_vec(), 422, "the PNG is corrupt"),
        (photo[..photo.len() / 2].to_vec(), 422, "the JPEG is corrupt"),
        (jpeg_claiming(0, 8), 422, "the JPEG is corrupt"),
        (jpeg_claiming(800, 800), 422, "the JPEG is corrupt"),
    ] {
        let answer = server.post(file).await;
        assert!(
            answer.0 == status && answer.1.contains(cause),
            "expected {status} {cause:?}, got {answer:?}"
        );
    }
    assert_eq!(server.edges(good).await.width, 40);
}

#[tokio::test]
async fn a_picture_with_too_many_pixels_is_refused_from_its_header() {
    let server = Server::start().await;
    for (file, size) in [
        (png(8001, 8000, &[], |_| {}), "8001x8000"),
        (png(65536, 65536, &[], |_| {}), "65536x65536"),
        (png(1, i32::MAX as u32, &[], |_| {}), "1x2147483647"),
        (jpeg_claiming(65535, 65535), "65535x65535"),
    ] {
        let answer = server.post(file).await;
        assert!(answer.0 == 413 && answer.1.contains(size), "{answer:?}");
    }
}

#[tokio::test]
async fn an_upload_that_is_too_long_is_refused_before_it_is_sent() {
    let server = Server::start().await;
    assert!(announce(&server, MAX_BODY_BYTES).await.1.starts_with("HTTP/1.1 100"));
    assert!(announce(&server, MAX_BODY_BYTES + 1).await.1.starts_with("HTTP/1.1 413"));
}

#[tokio::test]
async fn past_the_limit_requests_are_refused_until_clients_leave() {
    let server = Server::start().await;
    let mut waiting = Vec::new();
    for _ in 0..MAX_REQUESTS {
        let (connection, answer) = announce(&server, 10).await;
        assert!(answer.starts_with("HTTP/1.1 100"), "{answer}");
        waiting.push(connection);
    }
    assert!(announce(&server, 10).await.1.starts_with("HTTP/1.1 503"));
    assert_eq!(server.get("/healthz").await.0, 200);

    drop(waiting);
    while announce(&server, 10).await.1.starts_with("HTTP/1.1 503") {}
}

#[test]
fn a_file_that_is_cut_short_never_becomes_another_picture() {
    for file in samples() {
        let whole = decode(&file).unwrap();
        for length in (0..file.len()).step_by(7).chain(file.len() - 16..file.len()) {
            assert!(
                decode(&file[..length]).ok().is_none_or(|cut| cut == whole),
                "{length} of {} bytes",
                file.len()
            );
        }
    }
}

#[test]
fn a_damaged_header_is_the_senders_fault_and_never_a_panic() {
    for file in samples() {
        for (position, byte) in noise(400).into_iter().enumerate() {
            let mut damaged = file.clone();
            damaged[position] = byte;
            assert!(!matches!(decode(&damaged), Err(Refusal::Internal(_))));
        }
    }
}

#[tokio::test]
async fn a_client_that_never_finishes_its_headers_does_not_hold_up_shutdown() {
    let server = Server::start().await;
    let mut stalled = TcpStream::connect(server.address).await.unwrap();
    stalled.write_all(b"POST /edges HTTP/1.1\r\n").await.unwrap();
    // By the time this is answered, the service has begun to read the other.
    assert_eq!(server.get("/healthz").await.0, 200);
    tokio::time::pause();
    drop(server.stop);
    let stopped = tokio::time::timeout(std::time::Duration::from_secs(60), server.task).await;
    stopped.expect("the service is still waiting").unwrap().unwrap();
}
