//! The forward pass, in `f32` or `f16`.

use millstream::lang::tile::Factor;
use millstream::prelude::*;
use millstream::{Result, device_closure};
use millstream_ops::{
    AttentionOptions, Epilogue, MatmulOptions, PackedMatrix, attention, matmul_packed, pack,
};

use crate::batch::{Bucket, PART};
use crate::kernels::{Row, VECTORS, add_and_normalize, gelu, look_up, pool};
use crate::weights::{Dense, Weights};
use crate::{Embedding, HEADS, INNER, WIDTH};

/// The tokens that a block of [`add_and_normalize`] takes.
const NORMALIZED_TOGETHER: usize = 4;

/// A type that the weights and the features can have.
pub(crate) trait Feature: Float + Factor<Sum = f32> {}
impl<T: Float + Factor<Sum = f32>> Feature for T {}

/// The same bytes as whole rows, or as the parts that they spell.
fn cast<T: Element, U: Element>(slice: &Slice<T>) -> &Slice<U> {
    slice.cast().expect("the slice is whole rows")
}

fn rows_mut<T: Element>(slice: &mut Slice<T>) -> &mut Slice<Row<T>> {
    slice.cast_mut().expect("the slice is whole rows")
}

#[derive(Debug)]
struct Linear<T: Feature> {
    weights: PackedMatrix<T>,
    bias: Buffer<f32>,
}

impl<T: Feature> Linear<T> {
    async fn upload(s: &DeviceStream, Dense { weights, bias }: &Dense) -> Result<Self> {
        let (inputs, outputs) = (weights.len() / bias.len(), bias.len());
        let weights = s.upload(Vec::from_iter(weights.iter().map(|&x| T::from_f32(x)))).await?;
        let weights = pack(s, weights.matrix(outputs, inputs).t()).await?;
        Ok(Self { weights, bias: s.upload(bias).await? })
    }

    /// Enqueues `y = x · weights + bias`, with the epilogue of `options`.
    async fn apply<'a>(
        &'a self,
        s: &DeviceStream,
        x: &Slice<T>,
        y: &mut Slice<T>,
        options: MatmulOptions<'a, f32, impl Epilogue<f32, T>>,
    ) -> Result<()> {
        let (inputs, outputs) = (self.weights.rows(), self.weights.columns());
        let tokens = x.len() / inputs;
        let (x, y) = (x.matrix(tokens, inputs), y.matrix_mut(tokens, outputs));
        matmul_packed(s, x, &self.weights, y, options.bias(&self.bias)).await
    }
}

#[derive(Debug)]
struct Layer<T: Feature> {
    qkv: Linear<T>,
    merge: Linear<T>,
    attention_norm: Buffer<f32>,
    expand: Linear<T>,
    shrink: Linear<T>,
    output_norm: Buffer<f32>,
}

/// The weights, and the matrices that a forward pass writes. Every bucket uses the front of those.
#[derive(Debug)]
pub(crate) struct Network<T: Feature> {
    epsilon: f32,
    words: Buffer<T>,
    positions: Buffer<T>,
    norm: Buffer<f32>,
    layers: Vec<Layer<T>>,
    x: Buffer<T>,
    update: Buffer<T>,
    attended: Buffer<T>,
    /// The queries, keys and values, and later the feed-forward block's inner features.
    wide: Buffer<T>,
}

impl<T: Feature> Network<T> {
    /// Uploads the weights, and allocates for batches of up to `tokens`.
    pub(crate) async fn new(s: &DeviceStream, weights: &Weights, tokens: usize) -> Result<Self> {
        let table = |rows: &[Embedding]| {
            Vec::from_iter(rows.as_flattened().iter().map(|&x| T::from_f32(x)))
        };
        let norm = |pairs: &[[f32; 2]]| {
            Vec::from_iter((0..2 * WIDTH).map(|n| pairs[n % WIDTH][n / WIDTH]))
        };
        let mut layers = Vec::new();
        for layer in &weights.layers {
            layers.push(Layer {
                qkv: Linear::upload(s, &layer.qkv).await?,
                merge: Linear::upload(s, &layer.merge).await?,
                attention_norm: s.upload(norm(&layer.attention_norm)).await?,
                expand: Linear::upload(s, &layer.expand).await?,
                shrink: Linear::upload(s, &layer.shrink).await?,
                output_norm: s.upload(norm(&layer.output_norm)).await?,
            });
        }
        Ok(Self {
            epsilon: weights.epsilon,
            words: s.upload(table(&weights.words)).await?,
            positions: s.upload(table(&weights.positions)).await?,
            norm: s.upload(norm(&weights.norm)).await?,
            x: s.zeros(tokens * WIDTH).await?,
            update: s.zeros(tokens * WIDTH).await?,
            attended: s.zeros(tokens * WIDTH).await?,
            wide: s.zeros(tokens * INNER).await?,
            layers,
        })
    }

    /// Enqueues the whole model, from a bucket's input to its texts' embeddings.
    pub(crate) async fn forward(
        &mut self,
        s: &DeviceStream,
        bucket: Bucket,
        input: &Slice<[u32; 4]>,
        embeddings: &mut Slice<Embedding>,
    ) -> Result<()> {
        let (count, epsilon, plain) = (bucket.tokens, self.epsilon, MatmulOptions::new());
        let (tokens, parts) = input.slice(..bucket.input_len()).split_at(count);
        let [x, update, attended] = [&mut self.x, &mut self.update, &mut self.attended]
            .map(|matrix| matrix.slice_mut(..count * WIDTH));
        let normalize = |affine: &Slice<f32>, update: &Slice<T>, x: &mut Slice<T>| {
            let call = add_and_normalize::<T>(epsilon, cast(affine), cast(update), rows_mut(x));
            s.launch(call.grid([1, count / NORMALIZED_TOGETHER], [32, NORMALIZED_TOGETHER]));
        };

        let (words, positions) = (cast(&self.words), cast(&self.positions));
        let call = look_up::<T>(tokens, words, positions, rows_mut(x), rows_mut(update));
        s.launch(call.over([VECTORS, count]));
        normalize(&self.norm, update, x);
        for layer in &self.layers {
            let qkv = self.wide.slice_mut(..count * 3 * WIDTH);
            layer.qkv.apply(s, x, qkv, plain).await?;
            let [q, k, v] = [0, 1, 2]
                .map(|n| qkv.slice(n * WIDTH..).matrix(count, WIDTH).with_pitch(3 * WIDTH));
            let options = AttentionOptions::new(WIDTH / HEADS).sequences(cast(parts), PART);
            attention(s, q, k, v, attended.matrix_mut(count, WIDTH), options).await?;
            layer.merge.apply(s, attended, update, plain).await?;
            normalize(&layer.attention_norm, update, x);

            let inner = self.wide.slice_mut(..count * INNER);
            let activate = device_closure!(|sum: f32, _: usize, _: usize| gelu::<T>(sum));
            layer.expand.apply(s, x, inner, plain.epilogue(activate)).await?;
            layer.shrink.apply(s, inner, update, plain).await?;
            normalize(&layer.output_norm, update, x);
        }
        let call = pool::<T>(cast(parts), cast(x), embeddings.slice_mut(..bucket.parts));
        s.launch(call.grid(bucket.parts, WIDTH)).await
    }
}
