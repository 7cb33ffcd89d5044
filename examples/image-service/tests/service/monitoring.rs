//! The routes that say how the service is doing.

use axum::body::Body;
use axum::http::Method;
use futures::StreamExt;
use millstream::check::Control;
use millstream::{Device, DeviceOptions};
use serde_json::Value;

use crate::Server;
use crate::files::png;

/// The greatest value among the lines of `/metrics` that have all of the parts.
fn metric(text: &str, parts: &[&str]) -> Option<f64> {
    let lines = text.lines().filter(|line| parts.iter().all(|part| line.contains(part)));
    lines.filter_map(|line| line.rsplit(' ').next()?.parse().ok()).reduce(f64::max)
}

#[tokio::test]
async fn samples_arrive_as_events_which_end_with_the_server() {
    let device = Device::best().await.unwrap();
    let server = Server::on(device.clone()).await;
    server.edges(png(1, 1, &[0], |_| {})).await;
    let completed = device.stats().completed;
    let answer = server.client.send(Method::GET, "/utilization", Body::empty()).await.unwrap();
    assert_eq!(answer.headers()["content-type"], "text/event-stream");
    let mut events = answer.into_body().into_data_stream();
    for _ in 0..2 {
        let event = events.next().await.unwrap().unwrap();
        let sample: Value = serde_json::from_slice(event.strip_prefix(b"data: ").unwrap()).unwrap();
        assert_ne!(sample["busy"].is_number(), sample["unavailable"].is_string(), "{sample}");
        assert_eq!(sample["completed"], completed);
    }
    drop(server.stop);
    server.task.await.unwrap().unwrap();
}

#[tokio::test]
async fn metrics_cover_requests_launches_and_the_device_and_each_has_its_help() {
    let server = Server::start().await;
    server.edges(png(1, 1, &[0], |_| {})).await;
    server.post("text").await;
    let (_, text) = server.get("/metrics").await;
    for parts in [
        &["image_request_duration_seconds_count", "status=\"200\""][..],
        &["image_request_duration_seconds_count", "status=\"415\""],
        &["millstream_launch_duration_seconds_bucket", "kernel", "le=\"+Inf\""],
    ] {
        assert!(metric(&text, parts) >= Some(1.0), "no {parts:?} in:\n{text}");
    }
    assert!(metric(&text, &["millstream_device_healthy"]).is_some(), "{text}");
    for name in text.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()) {
        assert!(text.contains(&format!("# HELP {name} ")), "{name} has no help");
    }
}

#[tokio::test]
async fn the_page_and_the_health_check_answer() {
    let server = Server::start().await;
    assert_eq!(server.get("/healthz").await, (200, "ok\n".into()));
    for (path, part) in [("/", r#"src="page.js""#), ("/page.js", r#"EventSource("utilization")"#)] {
        let (status, text) = server.get(path).await;
        assert!(status == 200 && text.contains(part), "{path}");
    }
}

#[tokio::test]
async fn a_lost_device_fails_the_health_check_and_requests_with_its_cause() {
    let device = Device::open("check").await.unwrap();
    let server = Server::on(device.clone()).await;
    Control::of(&device).unwrap().lose("unplugged");
    for answer in [server.get("/healthz").await, server.post(png(1, 1, &[0], |_| {})).await] {
        assert!(answer.0 == 503 && answer.1.contains("unplugged"), "{answer:?}");
    }
}

#[tokio::test]
async fn no_request_waits_for_the_compiler() {
    let device = Device::best_with(DeviceOptions::new().no_cache()).await.unwrap();
    let server = Server::on(device.clone()).await;
    let compilations = device.stats().compilations;
    for (width, height) in [(1, 1), (64, 16), (256, 3), (3, 256)] {
        server.edges(png(width, height, &vec![0; (width * height) as usize], |_| {})).await;
    }
    assert_eq!(device.stats().compilations, compilations);
}
