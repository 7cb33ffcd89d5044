//! The driver, and the controls that tests have over it.

use std::sync::Arc;
use std::time::Duration;

use millstream_driver::{
    Address, Capabilities, Driver, Error, Info, Kind, Observer, Place, Priority, Program, Queue,
    Result, Timestamp, async_trait,
};
use millstream_ir::{CompileError, Kernel, Variant};

use crate::interpreter::Code;
use crate::log::{Counts, Event};
use crate::queue::CheckQueue;
use crate::state::{CheckDevice, WorkerGuard};
use crate::work::Reading;
use crate::{heap, worker};

/// One check device. No two share anything.
///
/// Wherever a method takes an `nth`, that counts calls from now, and 1 is the next.
#[derive(Debug)]
pub struct CheckDriver {
    owner: Arc<WorkerGuard>,
    info: Info,
}

impl Default for CheckDriver {
    fn default() -> Self {
        Self::new()
    }
}

impl CheckDriver {
    /// Opens a device. If the system refuses it threads, it is lost from the start.
    pub fn new() -> Self {
        let driver = Self {
            owner: Arc::new(WorkerGuard(Arc::new(CheckDevice::new()))),
            info: Self::describe(),
        };
        for _ in 0..worker::WORKERS {
            let shared = driver.owner.0.clone();
            let thread = std::thread::Builder::new().name("millstream-check".into());
            if let Err(error) = thread.spawn(move || worker::serve(&shared)) {
                driver.lose(format!("a thread can't be started: {error}"));
            }
        }
        driver
    }

    /// Asks for drafts, as a GPU does. Their final code is then compiled at any later moment.
    #[must_use]
    pub fn with_drafts(mut self) -> Self {
        self.info.capabilities.drafts = true;
        self
    }

    /// The facts about every check device.
    pub fn describe() -> Info {
        Info {
            kind: Kind::Check,
            ordinal: 0,
            name: "checking interpreter".into(),
            driver: concat!("Millstream ", env!("CARGO_PKG_VERSION")).into(),
            target: None,
            memory: heap::CAPACITY,
            units: worker::WORKERS,
            arithmetic: millstream_ir::tile::Arithmetic::Fused,
            uuid: None,
            pci_address: None,
            shared_memory: millstream_ir::limits::SHARED_BYTES,
            window: 64,
            capabilities: Capabilities::default(),
        }
    }

    /// The last [`LOG_CAPACITY`](crate::LOG_CAPACITY) events, oldest first.
    pub fn log(&self) -> Vec<Event> {
        self.shared().lock().log.events.iter().cloned().collect()
    }

    /// Gives the [`log`](Self::log), and empties it. The [`counts`](Self::counts) go on.
    pub fn take_log(&self) -> Vec<Event> {
        self.shared().lock().log.events.drain(..).collect()
    }

    /// How often the driver has been asked each thing.
    pub fn counts(&self) -> Counts {
        self.shared().lock().log.counts
    }

    /// Makes the `nth` allocation fail as out of memory.
    pub fn fail_allocation(&self, nth: u64) {
        self.shared().lock().faults.allocations.fail(nth);
    }

    /// Makes the `nth` compilation fail.
    pub fn fail_compile(&self, nth: u64) {
        self.shared().lock().faults.compiles.fail(nth);
    }

    /// Makes the `nth` launch that is submitted fail when its turn comes, without running.
    pub fn fail_launch(&self, nth: u64) {
        self.shared().lock().faults.launches.fail(nth);
    }

    /// Refuses the `nth` submission as out of memory, as a GPU does that has no room for a queue.
    pub fn refuse_submission(&self, nth: u64) {
        self.shared().lock().faults.submissions.fail(nth);
    }

    /// Loses the device for good, unless it is lost already. Observers are called before this returns.
    pub fn lose(&self, cause: impl Into<String>) {
        let mut state = self.shared().lock();
        state.lost.get_or_insert(cause.into());
        let observers: Vec<_> =
            state.timelines.values().map(|timeline| timeline.observer.clone()).collect();
        drop(state);
        self.shared().stop();
        observers.iter().for_each(|observer| observer.notify());
    }

    /// Keeps commands from starting. Queues still accept them, and those that are running finish.
    pub fn hold(&self) {
        self.shared().lock().permits = Some(0);
    }

    /// Lets this many more commands start while the device is held.
    pub fn step(&self, commands: u64) {
        if let Some(permits) = &mut self.shared().lock().permits {
            *permits = permits.saturating_add(commands);
        }
        self.shared().ready.notify_one();
    }

    /// Ends a [`hold`](Self::hold).
    pub fn release(&self) {
        self.shared().lock().permits = None;
        self.shared().ready.notify_one();
    }

    fn shared(&self) -> &CheckDevice {
        &self.owner.0
    }

    /// Logs a call, unless the device is lost.
    fn record(&self, event: Event) -> Result<()> {
        let mut state = self.shared().lock();
        state.health()?;
        state.log.record(event);
        Ok(())
    }
}

#[async_trait]
impl Driver for CheckDriver {
    fn info(&self) -> &Info {
        &self.info
    }

    fn health(&self) -> Result<()> {
        self.shared().lock().health()
    }

    fn queue(&self, priority: Priority, observer: Arc<dyn Observer>) -> Arc<dyn Queue> {
        Arc::new(CheckQueue::new(self.owner.clone(), priority, observer))
    }

    async fn allocate(&self, _: Place, bytes: u64) -> Result<Address> {
        self.record(Event::Allocate { bytes })?;
        if self.shared().lock().faults.allocations.strikes() {
            return Err(Error::OutOfMemory);
        }
        let address = heap::obtain(bytes).ok_or(Error::OutOfMemory)?;
        if self.shared().lock().heap.insert(address, bytes) {
            return Ok(address);
        }
        // SAFETY: the memory was just obtained, and nobody has its address.
        unsafe { heap::release(address, bytes) };
        Err(Error::OutOfMemory)
    }

    async unsafe fn free(&self, _: Place, address: Address, bytes: u64) {
        let mut state = self.shared().lock();
        state.log.record(Event::Free { bytes });
        state.heap.remove(address);
        drop(state);
        // SAFETY: the caller vouches that this is one allocation, which no command names.
        unsafe { heap::release(address, bytes) };
    }

    async fn compile(&self, kernel: &Kernel, _: Variant) -> Result<Vec<u8>> {
        self.record(Event::Compile { kernel: kernel.name.as_str().into() })?;
        if self.shared().lock().faults.compiles.strikes() {
            return Err(CompileError::Target("an injected compile failure".into()).into());
        }
        Ok(Vec::new())
    }

    async fn load(&self, kernel: &Arc<Kernel>, variant: Variant, _: &[u8]) -> Result<Program> {
        let code = Code::new(kernel.clone(), variant);
        self.record(Event::Load { kernel: code.name.clone() })?;
        Ok(Program::new(code))
    }

    async fn timestamp(&self) -> Result<Timestamp> {
        self.health().map(|()| Timestamp::new(Reading::new()))
    }

    async fn elapsed(&self, start: &Timestamp, end: &Timestamp) -> Result<Duration> {
        self.health()?;
        let readings = start.get::<Reading>().get().zip(end.get::<Reading>().get());
        let elapsed = readings.map(|(start, end)| end.duration_since(*start));
        elapsed.ok_or_else(|| Error::Other("internal error: the clock was not read".into()))
    }
}
