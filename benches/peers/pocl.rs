//! Runs kernels on PoCL for the benchmark, in a process of its own: PoCL's LLVM and Millstream's
//! can't share one. `OPENCL_DYLIB_PATH` names the OpenCL loader, if it is not the system's.
//!
//! It prints PoCL's version, then answers each line of its input with a number of seconds:
//!
//! - `load NAME N GLOBAL_X GLOBAL_Y [LOCAL_X LOCAL_Y]` builds a kernel, and uploads the files `a`,
//!   `b` and `out` of the current folder;
//! - `run` launches it, and waits;
//! - `save` writes its output to `out`.

use std::time::Instant;
use std::{fs, io, ptr};

use anyhow::{Context as _, Result, anyhow, bail};
use opencl3::command_queue::CommandQueue;
use opencl3::context::Context;
use opencl3::device::{CL_DEVICE_TYPE_CPU, Device};
use opencl3::kernel::{ExecuteKernel, Kernel};
use opencl3::memory::{Buffer, CL_MEM_READ_WRITE, ClMem};
use opencl3::platform::get_platforms;
use opencl3::program::Program;
use opencl3::types::CL_BLOCKING;

struct Loaded {
    kernel: Kernel,
    /// `N`, the global size and perhaps the local one.
    sizes: Vec<usize>,
    buffers: Vec<Buffer<u8>>,
}

fn main() -> Result<()> {
    let is_pocl = |name: String| name.contains("Portable Computing Language");
    let mut platforms = get_platforms().context("no OpenCL loader or platform")?.into_iter();
    let platform = platforms.find(|p| p.name().is_ok_and(is_pocl)).context("not installed")?;
    let device = *platform.get_devices(CL_DEVICE_TYPE_CPU)?.first().context("no CPU device")?;
    let context = Context::from_device(&Device::new(device))?;
    let queue = CommandQueue::create_default(&context, 0)?;
    println!("{}", platform.version()?);

    let mut loaded = None;
    for line in io::stdin().lines() {
        let (line, start) = (line?, Instant::now());
        match (&line.split(' ').collect::<Vec<_>>()[..], &loaded) {
            (["load", name, sizes @ ..], _) => loaded = Some(load(&context, &queue, name, sizes)?),
            (["run"], Some(loaded)) => run(&queue, loaded)?,
            (["save"], Some(Loaded { buffers, .. })) => {
                let mut out = vec![0; buffers[2].size()?];
                // SAFETY: the read ends before the call does.
                unsafe { queue.enqueue_read_buffer(&buffers[2], CL_BLOCKING, 0, &mut out, &[]) }?;
                fs::write("out", out)?;
            }
            _ => bail!("{line:?} is no command here"),
        }
        println!("{}", start.elapsed().as_secs_f64());
    }
    Ok(())
}

fn load(context: &Context, queue: &CommandQueue, name: &str, sizes: &[&str]) -> Result<Loaded> {
    let (source, define) = (include_str!("kernels.cl"), format!("-DKERNEL_{name}"));
    let program = Program::create_and_build_from_source(context, source, &define);
    let kernel = Kernel::create(&program.map_err(|log| anyhow!(log))?, name)?;
    let upload = |file| {
        let host = fs::read(file)?;
        // SAFETY: no host pointer is given, and the write ends before the call does.
        unsafe {
            let mut buffer =
                Buffer::create(context, CL_MEM_READ_WRITE, host.len(), ptr::null_mut())?;
            queue.enqueue_write_buffer(&mut buffer, CL_BLOCKING, 0, &host, &[])?;
            Ok(buffer)
        }
    };
    let buffers = ["a", "b", "out"].into_iter().map(upload).collect::<Result<_>>()?;
    let sizes = sizes.iter().map(|size| size.parse()).collect::<Result<_, _>>()?;
    Ok(Loaded { kernel, sizes, buffers })
}

fn run(queue: &CommandQueue, Loaded { kernel, sizes, buffers }: &Loaded) -> Result<()> {
    let mut launch = ExecuteKernel::new(kernel);
    launch.set_global_work_sizes(&sizes[1..3]);
    if sizes.len() > 3 {
        launch.set_local_work_sizes(&sizes[3..]);
    }
    // SAFETY: every kernel takes these four, and the benchmark sizes them for it.
    unsafe {
        launch.set_arg(&(sizes[0] as u64));
        buffers.iter().for_each(|buffer| _ = launch.set_arg(buffer));
        launch.enqueue_nd_range(queue)?;
    }
    Ok(queue.finish()?)
}
