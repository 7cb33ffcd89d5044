//! NVIDIA cards, through NVML.

use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use nvml_wrapper::enum_wrappers::device::TemperatureSensor;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};

use crate::sampler::lock;
use crate::source::{PERCENTAGE_REFRESH, Percentage, Source, Step};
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

fn uuid_of(device: &Device<'_>) -> Option<[u8; 16]> {
    let digits = device.uuid().ok()?.strip_prefix("GPU-")?.replace('-', "");
    u128::from_str_radix(&digits, 16).ok().map(u128::to_be_bytes)
}

fn address_of(device: &Device<'_>) -> Option<PciAddress> {
    PciAddress::parse(&device.pci_info().ok()?.bus_id)
}

pub(crate) struct Nvidia {
    device: Device<'static>,
    busy: Percentage,
}

impl Nvidia {
    /// A MIG instance has a UUID that no card has, and is found by its card's address.
    pub(crate) fn open(
        uuid: Option<[u8; 16]>,
        pci: Option<PciAddress>,
    ) -> Result<Self, Unavailable> {
        let mut devices = devices()?;
        let by_uuid = uuid.and_then(|_| devices.iter().position(|device| uuid_of(device) == uuid));
        let index = by_uuid.or_else(|| {
            pci.and_then(|_| devices.iter().position(|device| address_of(device) == pci))
        });
        Ok(Self {
            device: devices.swap_remove(index.ok_or(Unavailable::NoCard)?),
            busy: Percentage::default(),
        })
    }
}

impl Source for Nvidia {
    fn step(&mut self, now: Instant) -> Step {
        self.busy.step(
            now,
            self.device.utilization_rates().map(|rates| rates.gpu.into()).map_err(explain),
        )
    }

    fn gauges(&mut self) -> Gauges {
        let memory = self.device.memory_info().ok();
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
            return Unavailable::NoCounter {
                reason: "NVML gives none for this card or its mode, as under MIG",
            };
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
