//! Queues and their timelines.

use std::any::Any;
use std::fmt::Debug;
use std::sync::Arc;
use std::task::Waker;

use millstream_ir::Fault;

use crate::{Command, Error, Result};

/// Whose work a device prefers when queues compete.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Priority {
    Low,
    #[default]
    Normal,
    High,
}

/// How a queue calls the runtime back.
pub trait Observer: Send + Sync + 'static {
    /// Says that [`Queue::progress`] may have news, or that a busy queue is worth trying again.
    /// Spurious calls are harmless.
    ///
    /// The runtime retires work, wakes futures, submits to any queue, frees memory and may drop the
    /// last handle to the queue or the driver, all inside this call. So it is made with no lock
    /// held, and never from inside a plain call of [`Queue`] or [`Driver`](crate::Driver).
    fn notify(&self);
}

/// A point on another queue of the same driver, which that queue has already accepted.
#[derive(Clone, Debug)]
pub struct Wait {
    /// The other queue; see [`Wait::queue`].
    pub queue: Arc<dyn Queue>,
    /// Its point. Waiting for a later one that it has accepted by now is allowed.
    pub point: u64,
}

impl Wait {
    /// The other queue as the driver's own type.
    ///
    /// # Panics
    ///
    /// If it is not a `Q`, which is a bug in Millstream.
    pub fn queue<Q: Queue>(&self) -> &Q {
        let queue: &dyn Any = &*self.queue;
        queue.downcast_ref().expect("a wait names a queue of the same driver")
    }
}

/// A command and its place on a queue.
#[derive(Clone, Copy, Debug)]
pub struct Submission<'a> {
    /// One more than the last point that the queue accepted.
    pub point: u64,
    /// What must be reached before the command starts, with at most one entry for each queue.
    /// Points that [`Queue::progress`] has already reported are left out.
    pub waits: &'a [Wait],
    /// What to do.
    pub command: Command<'a>,
    /// Whether the point is known to be [wanted](Queue::want) already.
    pub wanted: bool,
    /// Whether the runtime takes the command's acceptance for its success. If not, the driver may
    /// accept it first and learn later that it can't be done.
    pub must_succeed: bool,
    /// How many of the stream's operations have not ended. With many, the driver should favour
    /// throughput over latency.
    pub in_flight: usize,
}

impl<'a> Submission<'a> {
    /// A command that is alone in flight, and that nothing is known to wait for.
    pub fn new(point: u64, waits: &'a [Wait], command: Command<'a>) -> Self {
        Self { point, waits, command, wanted: false, must_succeed: false, in_flight: 1 }
    }
}

/// What became of a submission.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Submitted {
    /// The command has its point.
    Accepted,
    /// Taking it now might block. Nothing has changed, and the driver will call the queue's
    /// [`Observer`] when it is worth trying again, perhaps with another command.
    Busy,
}

/// What a future that waits for a point should do next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Advice {
    /// Call [`Queue::progress`], which has news: this point, an earlier one, or the device's loss.
    Collect,
    /// Yield to the executor and ask again, since the point is probably microseconds away.
    Spin,
    /// Call [`Queue::watch`] and sleep.
    Park,
}

/// How the runtime will hear of a point that it watches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Watch {
    /// The driver will call the queue's [`Observer`] once the point is reached, unless
    /// [`Queue::progress`] has reported it first.
    WillNotify,
    /// The runtime calls [`Queue::progress`] next, so a point that it will report needs no call.
    /// This answer is always right, and costs a turn at the runtime's lock.
    MayBeReached,
}

/// A command, or a node of a replay, that didn't succeed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    /// The command's point.
    pub point: u64,
    /// The node, if the command is a replay and the failure is one node's. Every node that fails is
    /// reported. Those that don't depend on it must still run; those that do may.
    pub node: Option<u32>,
    /// What went wrong.
    pub cause: Cause,
}

/// What went wrong with a command.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cause {
    /// A check in compiled code failed.
    Fault(Fault),
    /// The kernel made a mistake that only this driver sees, such as a race. The text says what and
    /// where; the runtime adds the kernel's name.
    Kernel(String),
    /// The driver couldn't do the command. This is never [`Error::Lost`].
    Error(Error),
}

/// An ordered line of commands on a device.
///
/// No method blocks. Calls of `submit` and `jot` on one queue never overlap, nor do calls of
/// `progress`; anything else may, from any thread. The runtime drops a queue only when all its points
/// are reported or the device is lost.
///
/// Every point is reported in the end. If nobody polls or watches, the driver still calls the
/// [`Observer`] within a millisecond or two of the queue running dry; it needn't be prompter, and
/// shouldn't wake a thread for each submission to do so. An idle queue costs no CPU.
pub trait Queue: Any + Debug + Send + Sync {
    /// Adds a command to the queue.
    ///
    /// # Errors
    ///
    /// The command is refused, takes no point, and leaves nothing running. Only [`Error::Lost`]
    /// affects other commands. A fill or upload that is accepted and then fails must still replace
    /// what was at its destination, which may be another buffer's contents.
    ///
    /// # Safety
    ///
    /// The command is as [`Command`] describes it. All the memory that it names is this driver's or
    /// the host's, is large enough, and stays valid until the point is reported. Any command that
    /// conflicts with it is earlier on this queue, is covered by `waits`, or has been reported.
    unsafe fn submit(&self, submission: Submission<'_>) -> Result<Submitted>;

    /// Accepts a command as `submit` would if that takes no more than writing it down, and says
    /// whether it did. If not, `submit` is given the command next.
    ///
    /// This is called under the runtime's lock, which saves giving that up and taking it again. So
    /// it makes no call to the device, and waits for no lock that is held across one.
    ///
    /// # Safety
    ///
    /// As for `submit`.
    unsafe fn jot(&self, submission: &Submission<'_>) -> bool {
        let _ = submission;
        false
    }

    /// Asks that `point`, the last one accepted, can be seen to be reached without waiting for the
    /// commands after it. The runtime calls this just before the next `jot`, whose limits it shares,
    /// when someone may yet wait for the point. It may be wanted already.
    fn want(&self, point: u64) {
        let _ = point;
    }

    /// Asks the device how far it has got, for a future that waits for the accepted `point`, which
    /// is wanted from now on. Many tasks may spin here at once, so this is cheap, and if another
    /// thread is asking the device, it needn't. The driver keeps the time: it advises
    /// [`Advice::Spin`] only briefly, and not at all behind work that it knows to be long.
    ///
    /// After [`Advice::Collect`] the runtime calls `progress`, so the observer needn't be told.
    fn poll(&self, point: u64) -> Advice;

    /// Offers the waker of a future that was advised to park, just before its `point` is watched.
    /// Waking a thread can take 100 µs, so a driver that knows when the point will be reached may
    /// wake it shortly before, with no lock held, and let it ask for itself.
    fn remind(&self, point: u64, waker: &Waker) {
        let _ = (point, waker);
    }

    /// Asks for a prompt call of the [`Observer`] once the accepted `point`, which is wanted from
    /// now on, is reached. Several points may be watched at once, each perhaps many times.
    fn watch(&self, point: u64) -> Watch;

    /// The last point that is known to be reached, which never goes down. Appends to `failures`
    /// those up to that point that it hasn't given before, in order of point. What the commands
    /// wrote is visible to the caller.
    ///
    /// This only reads what `poll`, `submit` and the driver's threads have found. It is called under the
    /// runtime's lock, so it makes no call to the device and waits for no lock held across one.
    ///
    /// # Errors
    ///
    /// [`Error::Lost`], from the loss onwards. The driver calls the observer of every queue that
    /// has unreported points or was busy when it learns of the loss.
    fn progress(&self, failures: &mut Vec<Failure>) -> Result<u64>;
}
