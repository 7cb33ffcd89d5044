//! `/metrics` and `/healthz`.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use metrics::{
    Unit, counter, describe_counter, describe_gauge, describe_histogram, gauge, histogram,
};
use metrics_exporter_prometheus::{BuildError, Matcher, PrometheusBuilder, PrometheusHandle};
use millstream::Device;

use super::refusal::Refusal;
use super::{MAX_TEXTS, Shared};
use crate::{Batch, Fatal};

const REQUESTS: &str = "embed_request_duration_seconds";
const BATCHES: &str = "embed_batch_texts";
const TOKENS: &str = "embed_tokens_total";
const PADDING: &str = "embed_padding_tokens_total";
const ABANDONED: &str = "embed_abandoned_texts_total";
const UNDER_WAY: &str = "embed_texts_under_way";

const PERIOD: Duration = Duration::from_secs(1);

static RECORDER: LazyLock<Result<PrometheusHandle, BuildError>> = LazyLock::new(|| {
    PrometheusBuilder::new()
        .set_buckets(&[0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0])?
        .set_buckets_for_metric(Matcher::Full(BATCHES.into()), &[1.0, 4.0, 16.0, 64.0, 256.0])?
        .install_recorder()
});

pub(super) fn install_recorder() -> Result<(), Fatal> {
    RECORDER.as_ref().map_err(ToString::to_string)?;
    describe_histogram!(REQUESTS, Unit::Seconds, "Time to answer POST /v1/embeddings, by status.");
    describe_histogram!(BATCHES, "Texts in each batch that the model ran.");
    describe_counter!(TOKENS, "Tokens of text that the model ran.");
    describe_counter!(PADDING, "Tokens that only filled a batch up to its bucket.");
    describe_counter!(ABANDONED, "Texts that were never run, because their client had gone.");
    describe_gauge!(UNDER_WAY, "Texts in the requests that are being answered.");
    record_abandoned(0);
    Ok(())
}

/// Keeps the device's gauges current, and the histograms' memory bounded between scrapes.
pub(super) async fn report(device: Device) {
    let upkeep = async {
        loop {
            tokio::time::sleep(PERIOD).await;
            RECORDER.iter().for_each(PrometheusHandle::run_upkeep);
        }
    };
    tokio::join!(device.report_metrics(PERIOD), upkeep);
}

pub(super) fn record_request(status: StatusCode, elapsed: Duration) {
    histogram!(REQUESTS, "status" => status.as_str().to_owned()).record(elapsed);
}

pub(super) fn record_batch(batch: &Batch) {
    histogram!(BATCHES).record(batch.texts() as f64);
    counter!(TOKENS).increment(batch.tokens() as u64);
    counter!(PADDING).increment((batch.bucket() - batch.tokens()) as u64);
}

pub(super) fn record_abandoned(texts: usize) {
    counter!(ABANDONED).increment(texts as u64);
}

pub(super) async fn metrics(State(shared): State<Arc<Shared>>) -> impl IntoResponse {
    gauge!(UNDER_WAY).set((MAX_TEXTS - shared.texts.available_permits()) as f64);
    let text: String = RECORDER.iter().map(PrometheusHandle::render).collect();
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4")], text)
}

pub(super) async fn health(State(shared): State<Arc<Shared>>) -> Result<&'static str, Refusal> {
    Ok(shared.device.health().map(|()| "ok\n")?)
}
