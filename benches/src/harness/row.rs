//! One line of results.

use serde::Serialize;

use super::percentile;

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Unit {
    Seconds,
    PerSecond,
    Cores,
    Bytes,
    Ratio,
}

/// A bound on Millstream's median, or on that over a peer's.
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Goal {
    AtMost(f64),
    AtLeast(f64),
}

#[derive(Clone, Copy, Debug, Serialize)]
pub(super) struct Verdict {
    pub(super) target: Goal,
    pub(super) met: bool,
}

impl Goal {
    fn judge(self, value: f64) -> Verdict {
        let met = match self {
            Self::AtMost(bound) => value <= bound,
            Self::AtLeast(bound) => value >= bound,
        };
        Verdict { target: self, met }
    }
}

#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct Summary {
    pub(crate) median: f64,
    pub(super) quartiles: [f64; 2],
    pub(super) count: usize,
}

impl Summary {
    pub(crate) fn of(values: &[f64]) -> Self {
        let [lower, median, upper] = [0.25, 0.5, 0.75].map(|share| percentile(values, share));
        Self { median, quartiles: [lower, upper], count: values.len() }
    }
}

#[derive(Debug, Serialize)]
pub(super) struct Peer {
    pub(super) name: String,
    #[serde(flatten)]
    pub(super) summary: Summary,
    /// Millstream's median over this peer's.
    pub(super) ratio: f64,
    #[serde(flatten)]
    pub(super) verdict: Option<Verdict>,
}

#[derive(Debug, Serialize)]
#[must_use]
pub(crate) struct Row {
    pub(super) name: String,
    pub(super) unit: Unit,
    pub(super) millstream: Summary,
    #[serde(flatten)]
    pub(super) verdict: Option<Verdict>,
    pub(super) peers: Vec<Peer>,
}

impl Row {
    pub(crate) fn new(name: impl Into<String>, unit: Unit, millstream: Summary) -> Self {
        Self { name: name.into(), unit, millstream, verdict: None, peers: Vec::new() }
    }

    pub(crate) fn beside(mut self, peer: &str, summary: Summary) -> Self {
        let ratio = self.millstream.median / summary.median;
        self.peers.push(Peer { name: peer.into(), summary, ratio, verdict: None });
        self
    }

    /// Sets a target for Millstream's own median.
    pub(crate) fn aim(self, target: Goal) -> Self {
        Self { verdict: Some(target.judge(self.millstream.median)), ..self }
    }

    /// Sets a target for the ratio to a peer, if that peer was measured.
    pub(crate) fn against(mut self, peer: &str, target: Goal) -> Self {
        for peer in self.peers.iter_mut().filter(|other| other.name == peer) {
            peer.verdict = Some(target.judge(peer.ratio));
        }
        self
    }

    pub(super) fn ratio_to(&self, peer: &str) -> Option<f64> {
        self.peers.iter().find(|other| other.name == peer).map(|peer| peer.ratio)
    }
}
