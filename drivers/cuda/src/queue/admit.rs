//! Which commands may wait on the device, where they could hold up other queues.

use std::sync::atomic::Ordering::Relaxed;

use millstream_driver::{Command, Refusal, Submission};

use super::native::Completion;
use super::{CudaQueue, NativeStream};

/// Past this many commands on the device, any launch might find a hardware channel full and block.
const IN_FLIGHT_LIMIT: u64 = 768;

/// The commands that a queue may have on the device even then, so that none starves.
const FAIR_SHARE: u64 = 4;

/// The largest upload that the driver writes into a compute channel, without a copy engine.
const INLINE_UPLOAD: u64 = 32 << 10;

/// The largest download that a kernel makes, where a copy engine's would have to wait on the host.
const KERNEL_DOWNLOAD: u64 = 64 << 10;

/// How many leases may be [active](NativeStream::is_active) while a queue has commands behind work that may
/// never end. The driver has eight compute channels by default, and the [heartbeat](super::heartbeat) needs one.
pub(super) const MOST_ACTIVE: usize = 7;

/// A kind of the hardware channels that all streams share.
///
/// A command that waits on the device, behind a kernel or for another stream, blocks its channel for
/// as long. Only an event and one programmatic launch don't. The driver puts a command in a blocked
/// channel only when all have commands in them, however briefly. So only a few queues at a time may have
/// commands waiting behind kernels, no copy waits for what may never end, and the rest wait on the host.
/// While a compute channel may be blocked for good, each active lease has a channel to itself (Q8).
#[derive(Clone, Copy, Debug)]
pub(super) enum Channel {
    Compute,
    Copy,
}

impl Channel {
    pub(super) const ALL: [Self; 2] = [Self::Compute, Self::Copy];

    /// How many queues may block one. An H100 has four channels for copies each way.
    pub(super) const SHARES: [usize; 2] = [MOST_ACTIVE - 2, 2];

    /// The channel for a command, given whether it comes straight after a replay that may be running.
    fn of(command: &Command<'_>, follows_replay: bool) -> Self {
        match *command {
            // Held on the host, it would hold up the rest of its stream, and leave the device idle. The
            // replay already counts as blocking a compute channel.
            Command::Download { src, dst, bytes }
                if follows_replay
                    && !dst.pinned
                    && bytes <= KERNEL_DOWNLOAD
                    && (src | bytes).is_multiple_of(4) =>
            {
                Self::Compute
            }
            Command::Download { .. } => Self::Copy,
            Command::Upload { bytes, .. } if bytes > INLINE_UPLOAD => Self::Copy,
            _ => Self::Compute,
        }
    }
}

impl CudaQueue {
    /// Decides whether a command that may have to wait can do so on the device, and in which channel.
    pub(super) fn admit(
        &self,
        native: &mut NativeStream,
        submission: &Submission<'_>,
    ) -> Result<Channel, Refusal> {
        if native.is_lent {
            return Err(Refusal::Busy);
        }
        let signalled = self.signalled();
        let is_over_limit = self.device.exclusive.in_flight.load(Relaxed) >= IN_FLIGHT_LIMIT;
        let on_device = native.accepted - signalled;
        if (is_over_limit && on_device >= FAIR_SHARE)
            || (on_device > 0 && (!native.is_active || self.reactor.is_rationed()))
        {
            return Err(Refusal::TooEarly);
        }
        let follows_replay = matches!(
            native.completions.back(),
            Some((value, Completion::Replay { .. })) if *value == native.accepted && *value > signalled
        );
        let has_waits = !submission.waits.is_empty();
        let channel = Channel::of(&submission.command, follows_replay && !has_waits);
        if matches!(channel, Channel::Copy) && (has_waits || native.last_endless > signalled) {
            return Err(Refusal::TooEarly);
        }
        let is_behind =
            native.last_unbounded > signalled && !matches!(submission.command, Command::Marker);
        // A graph's nodes wait for each other wherever the replay waits.
        let is_replay = matches!(submission.command, Command::Replay(_));
        let held = native.channels[channel as usize];
        if has_waits || is_behind || is_replay {
            let holds = &mut native.channels[channel as usize];
            *holds = *holds || self.reactor.take_channel(channel);
            if !*holds && (has_waits || is_behind) {
                return Err(Refusal::TooEarly);
            }
        }
        let may_wait_for_good = has_waits || (is_behind && native.last_endless > signalled);
        if may_wait_for_good && !self.reactor.try_block(native) {
            if !held {
                // Only a compute channel gets here, and it was taken for this command.
                native.channels[channel as usize] = false;
                self.reactor.give_back_channel(channel);
            }
            return Err(Refusal::TooEarly);
        }
        Ok(channel)
    }

    /// Gives up the channels that the commands after the value `signalled` can no longer block.
    pub(super) fn release_channels(&self, native: &mut NativeStream, signalled: u64) {
        let cleared = signalled + u64::from(native.has_lone_kernel(signalled));
        if cleared >= native.last_endless && std::mem::take(&mut native.is_blocker) {
            self.reactor.remove_blocker();
        }
        if cleared >= native.last_unbounded {
            let held = Channel::ALL.into_iter().zip(std::mem::take(&mut native.channels));
            held.filter(|(_, holds)| *holds).for_each(|(it, _)| self.reactor.give_back_channel(it));
        }
    }
}
