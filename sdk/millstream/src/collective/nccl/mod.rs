//! A rank whose data NCCL moves.
//!
//! NCCL has no way to say that a call has failed, and if ranks give it different calls, it may hang
//! or write out of bounds. So ranks first exchange a [`Header`] for each call, also through NCCL, and
//! move the data only if those agree.
//!
//! That would double a call's latency. So a rank whose call is the one that the group's [`CallHistory`]
//! predicts moves its data at once, beside the headers, on a second communicator. All that do so have
//! the same call. If any did, the other ranks make that call too, on a spare buffer.
//!
//! While a rank joins, makes a call or leaves, NCCL's own threads are at work, and crash if an exit
//! destroys its statics. So each of those is guarded as a compiler is, by [`exit::compiling`].

mod connection;
mod library;
mod prediction;

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

use futures::executor::block_on;
use millstream_codegen::exit;
use millstream_driver::Address;

use self::connection::{Connection, EnqueuedCall, POLL_PERIOD};
use self::library::{BYTE, Nccl, RawComm, RawStream, Status, UniqueId};
use self::prediction::CallHistory;
use super::header::Header;
use super::operation::{Operation, Pattern};
use super::worker::{Deadline, Slices, Transport};
use super::{Reduction, check_rank};
use crate::interop::Arguments;
use crate::memory::{Mode, Touch};
use crate::{Device, Error, Pinned, Result};

pub(super) fn new_id() -> Result<[u8; 128]> {
    let (nccl, mut id) = (Nccl::system()?, UniqueId([0; 128]));
    // SAFETY: NCCL writes one id.
    nccl.call(|| unsafe { (nccl.unique_id)(&mut id) })?;
    Ok(id.0)
}

/// A place in a group.
#[derive(Clone, Copy)]
pub(super) struct Invitation {
    id: UniqueId,
    rank: i32,
    size: i32,
}

impl Invitation {
    pub(super) fn new(id: &[u8], rank: usize, size: usize) -> Result<Self> {
        let wrong_id = |_| format!("a group's id has 128 bytes, and this one has {}", id.len());
        let id = UniqueId(id.try_into().map_err(wrong_id).map_err(Error::invalid)?);
        check_rank(rank, size)?;
        let too_many = |_| Error::invalid(format!("a group can't have {size} ranks"));
        Ok(Self { id, rank: rank as i32, size: size.try_into().map_err(too_many)? })
    }
}

pub(super) struct NcclRank {
    rank: usize,
    time_limit: Duration,
    /// Carries the headers of collective calls.
    control: Connection,
    /// Carries all data, and the headers of sends.
    data: Connection,
    /// A header for each rank, which NCCL's kernels read and write in place.
    headers: Pinned<Header>,
    history: CallHistory,
    /// Whether the last call, or joining, ended with every rank in step.
    is_healthy: bool,
}

impl NcclRank {
    /// Meets the other ranks, for as long as the result `is_wanted`.
    pub(super) fn join(
        device: &Device,
        invitation: Invitation,
        time_limit: Duration,
        is_wanted: &dyn Fn() -> bool,
    ) -> Result<Self> {
        exit::compiling(|| Self::connect(device, invitation, time_limit, is_wanted))
    }

    fn connect(
        device: &Device,
        invitation: Invitation,
        time_limit: Duration,
        is_wanted: &dyn Fn() -> bool,
    ) -> Result<Self> {
        let (nccl, deadline) = (Nccl::system()?, Deadline::after(time_limit));
        // It is declared first so that it outlives the member, whose drop ends NCCL's use of it.
        let mut second_id = block_on(device.pinned::<[u8; 128]>(1))?;
        let mut member = Self {
            rank: invitation.rank as usize,
            time_limit,
            control: Connection::new(nccl, device),
            data: Connection::new(nccl, device),
            headers: block_on(device.pinned(invitation.size as usize))?,
            history: CallHistory::default(),
            is_healthy: false,
        };
        let open = |connection: &Connection, invitation| {
            connection.open(invitation)?;
            let unwanted = || Error::other("nobody waits for the rank to join");
            wait_until(deadline, || {
                is_wanted().then(|| connection.is_ready()).ok_or_else(unwanted)?
            })
        };
        open(&member.control, invitation)?;

        if member.rank == 0 {
            second_id[0] = new_id()?;
        }
        let address = second_id.as_mut_ptr().expose_provenance() as Address;
        let share = Operation::of::<[u8; 128]>(Pattern::Broadcast { root: 0 }, 1);
        // SAFETY: the id is pinned, and every rank makes this call.
        let shared = unsafe { member.control.start(Arguments::new(), share, Slices::one(address)) };
        member.control.finish(shared, deadline)?;
        open(&member.data, Invitation { id: UniqueId(second_id[0]), ..invitation })?;
        member.is_healthy = true;
        Ok(member)
    }

    /// The address of a rank's element of `headers`.
    fn header_address(&mut self, rank: usize) -> Address {
        self.headers[rank..].as_mut_ptr().expose_provenance() as Address
    }

    /// # Safety
    ///
    /// As for [`Transport::run`].
    unsafe fn collective(
        &mut self,
        operation: Operation,
        slices: Option<Slices>,
        deadline: Deadline,
    ) -> Result<Result<()>> {
        let (rank, header) = (self.rank, self.headers[self.rank]);
        let gather = Operation::of::<Header>(Pattern::AllGather, 1);
        let headers = Slices { input: self.header_address(rank), output: self.header_address(0) };
        // SAFETY: the headers are pinned and have one element for each rank, which all make this call.
        let exchange = unsafe { self.control.start(Arguments::new(), gather, headers) };

        let prediction = self.history.predict();
        let is_predicted = prediction.is_some_and(|(predicted, _)| predicted == header);
        // SAFETY: the caller vouches for the slices. This is used only for a call that every rank makes.
        let start = |slices| unsafe { self.data.start(Arguments::new(), operation, slices) };
        let mut transfer = None;
        if is_predicted {
            // Two kernels that wait for other ranks must reach every GPU in the same order.
            wait_until(deadline, || self.control.is_ready().map(|_| exchange.is_issued()))?;
            transfer = slices.map(start);
        }
        self.control.finish(exchange, deadline)?;

        let verdict = header.check(rank, self.headers.iter().enumerate());
        let was_started = |(predicted, _): &(Header, _)| self.headers.contains(predicted);
        if !is_predicted && verdict.is_ok() {
            transfer = slices.map(start);
        } else if let Some((_, predicted)) =
            prediction.filter(was_started).filter(|_| !is_predicted)
        {
            transfer = Some(self.start_on_spare(predicted)?);
        }
        transfer.map_or(Ok(()), |transfer| self.data.finish(transfer, deadline))?;
        if verdict.is_ok() {
            self.history.push(header, operation);
        }
        Ok(verdict)
    }

    /// Sends this rank's header, and then any data.
    ///
    /// # Safety
    ///
    /// As for [`Transport::run`].
    unsafe fn send(
        &mut self,
        operation: Operation,
        slices: Option<Slices>,
        deadline: Deadline,
    ) -> Result<()> {
        let header = Slices::one(self.header_address(self.rank));
        let parts = [(Operation::of::<Header>(operation.pattern, 1), header)];
        let parts = parts.into_iter().chain(slices.map(|slices| (operation, slices)));
        // SAFETY: the header is pinned, and the caller vouches for the slices. The receiver takes the
        // data's length from the header.
        let start =
            |(operation, slices)| unsafe { self.data.start(Arguments::new(), operation, slices) };
        let sends = Vec::from_iter(parts.map(start));
        sends.into_iter().try_for_each(|send| self.data.finish(send, deadline))
    }

    /// Receives a header from the rank `from`, and then the data that it announces.
    ///
    /// # Safety
    ///
    /// As for [`Transport::run`].
    unsafe fn receive(
        &mut self,
        operation: Operation,
        from: usize,
        slices: Option<Slices>,
        deadline: Deadline,
    ) -> Result<Result<()>> {
        let (pattern, place) = (operation.pattern, Slices::one(self.header_address(from)));
        // SAFETY: the header is pinned, and every send starts with one.
        let announced = unsafe {
            self.data.start(Arguments::new(), Operation::of::<Header>(pattern, 1), place)
        };
        self.data.finish(announced, deadline)?;

        let theirs = &self.headers[from];
        let verdict = self.headers[self.rank].check(self.rank, [(from, theirs)].into_iter());
        let transfer = match slices.filter(|_| verdict.is_ok()) {
            // SAFETY: the caller vouches for the slices, and the sender has their length.
            Some(slices) => unsafe { self.data.start(Arguments::new(), operation, slices) },
            None => self.start_on_spare(Operation::of::<u8>(pattern, theirs.data_bytes()))?,
        };
        self.data.finish(transfer, deadline).map(|()| verdict)
    }

    /// Takes this rank's part in a transfer that others have started, with data that nobody wants.
    fn start_on_spare(&self, operation: Operation) -> Result<EnqueuedCall> {
        let has_parts = matches!(operation.pattern, Pattern::AllGather | Pattern::ReduceScatter(_));
        let parts = if has_parts { self.headers.len() } else { 1 };
        let mut spare = block_on(self.data.stream.zeros::<u8>(parts * operation.bytes()))?;
        let all = Touch::of(&spare, Mode::Update).address();
        let part = all + (self.rank * operation.bytes()) as Address;
        let slices = match operation.pattern {
            Pattern::AllGather => Slices { input: part, output: all },
            Pattern::ReduceScatter(_) => Slices { input: all, output: part },
            _ => Slices::one(all),
        };
        // SAFETY: the slices overlap as NCCL's calls in place need, in a buffer that is an argument.
        Ok(unsafe { self.data.start(Arguments::new().updates(&mut spare), operation, slices) })
    }
}

impl Transport for NcclRank {
    unsafe fn run(&mut self, operation: &Operation, slices: Result<Slices>) -> Result<Result<()>> {
        let (deadline, own) = (Deadline::after(self.time_limit), slices.as_ref().ok().copied());
        self.headers[self.rank] = Header::new(operation, slices.as_ref().err());
        // SAFETY: the caller vouches for the slices.
        let outcome = exit::compiling(|| unsafe {
            match operation.pattern {
                Pattern::Send { .. } => self.send(*operation, own, deadline).map(Ok),
                Pattern::Recv { from } => self.receive(*operation, from, own, deadline),
                _ => self.collective(*operation, own, deadline),
            }
        });
        self.is_healthy = outcome.is_ok();
        outcome
    }
}

impl Drop for NcclRank {
    fn drop(&mut self) {
        exit::compiling(|| self.leave());
    }
}

impl NcclRank {
    fn leave(&self) {
        let connections = [&self.control, &self.data];
        if self.is_healthy {
            // The last call's data may still be on its way to other ranks.
            let deadline = Deadline::after(self.time_limit);
            let flush =
                |it: &&Connection| it.flush().and_then(|()| wait_until(deadline, || it.is_ready()));
            if let Err(error) = connections.iter().try_for_each(flush) {
                tracing::debug!(%error, "a rank left its group before NCCL had finished");
            }
        }
        // Each abort frees memory, which waits for the other connection's kernel to be aborted too.
        thread::scope(|scope| {
            let beside = thread::Builder::new().spawn_scoped(scope, || self.control.abort());
            self.data.abort();
            if beside.is_err() {
                self.control.abort();
            }
        });
    }
}

impl Connection {
    /// Enqueues NCCL's call for `operation`.
    ///
    /// # Safety
    ///
    /// As for [`enqueue`](Self::enqueue), with `slices` of the lengths that `operation` needs. The other
    /// ranks that take part have the same operation.
    unsafe fn start(
        &self,
        arguments: Arguments<'_>,
        operation: Operation,
        slices: Slices,
    ) -> EnqueuedCall {
        // SAFETY: the caller vouches for the slices.
        unsafe {
            self.enqueue(arguments, move |nccl, comm, stream| {
                issue(nccl, comm, stream, operation, slices)
            })
        }
    }

    /// Waits for a call's kernel to end.
    fn finish(&self, mut call: EnqueuedCall, deadline: Deadline) -> Result<()> {
        struct Unpark(Thread);
        impl Wake for Unpark {
            fn wake(self: Arc<Self>) {
                self.0.unpark();
            }
        }
        let waker = Waker::from(Arc::new(Unpark(thread::current())));
        wait_until(deadline, || {
            let polled = Pin::new(&mut call.launch).poll(&mut Context::from_waker(&waker));
            // NCCL's own error says more than the launch's, and may be why the kernel has ended.
            self.is_ready()?;
            if let Poll::Ready(outcome) = polled { outcome.map(|()| true) } else { Ok(false) }
        })
    }
}

/// Makes NCCL's call for `operation`.
///
/// # Safety
///
/// As for [`Connection::start`], and `comm` and `stream` are live.
unsafe fn issue(
    nccl: &Nccl,
    comm: RawComm,
    stream: RawStream,
    operation: Operation,
    slices: Slices,
) -> Status {
    let (Slices { input, output }, len, bytes) = (slices, operation.len, operation.bytes());
    let code = |reduction| match reduction {
        Reduction::Sum => 0,
        Reduction::Product => 1,
        Reduction::Max => 2,
        Reduction::Min => 3,
    };
    // SAFETY: the caller vouches for all the arguments.
    unsafe {
        match operation.pattern {
            _ if bytes == 0 => library::SUCCESS,
            Pattern::AllReduce(by) => (nccl.all_reduce)(
                input,
                output,
                len,
                by.nccl_type,
                code(by.reduction),
                comm,
                stream,
            ),
            Pattern::ReduceScatter(by) => (nccl.reduce_scatter)(
                input,
                output,
                len,
                by.nccl_type,
                code(by.reduction),
                comm,
                stream,
            ),
            Pattern::AllGather => (nccl.all_gather)(input, output, bytes, BYTE, comm, stream),
            Pattern::Broadcast { root } => {
                (nccl.broadcast)(input, output, bytes, BYTE, root as i32, comm, stream)
            }
            Pattern::Send { to } => (nccl.send)(input, bytes, BYTE, to as i32, comm, stream),
            Pattern::Recv { from } => (nccl.recv)(output, bytes, BYTE, from as i32, comm, stream),
        }
    }
}

/// Parks this thread until a wait `is_over`. It looks again when it is unparked, and now and then.
fn wait_until(deadline: Deadline, mut is_over: impl FnMut() -> Result<bool>) -> Result<()> {
    while !is_over()? {
        thread::park_timeout(deadline.left("the other ranks")?.min(POLL_PERIOD));
    }
    Ok(())
}
