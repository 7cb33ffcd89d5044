//! What is watched, and how two names for one card are recognised.

use std::fmt;

/// A place on the PCI bus, printed as sysfs spells it: `0000:3b:00.0`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PciAddress {
    domain: u32,
    bus: u8,
    device: u8,
    function: u8,
}

impl PciAddress {
    /// Reads `domain:bus:device.function` in hexadecimal, with any padding and in either case.
    pub fn parse(text: &str) -> Option<Self> {
        let (domain, rest) = text.trim().split_once(':')?;
        let (bus, rest) = rest.split_once(':')?;
        let (device, function) = rest.split_once('.')?;
        let byte = |digits| u8::from_str_radix(digits, 16).ok();
        Some(Self {
            domain: u32::from_str_radix(domain, 16).ok()?,
            bus: byte(bus)?,
            device: byte(device)?,
            function: byte(function)?,
        })
    }
}

impl fmt::Display for PciAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:04x}:{:02x}:{:02x}.{:x}", self.domain, self.bus, self.device, self.function)
    }
}

/// Names the hardware to watch. It is never an ordinal, which `CUDA_VISIBLE_DEVICES` would change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CardId {
    /// The cores and the memory that this process may use.
    Cpu,
    /// A card known by its NVIDIA UUID, its PCI address or both. The UUID is tried first.
    Gpu {
        /// The UUID that CUDA and NVML report.
        uuid: Option<[u8; 16]>,
        /// Where the card sits.
        pci: Option<PciAddress>,
    },
    /// A Windows display adapter, by its LUID.
    Adapter(u64),
    /// A macOS accelerator, by its I/O Registry entry.
    Accelerator(u64),
    /// A device with no hardware of its own. Every reading is [`NoCard`](crate::Unavailable::NoCard).
    Virtual,
}

impl CardId {
    /// Whether this card's counter is the one that `wanted` asks for.
    pub(crate) fn answers(&self, wanted: &Self) -> bool {
        match (self, wanted) {
            // Virtual machines may give several cards one address, so it never stands in for a UUID.
            (Self::Gpu { uuid, .. }, Self::Gpu { uuid: wanted @ Some(_), .. }) => uuid == wanted,
            (Self::Gpu { pci, .. }, Self::Gpu { pci: wanted @ Some(_), .. }) => pci == wanted,
            _ => self == wanted,
        }
    }
}

impl fmt::Display for CardId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cpu => f.write_str("cpu"),
            Self::Gpu { pci: Some(pci), .. } => write!(f, "pci:{pci}"),
            Self::Gpu { uuid: Some(uuid), .. } => {
                write!(f, "uuid:{:032x}", u128::from_be_bytes(*uuid))
            }
            Self::Gpu { .. } => f.write_str("gpu"),
            Self::Adapter(luid) => write!(f, "luid:{luid:x}"),
            Self::Accelerator(entry) => write!(f, "ioreg:{entry:x}"),
            Self::Virtual => f.write_str("virtual"),
        }
    }
}

/// Hardware that [`cards`](crate::cards) found.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Card {
    /// What to pass to [`watch`](crate::watch).
    pub id: CardId,
    /// The product's name, or else its vendor and PCI ids.
    pub name: String,
    /// The counter that answers for it, such as `NVML`; `None` if its vendor has none.
    pub counter: Option<&'static str>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nvml_cuda_and_sysfs_spellings_are_one_address() {
        for text in ["00000000:3B:00.0", "0000:3B:00.0", "0000:3b:00.0\n"] {
            assert_eq!(PciAddress::parse(text).unwrap().to_string(), "0000:3b:00.0");
        }
        for text in ["", "3b:00.0", "0000:3b:00", "0000:100:00.0", "0000:zz:00.0"] {
            assert_eq!(PciAddress::parse(text), None, "{text:?}");
        }
    }

    #[test]
    fn a_card_is_recognised_by_uuid_first_and_then_by_address() {
        let gpu = |uuid: Option<u8>, pci| CardId::Gpu {
            uuid: uuid.map(|b| [b; 16]),
            pci: PciAddress::parse(pci),
        };
        assert!(gpu(Some(1), "0:1:0.0").answers(&gpu(Some(1), "")));
        assert!(gpu(Some(1), "0:1:0.0").answers(&gpu(None, "0:1:0.0")));
        assert!(!gpu(Some(1), "0:1:0.0").answers(&gpu(Some(2), "0:1:0.0")));
        assert!(!gpu(None, "0:1:0.0").answers(&gpu(None, "0:2:0.0")));
        assert!(!gpu(None, "0:1:0.0").answers(&gpu(Some(1), "0:1:0.0")));
        assert!(!gpu(Some(1), "").answers(&gpu(None, "0:2:0.0")));
    }
}
