//! Host futures in a stream's order.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::task::{Context, Poll};

use pin_project::pin_project;
use tokio::runtime::Handle;

use crate::background::panic_message;
use crate::launch::unbox;
use crate::schedule::{Output, Ticket, Work};
use crate::{DeviceStream, Error, Launch, Result};

impl DeviceStream {
    /// Runs a host future after the work before it is over, and before the work after it starts.
    ///
    /// It is a task of the caller's tokio runtime, or has a thread of its own if there is none.
    /// Work that it enqueues behind itself, on this stream or through a buffer, fails as
    /// `InvalidArgument`. Millstream can't see that for other tasks that the future waits for.
    ///
    /// # Errors
    ///
    /// The launch gives the future's error, `Other` if it panics or its runtime shuts down,
    /// `Capture` while recording, or `QueueFull`, `Cancelled` or `DeviceLost`.
    ///
    /// # Examples
    ///
    /// ```
    /// # use millstream::prelude::*;
    /// # #[tokio::main] async fn main() -> millstream::Result<()> {
    /// let stream = Device::best().await?.stream();
    /// let buffer = stream.upload([1u32, 2, 3]).await?;
    /// let read = stream.read(&buffer);
    /// let sum = stream.spawn(async { Ok(read.await?.iter().sum::<u32>()) });
    /// assert_eq!(sum.await?, 6);
    /// # Ok(()) }
    /// ```
    pub fn spawn<T: Send + 'static>(
        &self,
        future: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Launch<T> {
        if let Err(error) = self.lane("spawn") {
            return Launch::ready(Err(error), unbox);
        }
        let runtime = Handle::try_current().ok();
        let start = move |ticket| {
            let task = Task { future: Some(future), ticket: Some(ticket) };
            // Whatever fails to start is dropped, and its ticket then says so.
            if let Some(runtime) = runtime {
                runtime.spawn(task);
            } else {
                let thread = std::thread::Builder::new().name("millstream-spawn".into());
                let _ = thread.spawn(|| futures::executor::block_on(task));
            }
        };
        self.submit(&[], &mut Ok(Work::Host(Box::new(start))).into(), unbox)
    }
}

/// A spawned future, which hands its outcome in.
#[pin_project]
struct Task<F> {
    #[pin]
    future: Option<F>,
    ticket: Option<Ticket>,
}

impl<T: Send + 'static, F: Future<Output = Result<T>>> Future for Task<F> {
    type Output = ();

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        let mut task = self.project();
        let (Some(future), Some(ticket)) = (task.future.as_mut().as_pin_mut(), &task.ticket) else {
            return Poll::Ready(());
        };
        let outcome = match catch_unwind(AssertUnwindSafe(|| ticket.enter(|| future.poll(context))))
        {
            Ok(Poll::Pending) => return Poll::Pending,
            Ok(Poll::Ready(outcome)) => outcome.map(|value| Box::new(value) as Output),
            Err(panic) => Err(Error::other(format!(
                "the spawned future panicked: {}",
                panic_message(&*panic)
            ))),
        };
        // What the future owns is gone by the time that its launch ends.
        task.future.set(None);
        if let Some(ticket) = task.ticket.take() {
            ticket.hand_in(outcome);
        }
        Poll::Ready(())
    }
}
