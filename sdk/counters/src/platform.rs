//! Which counter answers for which card, on each operating system.

use crate::source::Source;
use crate::{Card, CardId, Unavailable};

type Opened = Result<Box<dyn Source>, Unavailable>;

/// Lists every GPU, whether or not Millstream can compute on it, and then the CPU.
///
/// This loads libraries and reads files: keep it off an async executor.
pub fn cards() -> Vec<Card> {
    let mut cards = os::gpus();
    cards.push(os::cpu());
    cards
}

/// The NVIDIA driver's version, according to NVML. It blocks, as [`cards`] does.
///
/// # Errors
///
/// Says why NVML does not answer.
pub fn nvidia_driver_version() -> Result<String, Unavailable> {
    cfg_select! {
        any(target_os = "linux", windows) => { crate::nvidia::driver_version() }
        _ => { Err(Unavailable::NoCounter { reason: "NVML does not exist on this system" }) }
    }
}

pub(crate) use os::open;

fn boxed(source: impl Source + 'static) -> Box<dyn Source> {
    Box::new(source)
}

#[cfg(target_os = "linux")]
mod os {
    use std::path::Path;

    use super::{Card, CardId, Opened, Unavailable, boxed};
    use crate::{cpu, nvidia, pci};

    pub(super) fn gpus() -> Vec<Card> {
        let mut cards = nvidia::cards();
        let mut others = pci::cards(Path::new("/"));
        others.retain(|other| !cards.iter().any(|card| card.id.answers(&other.id)));
        cards.append(&mut others);
        cards
    }

    pub(super) fn cpu() -> Card {
        cpu::card(Path::new("/"))
    }

    pub(crate) fn open(card: CardId) -> Opened {
        match card {
            CardId::Cpu => Ok(boxed(cpu::Cpu::new(Path::new("/")))),
            CardId::Gpu { uuid: None, pci: Some(address) } => pci::open(Path::new("/"), address)
                .unwrap_or_else(|| nvidia::Nvidia::open(None, Some(address)).map(boxed)),
            CardId::Gpu { uuid, pci } => nvidia::Nvidia::open(uuid, pci).map(boxed),
            _ => Err(Unavailable::NoCard),
        }
    }
}

#[cfg(windows)]
mod os {
    use super::{Card, CardId, Opened, Unavailable, boxed};
    pub(super) use crate::portable_cpu::card as cpu;
    use crate::{nvidia, portable_cpu, windows};

    pub(super) fn gpus() -> Vec<Card> {
        let mut cards = nvidia::cards();
        cards.extend(windows::cards(windows::system::adapters(), !cards.is_empty()));
        cards
    }

    pub(crate) fn open(card: CardId) -> Opened {
        match card {
            CardId::Cpu => Ok(boxed(portable_cpu::Cpu::default())),
            CardId::Gpu { uuid, pci } => nvidia::Nvidia::open(uuid, pci).map(boxed),
            CardId::Adapter(luid) => windows::system::open(luid).map(boxed),
            _ => Err(Unavailable::NoCard),
        }
    }
}

#[cfg(target_os = "macos")]
mod os {
    use super::{CardId, Opened, Unavailable, boxed};
    pub(super) use crate::macos::system::cards as gpus;
    pub(super) use crate::portable_cpu::card as cpu;
    use crate::{macos, portable_cpu};

    pub(crate) fn open(card: CardId) -> Opened {
        match card {
            CardId::Cpu => Ok(boxed(portable_cpu::Cpu::default())),
            CardId::Accelerator(entry) => macos::system::open(entry).map(boxed),
            _ => Err(Unavailable::NoCard),
        }
    }
}

#[cfg(not(any(target_os = "linux", target_os = "macos", windows)))]
mod os {
    use super::{Card, CardId, Opened, Unavailable, boxed};
    pub(super) use crate::portable_cpu::card as cpu;

    pub(super) fn gpus() -> Vec<Card> {
        Vec::new()
    }

    pub(crate) fn open(card: CardId) -> Opened {
        match card {
            CardId::Cpu => Ok(boxed(crate::portable_cpu::Cpu::default())),
            CardId::Virtual => Err(Unavailable::NoCard),
            _ => Err(Unavailable::NoCounter {
                reason: "no GPU counter is known for this operating system",
            }),
        }
    }
}
