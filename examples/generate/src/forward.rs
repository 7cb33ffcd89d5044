//! One step of the model, from its rows' tokens to the next ones.

use millstream::prelude::*;
use millstream::{DeviceKind, Result};
use millstream_ops::{AttentionOptions, Sequence, attention};

use crate::kernels::attention::{InputsArgument, attend_call, rotate_and_cache};
use crate::kernels::features::look_up;
use crate::kernels::sampling::{self, sample};
use crate::kernels::{PAGE, Row, cast, cast_mut, fused};
use crate::residual::Residual;
use crate::weights::Weights;
use crate::{Config, Options};

/// A GPU loads a tile's rows faster than it fills missing ones with zeros, so its matrices have at
/// least this many. Those past the step's hold anything.
const LEAST_GPU_ROWS: usize = 16;

/// What a step's rows are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Phase {
    /// Padding, and then consecutive tokens of one prompt. Only the last row gets logits.
    Prefill,
    /// One token of each of several sequences, and then padding.
    Decode,
}

/// All the memory that a step touches but the weights. Every graph uses the front of each buffer.
#[derive(Debug)]
pub(crate) struct State {
    pub(crate) rows: Buffer<Row>,
    /// The page table: each sequence's pages of the cache, in order.
    pub(crate) pages: Buffer<u32>,
    /// Where a prefill's queries and keys are.
    pub(crate) sequence: Buffer<Sequence>,
    /// The last token that was sampled for each slot.
    pub(crate) sampled: Buffer<u32>,
    /// Each layer's keys, and then its values.
    pub(crate) cache: Vec<Buffer<bf16>>,
    pub(crate) logits: Buffer<f32>,
    rotations: Buffer<[f32; 2]>,
    residual: Buffer<f32>,
    squares: Buffer<f32>,
    update: Buffer<bf16>,
    normalized: Buffer<bf16>,
    qkv: Buffer<bf16>,
    queries: Buffer<bf16>,
    attended: Buffer<bf16>,
    gate_up: Buffer<bf16>,
    gated: Buffer<bf16>,
}

impl State {
    pub(crate) async fn new(s: &DeviceStream, config: &Config, options: Options) -> Result<Self> {
        let (rows, heads) =
            (fused::height(options.max_batch).max(options.chunk).max(LEAST_GPU_ROWS), config.heads);
        let mut cache = Vec::new();
        for _ in 0..config.layers {
            cache.push(s.zeros(2 * options.pages() * PAGE * heads.key_width()).await?);
        }
        Ok(Self {
            rows: s.zeros(rows).await?,
            pages: s.zeros(options.pages()).await?,
            sequence: s.zeros(1).await?,
            sampled: s.zeros(options.max_batch).await?,
            logits: s.zeros(options.max_batch * config.vocabulary).await?,
            rotations: s.zeros(rows * heads.size / 2).await?,
            residual: s.zeros(rows * config.width).await?,
            squares: s.zeros(rows * fused::parts(config.width)).await?,
            update: s.zeros(rows * config.width).await?,
            normalized: s.zeros(rows * config.width).await?,
            qkv: s.zeros(rows * heads.qkv_width()).await?,
            queries: s.zeros(rows * heads.query_width()).await?,
            attended: s.zeros(rows * heads.query_width()).await?,
            gate_up: s.zeros(rows * 2 * config.inner).await?,
            gated: s.zeros(rows * config.inner).await?,
            cache,
        })
    }

    /// Enqueues a step of `count` rows, from `self.rows` to `self.sampled`.
    pub(crate) async fn forward(
        &mut self,
        s: &DeviceStream,
        config: &Config,
        weights: &Weights,
        (phase, count): (Phase, usize),
    ) -> Result<()> {
        let &Config { vocabulary, width, inner, heads, epsilon, .. } = config;
        let (rows, pages) = (self.rows.slice(..count), self.pages.slice(..));
        let device = s.device().info();
        let is_fused = phase == Phase::Decode && weights.head.is_fused;
        let height = match device.kind {
            _ if is_fused => fused::height(count),
            DeviceKind::Cpu => count,
            _ => count.max(LEAST_GPU_ROWS),
        };
        let (sum, squares) = (self.residual.slice_mut(..height * width), &mut self.squares);
        let [update, normalized, qkv, queries, attended, gate_up, gated] = [
            (&mut self.update, width),
            (&mut self.normalized, width),
            (&mut self.qkv, heads.qkv_width()),
            (&mut self.queries, heads.query_width()),
            (&mut self.attended, heads.query_width()),
            (&mut self.gate_up, 2 * inner),
            (&mut self.gated, inner),
        ]
        .map(|(matrix, columns)| matrix.slice_mut(..height * columns));

        let turns = self.rotations.slice_mut(..count * heads.size / 2);
        let call = look_up(
            width / 4,
            rows,
            &self.sampled,
            cast(&weights.embeddings),
            &weights.frequencies,
            cast_mut(sum),
            cast_mut(update),
            turns,
        );
        s.launch(call.over([width / 4, count]));
        let mut residual =
            Residual { s, width, epsilon, is_fused, sum, update, normalized, squares, parts: 0 };
        residual.normalize(weights.norm_before(0));
        for (number, (layer, cache)) in weights.layers.iter().zip(&mut self.cache).enumerate() {
            residual.project(&layer.qkv, qkv).await?;
            let (keys, values) = cache.split_at_mut(pages.len() * PAGE * heads.key_width());
            let inputs = InputsArgument { heads, rows, pages, rotations: turns, qkv };
            if phase == Phase::Decode {
                s.launch(attend_call(inputs, count, device, [keys, values, attended]));
            } else {
                let call = rotate_and_cache(
                    heads.group(),
                    inputs,
                    cast_mut(queries),
                    cast_mut(keys),
                    cast_mut(values),
                );
                s.launch(call.over([heads.size / 2, heads.keys, count]));
                let [k, v] =
                    [&*keys, &*values].map(|x| x.matrix(pages.len() * PAGE, heads.key_width()));
                let q = queries.matrix(height, heads.query_width());
                let out = attended.matrix_mut(height, heads.query_width());
                let options = AttentionOptions::new(heads.size).causal().paged(pages, PAGE);
                attention(s, q, k, v, out, options.sequences(&self.sequence, count)).await?;
            }
            residual.add(&layer.output, attended, &layer.feed_forward_norm).await?;
            residual.gate(&layer.gate_up, gate_up, gated).await?;
            residual.add(&layer.down, gated, weights.norm_before(number + 1)).await?;
        }
        if is_fused {
            residual.normalize(&weights.norm);
        }

        let first = if phase == Phase::Prefill { count - 1 } else { 0 };
        let (rows, last) =
            (rows.slice(first..), residual.normalized.slice(first * width..count * width));
        let logits = self.logits.slice_mut(..rows.len() * vocabulary);
        weights.head.apply(s, last, logits).await?;
        let call = sample(vocabulary, rows, logits, &mut self.sampled);
        s.launch(call.grid(rows.len(), sampling::THREADS)).await
    }
}
