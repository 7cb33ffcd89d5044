//! What is pending on each range of an allocation.

use std::ops::Range;

use smallvec::SmallVec;

use super::marks::{Mark, Marks};
use super::{Access, LaneId, OpId, Position};
use crate::memory::Extent;
use crate::range_map::RangeMap;

/// Whether a range will be good once all the work enqueued so far is over.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) enum Health {
    #[default]
    Good,
    /// It depends on this operation, which has not retired.
    Pending(OpId),
    Marked(Mark),
}

/// Only operations that have not retired appear here.
#[derive(Clone, Debug, Default, PartialEq)]
struct Segment {
    writer: Option<Position>,
    /// The last reader since the writer on each lane, in order of lane.
    readers: SmallVec<[Position; 2]>,
    health: Health,
}

impl Segment {
    fn conflicts(&self, writes: bool) -> impl Iterator<Item = Position> {
        let readers = if writes { &self.readers[..] } else { &[] };
        self.writer.into_iter().chain(readers.iter().copied())
    }
}

/// The scheduler's side of one allocation.
#[derive(Default)]
pub(super) struct Hazards {
    segments: RangeMap<Segment>,
    /// The ranges that still hold an earlier buffer's contents, and why.
    pub(super) stale: RangeMap<Option<Mark>>,
    /// The accesses of operations that have not retired.
    pub(super) uses: usize,
    /// The lane that has made every access since there were none.
    pub(super) only_lane: Option<LaneId>,
    /// Its owner is gone, and this goes back to the pool after the last use.
    pub(super) orphan: Option<Option<Extent>>,
    /// What keeps another library's memory alive.
    pub(super) owner: Option<Box<dyn Send>>,
}

/// What an access finds in a part of its range.
pub(super) enum Finding<'a> {
    Conflict(Position),
    Input(Access, &'a Health),
}

impl Hazards {
    /// The operations that `access` would wait for.
    pub(super) fn conflicts(&self, access: Access) -> impl Iterator<Item = Position> {
        let segments = self.segments.within(access.range());
        segments.flat_map(move |(_, segment)| segment.conflicts(access.mode.writes()))
    }

    /// Adds an access of the newest operation, and shows it what came before.
    pub(super) fn enter(
        &mut self,
        (id, at): (OpId, Position),
        access: Access,
        mut found: impl FnMut(Finding<'_>),
    ) {
        self.only_lane =
            Some(at.lane).filter(|lane| self.uses == 0 || self.only_lane == Some(*lane));
        self.uses += 1;
        let mut look = |Range { start, end }, segment: &Segment| {
            segment
                .conflicts(access.mode.writes())
                .for_each(|other| found(Finding::Conflict(other)));
            if access.mode.reads() {
                found(Finding::Input(Access { start, end, ..access }, &segment.health));
            }
        };
        if access.mode.writes() {
            let (writer, health) = (Some(at), Health::Pending(id));
            let segment = Segment { writer, readers: SmallVec::new(), health };
            self.segments.replace(access.range(), segment, look);
        } else {
            self.segments.edit(access.range(), |part, segment| {
                look(part, segment);
                match segment.readers.binary_search_by_key(&at.lane, |reader| reader.lane) {
                    Ok(place) => segment.readers[place] = at,
                    Err(place) => segment.readers.insert(place, at),
                }
            });
        }
    }

    /// Removes an access of an operation that retires, and leaves its marks where no later work
    /// has taken its place.
    pub(super) fn leave(&mut self, (id, at): (OpId, Position), access: Access, marks: &Marks) {
        self.uses -= 1;
        let pending = Health::Pending(id);
        if access.mode.writes() {
            marks.within(&access, |part, mark| {
                self.segments.edit(part.range(), |_, segment| {
                    if segment.health == pending {
                        segment.health = Health::Marked(mark.clone());
                    }
                });
            });
        }
        self.segments.tidy(access.range(), |segment| {
            segment.writer.take_if(|writer| *writer == at);
            if let Ok(place) = segment.readers.binary_search(&at) {
                segment.readers.remove(place);
            }
            if segment.health == pending {
                segment.health = Health::Good;
            }
        });
    }

    /// Marks a range for work that was refused, which takes no place in the order.
    pub(super) fn mark(&mut self, range: Range<u64>, mark: &Mark) {
        self.segments
            .edit(range.clone(), |_, segment| segment.health = Health::Marked(mark.clone()));
        self.segments.tidy(range, |_| ());
    }
}
