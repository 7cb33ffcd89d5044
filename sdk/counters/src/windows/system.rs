//! The calls to DXGI and PDH.

use ::windows::Win32::Graphics::Dxgi::{
    CreateDXGIFactory1, DXGI_ADAPTER_FLAG_SOFTWARE, IDXGIFactory1,
};
use ::windows::Win32::System::Performance::{
    PDH_CSTATUS_INVALID_DATA, PDH_CSTATUS_NEW_DATA, PDH_CSTATUS_VALID_DATA,
    PDH_FMT_COUNTERVALUE_ITEM_W, PDH_FMT_DOUBLE, PDH_HCOUNTER, PDH_HQUERY, PDH_INVALID_DATA,
    PDH_MORE_DATA, PDH_NO_DATA, PdhAddEnglishCounterW, PdhCloseQuery, PdhCollectQueryData,
    PdhGetFormattedCounterArrayW, PdhOpenQueryW,
};
use ::windows::core::{PCWSTR, w};

use super::{Adapter, Counters, Engines, Instances};
use crate::Unavailable;

const SUCCESS: u32 = 0;
const FAILED: Unavailable = Unavailable::QueryFailed { reason: "PDH reported an error" };

pub(crate) fn adapters() -> Vec<Adapter> {
    // SAFETY: the call takes no pointers, and DXGI needs no COM initialisation.
    let Ok(factory) = (unsafe { CreateDXGIFactory1::<IDXGIFactory1>() }) else { return Vec::new() };
    // SAFETY: the factory and the adapter are live interfaces; an index past the last is an error.
    let descriptions =
        (0..).map_while(|index| unsafe { factory.EnumAdapters1(index).ok()?.GetDesc1().ok() });
    let adapters = descriptions.map(|description| Adapter {
        luid: u64::from(description.AdapterLuid.HighPart as u32) << 32
            | u64::from(description.AdapterLuid.LowPart),
        name: String::from_utf16_lossy(
            description.Description.split(|&unit| unit == 0).next().unwrap_or_default(),
        ),
        vendor: description.VendorId,
        dedicated_bytes: description.DedicatedVideoMemory as u64,
        is_software: description.Flags & DXGI_ADAPTER_FLAG_SOFTWARE.0 as u32 != 0,
    });
    adapters.collect()
}

pub(crate) fn open(luid: u64) -> Result<Engines<Query>, Unavailable> {
    let adapter =
        adapters().into_iter().find(|adapter| adapter.luid == luid).ok_or(Unavailable::NoCard)?;
    Ok(Engines::new(adapter, Query::open()?))
}

/// An open query, which owns its counters.
pub(crate) struct Query {
    handle: PDH_HQUERY,
    engines: Option<PDH_HCOUNTER>,
    memory: Option<PDH_HCOUNTER>,
}

impl Query {
    fn open() -> Result<Self, Unavailable> {
        let mut handle = PDH_HQUERY::default();
        // SAFETY: a null source means live data, and `handle` is valid for the write.
        if unsafe { PdhOpenQueryW(PCWSTR::null(), 0, &mut handle) } != SUCCESS {
            return Err(FAILED);
        }
        let add = |path: PCWSTR| {
            let mut counter = PDH_HCOUNTER::default();
            // SAFETY: the query is open, `path` is a terminated literal, and `counter` is valid for the write.
            (unsafe { PdhAddEnglishCounterW(handle, path, 0, &mut counter) } == SUCCESS)
                .then_some(counter)
        };
        Ok(Self {
            handle,
            engines: add(w!(r"\GPU Engine(*)\Utilization Percentage")),
            memory: add(w!(r"\GPU Adapter Memory(*)\Dedicated Usage")),
        })
    }

    fn instances(&self, counter: Option<PDH_HCOUNTER>) -> Result<Instances, Unavailable> {
        let counter = counter.ok_or(Unavailable::NoCounter {
            reason: "this Windows has no GPU performance counters",
        })?;
        let check = |status| match status {
            SUCCESS | PDH_MORE_DATA | PDH_NO_DATA => Ok(status),
            PDH_INVALID_DATA | PDH_CSTATUS_INVALID_DATA => Err(Unavailable::NoEarlierReading),
            _ => Err(FAILED),
        };
        let (mut bytes, mut count) = (0, 0);
        // SAFETY: the counter belongs to this open query. With a size of zero, only the two numbers are written.
        check(unsafe {
            PdhGetFormattedCounterArrayW(counter, PDH_FMT_DOUBLE, &mut bytes, &mut count, None)
        })?;
        if bytes == 0 {
            return Ok(Vec::new());
        }
        // The names are stored after the items, in the same buffer.
        let length = (bytes as usize).div_ceil(size_of::<PDH_FMT_COUNTERVALUE_ITEM_W>());
        let mut buffer = vec![PDH_FMT_COUNTERVALUE_ITEM_W::default(); length];
        let items = buffer.as_mut_ptr();
        // SAFETY: the buffer is aligned for items and holds at least `bytes` bytes.
        let status = unsafe {
            PdhGetFormattedCounterArrayW(
                counter,
                PDH_FMT_DOUBLE,
                &mut bytes,
                &mut count,
                Some(items),
            )
        };
        if check(status)? != SUCCESS {
            return Err(FAILED);
        }
        // A process that has only just appeared has no rate yet.
        let valid = |item: &&PDH_FMT_COUNTERVALUE_ITEM_W| {
            matches!(item.FmtValue.CStatus, PDH_CSTATUS_VALID_DATA | PDH_CSTATUS_NEW_DATA)
        };
        let instances = buffer.iter().take(count as usize).filter(valid).filter_map(|item| {
            // SAFETY: PDH wrote a terminated name inside `buffer`, and a double, which is the format asked for.
            unsafe { Some((item.szName.to_string().ok()?, item.FmtValue.Anonymous.doubleValue)) }
        });
        Ok(instances.collect())
    }
}

impl Counters for Query {
    fn engines(&mut self) -> Result<Instances, Unavailable> {
        // SAFETY: the query is open.
        match unsafe { PdhCollectQueryData(self.handle) } {
            SUCCESS | PDH_NO_DATA => self.instances(self.engines),
            _ => Err(FAILED),
        }
    }

    fn memory(&mut self) -> Result<Instances, Unavailable> {
        self.instances(self.memory)
    }
}

impl Drop for Query {
    fn drop(&mut self) {
        // SAFETY: the query is open, and neither it nor its counters are used again.
        unsafe { PdhCloseQuery(self.handle) };
    }
}
