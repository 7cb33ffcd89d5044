//! CubeCL on its CUDA runtime, running its own form of the tiny kernel.

use anyhow::{Result, anyhow};
use cubecl::client::ComputeClient;
use cubecl::prelude::*;
use cubecl::server::Handle;
use cubecl_core as cubecl;
use cubecl_cuda::{CudaDevice, CudaRuntime};

use crate::kernels::BUMP_THREADS;

#[cube(launch_unchecked)]
fn bump(counts: &mut Array<u32>) {
    counts[ABSOLUTE_POS] += 1;
}

/// A client, and a count for each thread.
pub(super) struct CubeclPeer {
    client: ComputeClient<CudaRuntime>,
    counts: Handle,
}

impl CubeclPeer {
    pub(super) fn new() -> Self {
        let client = CudaRuntime::client(&CudaDevice::new(0));
        let counts = client.create_from_slice(u32::as_bytes(&[0; BUMP_THREADS]));
        Self { client, counts }
    }

    pub(super) async fn run(&self) -> Result<()> {
        let (blocks, threads) = (CubeCount::Static(1, 1, 1), CubeDim::new_1d(BUMP_THREADS as u32));
        // SAFETY: the buffer has a count for each thread.
        unsafe {
            let counts = ArrayArg::from_raw_parts(self.counts.clone(), BUMP_THREADS);
            bump::launch_unchecked(&self.client, blocks, threads, counts);
        }
        self.client.sync().await.map_err(|error| anyhow!("{error}"))
    }

    pub(super) fn counts(&self) -> Result<Vec<u32>> {
        let bytes =
            self.client.read_one(self.counts.clone()).map_err(|error| anyhow!("{error}"))?;
        Ok(u32::from_bytes(&bytes).to_vec())
    }
}
