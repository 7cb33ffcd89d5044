//! A model's weights, on a device.

use std::sync::Arc;

use millstream::DeviceKind;
use millstream::prelude::*;
use millstream_ops::{
    MatmulOptions, PackedMatrix, QuantizedMatrix, matmul, matmul_packed, matmul_quantized, pack,
    quantize,
};
use safetensors::Dtype;

use crate::checkpoint::Checkpoint;
use crate::kernels::fused::{self, Product};
use crate::kernels::{cast, cast_mut};
use crate::{Config, Fatal};

/// A linear layer with no bias.
#[derive(Debug)]
pub(crate) struct Linear {
    inputs: usize,
    outputs: usize,
    weights: Layout,
    /// Whether the weights and the device suit the [`fused`] kernels.
    pub(crate) is_fused: bool,
}

#[derive(Debug)]
enum Layout {
    /// A row for each output, as in the checkpoint.
    Rows(Arc<Buffer<bf16>>),
    Packed(PackedMatrix<bf16>),
    Quantized(QuantizedMatrix),
}

impl Linear {
    /// The product with `x`, if the [`fused`] kernels are to make it.
    pub(crate) fn product<'a>(&'a self, x: &'a Slice<bf16>) -> Option<Product<'a>> {
        let Layout::Rows(weights) = &self.weights else { return None };
        self.is_fused.then_some(Product { x, weights, inputs: self.inputs })
    }

    /// Enqueues `y = x · weightsᵀ`, for as many rows as `x` has.
    pub(crate) async fn apply<T: Float>(
        &self,
        s: &DeviceStream,
        x: &Slice<bf16>,
        y: &mut Slice<T>,
    ) -> millstream::Result<()> {
        let (inputs, outputs, rows) = (self.inputs, self.outputs, x.len() / self.inputs);
        let (x, y) = (x.matrix(rows, inputs), y.matrix_mut(rows, outputs));
        match &self.weights {
            Layout::Rows(weights) => matmul(s, x, weights.matrix(outputs, inputs).t(), y).await?,
            Layout::Packed(weights) => {
                matmul_packed(s, x, weights, y, MatmulOptions::new()).await?
            }
            Layout::Quantized(weights) => {
                matmul_quantized(s, x, weights, y, MatmulOptions::new()).await?;
            }
        }
        Ok(())
    }
}

#[derive(Debug)]
pub(crate) struct Layer {
    pub(crate) attention_norm: Buffer<bf16>,
    /// Makes the queries, then the keys, then the values.
    pub(crate) qkv: Linear,
    pub(crate) output: Linear,
    pub(crate) feed_forward_norm: Buffer<bf16>,
    /// Makes the gates, and then the features that they scale.
    pub(crate) gate_up: Linear,
    pub(crate) down: Linear,
}

#[derive(Debug)]
pub(crate) struct Weights {
    pub(crate) embeddings: Arc<Buffer<bf16>>,
    pub(crate) frequencies: Buffer<f32>,
    pub(crate) layers: Vec<Layer>,
    pub(crate) norm: Buffer<bf16>,
    pub(crate) head: Linear,
}

impl Weights {
    /// The weights of the norm that a layer starts with. The head counts as one more layer.
    pub(crate) fn norm_before(&self, layer: usize) -> &Slice<bf16> {
        self.layers.get(layer).map_or(&self.norm, |layer| &layer.attention_norm)
    }

    /// Uploads the weights. The linear layers are quantised unless `bits` is 16.
    pub(crate) async fn load(
        s: &DeviceStream,
        checkpoint: &Checkpoint,
        config: &Config,
        bits: u32,
    ) -> Result<Self, Fatal> {
        let &Config { vocabulary, width, inner, heads, .. } = config;
        let (queries, keys) = (heads.query_width(), heads.key_width());
        let loader = Loader { s, checkpoint, bits };
        let mut layers = Vec::new();
        for layer in 0..config.layers {
            let prefix = &format!("model.layers.{layer}.");
            let (attention, mlp) = (&format!("{prefix}self_attn."), &format!("{prefix}mlp."));
            let qkv = [("q_proj", queries), ("k_proj", keys), ("v_proj", keys)];
            layers.push(Layer {
                attention_norm: loader.norm(prefix, "input_layernorm", width).await?,
                qkv: loader.linear(attention, &qkv, width).await?,
                output: loader.linear(attention, &[("o_proj", width)], queries).await?,
                feed_forward_norm: loader.norm(prefix, "post_attention_layernorm", width).await?,
                gate_up: loader
                    .linear(mlp, &[("gate_proj", inner), ("up_proj", inner)], width)
                    .await?,
                down: loader.linear(mlp, &[("down_proj", width)], inner).await?,
            });
        }
        let embeddings = loader.matrix("model.", &[("embed_tokens", vocabulary)], width).await?;
        let head = match config.is_tied {
            true => loader.prepare(Arc::clone(&embeddings), width).await?,
            false => loader.linear("", &[("lm_head", vocabulary)], width).await?,
        };
        let norm = loader.norm("model.", "norm", width).await?;
        let frequencies = s.upload(&config.frequencies).await?;
        s.sync().await?;
        Ok(Self { embeddings, frequencies, layers, norm, head })
    }
}

struct Loader<'a> {
    s: &'a DeviceStream,
    checkpoint: &'a Checkpoint,
    bits: u32,
}

impl Loader<'_> {
    async fn norm(&self, prefix: &str, name: &str, width: usize) -> Result<Buffer<bf16>, Fatal> {
        let mut weights = self.s.zeros(width).await?;
        self.copy(&format!("{prefix}{name}.weight"), &[width], &mut weights).await?;
        Ok(weights)
    }

    /// Stacks some matrices, each given by its name and its rows.
    async fn matrix(
        &self,
        prefix: &str,
        parts: &[(&str, usize)],
        columns: usize,
    ) -> Result<Arc<Buffer<bf16>>, Fatal> {
        let rows: usize = parts.iter().map(|&(_, rows)| rows).sum();
        let mut matrix = self.s.zeros(rows * columns).await?;
        let mut rest = matrix.slice_mut(..);
        for &(name, rows) in parts {
            let part;
            (part, rest) = rest.split_at_mut(rows * columns);
            self.copy(&format!("{prefix}{name}.weight"), &[rows, columns], part).await?;
        }
        Ok(Arc::new(matrix))
    }

    async fn linear(
        &self,
        prefix: &str,
        parts: &[(&str, usize)],
        inputs: usize,
    ) -> Result<Linear, Fatal> {
        self.prepare(self.matrix(prefix, parts, inputs).await?, inputs).await
    }

    async fn prepare(&self, weights: Arc<Buffer<bf16>>, inputs: usize) -> Result<Linear, Fatal> {
        let (s, outputs) = (self.s, weights.len() / inputs);
        let (matrix, device) = (weights.matrix(outputs, inputs), s.device().info());
        let is_fused = self.bits == 16 && fused::suits(device);
        let weights = if self.bits != 16 {
            Layout::Quantized(quantize(s, matrix.t(), self.bits).await?)
        } else if device.kind == DeviceKind::Cpu && !is_fused {
            Layout::Packed(pack(s, matrix.t()).await?)
        } else {
            Layout::Rows(weights)
        };
        Ok(Linear { inputs, outputs, weights, is_fused })
    }

    /// Waits for the copy, so that only one tensor is on the host at a time.
    async fn copy(&self, name: &str, shape: &[usize], to: &mut Slice<bf16>) -> Result<(), Fatal> {
        let ((dtype, bytes), len) = (self.checkpoint.read(name, shape).await?, to.len());
        if dtype == Dtype::BF16 {
            return Ok(self.s.write(cast_mut::<_, u8>(to), bytes).await?);
        }
        let bytes = self.s.upload(bytes).await?;
        let call = match dtype {
            Dtype::F16 => convert::<f16>(cast(&bytes), to),
            _ => convert::<f32>(cast(&bytes), to),
        };
        Ok(self.s.launch(call.over(len)).await?)
    }
}

#[kernel]
fn convert<T: Float>(from: &[T], #[out] to: &mut [bf16]) {
    to[global_id().x] = bf16::from_f32(from[global_id().x].to_f32());
}
