//! Takes measurements fairly, and reports them.
//!
//! A benchmark asks [`Suite::wants`] whether it is selected, has its contenders take turns in a
//! [`Race`], checks their results, and turns what the race recorded into [`Row`]s.

mod heap;
mod pages;
mod race;
mod row;
mod table;

use std::time::Duration;

use anyhow::Result;
use serde::Serialize;

pub(crate) use heap::HeapGrowth;
pub(crate) use pages::in_huge_pages;
pub(crate) use race::{OURS, Race, percentile};
pub(crate) use row::{Goal, Row, Summary, Unit};

/// One run's choices and results. It prints as a table.
#[derive(Debug, Default, Serialize)]
pub(crate) struct Suite {
    /// The version of this structure as JSON.
    format: u32,
    hardware: Vec<String>,
    rows: Vec<Row>,
    /// What couldn't be measured here, and why.
    skipped: Vec<String>,
    /// The benchmarks that failed or gave a wrong result.
    failed: Vec<String>,
    quick: bool,
    #[serde(skip)]
    selected: Vec<String>,
}

impl Suite {
    pub(crate) fn new(selected: Vec<String>, quick: bool) -> Self {
        Self { format: 1, selected, quick, ..Self::default() }
    }

    /// Whether any row whose name starts with `name` is selected.
    pub(crate) fn wants(&self, name: &str) -> bool {
        let overlaps = |selected: &String| name.starts_with(selected) || selected.starts_with(name);
        self.selected.is_empty() || self.selected.iter().any(overlaps)
    }

    /// A race in which each of `peers` and [`OURS`] gets `rounds` turns, after warming up.
    pub(crate) fn race(&self, rounds: usize, peers: &[&'static str]) -> Race {
        Race::new(if self.quick { rounds.div_ceil(3) } else { rounds }, peers)
    }

    pub(crate) fn add(&mut self, row: Row) {
        eprintln!("measured {}", row.name);
        self.rows.push(row);
    }

    /// Adds the geometric mean of the ratios to `peer` in the rows that start with `prefix`, if all
    /// `count` of them were measured.
    pub(crate) fn add_mean(&mut self, prefix: &str, count: usize, peer: &str, target: Goal) {
        let rows = self.rows.iter().filter(|row| row.name.starts_with(prefix));
        let logs: Vec<_> = rows.filter_map(|row| row.ratio_to(peer)).map(f64::ln).collect();
        if logs.len() == count {
            let mean = Summary::of(&[(logs.iter().sum::<f64>() / count as f64).exp()]);
            self.add(
                Row::new(format!("{prefix}/geomean vs {peer}"), Unit::Ratio, mean).aim(target),
            );
        }
    }

    pub(crate) fn describe(&mut self, hardware: String) {
        self.hardware.push(hardware);
    }

    pub(crate) fn skip(&mut self, what: &str, why: impl std::fmt::Display) {
        self.skipped.push(format!("{what}: {why:#}"));
    }

    /// Notes how a benchmark ended, so that one failure doesn't lose the others' results.
    pub(crate) fn conclude(&mut self, name: &str, outcome: Result<()>) {
        self.failed.extend(outcome.err().map(|error| format!("{name}: {error:#}")));
    }

    pub(crate) fn has_failures(&self) -> bool {
        !self.failed.is_empty()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.rows.is_empty() && self.skipped.is_empty() && self.failed.is_empty()
    }
}

/// The CPU time that all of this process's threads have used.
pub(crate) fn cpu_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call writes one `timespec`.
    unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_selection_takes_in_the_groups_above_it_and_the_rows_below_it() {
        let suite = Suite::new(vec!["gpu/kernel".into()], false);
        let names = ["gpu", "gpu/kernel/sum", "gpu/tiny", "cpu"];
        assert_eq!(names.map(|name| suite.wants(name)), [true, true, false, false]);
    }

    #[test]
    fn rows_are_judged_by_the_ratio_of_medians_without_the_warm_up() {
        let mut suite = Suite::new(Vec::new(), false);
        for (name, ours) in [("k/slow", 8.0), ("k/fast", 1.0)] {
            let mut race = suite.race(3, &["peer"]);
            let mut turns = Vec::new();
            while let Some(who) = race.turn() {
                turns.push(who);
                let value = if who == OURS { ours } else { 2.0 };
                race.record("time", if turns.len() <= 4 { 1e9 } else { value });
            }
            assert_eq!(turns[4..], [OURS, "peer", "peer", OURS, OURS, "peer"]);
            suite.add(race.row(name, "time", Unit::Seconds).against("peer", Goal::AtMost(1.0)));
        }
        suite.add_mean("k", 2, "peer", Goal::AtMost(1.5));
        let json = serde_json::to_value(&suite).unwrap();
        let peers = [0, 1].map(|row| &json["rows"][row]["peers"][0]);
        assert_eq!(peers.map(|peer| peer["ratio"].as_f64()), [Some(4.0), Some(0.5)]);
        assert_eq!(peers.map(|peer| peer["met"].as_bool()), [Some(false), Some(true)]);
        assert!(
            (json["rows"][2]["millstream"]["median"].as_f64().unwrap() - 2f64.sqrt()).abs() < 1e-9
        );
        assert!(suite.to_string().ends_with("2 of 3 targets met\n"));
    }
}
