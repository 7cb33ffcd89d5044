//! An ordered line of work on a device.

mod between;
mod event;
mod options;
mod spawn;
mod time;
mod transfer;

use std::fmt;
use std::sync::{Arc, OnceLock};

use smallvec::SmallVec;

pub use event::Event;
pub use options::{Priority, StreamOptions};
pub(crate) use transfer::{copy, fill, upload};

use crate::call::Touches;
use crate::graph::Recorder;
use crate::memory::Touch;
use crate::schedule::{Access, Action, Output, Request, Role, StreamId, Work};
use crate::{Call, Device, Error, Launch, Result};

/// An executor for a device's work, which runs in the order that these methods are called.
///
/// A method that gives a [`Launch`] has enqueued its work by the time it returns. Work on different
/// streams overlaps unless it touches the same range of a buffer, in which case it runs in the order
/// of the calls too. A failure affects only the work that reads its outputs.
///
/// Clones are cheap and are the same stream. Dropping it never waits, and its work goes on unless it
/// was made with [`StreamOptions::abort_on_drop`].
///
/// # Examples
///
/// ```
/// # use millstream::prelude::*;
/// # #[tokio::main] async fn main() -> millstream::Result<()> {
/// let device = Device::best().await?;
/// let (first, second) = (device.stream(), device.stream());
/// let mut buffer = first.zeros::<u32>(3).await?;
/// first.write(&mut buffer, [1, 2, 3]);
/// // The read waits for the write, although that is on another stream.
/// assert_eq!(second.read(&buffer).await?, [1, 2, 3]);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct DeviceStream(Arc<Inner>);

struct Inner {
    device: Device,
    destination: Destination,
}

/// Where a stream's work goes.
pub(crate) enum Destination {
    Live(StreamId),
    Recording(Recorder),
}

impl Drop for Inner {
    fn drop(&mut self) {
        if let Destination::Live(id) = self.destination {
            self.device.scheduler().close_stream(id);
        }
    }
}

type Accesses = SmallVec<[Access; 15]>;

impl DeviceStream {
    pub(crate) fn live(device: Device, options: StreamOptions) -> Self {
        let id = device.scheduler().open_stream(options.settings(device.time_limit()));
        Self::new(device, Destination::Live(id))
    }

    pub(crate) fn new(device: Device, destination: Destination) -> Self {
        Self(Arc::new(Inner { device, destination }))
    }

    /// The device that this stream belongs to.
    #[inline]
    pub fn device(&self) -> &Device {
        &self.0.device
    }

    /// Runs a kernel. The first launch of a kernel compiles it, in the background.
    ///
    /// # Errors
    ///
    /// The launch gives `InvalidArgument` for a wrong size or another device's buffer, `Compile`,
    /// `Kernel` for a mistake at run time, `Skipped` if an input is marked, `QueueFull`, `Cancelled`,
    /// `TimedOut` or `DeviceLost`. Any of them marks the call's mutable slices.
    pub fn launch(&self, mut call: Call<'_>) -> Launch {
        let mut touches = Touches::new();
        call.bind(&mut touches);
        let is_live = matches!(self.destination(), Destination::Live(_));
        let program = match call.form() {
            Ok(Some(form)) => {
                self.device().programs().launch_cell(&call.source, call.options(), form, is_live)
            }
            Ok(None) => return self.submit(&touches, &mut Request::default(), drop),
            Err(error) => Err(error),
        };
        let mut request = match program {
            Ok(program) => {
                let (with_console, unchecked) = (OnceLock::new(), !call.checked);
                let launch = Action::Launch { program, words: call.words, with_console, unchecked };
                Request { work: Work::Action(launch), ..Request::default() }
            }
            Err(error) => Err(error).into(),
        };
        self.submit(&touches, &mut request, drop)
    }

    /// Waits for all the work that is on this stream so far.
    ///
    /// # Errors
    ///
    /// The first failure of that work, cancellations and aborts aside, that no future has reported.
    /// A future that gave `Skipped` has reported its root. Also `Capture` while recording, and
    /// `DeviceLost`.
    pub fn sync(&self) -> Launch {
        match self.destination() {
            Destination::Live(_) => {
                self.submit(&[], &mut Request { role: Role::Sync, ..Request::default() }, drop)
            }
            Destination::Recording(recorder) => {
                Launch::ready(recorder.only_if_dry("sync").map(|()| None), drop)
            }
        }
    }

    /// Waits until the stream has room for one more operation of any size. It reserves nothing, so
    /// another task that shares the stream may take the room first.
    ///
    /// # Errors
    ///
    /// `DeviceLost`, or `InvalidArgument` in a spawned future that is what keeps the stream full.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future changes nothing.
    pub async fn ready(&self) -> Result<()> {
        crate::coop::take_turn().await;
        match self.destination() {
            Destination::Live(id) => self.device().scheduler().ready(*id).await,
            Destination::Recording(recorder) => recorder.check_open(),
        }
    }

    #[inline]
    pub(crate) fn destination(&self) -> &Destination {
        &self.0.destination
    }

    /// The live stream, for something that a capture can't record.
    pub(crate) fn live_id(&self, what: &str) -> Result<StreamId> {
        match self.destination() {
            Destination::Live(id) => Ok(*id),
            Destination::Recording(recorder) => Err(recorder.refuse(what)),
        }
    }

    /// Enqueues or records a request that has no accesses yet.
    #[inline]
    pub(crate) fn submit<T>(
        &self,
        touches: &[Touch<'_>],
        request: &mut Request,
        finish: fn(Option<Output>) -> T,
    ) -> Launch<T> {
        match self.destination() {
            Destination::Live(id) => {
                let mut accesses = Accesses::new();
                self.admit(touches, request, &mut accesses);
                Launch::new(self.device().scheduler().enqueue(*id, request, &accesses), finish)
            }
            Destination::Recording(recorder) => {
                let foreign = touches
                    .iter()
                    .find_map(|touch| self.check_device(&touch.allocation().device).err());
                request.refusal = foreign.or(request.refusal.take());
                Launch::ready(recorder.record(touches, request).map(|()| None), finish)
            }
        }
    }

    /// Enqueues the runtime's own work on a live stream, even on a buffer that holds nothing yet.
    pub(crate) fn submit_trusted(&self, touch: Touch<'_>, request: &mut Request) -> Launch {
        let enqueue =
            |id| self.device().scheduler().enqueue(id, request, touch.access().as_slice());
        match self.live_id("the runtime's own work").map(enqueue) {
            Ok(handle) => Launch::new(handle, drop),
            Err(error) => Launch::ready(Err(error), drop),
        }
    }

    /// Lists the accesses of live work, and refuses it if it can't have one of its buffers.
    #[inline]
    fn admit(&self, touches: &[Touch<'_>], request: &mut Request, accesses: &mut Accesses) {
        for touch in touches {
            let allocation = touch.allocation();
            if let Err(error) = self.check_device(&allocation.device) {
                allocation.device.scheduler().poison(touch.access().as_slice(), &error);
                request.refusal = Some(error);
                continue;
            }
            if let Err(error) = allocation.check_initialised(touch.mode) {
                request.refusal.get_or_insert(error);
            }
            touch.access().into_iter().for_each(|access| accesses.push(access));
        }
        if request.refusal.is_none() && matches!(request.work, Work::Nothing) {
            accesses.clear();
        }
    }

    #[inline]
    pub(crate) fn check_device(&self, owner: &Device) -> Result<()> {
        if owner == self.device() {
            return Ok(());
        }
        let (theirs, ours) = (&owner.info().id, &self.device().info().id);
        Err(Error::invalid(if theirs == ours {
            format!("a buffer or graph belongs to another device: {ours} was opened twice")
        } else {
            format!("a buffer or graph belongs to the device {theirs}, and the stream is on {ours}")
        }))
    }
}

impl fmt::Debug for DeviceStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DeviceStream")
            .field("device", &self.device().info().id)
            .field("recording", &matches!(self.destination(), Destination::Recording(_)))
            .finish()
    }
}
