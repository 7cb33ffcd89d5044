//! The calls to IOKit.

use objc2_core_foundation::{CFDictionary, CFNumber, CFRetained, CFString, CFType};
use objc2_io_kit::{
    IOIteratorNext, IOObjectRelease, IORegistryEntryCreateCFProperty,
    IORegistryEntryGetRegistryEntryID, IOServiceGetMatchingServices, IOServiceMatching,
    io_object_t,
};

use super::{Accelerator, Statistics};
use crate::{Card, CardId, Unavailable};

const SUCCESS: i32 = 0;
/// The null port selects IOKit's default one, whose constant changed its name in macOS 12.
const DEFAULT_PORT: u32 = 0;

pub(crate) fn cards() -> Vec<Card> {
    let card = |service: Object| {
        let text = |key| Some(service.property(key)?.downcast::<CFString>().ok()?.to_string());
        let name = text("model").or_else(|| text("IOClass")).unwrap_or_else(|| "GPU".into());
        Some(Card { id: CardId::Accelerator(service.entry()?), name, counter: Some("IOKit") })
    };
    accelerators().into_iter().filter_map(card).collect()
}

pub(crate) fn open(entry: u64) -> Result<Accelerator<Service>, Unavailable> {
    let object = accelerators().into_iter().find(|service| service.entry() == Some(entry));
    Ok(Accelerator::new(Service { object: object.ok_or(Unavailable::NoCard)?, statistics: None }))
}

fn accelerators() -> Vec<Object> {
    // SAFETY: the class name is a terminated literal.
    let Some(matching) = (unsafe { IOServiceMatching(c"IOAccelerator".as_ptr()) }) else {
        return Vec::new();
    };
    let matching = CFRetained::<CFDictionary>::from(&**matching);
    let mut iterator = 0;
    // SAFETY: the call consumes one reference to a matching dictionary, and `iterator` is valid for the write.
    if unsafe { IOServiceGetMatchingServices(DEFAULT_PORT, Some(matching), &mut iterator) }
        != SUCCESS
    {
        return Vec::new();
    }
    let Some(iterator) = Object::own(iterator) else { return Vec::new() };
    std::iter::from_fn(|| Object::own(IOIteratorNext(iterator.0))).collect()
}

/// One reference to an IOKit object.
struct Object(io_object_t);

impl Object {
    fn own(handle: io_object_t) -> Option<Self> {
        (handle != 0).then(|| Self(handle))
    }

    fn entry(&self) -> Option<u64> {
        let mut entry = 0;
        // SAFETY: the object is live, and `entry` is valid for the write.
        (unsafe { IORegistryEntryGetRegistryEntryID(self.0, &mut entry) } == SUCCESS)
            .then_some(entry)
    }

    fn property(&self, key: &str) -> Option<CFRetained<CFType>> {
        // SAFETY: the object is live, the key is not null, and no allocator means the default one.
        unsafe { IORegistryEntryCreateCFProperty(self.0, Some(&CFString::from_str(key)), None, 0) }
    }
}

impl Drop for Object {
    fn drop(&mut self) {
        IOObjectRelease(self.0);
    }
}

pub(crate) struct Service {
    object: Object,
    statistics: Option<CFRetained<CFDictionary<CFString, CFType>>>,
}

impl Statistics for Service {
    fn refresh(&mut self) -> Result<(), Unavailable> {
        let dictionary = self
            .object
            .property("PerformanceStatistics")
            .and_then(|it| it.downcast::<CFDictionary>().ok());
        // SAFETY: a dictionary in the I/O Registry has strings for keys and Core Foundation objects for values.
        self.statistics =
            dictionary.map(|dictionary| unsafe { CFRetained::cast_unchecked(dictionary) });
        match self.statistics {
            Some(_) => Ok(()),
            None if self.object.entry().is_none() => Err(Unavailable::NoCard),
            None => Err(Unavailable::NoCounter {
                reason: "the accelerator has no PerformanceStatistics",
            }),
        }
    }

    fn number(&self, key: &str) -> Option<f64> {
        self.statistics
            .as_ref()?
            .get(&CFString::from_str(key))?
            .downcast::<CFNumber>()
            .ok()?
            .as_f64()
    }
}
