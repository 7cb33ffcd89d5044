//! Order between streams that no buffer implies.

use super::Destination;
use super::between::{after, link_to};
use crate::schedule::{Position, Request, Role};
use crate::{Device, DeviceStream};

/// A point in a stream's order, from [`DeviceStream::event`]. Clones are cheap.
///
/// Buffers order the work that touches them, so events are only for order that they don't imply,
/// such as with a spawned future. An event carries no failure.
///
/// # Examples
///
/// ```
/// # use millstream::prelude::*;
/// # #[tokio::main] async fn main() -> millstream::Result<()> {
/// let device = Device::best().await?;
/// let (first, second) = (device.stream(), device.stream());
/// let earlier = first.spawn(async { Ok(()) });
/// second.wait(&first.event());
/// second.sync().await?;
/// assert_eq!(earlier.state(), LaunchState::Completed);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Event {
    device: Device,
    /// `None` if it was made while recording.
    at: Option<Position>,
}

impl DeviceStream {
    /// The point after all the work that is on this stream so far.
    ///
    /// Nothing has run on a stream that is recording, so waiting for its event waits for nothing.
    pub fn event(&self) -> Event {
        let at = match self.destination() {
            Destination::Live(id) => Some(self.device().scheduler().event(*id)),
            Destination::Recording(_) => None,
        };
        Event { device: self.device().clone(), at }
    }

    /// Makes this stream's later work wait for `event`, which may be another device's. While
    /// recording, it makes each replay wait.
    pub fn wait(&self, event: &Event) {
        let Some(at) = event.at else { return };
        if let Destination::Recording(recorder) = self.destination() {
            return recorder.wait(event);
        }
        let mut wait = Request { role: Role::Internal, after: Some(at), ..Request::default() };
        if event.device != *self.device() {
            let (links, dependency) = link_to(self.device());
            wait.links = Some(links);
            let reached = dependency(event.device.stream().submit(&[], &mut wait, drop));
            (wait.after, wait.links) = (None, after(reached));
        }
        self.submit(&[], &mut wait, drop);
    }
}
