//! The conformance suite. It runs on the device that `MILLSTREAM_DEVICE` names, or else the CPU.

mod maths;
mod random;
mod transfers;
