//! The routes that say how the service is doing.

use std::convert::Infallible;
use std::sync::LazyLock;
use std::time::Duration;

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::sse::{Event, Sse};
use axum::response::{Html, IntoResponse};
use futures::{FutureExt, Stream, StreamExt};
use metrics::Unit;
use metrics_exporter_prometheus::{BuildError, PrometheusBuilder, PrometheusHandle};
use millstream::{Device, Sample};
use serde_json::json;

use crate::{Fatal, Refusal, Service};

const EVENT_PERIOD: Duration = Duration::from_millis(500);
const GAUGE_PERIOD: Duration = Duration::from_secs(1);
const BUCKET_SECONDS: &[f64] =
    &[0.0001, 0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0];
const REQUESTS: &str = "image_request_duration_seconds";

static RECORDER: LazyLock<Result<PrometheusHandle, BuildError>> =
    LazyLock::new(|| PrometheusBuilder::new().set_buckets(BUCKET_SECONDS)?.install_recorder());

pub(crate) fn install_recorder() -> Result<(), Fatal> {
    RECORDER.as_ref().map_err(ToString::to_string)?;
    metrics::describe_histogram!(REQUESTS, Unit::Seconds, "Time to answer POST /edges, by status.");
    Ok(())
}

/// Keeps the device's gauges current, for as long as it is polled.
pub(crate) fn report(device: &Device) -> impl Future<Output = ()> + use<> {
    // The exporter keeps every observation until it is scraped or told to fold them into its buckets.
    let upkeep = async {
        while let Ok(recorder) = &*RECORDER {
            tokio::time::sleep(GAUGE_PERIOD).await;
            recorder.run_upkeep();
        }
    };
    futures::future::join(device.report_metrics(GAUGE_PERIOD), upkeep).map(drop)
}

pub(crate) fn record_request(status: StatusCode, elapsed: Duration) {
    metrics::histogram!(REQUESTS, "status" => status.as_str().to_owned()).record(elapsed);
}

pub(crate) async fn metrics() -> impl IntoResponse {
    let text = RECORDER
        .as_ref()
        .map(PrometheusHandle::render)
        .map_err(|error| Refusal::Internal(error.to_string()));
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text)
}

pub(crate) async fn health(State(service): State<Service>) -> Result<&'static str, Refusal> {
    service.device.health()?;
    Ok("ok\n")
}

pub(crate) async fn page() -> Html<&'static str> {
    Html(include_str!("page.html"))
}

pub(crate) async fn script() -> impl IntoResponse {
    ([(header::CONTENT_TYPE, "text/javascript; charset=utf-8")], include_str!("page.js"))
}

pub(crate) async fn utilization(
    State(service): State<Service>,
) -> Sse<impl Stream<Item = Result<Event, Infallible>>> {
    let Service { device, stopping, .. } = service;
    let samples = device.utilization(EVENT_PERIOD);
    let events =
        samples.map(move |sample| Ok(Event::default().data(to_json(&device, &sample).to_string())));
    // A graceful shutdown waits for every response to end, and this one never would.
    Sse::new(
        events.take_until(async move {
            drop(stopping.subscribe().wait_for(|&stopping| stopping).await)
        }),
    )
}

fn to_json(device: &Device, sample: &Sample) -> serde_json::Value {
    json!({
        "device": device.info().name,
        "busy": sample.busy.ok(),
        "unavailable": sample.busy.err().map(|why| why.to_string()),
        "memory_used": sample.memory_used,
        "memory_total": sample.memory_total,
        "power_watts": sample.power_watts,
        "temperature": sample.temperature,
        "in_flight": sample.stats.in_flight,
        "completed": sample.stats.completed,
        "failed": sample.stats.failed,
    })
}
