//! What a GPU's queues, code and memory share. Like its context, it lives as long as the process.

use millstream_driver::sync::Mutex;
use millstream_driver::{Error, Priority, Result};

use crate::builtins::Builtins;
use crate::clock::{MILLISECOND, Nanos};
use crate::context::Context;
use crate::exclusive::Exclusive;
use crate::forecast::DurationHistory;
use crate::garbage::{Garbage, GarbageList};
use crate::hardware::Hardware;
use crate::library::Library;
use crate::loop_kernels::LoopKernels;
use crate::memory::{DeviceMemory, PinnedMemory, Staging};
use crate::workers::Workers;

/// How many streams the driver's table is grown by at a time. That takes about 15 ms.
const STREAM_TABLE_GROWTH: usize = 512;

/// The room in that table that is left for the streams of other libraries.
const STREAM_TABLE_MARGIN: usize = 64;

/// How long a graph waits for an idle device on which to grow the table.
const STREAM_TABLE_PATIENCE: Nanos = 200 * MILLISECOND;

#[derive(Debug)]
pub(crate) struct Device {
    pub(crate) context: &'static Context,
    pub(crate) hardware: Hardware,
    pub(crate) exclusive: &'static Exclusive,
    pub(crate) memory: DeviceMemory,
    pub(crate) pinned: PinnedMemory,
    pub(crate) staging: Staging,
    pub(crate) builtins: Builtins,
    /// `None` if the driver has no conditional nodes.
    pub(crate) loop_kernels: Option<LoopKernels>,
    garbage: GarbageList,
    pub(crate) history: DurationHistory,
    /// How many more streams the driver can make without growing its table.
    spare_streams: Mutex<usize>,
    /// The driver's numbers for the least and the greatest priority.
    priorities: [i32; 2],
    jobs: Workers,
    janitor: Workers,
}

impl Device {
    pub(crate) fn start(library: &'static Library, ordinal: usize) -> Result<&'static Self> {
        let hardware = Hardware::query(library, ordinal)?;
        hardware.target.as_ref().map_err(Error::clone)?;
        let context = &*Box::leak(Box::new(Context::retain(library, hardware.handle)?));
        let exclusive = &*Box::leak(Box::new(Exclusive::new(context)));
        let [mut least, mut greatest] = [0; 2];
        // SAFETY: the driver writes two integers.
        unsafe { context.priority_range(&mut least, &mut greatest) }?;
        Ok(Box::leak(Box::new(Self {
            memory: DeviceMemory::new(context, exclusive, &hardware)?,
            pinned: PinnedMemory::new(context, exclusive),
            staging: Staging::default(),
            builtins: Builtins::load(context)?,
            loop_kernels: LoopKernels::load(context, &hardware),
            garbage: GarbageList::default(),
            history: DurationHistory::default(),
            spare_streams: Mutex::new(0),
            priorities: [least, greatest],
            jobs: Workers::new("millstream-cuda-job", 64),
            janitor: Workers::new("millstream-cuda-free", 1),
            context,
            exclusive,
            hardware,
        })))
    }

    /// The driver's number for a priority. Its default is its least, so `Normal` is one above.
    pub(crate) fn priority(&self, priority: Priority) -> i32 {
        let [least, greatest] = self.priorities;
        match priority {
            Priority::Low => least,
            Priority::Normal if least - greatest >= 2 => least - 1,
            Priority::Normal => least,
            Priority::High => greatest,
        }
    }

    /// Has a background thread destroy an object that no work uses: at once if the device is idle,
    /// and else together with later ones.
    pub(crate) fn destroy_when_idle(&'static self, object: Garbage) {
        self.dispose(move || match self.garbage.add(object) {
            true => self.collect_garbage(),
            false => self.exclusive.run_if_idle(|| self.destroy_garbage()).unwrap_or(Ok(())),
        });
    }

    /// Blocks until the device is idle, and destroys all that has been dropped.
    pub(crate) fn collect_garbage(&self) -> Result<()> {
        if self.garbage.is_empty() {
            Ok(())
        } else {
            self.exclusive.when_idle(|| self.destroy_garbage())
        }
    }

    fn destroy_garbage(&self) -> Result<()> {
        self.garbage.destroy(self.context, |streams| self.release_streams(streams))
    }

    /// Sets aside room for `count` streams in the driver's table, and says whether it could.
    ///
    /// An instantiated graph has a stream for each of its branches. When the table is full, making a
    /// stream waits for every running kernel, so the table is grown ahead of need, by making streams
    /// and destroying them. This may block.
    pub(crate) fn reserve_streams(&self, count: usize) -> Result<bool> {
        let take = || {
            let mut spare = self.spare_streams.lock();
            spare.checked_sub(count).map(|left| *spare = left).is_some()
        };
        let grow = || {
            let room = count + STREAM_TABLE_GROWTH;
            let make = |_| self.context.new_stream(0);
            let streams: Vec<_> =
                (0..room + STREAM_TABLE_MARGIN).map(make).collect::<Result<_>>()?;
            // SAFETY: nothing has used the streams.
            streams.into_iter().try_for_each(|it| unsafe { self.context.stream_destroy(it) })?;
            *self.spare_streams.lock() = room - count;
            Ok(())
        };
        let grow_unless_taken = || if take() { Ok(()) } else { grow() };
        Ok(take()
            || (self.exclusive.run_when_idle(STREAM_TABLE_PATIENCE, grow_unless_taken)?).is_some())
    }

    /// Gives back the room of streams that are destroyed.
    pub(crate) fn release_streams(&self, count: usize) {
        *self.spare_streams.lock() += count;
    }

    /// Runs something that may block on a worker thread.
    pub(crate) fn spawn(&'static self, job: impl FnOnce() + Send + 'static) -> Result<()> {
        self.jobs.run(self.context, job)
    }

    /// Destroys something in the background. On a lost device it is leaked instead.
    pub(crate) fn dispose(&'static self, destroy: impl FnOnce() -> Result<()> + Send + 'static) {
        let report = |result: Result<()>| {
            if let Err(error) = result {
                tracing::debug!(%error, "a CUDA object is leaked");
            }
        };
        let job = move || report(self.context.health().and_then(|()| destroy()));
        report(self.janitor.run(self.context, job));
    }

    /// Blocks until all that has been given to [`dispose`](Self::dispose) is destroyed.
    pub(crate) fn finish_disposals(&'static self) {
        let (done, wait) = std::sync::mpsc::channel::<()>();
        // The channel closes when the job is dropped, whether or not it could be run.
        let _ = self.janitor.run(self.context, move || drop(done));
        let _ = wait.recv();
    }
}
