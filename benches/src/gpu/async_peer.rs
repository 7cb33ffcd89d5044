//! NVIDIA's cuda-async, running the same code as the other peers.

use std::sync::Arc;

use anyhow::Result;
use cuda_async::device_operation::DeviceOp;
use cuda_async::launch::AsyncKernelLaunchBuilder;
use cuda_async::scheduling_policies::SingleStream;
use cuda_core::{CudaContext, CudaFunction, LaunchConfig};

use super::raw::{Call, Kernel};

/// One kernel, and a stream for it.
pub(super) struct AsyncPeer {
    function: Arc<CudaFunction>,
    stream: SingleStream,
}

impl AsyncPeer {
    pub(super) fn new(kernel: &Kernel) -> Result<Self> {
        let (context, (image, name)) = (CudaContext::new(0)?, &kernel.code);
        let function = Arc::new(context.load_module_from_image(image)?.load_function(name)?);
        Ok(Self { function, stream: SingleStream::from_stream(context.new_stream()?) })
    }

    pub(super) async fn run(&self, call: &Call) -> Result<()> {
        let launch = {
            let mut builder = AsyncKernelLaunchBuilder::new(self.function.clone());
            for &word in &call.words {
                builder.push_arg(word);
            }
            let (grid_dim, block_dim) = (call.config.grid_dim, call.config.block_dim);
            let config = LaunchConfig { grid_dim, block_dim, shared_mem_bytes: 0 };
            // SAFETY: the call is one of this kernel, and its buffers outlive the wait.
            unsafe { builder.finalize_unchecked(config) }
        };
        Ok(launch.schedule(&self.stream)?.await?)
    }
}
