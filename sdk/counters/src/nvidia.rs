//! NVIDIA cards, through NVML.

use std::path::Path;
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use nvml_wrapper::enum_wrappers::device::TemperatureSensor;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};

use crate::sampler::lock;
use crate::source::{EngineShares, PERCENTAGE_REFRESH, Percentage, Source};
use crate::{Card, CardId, Gauges, PciAddress, Unavailable};

pub(crate) const COUNTER: &str = "NVML";

/// The name that the driver installs. `libnvidia-ml.so` comes only with a toolkit, where it may be a stub.
const LIBRARY: &str = if cfg!(windows) { "nvml.dll" } else { "libnvidia-ml.so.1" };

/// Opens NVML once for the process. A failure is not remembered, so a driver that comes up later is found.
fn library() -> Result<&'static Nvml, Unavailable> {
    static NVML: OnceLock<Nvml> = OnceLock::new();
    static OPENING: Mutex<()> = Mutex::new(());
    let _opening = lock(&OPENING);
    if let Some(nvml) = NVML.get() {
        return Ok(nvml);
    }
    let nvml = Nvml::builder().lib_path(LIBRARY.as_ref()).init().map_err(explain)?;
    Ok(NVML.get_or_init(|| nvml))
}

pub(crate) fn driver_version() -> Result<String, Unavailable> {
    library()?.sys_driver_version().map_err(explain)
}

pub(crate) fn cards() -> Vec<Card> {
    let card = |device: Device<'_>| Card {
        id: CardId::Gpu { uuid: uuid_of(&device), pci: address_of(&device) },
        name: device.name().unwrap_or_else(|_| "NVIDIA GPU".into()),
        counter: Some(COUNTER),
    };
    devices().unwrap_or_default().into_iter().map(card).collect()
}

/// The cards that this process may query; a container is often refused the others.
fn devices() -> Result<Vec<Device<'static>>, Unavailable> {
    let nvml = library()?;
    Ok((0..nvml.device_count().map_err(explain)?)
        .filter_map(|index| nvml.device_by_index(index).ok())
        .collect())
}

/// The UUID after its `GPU-` or `MIG-`, if it has either.
fn uuid_of(device: &Device<'_>) -> Option<[u8; 16]> {
    let digits = device.uuid().ok()?.replace('-', "");
    let digits = digits.trim_start_matches("GPU").trim_start_matches("MIG");
    u128::from_str_radix(digits, 16).ok().map(u128::to_be_bytes)
}

fn address_of(device: &Device<'_>) -> Option<PciAddress> {
    PciAddress::parse(&device.pci_info().ok()?.bus_id)
}

/// The card's MIG instance that has this UUID.
fn instance_of(card: &Device<'static>, uuid: [u8; 16]) -> Option<Device<'static>> {
    let slots = 0..card.mig_device_count().ok()?;
    let mut instances = slots.filter_map(|slot| card.mig_device_by_index(slot).ok());
    instances.find(|instance| uuid_of(instance) == Some(uuid))
}

/// Why NVML doesn't support asking this card for its utilization.
fn lack_of_counter(card: &Device<'_>) -> Unavailable {
    let reason = if card.mig_mode().is_ok_and(|mode| mode.current != 0) {
        "NVML gives none under MIG"
    } else if card.name().is_ok_and(|name| name.contains("nvgpu"))
        || Path::new("/etc/nv_tegra_release").exists()
    {
        "NVML gives none on a Jetson"
    } else {
        "NVML gives none for this card, or in this sandbox"
    };
    Unavailable::NoCounter { reason }
}

pub(crate) struct Nvidia {
    device: Device<'static>,
    /// The MIG instance that is watched. It has memory of its own, and the card's other figures.
    instance: Option<Device<'static>>,
    busy: Percentage,
}

impl Nvidia {
    /// `uuid` is a card's or a MIG instance's. If NVML knows neither, the address decides.
    pub(crate) fn open(
        uuid: Option<[u8; 16]>,
        pci: Option<PciAddress>,
    ) -> Result<Self, Unavailable> {
        let mut devices = devices()?;
        let by_uuid = uuid.and_then(|uuid| {
            devices.iter().enumerate().find_map(|(index, card)| match uuid_of(card) == Some(uuid) {
                true => Some((index, None)),
                false => Some((index, Some(instance_of(card, uuid)?))),
            })
        });
        let by_address = || {
            let index = pci.and_then(|_| devices.iter().position(|card| address_of(card) == pci));
            Some((index?, None))
        };
        let (index, instance) = by_uuid.or_else(by_address).ok_or(Unavailable::NoCard)?;
        Ok(Self { device: devices.swap_remove(index), instance, busy: Percentage::default() })
    }
}

impl Source for Nvidia {
    fn step(&mut self, now: Instant) -> EngineShares {
        let percent = match self.device.utilization_rates() {
            Ok(rates) => Ok(rates.gpu.into()),
            Err(NvmlError::NotSupported) => Err(lack_of_counter(&self.device)),
            Err(error) => Err(explain(error)),
        };
        self.busy.step(now, percent)
    }

    fn gauges(&mut self) -> Gauges {
        let memory = self.instance.as_ref().unwrap_or(&self.device).memory_info().ok();
        Gauges {
            memory_used: memory.as_ref().map(|memory| memory.used),
            memory_total: memory.as_ref().map(|memory| memory.total),
            power_watts: self
                .device
                .power_usage()
                .ok()
                .map(|milliwatts| milliwatts as f32 / 1000.0),
            temperature: self
                .device
                .temperature(TemperatureSensor::Gpu)
                .ok()
                .map(|celsius| celsius as f32),
        }
    }

    fn refresh(&self) -> Option<Duration> {
        Some(PERCENTAGE_REFRESH)
    }
}

fn explain(error: NvmlError) -> Unavailable {
    let reason = match error {
        NvmlError::LibloadingError(_) | NvmlError::LibraryNotFound => {
            return Unavailable::LibraryMissing { library: LIBRARY };
        }
        NvmlError::NotSupported => {
            return Unavailable::NoCounter { reason: "NVML doesn't support this system" };
        }
        NvmlError::NotFound => return Unavailable::NoCard,
        NvmlError::FailedToLoadSymbol(_) | NvmlError::FunctionNotFound => {
            "NVML lacks a function; update the driver"
        }
        NvmlError::DriverNotLoaded => "the NVIDIA kernel driver is not loaded",
        NvmlError::LibRmVersionMismatch => {
            "NVML and the NVIDIA kernel driver are different versions"
        }
        NvmlError::NoPermission | NvmlError::OperatingSystem => {
            "this process is not allowed to query the card"
        }
        NvmlError::GpuLost => "the card has fallen off the bus",
        NvmlError::ResetRequired => "the card needs a reset",
        NvmlError::Timeout => "NVML timed out",
        _ => "NVML reported an internal error",
    };
    Unavailable::QueryFailed { reason }
}
