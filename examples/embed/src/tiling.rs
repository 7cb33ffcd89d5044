//! Which kernels, in which shapes, suit a device and a size. No choice here changes a result.

use millstream::prelude::*;
use millstream::{Call, DeviceKind};

use crate::HEADS;
use crate::kernels::attention::attend;
use crate::kernels::linear::{PANEL, Panel, broadcast, tiled};
use crate::kernels::{Patch, Span, TILE, Token};
use crate::weights::Dense;

/// A way to cut up the work. Any of them runs on any device, and gives the same bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tiling {
    /// For a CPU whose registers hold four warp-wide values, as with AVX2 and NEON.
    Vectors,
    /// For a CPU whose registers hold sixteen, as with AVX-512.
    WideVectors,
    /// For a GPU.
    SharedMemory,
}

impl Tiling {
    /// The fastest on `device`.
    pub fn best_for(device: &Device) -> Self {
        if device.info().kind == DeviceKind::Cuda {
            return Self::SharedMemory;
        }
        #[cfg(target_arch = "x86_64")]
        if std::arch::is_x86_feature_detected!("avx512f") {
            return Self::WideVectors;
        }
        Self::Vectors
    }

    /// The most tokens in a batch. A larger one would keep requests waiting and be no faster.
    pub fn batch_tokens(self) -> usize {
        if self == Self::SharedMemory { 4096 } else { 1024 }
    }

    /// The call for `y = layer(x)`.
    pub fn linear<'a>(
        self,
        layer: &'a Linear,
        x: &'a Slice<Patch>,
        y: &'a mut Slice<Patch>,
    ) -> Call<'a> {
        let tokens = layer.tokens_in(x);
        match self {
            Self::Vectors => layer.broadcast::<16>(x, y),
            Self::WideVectors => layer.broadcast::<32>(x, y),
            // Larger tiles load less for each product, once there are enough to fill the GPU.
            Self::SharedMemory => match tokens * layer.bias.len() {
                0..=0x4000 => layer.tiled::<16, 16, 128, 2, 2>(256, x, y),
                0x4001..=0x1_0000 => layer.tiled::<32, 16, 128, 2, 2>(256, x, y),
                0x1_0001..=0x4_0000 => layer.tiled::<32, 32, 64, 4, 4>(128, x, y),
                outputs if outputs <= 0x10_0000 || !tokens.is_multiple_of(64) => {
                    layer.tiled::<32, 96, 32, 4, 6>(128, x, y)
                }
                _ => layer.tiled::<64, 96, 32, 8, 6>(128, x, y),
            },
        }
    }

    /// The call that attends within each text.
    pub fn attention<'a>(
        self,
        tokens: &'a Slice<Token>,
        spans: &'a Slice<Span>,
        qkv: &'a Slice<Patch>,
        y: &'a mut Slice<Patch>,
    ) -> Call<'a> {
        let (call, keys_per_warp) = match self {
            Self::Vectors => (attend::<2>(tokens, spans, qkv, y), 2),
            Self::WideVectors | Self::SharedMemory => (attend::<8>(tokens, spans, qkv, y), 8),
        };
        call.grid([HEADS, tokens.len() / TILE], [TILE, TILE / keys_per_warp])
    }
}

/// A linear layer on a device, with its weights laid out for one [`Tiling`].
#[derive(Debug)]
pub struct Linear {
    /// The patches of inputs to a tile.
    depth: usize,
    activate: bool,
    /// The weights are in one of these two, and the other is empty.
    panels: Buffer<Panel>,
    patches: Buffer<Patch>,
    bias: Buffer<f32>,
}

impl Linear {
    /// Uploads a layer, which ends in GELU if `activate` is set.
    ///
    /// # Errors
    ///
    /// If the device has no room.
    pub async fn upload(
        stream: &DeviceStream,
        tiling: Tiling,
        dense: &Dense,
        activate: bool,
    ) -> millstream::Result<Self> {
        let (panels, patches) = match tiling {
            Tiling::SharedMemory => (Vec::new(), pack(dense)),
            Tiling::Vectors | Tiling::WideVectors => (pack(dense), Vec::new()),
        };
        Ok(Self {
            depth: dense.weights.len() / dense.bias.len() / TILE,
            activate,
            panels: stream.upload(panels).await?,
            patches: stream.upload(patches).await?,
            bias: stream.upload(&dense.bias).await?,
        })
    }

    fn tokens_in(&self, x: &Slice<Patch>) -> usize {
        x.len() / self.depth * TILE
    }

    /// The call of [`broadcast`] in one shape.
    pub fn broadcast<'a, const W: usize>(
        &'a self,
        x: &'a Slice<Patch>,
        y: &'a mut Slice<Patch>,
    ) -> Call<'a> {
        broadcast::<W>(self.depth, self.activate, x, &self.panels, &self.bias, y)
            .grid([self.bias.len() / PANEL, self.tokens_in(x) / W], [W, TILE / W])
    }

    /// The call of [`tiled`] in one shape, whose `M` must divide the number of tokens.
    pub fn tiled<
        'a,
        const M: usize,
        const N: usize,
        const K: usize,
        const TM: usize,
        const TN: usize,
    >(
        &'a self,
        threads: usize,
        x: &'a Slice<Patch>,
        y: &'a mut Slice<Patch>,
    ) -> Call<'a> {
        tiled::<M, N, K, TM, TN>(self.depth, self.activate, x, &self.patches, &self.bias, y)
            .grid([self.bias.len() / N, self.tokens_in(x) / M], threads)
    }
}

/// The weights of `N` outputs at a time, in the order that a kernel reads them.
fn pack<const N: usize>(dense: &Dense) -> Vec<[[f32; N]; TILE]> {
    let inputs = dense.weights.len() / dense.bias.len();
    let mut packed = vec![[[0.0; N]; TILE]; dense.weights.len() / N / TILE];
    let rows = packed.as_flattened_mut();
    for (output, weights) in dense.weights.chunks(inputs).enumerate() {
        for (row, &weight) in rows[output / N * inputs..].iter_mut().zip(weights) {
            row[output % N] = weight;
        }
    }
    packed
}
