//! The results as a Markdown table.

use std::fmt;

use super::row::Verdict;
use super::{Goal, Suite, Summary, Unit};

type Line = [String; 6];

/// A median, and half the distance between the quartiles as a share of it.
fn show(summary: Summary, unit: Unit) -> String {
    let Summary { median, quartiles: [lower, upper], count } = summary;
    let (value, suffix) = match unit {
        Unit::Seconds if median < 1e-3 => (median * 1e6, " µs"),
        Unit::Seconds => (median * 1e3, " ms"),
        Unit::PerSecond => (median / 1e3, " k/s"),
        Unit::Cores => (median, " cores"),
        Unit::Bytes => (median, " B"),
        Unit::Ratio => (median, "×"),
    };
    let decimals = (3.0 - value.abs().log10().floor()).clamp(0.0, 3.0) as usize;
    let spread = format!(" ±{:.1}%", 50.0 * (upper - lower) / median);
    format!("{value:.decimals$}{suffix}{}", if count > 1 { &spread } else { "" })
}

fn judge(verdict: Option<Verdict>) -> String {
    let Some(Verdict { target, met }) = verdict else { return String::new() };
    let outcome = if met { "met" } else { "MISSED" };
    match target {
        Goal::AtMost(bound) => format!("≤ {bound} {outcome}"),
        Goal::AtLeast(bound) => format!("≥ {bound} {outcome}"),
    }
}

impl Suite {
    fn lines(&self) -> Vec<Line> {
        let heading = ["row", "Millstream", "peer", "peer's", "ratio", "target"];
        let mut lines = vec![heading.map(String::from)];
        for row in &self.rows {
            let first = lines.len();
            if row.verdict.is_some() || row.peers.is_empty() {
                lines.push(Line::default());
                lines[first][5] = judge(row.verdict);
            }
            lines.extend(row.peers.iter().map(|peer| {
                let (theirs, ratio) = (show(peer.summary, row.unit), format!("{:.3}", peer.ratio));
                [
                    String::new(),
                    String::new(),
                    peer.name.clone(),
                    theirs,
                    ratio,
                    judge(peer.verdict),
                ]
            }));
            lines[first][0] = row.name.clone();
            lines[first][1] = show(row.millstream, row.unit);
        }
        lines
    }
}

impl fmt::Display for Suite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.hardware.iter().try_for_each(|line| writeln!(f, "{line}\n"))?;
        let mut lines = self.lines();
        let width = |column: usize| lines.iter().map(|line| line[column].chars().count()).max();
        let widths: [usize; 6] = std::array::from_fn(|column| width(column).unwrap_or(0));
        lines.insert(1, widths.map(|width| "-".repeat(width)));
        for line in &lines {
            line.iter().zip(widths).try_for_each(|(cell, width)| write!(f, "| {cell:width$} "))?;
            writeln!(f, "|")?;
        }
        writeln!(
            f,
            "\nMedians, ± half the interquartile range. A ratio is Millstream's over the peer's."
        )?;
        self.skipped.iter().try_for_each(|line| writeln!(f, "not measured: {line}"))?;
        self.failed.iter().try_for_each(|line| writeln!(f, "FAILED: {line}"))?;
        let of_peers = self.rows.iter().flat_map(|row| &row.peers).map(|peer| peer.verdict);
        let verdicts: Vec<_> =
            self.rows.iter().map(|row| row.verdict).chain(of_peers).flatten().collect();
        let met = verdicts.iter().filter(|verdict| verdict.met).count();
        writeln!(f, "{met} of {} targets met", verdicts.len())
    }
}
