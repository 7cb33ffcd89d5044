//! The `millstream` command, run as a user runs it.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use serde_json::Value;

fn command(arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_millstream"));
    command.args(arguments.split(' ')).env("MILLSTREAM_DEVICE", "cpu");
    command
}

/// The exit status, and all that was printed.
fn run(command: &mut Command) -> (Option<i32>, String) {
    let output = command.output().unwrap();
    (output.status.code(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[test]
fn doctor_runs_a_kernel_on_the_cpu_and_advises_about_a_hidden_gpu() {
    let (status, report) = run(command("doctor").env("CUDA_VISIBLE_DEVICES", ""));
    assert_eq!(status, Some(0), "{report}");
    for part in [
        "ok      cpu",
        "LLVM",
        "gave the right bits",
        "absent  cuda:0",
        "To do:",
        "Utilization counters",
    ] {
        assert!(report.contains(part), "no {part:?} in:\n{report}");
    }
}

#[test]
fn doctor_fails_when_the_device_that_was_asked_for_is_missing() {
    let (status, report) = run(command("doctor").env("MILLSTREAM_DEVICE", "cuda:999"));
    assert_eq!(status, Some(1), "{report}");
    assert!(
        report.contains("FAILED  Device::best()") && report.contains("Set MILLSTREAM_DEVICE"),
        "{report}"
    );
}

#[test]
fn doctor_blames_a_bad_setting_and_not_llvm() {
    for variable in ["MILLSTREAM_THREADS", "MILLSTREAM_CPU"] {
        let (status, report) = run(command("doctor").env(variable, "0"));
        assert_eq!(status, Some(1), "{report}");
        assert_eq!(report.matches(&format!("Correct {variable}")).count(), 2, "{report}");
        assert!(!report.contains("Install LLVM"), "{report}");
    }
}

#[test]
fn top_prints_the_asked_number_of_json_lines_for_each_card() {
    let (status, printed) = run(&mut command("top --json --period 0.1 --count 3"));
    assert_eq!(status, Some(0), "{printed}");
    let samples: Vec<Value> =
        printed.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(samples.len(), 3 * millstream_counters::cards().len());
    for sample in &samples {
        assert_ne!(sample["busy"].is_number(), sample["unavailable"].is_string(), "{sample}");
    }
    let cpu: Vec<_> = samples.iter().filter(|sample| sample["card"] == "cpu").collect();
    assert_eq!(cpu.len(), 3);
    assert!(cpu[0]["memory_used"].as_u64().unwrap() <= cpu[0]["memory_total"].as_u64().unwrap());
}

#[test]
fn top_ends_quietly_when_its_reader_goes_away() {
    let mut top = command("top --json --period 0")
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    BufReader::new(top.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    let output = top.wait_with_output().unwrap();
    assert_eq!((output.status.code(), output.stderr), (Some(0), vec![]));
}

#[test]
fn a_mistaken_command_says_what_to_type() {
    for (arguments, expected, advice) in [
        ("top", 1, "millstream top --json"),
        ("top --period 1s", 2, "a number of seconds"),
        ("top --period -1", 2, "a number of seconds"),
        ("top --period nan", 2, "a number of seconds"),
        ("top --count 2", 2, "--json"),
        ("docter", 2, "doctor"),
    ] {
        let (status, printed) = run(&mut command(arguments));
        assert!(
            status == Some(expected) && printed.contains(advice),
            "{arguments}: {status:?} {printed}"
        );
    }
}
