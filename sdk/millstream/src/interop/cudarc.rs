//! Taking cudarc's memory, and lending it Millstream's.

use std::fmt::Display;
use std::sync::Arc;

use cudarc::driver::{CudaEvent, CudaSlice, CudaStream, DevicePtrMut, DriverError, result, sys};
use millstream_driver::sync::Mutex;

use super::lend::sealed::Loans;
use super::{Arguments, Guest, Lend, RawCall, require_cuda};
use crate::background::BLOCKING_POOL;
use crate::stream::Destination;
use crate::{Buffer, Device, DeviceStream, Element, Error, Launch, Result};

/// `CU_STREAM_PER_THREAD`, which names another stream on each thread.
const PER_THREAD_STREAM: usize = 2;

impl Device {
    /// Makes a buffer of cudarc's memory, without a copy, once cudarc's work on it is over.
    ///
    /// `slice` is dropped, on a background thread, once the buffer and all the work and graphs that use
    /// it are gone. The memory doesn't count in [`stats`](Self::stats) or against a memory limit.
    ///
    /// # Errors
    ///
    /// `InvalidArgument` if the slice is not of this GPU's primary context, `Other` if cudarc's work has
    /// failed, and `Unsupported` unless the device is a CUDA one.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future drops `slice`, as an error does.
    pub async fn adopt_cudarc<T: Element>(&self, slice: CudaSlice<T>) -> Result<Buffer<T>> {
        let (device, mut owner) = (self.clone(), OwnedSlice(slice));
        let finish_work = move || {
            check_context(&device, owner.0.stream())?;
            let address = owner.finish_work().map_err(Error::other)?;
            Ok((address, owner.0.len(), Guest(Some(owner))))
        };
        let (address, len, owner) = BLOCKING_POOL.run(finish_work).await?;
        // SAFETY: the slice is of the primary context, and keeps its memory. Its work is over, and
        // nothing else can reach it now that it is owned here.
        unsafe { self.adopt(address, len, owner) }.await
    }
}

fn check_context(device: &Device, stream: &CudaStream) -> Result<()> {
    require_cuda(device, "working with cudarc")?;
    let (context, id) = (stream.context(), &device.info().id);
    match context.ordinal() {
        _ if !context.is_primary() => Err(Error::invalid(format!(
            "cudarc's context is not the primary one of {id}: make it with `CudaContext::new`"
        ))),
        ordinal if ordinal != device.info().ordinal => {
            Err(Error::invalid(format!("cudarc's context is on cuda:{ordinal}, not {id}")))
        }
        _ => Ok(()),
    }
}

/// A slice that can be dropped on any thread.
struct OwnedSlice<T>(CudaSlice<T>);

impl<T> OwnedSlice<T> {
    /// Blocks until the work that cudarc has enqueued on the slice is over, and gives its address.
    fn finish_work(&mut self) -> Result<u64, DriverError> {
        let stream = self.0.stream().clone();
        stream.context().bind_to_thread()?;
        // This has the slice's stream wait for its readers and writers on other streams.
        let address = self.0.device_ptr_mut(&stream).0;
        match stream.cu_stream().addr() {
            PER_THREAD_STREAM => stream.context().synchronize()?,
            _ => stream.synchronize()?,
        }
        Ok(address)
    }
}

impl<T> Drop for OwnedSlice<T> {
    fn drop(&mut self) {
        // cudarc frees in whichever context is current.
        let context = self.0.context();
        context.record_err(context.bind_to_thread());
    }
}

impl DeviceStream {
    /// Lends slices to cudarc code, in this stream's order.
    ///
    /// `slices` is a [slice, or a tuple of them](Lend). When the launch's turn comes, `call` gets `theirs`
    /// and cudarc's view of each slice, on a background thread, so it may block. What it enqueues on
    /// `theirs` runs after the earlier work on those slices, and the launch ends when that is over.
    ///
    /// [`Device::warm`] and [`Pack::build`](crate::Pack::build) don't make the call.
    ///
    /// # Errors
    ///
    /// The launch fails as `Other` if `call` fails or panics, `InvalidArgument` if `theirs` is not of this
    /// GPU's primary context, and `Unsupported` unless the device is a CUDA one. It is `Capture` in a
    /// capture, whose replays could outlive cudarc's memory: use [`call_library`](Self::call_library).
    ///
    /// # Examples
    ///
    /// ```
    /// # use millstream::prelude::*;
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let Ok(device) = Device::cuda(0).await else { return Ok(()) };
    /// let (stream, theirs) = (device.stream(), cudarc::driver::CudaContext::new(0)?.new_stream()?);
    /// let (x, mut y) = (stream.upload([1u32, 2]).await?, stream.zeros::<u32>(2).await?);
    /// stream.lend_to_cudarc(&theirs, (&x, &mut y), |theirs, (x, mut y)| theirs.memcpy_dtod(&x, &mut y));
    /// assert_eq!(stream.read(&y).await?, [1, 2]);
    /// # Ok(()) }
    /// ```
    pub fn lend_to_cudarc<'a, L: Lend<'a>, E: Display>(
        &self,
        theirs: &Arc<CudaStream>,
        slices: L,
        call: impl for<'v> FnOnce(&Arc<CudaStream>, <L::Loans as Loans>::Views<'v>) -> Result<(), E>
        + Send
        + 'static,
    ) -> Launch {
        if let Destination::Recording(recorder) = self.destination() {
            return Launch::ready(recorder.only_if_dry("a loan to cudarc").map(|()| None), drop);
        }
        let (arguments, loans) = slices.lend(Arguments::new());
        let checked = check_context(self.device(), theirs);
        let (theirs, once) = (theirs.clone(), Mutex::new(Some((loans, call))));
        let library_call = move |raw: RawCall<'_>| -> Result<(), String> {
            let taken = once.lock().take().ok_or("it was made twice")?;
            // Declared first, so that it is dropped after the loans, even by a panic.
            let fork = Fork::new(raw.stream().cast(), &theirs).map_err(|it| it.to_string())?;
            let (mut loans, call) = taken;
            // SAFETY: the launch holds the slices as `arguments` declares them. The loans end before
            // `fork` joins `theirs` to the raw stream.
            let called = call(&theirs, unsafe { loans.open(&theirs) });
            drop((loans, fork));
            called.map_err(|error| error.to_string())
        };
        // SAFETY: cudarc's safe calls reach Millstream's memory only through the views, and all their work
        // on those is joined to the raw stream.
        unsafe { self.call_library_if(checked, arguments, library_call) }
    }
}

/// Has cudarc's stream follow the raw one, and when it is dropped, the raw one follow cudarc's.
struct Fork<'a> {
    raw: sys::CUstream,
    theirs: &'a CudaStream,
    event: CudaEvent,
}

impl<'a> Fork<'a> {
    fn new(raw: sys::CUstream, theirs: &'a CudaStream) -> Result<Self, DriverError> {
        let event = theirs.context().new_event(None)?;
        // SAFETY: the event is live, and so is the raw stream during a library call.
        unsafe { result::event::record(event.cu_event(), raw) }?;
        theirs.wait(&event)?;
        Ok(Self { raw, theirs, event })
    }
}

impl Drop for Fork<'_> {
    fn drop(&mut self) {
        // These are not cudarc's safe calls, which would give up at an error left by earlier work.
        let (event, theirs) = (self.event.cu_event(), self.theirs.cu_stream());
        let flags = sys::CUevent_wait_flags::CU_EVENT_WAIT_DEFAULT;
        // SAFETY: the event and both streams are live.
        let joined = unsafe {
            result::event::record(event, theirs)
                .and_then(|()| result::stream::wait_event(self.raw, event, flags))
                .or_else(|_| result::stream::synchronize(theirs))
        };
        self.theirs.context().record_err(joined);
    }
}
