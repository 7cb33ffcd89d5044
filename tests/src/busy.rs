//! Keeping a stream or a device busy, with no sleeps.

use std::time::{Duration, Instant};

use millstream::{DeviceStream, Error};
use tokio::sync::oneshot;

/// Holds up a stream until it is dropped.
#[derive(Debug)]
pub struct Gate(#[allow(dead_code, reason = "dropping it is the signal")] oneshot::Sender<()>);

impl Gate {
    /// Closes a gate after the work that is on `stream` so far.
    pub fn on(stream: &DeviceStream) -> Self {
        let (sender, opened) = oneshot::channel();
        stream.spawn(async { Ok::<_, Error>(opened.await.is_err()) });
        Self(sender)
    }
}

/// Runs `scenario` with more and more rounds for [`slow_copy`](crate::kernels::slow_copy), until
/// it says that its slow kernel was still running when it needed that. No device lets a kernel wait
/// for the host, so this is how a test comes to be the quicker of the two on any machine.
///
/// # Panics
///
/// If even a kernel of many seconds was over first, which means that the scenario waits for it.
pub async fn with_slow_kernel(mut scenario: impl AsyncFnMut(u64) -> bool) {
    for rounds in (10..40).step_by(2).map(|shift| 1 << shift) {
        let start = Instant::now();
        if scenario(rounds).await {
            return;
        }
        assert!(
            start.elapsed() < Duration::from_secs(60),
            "the scenario waits for its slow kernel"
        );
    }
    panic!("the slow kernel takes no time");
}
