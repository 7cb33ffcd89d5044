//! Allocating, filling and moving data.

use std::sync::Arc;

use smallvec::SmallVec;

use super::{Accesses, Destination};
use crate::background::BLOCKING_POOL;
use crate::launch::unbox;
use crate::memory::{Allocation, Contents, HostBytes, HostVec, Mode, Touch, bytes_of};
use crate::schedule::{Action, Output, Work};
use crate::{Buffer, DeviceStream, Element, Error, HostData, Launch, Pinned, Result, Slice};

impl DeviceStream {
    /// Allocates `len` zeros. It is done once the memory is reserved; clearing it is enqueued.
    ///
    /// If there is no room, it waits for the memory of dropped buffers that work is still using.
    ///
    /// # Errors
    ///
    /// `OutOfMemory` with the sizes, `QueueFull` or `DeviceLost`.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future gives back whatever it had reserved.
    pub async fn zeros<T: Element>(&self, len: usize) -> Result<Buffer<T>> {
        let allocation = self.allocate(bytes_of::<T>(len), |whole| fill(whole, &[0])).await?;
        Ok(Buffer::new(allocation, len))
    }

    /// Allocates `len` elements that work will overwrite before it reads them.
    ///
    /// On a live stream this is [`zeros`](Self::zeros). A capture records nothing to clear the buffer,
    /// so a replay finds there either zeros or what the same graph's work has left, failure marks
    /// included. It never finds the contents of other work's buffers.
    ///
    /// # Errors
    ///
    /// Those of [`zeros`](Self::zeros).
    ///
    /// # Cancel safety
    ///
    /// Dropping the future gives back whatever it had reserved.
    pub async fn scratch<T: Element>(&self, len: usize) -> Result<Buffer<T>> {
        let is_live = matches!(self.destination(), Destination::Live(_));
        let contents = |whole: Touch<'_>| if is_live { fill(whole, &[0]) } else { Work::Nothing };
        Ok(Buffer::new(self.allocate(bytes_of::<T>(len), contents).await?, len))
    }

    /// Allocates a buffer that holds `data`. It is done once the memory is reserved; the transfer is
    /// enqueued. Borrowed data is copied before this returns.
    ///
    /// # Errors
    ///
    /// Those of [`zeros`](Self::zeros).
    ///
    /// # Cancel safety
    ///
    /// Dropping the future gives back whatever it had reserved, and drops the data.
    pub fn upload<T: Element, D: HostData<T>>(
        &self,
        data: D,
    ) -> impl Future<Output = Result<Buffer<T>>> + Send + 'static + use<T, D> {
        let (len, src) = data.into_bytes(self.device());
        self.clone().upload_bytes(len, src)
    }

    async fn upload_bytes<T: Element>(self, len: usize, src: HostBytes) -> Result<Buffer<T>> {
        let allocation = self.allocate(bytes_of::<T>(len), |whole| upload(src, whole)).await?;
        Ok(Buffer::new(allocation, len))
    }

    /// Copies `data` into `dst`, and clears any failure marks there.
    ///
    /// # Errors
    ///
    /// The launch gives `InvalidArgument` if the lengths differ or `dst` is another device's, or
    /// `QueueFull`, `Cancelled` or `DeviceLost`.
    pub fn write<T: Element>(&self, dst: &mut Slice<T>, data: impl HostData<T>) -> Launch {
        let (len, src) = data.into_bytes(self.device());
        let touch = Touch::of(dst, Mode::Overwrite);
        let work = same_length(len, dst.len()).map(|()| upload(src, touch));
        self.submit(&[touch], &mut work.into(), drop)
    }

    /// Sets every element of `dst` to `value`, and clears any failure marks there.
    ///
    /// # Errors
    ///
    /// The launch gives `InvalidArgument` if `dst` is another device's, or `QueueFull`, `Cancelled`
    /// or `DeviceLost`.
    pub fn fill<T: Element>(&self, dst: &mut Slice<T>, value: T) -> Launch {
        // SAFETY: an element has no padding, so all its bytes are initialised.
        let bytes =
            unsafe { std::slice::from_raw_parts((&raw const value).cast(), size_of::<T>()) };
        let touch = Touch::of(dst, Mode::Overwrite);
        self.submit(&[touch], &mut Ok(fill(touch, bytes)).into(), drop)
    }

    /// Takes any failure marks off `slice`, and keeps its contents.
    ///
    /// This is for state that outlives a request, such as a cache, when what failed or aborted work
    /// left there is good enough: any part of that work's writes may have happened.
    ///
    /// # Errors
    ///
    /// The launch gives `InvalidArgument` if `slice` is another device's, `Skipped` if the slice
    /// never got its first contents, or `QueueFull`, `Cancelled` or `DeviceLost`.
    ///
    /// # Examples
    ///
    /// ```
    /// # use millstream::prelude::*;
    /// #[kernel]
    /// fn count(key: usize, counts: &mut [u32]) {
    ///     counts[key] += 1;
    /// }
    ///
    /// # #[tokio::main] async fn main() -> millstream::Result<()> {
    /// let stream = Device::best().await?.stream();
    /// let mut counts = stream.upload([5u32, 6]).await?;
    /// assert!(stream.launch(count(9, &mut counts).over(1)).await.is_err());
    /// stream.clear_failure(&mut counts);
    /// assert_eq!(stream.read(&counts).await?, [5, 6]);
    /// # Ok(()) }
    /// ```
    pub fn clear_failure<T: Element>(&self, slice: &mut Slice<T>) -> Launch {
        let touch = Touch::of(slice, Mode::Overwrite);
        let work =
            if touch.bytes == 0 { Work::Nothing } else { Work::Action(Action::ClearFailure) };
        self.submit(&[touch], &mut Ok(work).into(), drop)
    }

    /// Copies `src` into `dst`, and clears any failure marks there.
    ///
    /// One of them may be on another device. That copy goes through host memory, and can be neither
    /// cancelled nor captured.
    ///
    /// # Errors
    ///
    /// The launch gives `InvalidArgument` if the lengths differ or neither slice is on this stream's
    /// device, `Skipped` if `src` is marked, or `QueueFull`, `Cancelled` or `DeviceLost`.
    pub fn copy<T: Element>(&self, src: &Slice<T>, dst: &mut Slice<T>) -> Launch {
        let lengths = same_length(src.len(), dst.len());
        let (src, dst) = (Touch::of(src, Mode::Read), Touch::of(dst, Mode::Overwrite));
        let is_here = |touch: Touch<'_>| touch.allocation().device == *self.device();
        if is_here(src) != is_here(dst) {
            return self.copy_between(src, dst, lengths);
        }
        self.submit(&[src, dst], &mut lengths.map(|()| copy(src, dst)).into(), drop)
    }

    /// Fetches the elements of `src`.
    ///
    /// # Errors
    ///
    /// The launch gives `Skipped` if any of `src` is marked, `InvalidArgument` if it is another
    /// device's, `Capture` while recording, or `OutOfMemory`, `QueueFull`, `Cancelled` or `DeviceLost`.
    pub fn read<T: Element>(&self, src: &Slice<T>) -> Launch<Vec<T>> {
        // SAFETY: a launch only makes its value once its download has succeeded, or in a dry run,
        // where the vector is zeroed.
        let finish = |output| unsafe { unbox::<HostVec<T>>(output).into_vec() };
        let is_dry = matches!(self.destination(), Destination::Recording(_));
        let dst = HostVec::<T>::destination(src.len(), is_dry);
        self.download(Touch::of(src, Mode::Read), dst, finish)
    }

    /// Fetches the elements of `src` into pinned memory of the same length, and hands that back.
    ///
    /// # Errors
    ///
    /// Those of [`read`](Self::read), and `InvalidArgument` if the lengths differ.
    pub fn read_into<T: Element>(&self, src: &Slice<T>, dst: Pinned<T>) -> Launch<Pinned<T>> {
        let lengths = same_length(src.len(), dst.len());
        if let Destination::Recording(recorder) = self.destination() {
            return match recorder.only_if_dry("read").and(lengths) {
                Ok(()) if dst.is_quick_to_clear() => {
                    Launch::ready(Ok(Some(Box::new(dst.cleared()))), unbox)
                }
                Ok(()) => self.device().stream().spawn(BLOCKING_POOL.run(|| Ok(dst.cleared()))),
                Err(error) => Launch::ready(Err(error), unbox),
            };
        }
        let dst = lengths.map(|()| HostBytes::pinned(dst, self.device()));
        self.download(Touch::of(src, Mode::Read), dst, unbox)
    }

    fn download<T>(
        &self,
        src: Touch<'_>,
        dst: Result<HostBytes>,
        finish: fn(Option<Output>) -> T,
    ) -> Launch<T> {
        if let Destination::Recording(recorder) = self.destination() {
            let zeros = recorder.only_if_dry("read").and(dst).map(|dst| Some(dst.into_owner()));
            return Launch::ready(zeros, finish);
        }
        let work = dst.map(|dst| Work::Download { src: src.address(), dst });
        self.submit(&[src], &mut work.into(), finish)
    }

    /// Reserves memory, and enqueues or records the work that gives all of it its contents.
    pub(crate) async fn allocate(
        &self,
        bytes: Result<u64>,
        contents: impl FnOnce(Touch<'_>) -> Work,
    ) -> Result<Arc<Allocation>> {
        crate::coop::take_turn().await;
        let id = match self.destination() {
            Destination::Live(id) => *id,
            Destination::Recording(recorder) => {
                let allocation = recorder.allocate(self.device(), bytes).await?;
                let whole = Touch::whole(&allocation, Mode::Overwrite);
                recorder.record(&[whole], &mut Ok(contents(whole)).into())?;
                return Ok(allocation);
            }
        };
        let allocation =
            Allocation::reserve(self.device(), bytes?, Contents::Initialised, Some(id)).await?;
        let whole = Touch::whole(&allocation, Mode::Overwrite);
        let mut request = Ok(contents(whole)).into();
        let accesses = Accesses::from_iter(whole.access());
        self.device().scheduler().initialise(id, &mut request, &accesses)?;
        Ok(allocation)
    }
}

fn same_length(src: usize, dst: usize) -> Result<()> {
    let differ = || format!("the source has {src} elements, and the destination has {dst}");
    if src == dst { Ok(()) } else { Err(Error::invalid(differ())) }
}

pub(crate) fn upload(src: HostBytes, dst: Touch<'_>) -> Work {
    if dst.bytes == 0 { Work::Nothing } else { Work::Upload { src, dst: dst.address() } }
}

pub(crate) fn copy(src: Touch<'_>, dst: Touch<'_>) -> Work {
    let action = Action::Copy { src: src.address(), dst: dst.address(), bytes: dst.bytes };
    if dst.bytes == 0 { Work::Nothing } else { Work::Action(action) }
}

pub(crate) fn fill(dst: Touch<'_>, element: &[u8]) -> Work {
    let len = element.len();
    let repeats = |period: &usize| {
        len.is_multiple_of(*period) && element[*period..] == element[..len - period]
    };
    match (1..=len).find(repeats).filter(|_| dst.bytes > 0) {
        Some(period) => {
            let pattern = SmallVec::from_slice(&element[..period]);
            Work::Action(Action::Fill { dst: dst.address(), bytes: dst.bytes, pattern })
        }
        None => Work::Nothing,
    }
}
