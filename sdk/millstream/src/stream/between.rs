//! Work that spans two devices.

use std::sync::{Arc, OnceLock};

use super::{Destination, upload};
use crate::memory::{HostBytes, Touch};
use crate::schedule::{Dependency, Links, Request, Role, Work};
use crate::{Device, DeviceStream, Launch, Result};

/// The links for work that `device` will wait for, and a function that makes the
/// dependency from that work's launch.
pub(super) fn link_to(device: &Device) -> (Box<Links>, impl FnOnce(Launch) -> Dependency + use<>) {
    let (outcome, scheduler) = (Arc::new(OnceLock::new()), Arc::clone(device.scheduler()));
    let awaited = outcome.clone();
    let then = move |ended| {
        let _ = outcome.set(ended);
        scheduler.recheck();
    };
    let dependency = |launch: Launch| Dependency { outcome: awaited, origin: launch.origin() };
    (Box::new(Links { then: Some(Box::new(then)), ..Links::default() }), dependency)
}

/// The links for work that only waits for another device.
pub(super) fn after(dependency: Dependency) -> Option<Box<Links>> {
    Some(Box::new(Links { after: Some(dependency), ..Links::default() }))
}

impl DeviceStream {
    /// Copies through the host when one of the slices is on another device. That device's half has
    /// a stream of its own, and is ordered there by its slice.
    pub(super) fn copy_between(
        &self,
        src: Touch<'_>,
        dst: Touch<'_>,
        lengths: Result<()>,
    ) -> Launch {
        if let Destination::Recording(recorder) = self.destination() {
            return Launch::ready(
                recorder.only_if_dry("a copy between devices").map(|()| None),
                drop,
            );
        }
        let (from, to) = (&src.allocation().device, &dst.allocation().device);
        let stream_on =
            |device: &Device| if device == self.device() { self.clone() } else { device.stream() };
        let staging = lengths.and_then(|()| HostBytes::staging(src.bytes));
        let (read, write) = match staging {
            Ok([down, up]) => {
                (Ok(Work::Download { src: src.address(), dst: down }), Ok(upload(up, dst)))
            }
            Err(error) => (Err(error.clone()), Err(error)),
        };

        // The last operation on this stream stands for the copy in its counts and its `sync`.
        let (links, dependency) = link_to(to);
        let mut read = Request { role: Role::Part, links: Some(links), ..read.into() };
        let mut write = Request { committed: true, ..write.into() };
        let was_read = dependency(stream_on(from).submit(&[src], &mut read, drop));
        if to == self.device() {
            write.links = after(was_read);
            return self.submit(&[dst], &mut write, drop);
        }
        let (mut links, dependency) = link_to(from);
        links.after = Some(was_read);
        (write.role, write.links) = (Role::Part, Some(links));
        let links = after(dependency(stream_on(to).submit(&[dst], &mut write, drop)));

        let mut end = Request { links, role: Role::End, committed: true, ..Request::default() };
        self.submit(&[], &mut end, drop)
    }
}
