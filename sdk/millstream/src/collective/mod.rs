//! Work that spans several devices: reductions, gathers, broadcasts and messages among a group.
//!
//! Each member of a group is a *rank*, with one device and one [`Communicator`]. NCCL moves the data
//! between GPUs, in one process or on many machines. Any other devices of one process exchange
//! copies, so a program can be tested with no GPU.
//!
//! ```
//! use millstream::collective::{Communicator, Reduction};
//! use millstream::prelude::*;
//!
//! # #[tokio::main] async fn main() -> millstream::Result<()> {
//! let ranks = Communicator::local(&[Device::cpu().await?, Device::cpu().await?]).await?;
//! let mut totals = Vec::new();
//! for rank in &ranks {
//!     let stream = rank.device().stream();
//!     let mut x = stream.upload([1, rank.rank() as u32]).await?;
//!     rank.all_reduce(&stream, &mut x, Reduction::Sum);
//!     totals.push(stream.read(&x));
//! }
//! for total in totals {
//!     assert_eq!(total.await?, [2, 1]);
//! }
//! # Ok(()) }
//! ```

mod header;
mod local;
mod nccl;
mod operation;
mod options;
mod reduction;
mod worker;

use std::fmt;
use std::sync::Arc;

use operation::{Operation, Pattern};
pub use options::GroupOptions;
pub use reduction::{Reducible, Reduction};
use worker::Worker;
pub(crate) use worker::{Collective, Turn};

use crate::interop::Foreign;
use crate::memory::{Mode, Touch};
use crate::schedule::{Action, Links, Request, Work};
use crate::{Device, DeviceKind, DeviceStream, Element, Error, ErrorKind, Launch, Result, Slice};

/// One rank of a group.
///
/// Every rank makes the same collective calls, in the same order. A rank's calls, with its sends and
/// receives, run one at a time in the order in which they were made, on whichever streams they are.
/// Each is also ordered by its stream and its slices like any other work, and can be captured. One
/// that has started can't be aborted.
///
/// Clones are cheap and are the same rank. It leaves the group when the last clone and any graphs
/// that use it are dropped and its calls are over. Dropping never waits, and
/// [`leave`](Self::leave) does.
///
/// # Failures
///
/// A call that is refused, skipped or cancelled still takes its turn, so that no other rank waits
/// for it. A launch that fails marks its output, and gives:
///
/// - `InvalidArgument` if the ranks disagree on the operation, the element or the length;
/// - `Skipped` if another rank's call failed, with that rank's error as its [root](Error::root);
/// - `TimedOut` if the other ranks take longer than the [time limit](GroupOptions::time_limit);
/// - `Unavailable` if one of them is known to have left, or NCCL fails;
/// - or what any launch may: `Skipped`, `QueueFull`, `Cancelled` or `DeviceLost`.
///
/// After `TimedOut` or `Unavailable`, all of the rank's later calls fail in the same way. Its device
/// can join a new group.
#[derive(Clone)]
pub struct Communicator {
    device: Device,
    rank: usize,
    size: usize,
    worker: Worker,
}

impl Communicator {
    /// Makes a group in this process, with one rank for each of `devices`, in order.
    ///
    /// Two or more different GPUs use NCCL. Any other devices, even the same one twice, exchange
    /// copies through the host's memory.
    ///
    /// # Errors
    ///
    /// `InvalidArgument` if there is no device, or those of [`join`](Self::join) for GPUs.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future gives up the group.
    pub async fn local(devices: &[Device]) -> Result<Vec<Self>> {
        Self::local_with(devices, GroupOptions::new()).await
    }

    /// As [`local`](Self::local), with settings.
    ///
    /// # Errors
    ///
    /// Those of [`local`](Self::local).
    pub async fn local_with(devices: &[Device], options: GroupOptions) -> Result<Vec<Self>> {
        let size = devices.len();
        if size == 0 {
            return Err(Error::invalid("a group needs at least one device"));
        }
        let gpus = devices.iter().map(Device::info).filter(|info| info.kind == DeviceKind::Cuda);
        let gpus: rustc_hash::FxHashSet<_> = gpus.map(|info| info.ordinal).collect();
        let ranks = devices.iter().enumerate();
        if size > 1 && gpus.len() == size {
            let id = crate::background::BLOCKING_POOL.run(Self::new_id).await?;
            let join = |(rank, device)| Self::join_with(device, id, rank, size, options.clone());
            return futures::future::try_join_all(ranks.map(join)).await;
        }
        let group = local::Group::new(size, options.time_limit);
        let join = |(rank, device): (usize, &Device)| {
            let member = group.member(rank, device);
            Self::start(device.clone(), rank, size, move |_| Ok(member))
        };
        futures::future::try_join_all(ranks.map(join)).await
    }

    /// Makes the bytes that name a new group. One process calls this, and passes them to the others
    /// by any means. It must live until all have [joined](Self::join).
    ///
    /// The first call loads NCCL, which takes a moment, so make it as the program starts.
    ///
    /// # Errors
    ///
    /// `Unavailable` if NCCL is not installed, or finds no network interface.
    pub fn new_id() -> Result<[u8; 128]> {
        nccl::new_id()
    }

    /// Joins the group that [`new_id`](Self::new_id) named, as number `rank` of `size`, and waits
    /// for the other ranks. They may be in other processes and on other machines.
    ///
    /// # Errors
    ///
    /// `InvalidArgument` if `id` is not 128 bytes or `rank` is not below `size`, `Unsupported` unless
    /// the device is a CUDA one, `Unavailable` if NCCL is not installed or fails, or `TimedOut`.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future leaves the group.
    pub async fn join(
        device: &Device,
        id: impl AsRef<[u8]>,
        rank: usize,
        size: usize,
    ) -> Result<Self> {
        Self::join_with(device, id, rank, size, GroupOptions::new()).await
    }

    /// As [`join`](Self::join), with settings.
    ///
    /// # Errors
    ///
    /// Those of [`join`](Self::join).
    pub async fn join_with(
        device: &Device,
        id: impl AsRef<[u8]>,
        rank: usize,
        size: usize,
        options: GroupOptions,
    ) -> Result<Self> {
        let invitation = nccl::Invitation::new(id.as_ref(), rank, size)?;
        if device.info().kind != DeviceKind::Cuda {
            let message = format!(
                "joining a group by its id needs a CUDA device, and this one is {}: use \
                 `Communicator::local`",
                device.info().id
            );
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        let own = device.clone();
        Self::start(device.clone(), rank, size, move |is_wanted| {
            nccl::NcclRank::join(&own, invitation, options.time_limit, is_wanted)
        })
        .await
    }

    /// Starts a rank's thread, which `join`s the group.
    async fn start<T: worker::Transport>(
        device: Device,
        rank: usize,
        size: usize,
        join: impl FnOnce(&dyn Fn() -> bool) -> Result<T> + Send + 'static,
    ) -> Result<Self> {
        Ok(Self { device, rank, size, worker: Worker::start(join).await? })
    }

    /// Drops this clone, and waits until the rank has left its group, which needs any other clones and
    /// graphs to be dropped too.
    ///
    /// A call may be over while what it sent is still on its way. So await this before the process
    /// exits, or other ranks' last calls may fail.
    ///
    /// # Cancel safety
    ///
    /// The rank leaves all the same if the future is dropped.
    pub async fn leave(self) {
        self.worker.end().await;
    }

    /// This rank's number, from 0.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The number of ranks in the group.
    pub fn size(&self) -> usize {
        self.size
    }

    /// The device whose streams and buffers this rank's calls take.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Replaces each element of `x` with the `reduction` of that element over all ranks.
    ///
    /// # Errors
    ///
    /// See [`Communicator`](Self#failures).
    pub fn all_reduce<T: Reducible>(
        &self,
        stream: &DeviceStream,
        x: &mut Slice<T>,
        reduction: Reduction,
    ) -> Launch {
        let operation = Operation::of::<T>(Pattern::AllReduce(reduction.of::<T>()), x.len());
        self.submit(stream, operation, &[Touch::of(x, Mode::Update)], Ok(()))
    }

    /// Fills `all` with every rank's `part`, in the order of the ranks.
    ///
    /// # Errors
    ///
    /// `InvalidArgument` unless `all` is [`size`](Self::size) times as long as `part`, and see
    /// [`Communicator`](Self#failures).
    pub fn all_gather<T: Element>(
        &self,
        stream: &DeviceStream,
        part: &Slice<T>,
        all: &mut Slice<T>,
    ) -> Launch {
        let lengths = self.check_parts(part.len(), all.len());
        let touches = [Touch::of(part, Mode::Read), Touch::of(all, Mode::Overwrite)];
        self.submit(stream, Operation::of::<T>(Pattern::AllGather, part.len()), &touches, lengths)
    }

    /// Reduces `all` over the ranks, as [`all_reduce`](Self::all_reduce) does, and gives each rank one
    /// equal `part` of the result, in the order of the ranks.
    ///
    /// # Errors
    ///
    /// Those of [`all_gather`](Self::all_gather).
    pub fn reduce_scatter<T: Reducible>(
        &self,
        stream: &DeviceStream,
        all: &Slice<T>,
        part: &mut Slice<T>,
        reduction: Reduction,
    ) -> Launch {
        let lengths = self.check_parts(part.len(), all.len());
        let operation = Operation::of::<T>(Pattern::ReduceScatter(reduction.of::<T>()), part.len());
        let touches = [Touch::of(all, Mode::Read), Touch::of(part, Mode::Overwrite)];
        self.submit(stream, operation, &touches, lengths)
    }

    /// Copies the `x` of the rank `root` into every other rank's.
    ///
    /// # Errors
    ///
    /// `InvalidArgument` if there is no such rank, and see [`Communicator`](Self#failures).
    pub fn broadcast<T: Element>(
        &self,
        stream: &DeviceStream,
        x: &mut Slice<T>,
        root: usize,
    ) -> Launch {
        let mode = if root == self.rank { Mode::Update } else { Mode::Overwrite };
        let operation = Operation::of::<T>(Pattern::Broadcast { root }, x.len());
        self.submit(stream, operation, &[Touch::of(x, mode)], check_rank(root, self.size))
    }

    /// Sends `x` to the rank `to`, whose next [`recv`](Self::recv) from this rank gets it.
    ///
    /// A send may wait for its `recv`. So of two ranks that swap data, one sends first and the other
    /// receives first. Only the receiver hears that the two calls disagree, or that the other failed.
    ///
    /// # Errors
    ///
    /// `InvalidArgument` unless `to` is another rank, and see [`Communicator`](Self#failures).
    pub fn send<T: Element>(&self, stream: &DeviceStream, x: &Slice<T>, to: usize) -> Launch {
        let operation = Operation::of::<T>(Pattern::Send { to }, x.len());
        self.submit_with_peer(stream, operation, Touch::of(x, Mode::Read), to)
    }

    /// Fills `x` with what the rank `from` [sends](Self::send) next to this one.
    ///
    /// # Errors
    ///
    /// `InvalidArgument` unless `from` is another rank, and see [`Communicator`](Self#failures).
    pub fn recv<T: Element>(&self, stream: &DeviceStream, x: &mut Slice<T>, from: usize) -> Launch {
        let operation = Operation::of::<T>(Pattern::Recv { from }, x.len());
        self.submit_with_peer(stream, operation, Touch::of(x, Mode::Overwrite), from)
    }

    fn check_parts(&self, part: usize, all: usize) -> Result<()> {
        if part.checked_mul(self.size) == Some(all) {
            return Ok(());
        }
        let size = self.size;
        Err(Error::invalid(format!(
            "`all` has {all} elements, which is not {size} parts of {part}"
        )))
    }

    /// Refuses a call that no `peer` can be waiting for, with no turn. Submits any other.
    fn submit_with_peer(
        &self,
        stream: &DeviceStream,
        operation: Operation,
        touch: Touch<'_>,
        peer: usize,
    ) -> Launch {
        let is_own = || Error::invalid(format!("rank {peer} can't send to or receive from itself"));
        match check_rank(peer, self.size).err().or_else(|| (peer == self.rank).then(is_own)) {
            Some(error) => stream.submit(&[touch], &mut Err(error).into(), drop),
            None => self.submit(stream, operation, &[touch], Ok(())),
        }
    }

    /// Enqueues or records a call whose input is the first of `touches`, and whose output is the last.
    /// It takes its turn even if its arguments have failed their `checks`.
    fn submit(
        &self,
        stream: &DeviceStream,
        operation: Operation,
        touches: &[Touch<'_>],
        checks: Result<()>,
    ) -> Launch {
        let other_device = || {
            let (rank, id) = (self.rank, &self.device.info().id);
            Error::invalid(format!("the stream is not on the device of rank {rank}, which is {id}"))
        };
        let refusal = (*stream.device() != self.device).then(other_device).or(checks.err());
        let [input, output] = [0, touches.len() - 1].map(|place| touches[place].address());
        let collective = self.worker.collective(operation, input, output);
        let mut request = Request {
            links: Some(Box::new(Links { turns: vec![collective.turn(0)], ..Links::default() })),
            work: Work::Action(Action::Foreign(Arc::new(Foreign::collective(collective)))),
            refusal,
            ..Request::default()
        };
        stream.submit(touches, &mut request, drop)
    }
}

fn check_rank(rank: usize, size: usize) -> Result<()> {
    let absent = || format!("there is no rank {rank} in a group of {size}");
    if rank < size { Ok(()) } else { Err(Error::invalid(absent())) }
}

impl fmt::Debug for Communicator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Communicator")
            .field("device", &self.device.info().id)
            .field("rank", &self.rank)
            .field("size", &self.size)
            .finish_non_exhaustive()
    }
}
