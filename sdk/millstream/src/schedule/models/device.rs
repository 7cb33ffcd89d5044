//! A driver for loom's models, whose device is one more thread.
//!
//! It is as unhelpful as the contract allows: it calls back for watched points and nothing else, so
//! a wake-up that the scheduler forgets to ask for is a deadlock. It checks what it is given.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use loom::sync::{Condvar, Mutex};
use millstream_check::CheckDriver;
use millstream_driver::{
    Address, Advice, Cause, Command, Driver, Error, Failure, Info, Observer, Place, Priority,
    Program, Queue, Result, Submission, Submitted, Timestamp, Watch, async_trait,
};
use millstream_ir::{Kernel, Variant};

/// A fill with this pattern fails.
pub(super) const FAULTY: u8 = 0xff;

/// A command's pattern if it is a fill, and its waits.
type Pending = (Option<u8>, Vec<(usize, u64)>);

#[derive(Default)]
struct Line {
    observer: Option<Arc<dyn Observer>>,
    pending: VecDeque<Pending>,
    reached: u64,
    watched: Vec<u64>,
    failures: Vec<Failure>,
    was_busy: bool,
}

#[derive(Default)]
pub(super) struct Machine {
    lines: Vec<Line>,
    /// The patterns of the fills that have run, in order.
    pub(super) ran: Vec<u8>,
    /// Refuses the next submission as busy.
    pub(super) busy: bool,
    /// Accepts commands under the scheduler's lock.
    pub(super) jots: bool,
    /// Tells the next future that would park to spin.
    pub(super) spins: bool,
    /// The threads that have submitted.
    pub(super) submitters: Vec<loom::thread::ThreadId>,
    lost: bool,
    stopped: bool,
}

impl Machine {
    fn health(&self) -> Result<()> {
        if self.lost { Err(Error::Lost("the model says so".into())) } else { Ok(()) }
    }

    /// Runs a command, from the last queue that has one ready, which is the likeliest to show a
    /// missing wait. Returns whom to tell.
    fn step(&mut self) -> Option<Option<Arc<dyn Observer>>> {
        if let Some(line) = self.lines.iter_mut().find(|line| line.was_busy) {
            line.was_busy = false;
            return Some(line.observer.clone());
        }
        let is_ready = |line: &Line| {
            let waits = line.pending.front().map(|(_, waits)| waits);
            waits.is_some_and(|waits| {
                waits.iter().all(|(on, point)| self.lines[*on].reached >= *point)
            })
        };
        let index = self.lines.iter().rposition(is_ready).filter(|_| !self.lost)?;
        let line = &mut self.lines[index];
        let (pattern, _) = line.pending.pop_front()?;
        line.reached += 1;
        self.ran.extend(pattern);
        if pattern == Some(FAULTY) {
            line.failures.push(Failure {
                point: line.reached,
                node: None,
                cause: Cause::Kernel("faulty".into()),
            });
        }
        Some(line.observer.clone().filter(|_| line.watched.contains(&line.reached)))
    }
}

pub(super) struct Shared {
    pub(super) machine: Mutex<Machine>,
    changed: Condvar,
}

impl Shared {
    /// The device's thread.
    pub(super) fn run(&self) {
        let mut machine = self.machine.lock().unwrap();
        loop {
            match machine.step() {
                Some(observer) => {
                    drop(machine);
                    observer.inspect(|observer| observer.notify());
                    machine = self.machine.lock().unwrap();
                }
                None if machine.stopped => return,
                None => machine = self.changed.wait(machine).unwrap(),
            }
        }
    }

    /// Has the device's thread end once it runs dry.
    pub(super) fn stop(&self) {
        self.machine.lock().unwrap().stopped = true;
        self.changed.notify_one();
    }

    /// The report that every driver owes in the end.
    pub(super) fn report(&self) {
        let machine = self.machine.lock().unwrap();
        let observers: Vec<_> =
            machine.lines.iter().filter_map(|line| line.observer.clone()).collect();
        drop(machine);
        observers.iter().for_each(|observer| observer.notify());
    }

    pub(super) fn lose(&self) {
        self.machine.lock().unwrap().lost = true;
        self.report();
    }

    /// Breaks the cycle between the queues and the scheduler.
    pub(super) fn forget_observers(&self) {
        let lines = std::mem::take(&mut self.machine.lock().unwrap().lines);
        drop(lines);
    }
}

impl std::fmt::Debug for Shared {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Shared")
    }
}

#[derive(Debug)]
pub(super) struct ModelDriver(pub(super) Arc<Shared>, Info);

impl ModelDriver {
    pub(super) fn new(window: u32) -> Self {
        let shared = Shared { machine: Mutex::default(), changed: Condvar::new() };
        Self(Arc::new(shared), Info { window, ..CheckDriver::describe() })
    }
}

fn unsupported<T>() -> Result<T> {
    Err(Error::Unsupported("the model only fills".into()))
}

#[async_trait]
impl Driver for ModelDriver {
    fn info(&self) -> &Info {
        &self.1
    }

    /// It is never the first to know.
    fn health(&self) -> Result<()> {
        Ok(())
    }

    fn queue(&self, _: Priority, observer: Arc<dyn Observer>) -> Arc<dyn Queue> {
        let mut machine = self.0.machine.lock().unwrap();
        machine.lines.push(Line { observer: Some(observer), ..Line::default() });
        Arc::new(ModelQueue(self.0.clone(), machine.lines.len() - 1, self.1.window))
    }

    async fn allocate(&self, _: Place, _: u64) -> Result<Address> {
        unsupported()
    }

    async unsafe fn free(&self, _: Place, _: Address, _: u64) {}

    async fn compile(&self, _: &Kernel, _: Variant) -> Result<Vec<u8>> {
        unsupported()
    }

    async fn load(&self, _: &Arc<Kernel>, _: Variant, _: &[u8]) -> Result<Program> {
        unsupported()
    }

    async fn timestamp(&self) -> Result<Timestamp> {
        unsupported()
    }

    async fn elapsed(&self, _: &Timestamp, _: &Timestamp) -> Result<Duration> {
        unsupported()
    }
}

/// The device, the queue's number, and the window.
#[derive(Debug)]
struct ModelQueue(Arc<Shared>, usize, u32);

impl Queue for ModelQueue {
    unsafe fn submit(&self, submission: Submission<'_>) -> Result<Submitted> {
        let mut machine = self.0.machine.lock().unwrap();
        machine.health()?;
        machine.submitters.push(loom::thread::current().id());
        self.0.changed.notify_one();
        if std::mem::take(&mut machine.busy) {
            machine.lines[self.1].was_busy = true;
            return Ok(Submitted::Busy);
        }
        let accepted = |line: &Line| line.reached + line.pending.len() as u64;
        let waits: Vec<_> =
            submission.waits.iter().map(|wait| (wait.queue::<Self>().1, wait.point)).collect();
        assert!(waits.iter().all(|(on, point)| *point <= accepted(&machine.lines[*on])));
        let line = &mut machine.lines[self.1];
        assert_eq!(submission.point, accepted(line) + 1);
        assert!(line.pending.len() < self.2 as usize);
        let pattern = if let Command::Fill { pattern, .. } = submission.command {
            Some(pattern[0])
        } else {
            None
        };
        line.pending.push_back((pattern, waits));
        Ok(Submitted::Accepted)
    }

    unsafe fn jot(&self, submission: &Submission<'_>) -> bool {
        let jots = self.0.machine.lock().unwrap().jots;
        // SAFETY: the caller's promises are the same.
        jots && unsafe { self.submit(*submission) } == Ok(Submitted::Accepted)
    }

    fn poll(&self, point: u64) -> Advice {
        let mut machine = self.0.machine.lock().unwrap();
        if machine.lost || machine.lines[self.1].reached >= point {
            Advice::Collect
        } else if std::mem::take(&mut machine.spins) {
            Advice::Spin
        } else {
            Advice::Park
        }
    }

    fn watch(&self, point: u64) -> Watch {
        let line = &mut self.0.machine.lock().unwrap().lines[self.1];
        line.watched.push(point);
        if point > line.reached { Watch::WillNotify } else { Watch::MayBeReached }
    }

    fn progress(&self, failures: &mut Vec<Failure>) -> Result<u64> {
        let mut machine = self.0.machine.lock().unwrap();
        machine.health()?;
        failures.append(&mut machine.lines[self.1].failures);
        Ok(machine.lines[self.1].reached)
    }
}
