//! How busy a GPU or the CPU is, as a stream of readings.
//!
//! This crate is internal to Millstream and carries no compatibility promise.
//!
//! - The card and the platform decide which counter answers, so a card that Millstream cannot compute on can still
//!   be listed ([`cards`]) and watched ([`watch`]).
//! - One thread samples each watched card, however many subscribe. It starts with the first subscriber and ends
//!   with the last, and it is the only place where a library is loaded or a file is read.
//! - A source reports the work done since it was last asked. Every subscriber adds those steps up in a window of its
//!   own, so a reading is the mean over that subscriber's period whatever the others ask for.
//! - What cannot be read is [`Unavailable`], never zero.
//!
//! ```
//! use futures::StreamExt;
//! use millstream_counters::{CardId, watch};
//! use std::time::Duration;
//!
//! let mut readings = watch(CardId::Cpu, Duration::from_millis(100));
//! let reading = futures::executor::block_on(readings.next()).unwrap();
//! println!("{:?}% busy", reading.busy);
//! ```

mod card;
mod platform;
mod reading;
mod sampler;
mod source;
mod window;

#[cfg(target_os = "linux")]
mod amd;
#[cfg(target_os = "linux")]
mod cpu;
#[cfg(target_os = "linux")]
mod intel;
#[cfg(any(target_os = "macos", test))]
mod macos;
#[cfg(any(target_os = "linux", windows))]
mod nvidia;
#[cfg(target_os = "linux")]
mod pci;
#[cfg(not(target_os = "linux"))]
mod portable_cpu;
#[cfg(target_os = "linux")]
mod sysfs;
#[cfg(any(windows, test))]
mod windows;

pub use card::{Card, CardId, PciAddress};
pub use platform::{cards, nvidia_driver_version};
pub use reading::{Gauges, Reading, Unavailable};
pub use sampler::{MIN_PERIOD, Readings, watch};
