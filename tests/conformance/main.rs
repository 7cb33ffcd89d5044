//! The conformance suite. It runs on the device that `MILLSTREAM_DEVICE` names, or else the CPU.

mod interop;
mod maths;
mod no_driver;
mod random;
mod transfers;
mod utilization;
