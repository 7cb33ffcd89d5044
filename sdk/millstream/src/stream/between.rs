//! Work that spans two devices.

use std::sync::Arc;

use super::{Target, upload};
use crate::memory::{HostBytes, Touch};
use crate::schedule::{Gate, Links, Request, Role, Work};
use crate::{Device, DeviceStream, Launch, Result};

/// A gate for work on `device`, and the links with which other work opens it when that ends.
pub(super) fn gate(device: &Device) -> (Gate, Box<Links>) {
    let (gate, scheduler) = (Gate::default(), Arc::clone(device.scheduler()));
    let opened = gate.clone();
    let then = move |outcome| {
        let _ = opened.set(outcome);
        scheduler.recheck();
    };
    (gate, Box::new(Links { gate: None, then: Some(Box::new(then)) }))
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
        if let Target::Recording(recorder) = self.target() {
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
        let (was_read, links) = gate(to);
        let mut read = Request { role: Role::Part, links: Some(links), ..read.into() };
        let mut write = Request { committed: true, ..write.into() };
        stream_on(from).submit(&[src], &mut read, drop);
        if to == self.device() {
            write.links = Some(Box::new(Links { gate: Some(was_read), then: None }));
            return self.submit(&[dst], &mut write, drop);
        }
        let (was_written, mut links) = gate(from);
        links.gate = Some(was_read);
        (write.role, write.links) = (Role::Part, Some(links));
        stream_on(to).submit(&[dst], &mut write, drop);

        let links = Some(Box::new(Links { gate: Some(was_written), then: None }));
        let mut end = Request { links, role: Role::End, committed: true, ..Request::default() };
        self.submit(&[], &mut end, drop)
    }
}
