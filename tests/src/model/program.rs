//! What a random program is made of.

use std::ops::Range;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

pub(super) const BUFFERS: usize = 3;
pub(super) const LEN: usize = 8;

/// A range of one of the buffers.
#[derive(Clone, Debug)]
pub(super) struct Span {
    pub(super) buffer: usize,
    pub(super) range: Range<usize>,
}

/// What is done from one span to another of the same length.
#[derive(Clone, Copy, Debug)]
pub(super) enum Move {
    Copy,
    /// Copies by way of a new buffer.
    CopyThrough,
    Accumulate,
    Unchecked,
    Successor,
    Slow,
    /// A kernel that ends only by an abort.
    Endless,
    /// The same on a stream of its own, whose time limit ends it.
    Overdue,
    /// A kernel that fails at this index, which no other does.
    Fault(usize),
    /// A launch with this many threads in a block, which no other has.
    Refused(usize),
}

#[derive(Clone, Debug)]
pub(super) enum Work {
    Fill(Span, u32),
    Write(Span, Vec<u32>),
    Move(Move, Span, Span),
    Read(Span),
    ClearFailure(Span),
    /// Replays the graph with this index.
    Replay(usize),
}

/// What becomes of a launch's handle.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Fate {
    Keep,
    Drop,
    Poll,
    Cancel,
    /// It is cancelled after the next step that is enqueued.
    CancelLater,
    /// It is polled, and aborted once other tasks have had a turn.
    Abort,
}

#[derive(Debug)]
pub(super) enum ModelStep {
    Enqueue {
        stream: usize,
        work: Work,
        fate: Fate,
    },
    /// Captures the next graph, after which it stays valid until a buffer is renewed.
    Capture {
        stream: usize,
        works: Vec<Work>,
    },
    /// Drops a buffer, and every graph, and allocates zeros in its place.
    Renew {
        stream: usize,
        buffer: usize,
    },
    Wait {
        stream: usize,
        on: usize,
    },
    Close {
        stream: usize,
    },
    OpenAll,
    Sabotage(u64),
    Yield,
}

#[derive(Debug)]
pub(super) struct Program {
    pub(super) steps: Vec<ModelStep>,
}

struct Author {
    random: SmallRng,
    /// The graphs that can be replayed.
    graphs: Range<usize>,
    /// Makes each failure's message its own.
    serial: usize,
}

impl Program {
    /// A program that ends by reading every element alone. With `sabotage` it keeps every handle and
    /// has no graphs, so that the launches which were hit can be told.
    pub(super) fn random(seed: u64, len: usize, streams: usize, sabotage: bool) -> Self {
        let mut author =
            Author { random: SmallRng::seed_from_u64(seed), graphs: 0..0, serial: 2000 };
        let mut steps: Vec<_> = (0..len).map(|_| author.step(streams, sabotage)).collect();
        for (buffer, at) in (0..BUFFERS).flat_map(|buffer| (0..LEN).map(move |at| (buffer, at))) {
            let work = Work::Read(Span { buffer, range: at..at + 1 });
            steps.push(ModelStep::Enqueue { stream: at % streams, work, fate: Fate::Keep });
        }
        Self { steps }
    }
}

impl Author {
    fn step(&mut self, streams: usize, sabotage: bool) -> ModelStep {
        let stream = self.random.random_range(0..streams);
        match self.random.random_range(0..50) {
            0 => {
                self.graphs.start = self.graphs.end;
                ModelStep::Renew { stream, buffer: self.random.random_range(0..BUFFERS) }
            }
            1 | 2 if sabotage => ModelStep::Sabotage(self.random.random_range(1..4)),
            1 | 2 => {
                let works = (0..self.random.random_range(0..8)).map(|_| self.work(true)).collect();
                self.graphs.end += 1;
                ModelStep::Capture { stream, works }
            }
            3 => ModelStep::Wait { stream, on: self.random.random_range(0..streams) },
            4 | 5 => ModelStep::Close { stream },
            6..=8 => ModelStep::OpenAll,
            9..=12 => ModelStep::Yield,
            _ => {
                let work = self.work(false);
                let fate = match self.random.random_range(0..21) {
                    _ if matches!(work, Work::Move(Move::Endless, ..)) => Fate::Abort,
                    _ if matches!(work, Work::Move(Move::Overdue, ..)) => Fate::Keep,
                    20 => Fate::Abort,
                    0 => Fate::Cancel,
                    1 => Fate::CancelLater,
                    2..=7 => Fate::Poll,
                    8..=13 if !sabotage => Fate::Drop,
                    _ => Fate::Keep,
                };
                ModelStep::Enqueue { stream, work, fate }
            }
        }
    }

    fn work(&mut self, recorded: bool) -> Work {
        let (src, dst) = self.spans();
        self.serial += 1;
        let how = match self.random.random_range(0..32) {
            30 => return Work::ClearFailure(dst),
            31 if !recorded && self.random.random_bool(0.1) => Move::Overdue,
            31 if !recorded && self.random.random_bool(0.5) => Move::Endless,
            0..=3 => return Work::Fill(dst, self.random.random()),
            4..=7 => {
                return Work::Write(dst.clone(), dst.range.map(|_| self.random.random()).collect());
            }
            8..=10 if !recorded => return Work::Read(src),
            11..=14 if !self.graphs.is_empty() && (!recorded || self.random.random_bool(0.2)) => {
                return Work::Replay(self.random.random_range(self.graphs.clone()));
            }
            15 if !recorded => Move::Refused(self.serial),
            16 => Move::Fault(self.serial),
            17 => Move::Slow,
            18 => Move::CopyThrough,
            19 | 20 => Move::Copy,
            21..=23 => Move::Unchecked,
            24..=26 => Move::Successor,
            _ => Move::Accumulate,
        };
        Work::Move(how, src, dst)
    }

    /// Two spans of one length that don't overlap.
    fn spans(&mut self) -> (Span, Span) {
        loop {
            let len = self.random.random_range(1..=LEN);
            let [src, dst] = [(); 2].map(|()| {
                let start = self.random.random_range(0..=LEN - len);
                Span { buffer: self.random.random_range(0..BUFFERS), range: start..start + len }
            });
            if src.buffer != dst.buffer || src.range.start.abs_diff(dst.range.start) >= len {
                return (src, dst);
            }
        }
    }
}
