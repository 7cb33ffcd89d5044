//! Stopping a launch or a replay.
//!
//! A stop is a store to the command's [records](crate::faults) in host memory, which running code
//! reads now and then. It takes no call to the driver, and no lock that is held across one: any such
//! call may be waiting, behind another library's, for the very kernel that is to be stopped.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use millstream_driver::Graph;

use super::CudaQueue;
use super::sync::MutexGuard;
use crate::graph::{NativeGraph, Turn};
use crate::hardware::WINDOW;

/// What it takes to stop a queue's commands, and the requests to do so.
#[derive(Default)]
pub(super) struct Stops {
    /// The replays that are not over, by rising value.
    replays: VecDeque<(u64, Graph, Turn)>,
    requests: Vec<StopRequest>,
    /// The replays that have had some of their nodes asked to stop.
    skips: Vec<u64>,
}

/// A request to stop the command at a timeline value.
#[derive(Debug)]
pub(super) struct StopRequest {
    pub(super) value: u64,
    /// Whether a query since the request has found the command unfinished. If not, the command may
    /// have ended long before, and keeps its outcome unless its code saw the request.
    pub(super) was_in_time: bool,
}

impl Stops {
    /// The last value that a new request is for, if there is a new request.
    pub(super) fn last_new(&self) -> Option<u64> {
        self.requests.iter().filter(|it| !it.was_in_time).map(|it| it.value).max()
    }

    /// Notes that a query has found the commands up to `last` unfinished, unless they are closed.
    pub(super) fn confirm_up_to(&mut self, last: u64) {
        self.requests.iter_mut().for_each(|it| it.was_in_time |= it.value <= last);
    }
}

impl CudaQueue {
    /// Locks `stops` to add to them.
    fn use_stops(&self) -> MutexGuard<'_, Stops> {
        let stops = self.stops.lock();
        self.has_stops.store(true, SeqCst);
        stops
    }

    /// Makes the replay at `value`, which is being accepted, one that can be stopped.
    pub(super) fn add_replay(&self, value: u64, graph: Graph, turn: Turn) {
        self.use_stops().replays.push_back((value, graph, turn));
    }

    /// Takes out the requests and the skips of the commands up to `last`, which are closed.
    #[cold]
    pub(super) fn take_stops(&self, last: u64) -> (Vec<StopRequest>, Vec<u64>) {
        let Stops { replays, requests, skips } = &mut *self.stops.lock();
        while replays.pop_front_if(|(value, ..)| *value <= last).is_some() {}
        let stops = requests.extract_if(.., |request| request.value <= last).collect();
        let skips = skips.extract_if(.., |value| *value <= last).collect();
        self.has_stops.store(!(replays.is_empty() && requests.is_empty()), SeqCst);
        (stops, skips)
    }

    /// [`Queue::stop`](millstream_driver::Queue::stop).
    pub(super) fn request_stop(&self, value: u64) {
        let mut stops = self.use_stops();
        // A read-modify-write, so that either this sees the value closed or its closer sees `has_stops`.
        let closed = self.closed.fetch_add(0, SeqCst);
        if value <= closed || stops.requests.iter().any(|request| request.value == value) {
            return;
        }
        // The records are the command's until its value is signalled, which the lock keeps off (Q7).
        match stops.replays.iter().find(|(replay, ..)| *replay == value) {
            Some((_, graph, turn)) => graph.get::<NativeGraph>().request_stop(*turn),
            None => {
                self.reactor.faults_of(self).inspect(|it| it.request_stop(value as usize % WINDOW));
            }
        }
        stops.requests.push(StopRequest { value, was_in_time: false });
        drop(stops);
        self.prompt_query_at.store(0, Relaxed);
        self.reactor.wake_by(0);
    }

    /// [`Queue::skip`](millstream_driver::Queue::skip).
    pub(super) fn request_skip(&self, value: u64, nodes: &[u32]) {
        let stops = &mut *self.stops.lock();
        if let Some((_, graph, turn)) = stops.replays.iter().find(|(replay, ..)| *replay == value) {
            graph.get::<NativeGraph>().request_skip(*turn, nodes);
            stops.skips.push(value);
        }
    }
}
