//! The workers, and the queues that they serve.

mod backoff;
mod board;
mod crew;
mod line;
mod queue;
mod reminder;
mod shares;
#[cfg(test)]
mod tests;
mod worker;

use std::sync::atomic::{AtomicU8, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use millstream_driver::{Error, Observer, Priority, Queue, Result};
use millstream_ir::abi;

use self::board::Board;
use self::crew::Calls;
use self::queue::CpuQueue;
use self::reminder::Reminder;

/// The most commands that are unreported on one queue.
pub(crate) const WINDOW: u32 = 256;

/// How long a worker looks for more work, or a future for its result, before it sleeps. That is
/// about what sleeping and being woken would cost.
const SPIN: Duration = Duration::from_micros(50);

/// The threads of one device. They end once this and all of its queues are dropped.
#[derive(Debug)]
pub(crate) struct Pool(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    board: Mutex<Board>,
    /// Calls to workers that are spinning. Each takes one.
    tickets: Padded<AtomicUsize>,
    /// The [`rank`] of the most urgent job that no worker is free for, or 0.
    starved: Padded<AtomicU8>,
    reminder: Reminder,
    workers: usize,
    /// Whether one thread can spin while another works.
    may_spin: bool,
    opened: Instant,
}

/// Keeps a value that many cores watch off its neighbours' cache lines.
#[derive(Debug, Default)]
#[repr(align(128))]
struct Padded<T>(T);

/// 1, 2 or 3, from the least urgent to the most.
fn rank(priority: Priority) -> u8 {
    priority as u8 + 1
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Pool {
    /// Starts `workers` workers for a process that may use `cores` cores.
    pub(crate) fn start(workers: usize, cores: usize) -> Result<Arc<Self>> {
        let pool = Self(Arc::new(Shared {
            board: Mutex::new(Board::new(workers)),
            tickets: Padded::default(),
            starved: Padded::default(),
            reminder: Reminder::default(),
            workers,
            may_spin: cores > 1,
            opened: Instant::now(),
        }));
        let refused = |error| Error::Unavailable(format!("a thread can't be started: {error}"));
        for index in 0..workers {
            let shared = pool.0.clone();
            let worker = thread::Builder::new().name(format!("millstream-{index}"));
            let worker = worker.stack_size(abi::CPU_STACK_BYTES);
            worker.spawn(move || worker::serve(&shared, index)).map_err(refused)?;
        }
        let (shared, timer) = (pool.0.clone(), thread::Builder::new());
        timer
            .name("millstream-tick".into())
            .spawn(move || shared.reminder.serve())
            .map_err(refused)?;
        Ok(Arc::new(pool))
    }

    pub(crate) fn queue(
        self: &Arc<Self>,
        priority: Priority,
        observer: Arc<dyn Observer>,
    ) -> Arc<dyn Queue> {
        Arc::new(CpuQueue::new(self.clone(), priority, observer))
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.0.reminder.close();
        let sleepers = lock(&self.0.board).crew.dismiss();
        sleepers.iter().for_each(thread::Thread::unpark);
    }
}

impl Shared {
    /// Gives up the board after a change, and calls the workers that it now needs.
    fn publish(&self, mut board: MutexGuard<'_, Board>) {
        let wanted = board.wanted();
        let Calls { spinners, sleepers, is_short } = board.crew.call(wanted);
        let starved = if is_short { board.most_urgent() } else { 0 };
        // Busy workers read this all the time, so a store that changes nothing would cost them.
        if self.starved.0.load(Ordering::Relaxed) != starved {
            self.starved.0.store(starved, Ordering::Relaxed);
        }
        drop(board);
        if spinners > 0 {
            self.tickets.0.fetch_add(spinners, Ordering::Relaxed);
        }
        sleepers.iter().flatten().for_each(thread::Thread::unpark);
    }

    /// The nanoseconds since the pool started.
    fn now(&self) -> u64 {
        self.opened.elapsed().as_nanos() as u64
    }
}
