//! Contenders take turns, so that drift in clocks or load falls on all alike.

use std::collections::BTreeMap;

use super::{Row, Summary, Unit};

/// The contender that is in every race.
pub(crate) const OURS: &str = "Millstream";

/// The rounds whose measurements are thrown away.
const WARM_UP: usize = 2;

#[derive(Debug)]
pub(crate) struct Race {
    contenders: Vec<&'static str>,
    rounds: usize,
    /// The turns that have begun.
    turns: usize,
    /// The values of each quantity and contender.
    values: BTreeMap<(&'static str, &'static str), Vec<f64>>,
}

impl Race {
    pub(super) fn new(rounds: usize, peers: &[&'static str]) -> Self {
        let contenders = [&[OURS], peers].concat();
        Self { contenders, rounds: WARM_UP + rounds, turns: 0, values: BTreeMap::new() }
    }

    /// The round and the contender of a turn. Each round starts with another contender.
    fn place(&self, turn: usize) -> (usize, &'static str) {
        let round = turn / self.contenders.len();
        (round, self.contenders[(turn + round) % self.contenders.len()])
    }

    /// Starts the next turn, and says whose it is.
    pub(crate) fn turn(&mut self) -> Option<&'static str> {
        let (round, contender) = self.place(self.turns);
        self.turns += 1;
        (round < self.rounds).then_some(contender)
    }

    /// The turns that each contender gets, with those that warm up.
    pub(crate) fn rounds(&self) -> usize {
        self.rounds
    }

    /// Notes a value of some quantity for the contender whose turn it is.
    pub(crate) fn record(&mut self, quantity: &'static str, value: f64) {
        let (round, contender) = self.place(self.turns - 1);
        if round >= WARM_UP {
            self.values.entry((quantity, contender)).or_default().push(value);
        }
    }

    /// A row that compares every contender that recorded `quantity`.
    pub(crate) fn row(&self, name: impl Into<String>, quantity: &'static str, unit: Unit) -> Row {
        let summary = |who| self.values.get(&(quantity, who)).map(|values| Summary::of(values));
        let row = Row::new(name, unit, summary(OURS).expect("Millstream is in every row"));
        let peers = self.contenders[1..].iter().filter_map(|&peer| Some((peer, summary(peer)?)));
        peers.fold(row, |row, (peer, theirs)| row.beside(peer, theirs))
    }
}

/// The value that a `share` of the others are below.
pub(crate) fn percentile(values: &[f64], share: f64) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    let place = share * (sorted.len() - 1) as f64;
    let (below, above) = (sorted[place.floor() as usize], sorted[place.ceil() as usize]);
    below + (above - below) * place.fract()
}
