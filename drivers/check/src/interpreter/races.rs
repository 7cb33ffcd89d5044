//! Who has touched each scalar, as far as that can still make a race.
//!
//! Time is counted in *epochs*: one starts with each block and at each barrier. An earlier access
//! races with a conflicting one now if it was another block's, or another thread's in this epoch.
//! So for each kind of access it is enough to keep one from an earlier block if there is any, and
//! otherwise those of two threads in the latest epoch, of which one at least is not the caller.
//! Another block's access is no race if an atomic store and load [order](super::ordering) the two.

use std::collections::HashMap;

use millstream_ir::{Memory, limits};

use super::memory::{Mistake, Touch};
use super::ordering::Ordering;

/// The most memory that the records of one launch may take.
pub(super) const HISTORY_BYTES: usize = 2 << 30;

/// Stands for whichever thread does the work of a tile statement. The 32 numbers from here on are no
/// thread's own.
pub(super) const ANY_THREAD: u32 = limits::BLOCK_THREADS as u32;

/// The scalars in a page of records.
const PAGE: usize = 64;

/// The records whose memory is kept for the next launch.
const KEPT_RECORDS: usize = 1 << 20;

/// How a scalar is touched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum AccessKind {
    Read,
    Write,
    Atomic,
    /// An atomic load.
    Acquire,
    /// An atomic store.
    Release,
}

impl AccessKind {
    const ALL: [Self; 5] = [Self::Read, Self::Write, Self::Atomic, Self::Acquire, Self::Release];

    fn conflicts_with(self, other: Self) -> bool {
        let either = |test: fn(Self) -> bool| test(self) || test(other);
        either(|how| !matches!(how, Self::Read | Self::Acquire))
            && either(|how| matches!(how, Self::Read | Self::Write))
    }

    /// How many records each scalar needs. Two threads that write in one epoch have raced already.
    fn records(self) -> usize {
        if self == Self::Write { 1 } else { 2 }
    }
}

/// Whether a scalar outlives a block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Extent {
    Global,
    Shared,
}

/// The earlier half of a race.
#[derive(Clone, Copy, Debug)]
pub(super) struct Witness {
    pub(super) how: AccessKind,
    pub(super) block: u64,
    pub(super) thread: u32,
    pub(super) step: usize,
}

/// An epoch, a thread and a step. Epochs count from 1, so 0 is no access at all.
#[derive(Clone, Copy, Debug, Default)]
struct Record(u64);

impl Record {
    const STEP_BITS: u32 = 17;
    const THREAD_BITS: u32 = 11;

    fn new(epoch: u64, touch: Touch) -> Self {
        // No statement becomes more than six steps.
        const { assert!(limits::OPERATIONS * 6 <= 1 << Self::STEP_BITS) };
        const { assert!(ANY_THREAD + 32 <= 1 << Self::THREAD_BITS) };
        let who = epoch << Self::THREAD_BITS | u64::from(touch.thread);
        Self(who << Self::STEP_BITS | touch.step as u64)
    }

    fn epoch(self) -> u64 {
        self.0 >> (Self::STEP_BITS + Self::THREAD_BITS)
    }

    fn thread(self) -> u32 {
        (self.0 >> Self::STEP_BITS) as u32 % (1 << Self::THREAD_BITS)
    }

    fn step(self) -> usize {
        self.0 as usize % (1 << Self::STEP_BITS)
    }
}

/// Where the records of a page start for each [`AccessKind`], once it has had one.
type Page = [Option<u32>; AccessKind::ALL.len()];

#[derive(Debug, Default)]
pub(super) struct AccessHistory {
    epoch: u64,
    /// The epoch in which the running block began.
    block_epoch: u64,
    /// The same for every block so far, unless each has had only one.
    block_epochs: Vec<u64>,
    /// The place in `pages` of each run of [`PAGE`] scalars that has been touched.
    directory: HashMap<(Memory, u64), usize>,
    /// The last entry looked up, which a warp's next lane mostly wants too.
    recent: Option<((Memory, u64), usize)>,
    pages: Vec<Page>,
    records: Vec<Record>,
    ordering: Ordering,
}

impl AccessHistory {
    pub(super) fn clear(&mut self) {
        if self.records.capacity().max(self.block_epochs.capacity()) > KEPT_RECORDS {
            *self = Self::default();
        }
        (self.epoch, self.recent) = (0, None);
        self.block_epochs.clear();
        self.directory.clear();
        self.pages.clear();
        self.records.clear();
        self.ordering = Ordering::default();
    }

    pub(super) fn begin_block(&mut self, has_barrier: bool) {
        self.epoch += 1;
        self.ordering.begin_block(self.block_epoch..self.epoch);
        self.block_epoch = self.epoch;
        self.block_epochs.extend(has_barrier.then_some(self.epoch));
    }

    pub(super) fn pass_barrier(&mut self) {
        self.ordering.pass_barrier();
        self.epoch += 1;
    }

    /// Records an access, unless it races with an earlier one.
    pub(super) fn note(&mut self, place: Extent, touch: Touch) -> Result<(), Mistake> {
        let (page, offset) = (self.page(touch), touch.index as usize % PAGE);
        let (epoch, block_epoch) = (self.epoch, self.block_epoch);
        let start = match self.pages[page][touch.how as usize] {
            Some(start) => start,
            None => self.grow(page, touch.how)?,
        };
        if place == Extent::Global {
            self.ordering.note(epoch, touch);
        }
        let is_foreign = |record: Record| {
            place == Extent::Global
                && (1..block_epoch).contains(&record.epoch())
                && !self.ordering.precedes((record.epoch(), record.thread()), touch)
        };
        let is_rival = |record: Record| record.epoch() == epoch && record.thread() != touch.thread;
        let of = |how: AccessKind, start: u32| {
            let first = start as usize + offset * how.records();
            first..first + how.records()
        };

        for how in AccessKind::ALL.into_iter().filter(|how| how.conflicts_with(touch.how)) {
            let Some(start) = self.pages[page][how as usize] else { continue };
            let mut earlier = self.records[of(how, start)].iter().copied();
            if let Some(record) = earlier.find(|&record| is_foreign(record) || is_rival(record)) {
                let (thread, step) = (record.thread(), record.step());
                let block = self.block_of(record.epoch());
                return Err(Mistake::Race(Witness { how, block, thread, step }));
            }
        }

        let (records, new) = (&mut self.records[of(touch.how, start)], Record::new(epoch, touch));
        if !is_foreign(records[0]) {
            records[usize::from(is_rival(records[0]))] = new;
        }
        Ok(())
    }

    fn page(&mut self, touch: Touch) -> usize {
        let key = (touch.memory, touch.index / PAGE as u64);
        if let Some((_, page)) = self.recent.filter(|(recent, _)| *recent == key) {
            return page;
        }
        let page = *self.directory.entry(key).or_insert_with(|| {
            self.pages.push(Page::default());
            self.pages.len() - 1
        });
        self.recent = Some((key, page));
        page
    }

    fn grow(&mut self, page: usize, how: AccessKind) -> Result<u32, Mistake> {
        let (start, more) = (self.records.len(), PAGE * how.records());
        let fits = (start + more) * size_of::<Record>() <= HISTORY_BYTES;
        if !fits || self.records.try_reserve(more).is_err() {
            return Err(Mistake::HistoryFull);
        }
        self.records.resize(start + more, Record::default());
        self.pages[page][how as usize] = Some(start as u32);
        Ok(start as u32)
    }

    fn block_of(&self, epoch: u64) -> u64 {
        if self.block_epochs.is_empty() {
            return epoch - 1;
        }
        self.block_epochs.partition_point(|&began| began <= epoch) as u64 - 1
    }
}
