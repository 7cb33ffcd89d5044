//! Tells observers of what nobody has come to collect.
//!
//! Most results are collected by a future that polls for them, and a call for each would be wasted.
//! So a thread looks at such queues a millisecond later, and sleeps for good when there are none.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use super::line::Line;
use super::lock;

const DELAY: Duration = Duration::from_millis(1);

#[derive(Debug, Default)]
pub(super) struct Reminder {
    list: Mutex<List>,
    changed: Condvar,
}

#[derive(Debug, Default)]
struct List {
    owed: Vec<Arc<Line>>,
    /// How many queues there are, so that the list has room for each before it is needed.
    lines: usize,
    is_asleep: bool,
    is_closed: bool,
}

impl Reminder {
    /// Makes room for this many queues.
    pub(super) fn reserve(&self, lines: usize) {
        let mut list = lock(&self.list);
        list.lines = lines;
        list.owed.reserve(lines);
    }

    /// Sees to it that the points which `line` has reached by now are reported in the end.
    pub(super) fn owe(&self, line: &Arc<Line>) {
        if line.is_owed.swap(true, Ordering::AcqRel) {
            return;
        }
        let mut list = lock(&self.list);
        list.owed.push(line.clone());
        if std::mem::take(&mut list.is_asleep) {
            drop(list);
            self.changed.notify_one();
        }
    }

    pub(super) fn close(&self) {
        lock(&self.list).is_closed = true;
        self.changed.notify_one();
    }

    pub(super) fn serve(&self) {
        let mut due: Vec<Arc<Line>> = Vec::with_capacity(16);
        loop {
            std::thread::sleep(DELAY);
            let mut list = lock(&self.list);
            if list.is_closed {
                return;
            }
            if list.owed.is_empty() {
                list.is_asleep = true;
                let woken = self.changed.wait_while(list, |list| list.is_asleep && !list.is_closed);
                drop(woken.unwrap_or_else(PoisonError::into_inner));
                continue;
            }
            due.reserve(list.lines);
            due.append(&mut list.owed);
            drop(list);
            for line in due.drain(..) {
                // Exchanging, not storing, makes what `owe`'s callers had reached visible here.
                line.is_owed.swap(false, Ordering::AcqRel);
                if line.news() > 0 {
                    line.notify();
                }
            }
        }
    }
}
