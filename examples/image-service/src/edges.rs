//! `POST /edges`, and the limits that bound the memory that it uses.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::{Body, Bytes, HttpBody};
use axum::extract::State;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use http_body_util::{BodyExt, LengthLimitError, Limited};

use crate::{Refusal, Service, codec, kernels, monitoring};

/// The largest upload.
pub const MAX_BODY_BYTES: usize = 32 << 20;

/// The largest picture. Twice this many pixels are worked on at once, and further requests wait their turn.
pub const MAX_PIXELS: u32 = 64_000_000;

/// The most requests that are received, waiting or worked on at once. Any more are refused.
pub const MAX_REQUESTS: usize = 64;

/// How long an upload may hold its place.
pub(crate) const BODY_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) async fn handle(State(service): State<Service>, body: Body) -> Response {
    let start = Instant::now();
    let png = process(&service, body).await;
    let response = png.map(|png| ([(header::CONTENT_TYPE, "image/png")], png)).into_response();
    monitoring::record_request(response.status(), start.elapsed());
    response
}

/// When a client goes away this future is dropped and a blocking job is not, so the jobs own the permits.
async fn process(service: &Service, body: Body) -> Result<Vec<u8>, Refusal> {
    let place = Arc::clone(&service.requests).try_acquire_owned().map_err(|_| Refusal::Busy)?;
    let bytes = receive(body).await?;
    let (count, bytes, place) =
        off_executor(move || Ok((codec::pixel_count(&bytes)?, bytes, place))).await?;

    let room =
        Arc::clone(&service.pixels).acquire_many_owned(count).await.map_err(|_| Refusal::Busy)?;
    let (picture, permits) =
        off_executor(move || Ok((codec::decode(&bytes)?, (place, room)))).await?;

    // A stream for each request lets one's copies overlap another's kernels.
    let edges = kernels::find_edges(&service.device.stream(), picture).await?;
    off_executor(move || {
        let _permits = permits;
        codec::encode_png(&edges)
    })
    .await
}

async fn receive(body: Body) -> Result<Bytes, Refusal> {
    if body.size_hint().lower() > MAX_BODY_BYTES as u64 {
        return Err(Refusal::TooManyBytes);
    }
    match tokio::time::timeout(BODY_TIMEOUT, Limited::new(body, MAX_BODY_BYTES).collect()).await {
        Ok(Ok(collected)) => Ok(collected.to_bytes()),
        Ok(Err(error)) if error.is::<LengthLimitError>() => Err(Refusal::TooManyBytes),
        Ok(Err(error)) => Err(Refusal::Interrupted(error.to_string())),
        Err(_) => Err(Refusal::TooSlow),
    }
}

async fn off_executor<T: Send + 'static>(
    job: impl FnOnce() -> Result<T, Refusal> + Send + 'static,
) -> Result<T, Refusal> {
    tokio::task::spawn_blocking(job).await.map_err(|error| Refusal::Internal(error.to_string()))?
}

#[cfg(test)]
mod tests {
    use futures::stream;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn an_upload_that_stalls_gives_up_its_place() {
        let body = Body::from_stream(stream::pending::<std::io::Result<Bytes>>());
        assert!(matches!(receive(body).await, Err(Refusal::TooSlow)));
    }

    #[tokio::test]
    async fn an_endless_upload_of_no_stated_length_is_cut_off_at_the_limit() {
        let chunk = Bytes::from(vec![0; 1 << 20]);
        let body =
            Body::from_stream(stream::repeat_with(move || std::io::Result::Ok(chunk.clone())));
        assert!(matches!(receive(body).await, Err(Refusal::TooManyBytes)));
    }
}
