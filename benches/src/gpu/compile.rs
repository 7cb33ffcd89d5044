//! Compiling a kernel, beside NVRTC.

use std::ffi::CString;

use anyhow::Result;
use cudarc::nvrtc::{result as nvrtc, sys};

use super::Gpu;
use super::kernels::SIZES;
use super::raw::source;
use crate::harness::Suite;
use crate::kernels::{PROBLEMS, race_compiler};

const NVRTC: &str = "NVRTC";

pub(super) async fn run(suite: &mut Suite, gpu: &Gpu) -> Result<()> {
    // SAFETY: this only loads the library.
    let present = unsafe { sys::is_culib_present() };
    if !present {
        suite.skip(NVRTC, "libnvrtc is not on the library path");
    }
    for (problem, n) in PROBLEMS.iter().zip(SIZES) {
        // Unloading is no part of compiling, so the kernels are kept until the race is over.
        let mut loaded = Vec::new();
        let theirs = || {
            loaded.push(gpu.raw.load(cubin(problem.name, &gpu.raw.architecture)?, problem.name)?);
            Ok(())
        };
        race_compiler(suite, "gpu", problem, n, present.then_some((NVRTC, theirs))).await?;
    }
    Ok(())
}

fn cubin(name: &str, architecture: &str) -> Result<Vec<u8>> {
    let source = CString::new(source(name)?)?;
    let (program, mut size) = (nvrtc::create_program(&source, None)?, 0);
    // SAFETY: the program is live until the last call, and the buffer has the size that it asks for.
    unsafe {
        nvrtc::compile_program(program, &[format!("-arch={architecture}")])?;
        sys::nvrtcGetCUBINSize(program, &mut size).result()?;
        let mut cubin = vec![0u8; size];
        sys::nvrtcGetCUBIN(program, cubin.as_mut_ptr().cast()).result()?;
        nvrtc::destroy_program(program)?;
        Ok(cubin)
    }
}
