//! PoCL, through the OpenCL loader that `OPENCL_DYLIB_PATH` names or the system's.

use std::ptr;

use anyhow::{Context as _, Result, anyhow};
use opencl3::command_queue::CommandQueue;
use opencl3::context::Context;
use opencl3::device::{CL_DEVICE_TYPE_CPU, Device};
use opencl3::kernel::{ExecuteKernel, Kernel};
use opencl3::memory::{Buffer, CL_MEM_READ_WRITE};
use opencl3::platform::get_platforms;
use opencl3::program::Program;
use opencl3::types::CL_BLOCKING;

use crate::kernels::{Data, Problem};

const SOURCE: &str = include_str!("../../peers/kernels.cl");

pub(super) struct Pocl {
    context: Context,
    queue: CommandQueue,
    pub(super) version: String,
}

/// A built kernel, with its data.
pub(super) struct Loaded {
    kernel: Kernel,
    n: usize,
    buffers: Vec<Buffer<f32>>,
    global: [usize; 2],
    /// `None` leaves the choice to PoCL.
    local: Option<[usize; 2]>,
}

impl Pocl {
    pub(super) fn open() -> Result<Self> {
        let is_pocl = |name: String| name.contains("Portable Computing Language");
        let mut platforms = get_platforms().context("no OpenCL loader or platform")?.into_iter();
        let platform = platforms.find(|p| p.name().is_ok_and(is_pocl)).context("not installed")?;
        let device = *platform.get_devices(CL_DEVICE_TYPE_CPU)?.first().context("no CPU device")?;
        let context = Context::from_device(&Device::new(device))?;
        let queue = CommandQueue::create_default(&context, 0)?;
        Ok(Self { context, queue, version: platform.version()? })
    }

    /// PoCL finishes compiling a kernel at its first launch.
    pub(super) fn load(&self, problem: &Problem, data: &Data) -> Result<Loaded> {
        let define = format!("-DKERNEL_{}", problem.name);
        let program = Program::create_and_build_from_source(&self.context, SOURCE, &define);
        let kernel = Kernel::create(&program.map_err(|log| anyhow!(log))?, problem.name)?;
        // SAFETY: no host pointer is given, and the write ends before the call does.
        let upload = |host: &Vec<f32>| unsafe {
            let mut buffer =
                Buffer::create(&self.context, CL_MEM_READ_WRITE, host.len(), ptr::null_mut())?;
            self.queue.enqueue_write_buffer(&mut buffer, CL_BLOCKING, 0, host, &[])?;
            Ok(buffer)
        };
        let buffers =
            [&data.a, &data.b, &data.out].into_iter().map(upload).collect::<Result<_>>()?;
        let [blocks, threads] = (problem.geometry)(data.n);
        let global = [0, 1].map(|axis| blocks[axis] * threads[axis]);
        let needs_blocks = matches!(problem.name, "sum" | "softmax" | "matmul" | "histogram");
        Ok(Loaded { kernel, n: data.n, buffers, global, local: needs_blocks.then_some(threads) })
    }

    pub(super) fn run(&self, loaded: &Loaded) -> Result<()> {
        let mut launch = ExecuteKernel::new(&loaded.kernel);
        launch.set_global_work_sizes(&loaded.global);
        if let Some(local) = &loaded.local {
            launch.set_local_work_sizes(local);
        }
        // SAFETY: every kernel takes these four, and stays inside its problem's buffers at sizes
        // that its blocks divide.
        unsafe {
            launch.set_arg(&(loaded.n as u64));
            loaded.buffers.iter().for_each(|buffer| _ = launch.set_arg(buffer));
            launch.enqueue_nd_range(&self.queue)?;
        }
        Ok(self.queue.finish()?)
    }

    pub(super) fn output(&self, loaded: &Loaded, len: usize) -> Result<Vec<f32>> {
        let mut out = vec![0.0; len];
        // SAFETY: the read ends before the call does.
        unsafe {
            self.queue.enqueue_read_buffer(&loaded.buffers[2], CL_BLOCKING, 0, &mut out, &[])
        }?;
        Ok(out)
    }
}
