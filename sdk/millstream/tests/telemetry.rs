//! The `metrics` and `tracing` features, through a real exporter and a real subscriber.

use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use millstream::check::Control;
use millstream::prelude::*;
use tracing::{Instrument, Level, info_span};
use tracing_subscriber::fmt::format::FmtSpan;

#[kernel]
fn double(values: &mut [u32]) {
    values[global_id().x] *= 2;
}

/// Another thread may report an operation just after its future has seen it end.
async fn eventually(what: impl Fn() -> String, holds: impl Fn(&str) -> bool) {
    for _ in 0..6000 {
        if holds(&what()) {
            return;
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    panic!("never came true of:\n{}", what());
}

async fn reported() -> (Device, PrometheusHandle) {
    let device = Device::open("check").await.unwrap();
    let recorder = PrometheusBuilder::new().build_recorder();
    tokio::spawn(metrics::with_local_recorder(&recorder, || device.report_metrics(Duration::ZERO)));
    (device, recorder.handle())
}

async fn expect(exporter: &PrometheusHandle, lines: &[&str]) {
    let has = |text: &str, line| text.lines().any(|found| found == format!("millstream_{line}"));
    eventually(|| exporter.render(), |text| lines.iter().all(|line| has(text, line))).await;
}

#[tokio::test]
async fn launches_are_counted_by_operation_and_failures_by_kind_in_a_fixed_set_of_series() {
    let (device, exporter) = reported().await;
    let series = exporter.render().lines().count();
    let stream = device.stream();
    let mut values = stream.upload([1u32, 2]).await.unwrap();
    stream.launch(double(&mut values).over(2)).await.unwrap();
    let graph =
        stream.capture(async |s| s.launch(double(&mut values).over(2)).await).await.unwrap();
    stream.replay(&graph);
    stream.replay(&graph);
    stream.spawn(async { Ok(()) }).await.unwrap();
    stream.launch(double(&mut values).over(3)).await.unwrap_err();
    stream.read(&values).await.unwrap_err();
    stream.sync().await.unwrap();

    let compilations = device.stats().compilations;
    assert!(compilations > 0);
    let lines = [
        r#"launch_duration_seconds_count{device="check",operation="kernel"} 1"#,
        r#"launch_duration_seconds_count{device="check",operation="replay"} 2"#,
        r#"launch_duration_seconds_count{device="check",operation="host"} 1"#,
        r#"launch_duration_seconds_count{device="check",operation="memory"} 1"#,
        r#"launch_failures_total{device="check",kind="kernel"} 1"#,
        r#"launch_failures_total{device="check",kind="skipped"} 1"#,
        r#"launch_failures_total{device="check",kind="other"} 0"#,
        r#"pool_used_bytes{device="check"} 8"#,
        &format!(r#"compilations_total{{device="check"}} {compilations}"#),
        &format!(r#"compile_duration_seconds_count{{device="check"}} {compilations}"#),
    ];
    expect(&exporter, &lines).await;
    assert_eq!(exporter.render().lines().count(), series);
}

#[tokio::test]
async fn gauges_follow_the_queue_and_the_devices_health_and_an_unknown_figure_is_not_zero() {
    let (device, exporter) = reported().await;
    let (stream, control) = (device.stream(), Control::of(&device).unwrap());
    let mut values = stream.zeros::<u32>(2).await.unwrap();
    stream.sync().await.unwrap();
    control.hold();
    for value in 0..3 {
        stream.fill(&mut values, value);
    }
    let lines = [
        r#"launches_in_flight{device="check"} 3"#,
        r#"device_healthy{device="check"} 1"#,
        r#"device_utilization_ratio{device="check"} NaN"#,
    ];
    expect(&exporter, &lines).await;

    control.lose("unplugged");
    let lines = [
        r#"launches_in_flight{device="check"} 0"#,
        r#"device_healthy{device="check"} 0"#,
        r#"launch_failures_total{device="check",kind="device_lost"} 3"#,
    ];
    expect(&exporter, &lines).await;
}

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u8>>>);

impl io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[tokio::test]
async fn spans_are_children_of_the_callers_and_close_when_the_work_ends() {
    let log = Log::default();
    let text = || String::from_utf8(log.0.lock().unwrap().clone()).unwrap();
    let writer = log.clone();
    let subscriber = tracing_subscriber::fmt().with_writer(move || writer.clone()).with_ansi(false);
    let subscriber = subscriber.with_max_level(Level::DEBUG).with_span_events(FmtSpan::CLOSE);
    // With a lone subscriber, `tracing` lets whichever thread first meets a span decide for all.
    let _other = tracing::Dispatch::new(tracing_subscriber::registry());
    let _default = tracing::subscriber::set_default(subscriber.finish());

    let device = Device::open("check").await.unwrap();
    let (stream, control) = (device.stream(), Control::of(&device).unwrap());
    let mut values = stream.upload([1u32, 2]).await.unwrap();
    stream.sync().await.unwrap();

    control.hold();
    let launch = info_span!("first").in_scope(|| stream.launch(double(&mut values).over(2)));
    eventually(text, |text| text.contains(r#"first:compile{kernel="double"}: millstream: close"#))
        .await;
    assert!(!text().contains("launch{"), "the launch has not ended:\n{}", text());
    control.release();
    launch.await.unwrap();

    let request = async {
        let graph = stream.capture(async |s| s.launch(double(&mut values).over(2)).await).await?;
        stream.replay(&graph).await?;
        stream.launch(double(&mut values).over(3)).await
    };
    let error = request.instrument(info_span!("second")).await.unwrap_err();
    for closed in [
        r#"first:launch{kernel="double"}: millstream: close"#,
        "first: telemetry: close",
        "second:replay{nodes=1}: millstream: close",
        &format!(r#"second:launch{{kernel="double" error={error}}}: millstream: close"#),
        "second: telemetry: close",
    ] {
        eventually(text, |text| text.contains(closed)).await;
    }
    assert_eq!(text().matches(":launch{").count(), 2, "recording a launch makes no span");
}
