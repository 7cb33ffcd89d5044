//! Causal attention, beside two of PyTorch's back ends.

use anyhow::{Result, ensure};
use millstream::bf16;
use millstream_ops::{AttentionOptions, attention};
use rayon::prelude::*;

use super::{Bench, REPLAYS, ROUNDS};
use crate::harness::{Goal, OURS, Unit};
use crate::products::{replay_seconds, uniform};

const FLASH: &str = "FlashAttention 2";
const CUDNN: &str = "cuDNN";

impl Bench<'_> {
    /// `sizes` are the sequences, the heads, the tokens in a sequence and the size of a head.
    pub(super) async fn attention(&mut self, name: &str, sizes: [usize; 4]) -> Result<()> {
        let ([batch, heads, tokens, size], stream) = (sizes, self.stream.clone());
        let (rows, columns) = (batch * tokens, heads * size);
        // Larger queries keep the weights from being all alike.
        let inputs = [(4.0, 1), (1.0, 2), (1.0, 3)]
            .map(|(bound, seed)| uniform(rows * columns, bound, seed));
        let [q, k, v] = inputs.clone().map(|host| stream.upload(host));
        let (buffers, mut out) =
            ([q.await?, k.await?, v.await?], stream.zeros(rows * columns).await?);
        let [q, k, v] = buffers.each_ref().map(|buffer| buffer.matrix(rows, columns));
        let (to, options) =
            (out.matrix_mut(rows, columns), AttentionOptions::new(size).causal().batch(batch));
        let graph = stream
            .capture(move |stream| async move { attention(&stream, q, k, v, to, options).await });
        let graph = graph.await?;
        stream.replay(&graph);
        check(sizes, &inputs, &stream.read(&out).await?)?;

        let has_flash = self.prepare_python([name, FLASH], "flash", &sizes);
        let has_cudnn = self.prepare_python([name, CUDNN], "cudnn", &sizes);
        let mut race = self.suite.race(ROUNDS, &[FLASH, CUDNN]);
        while let Some(who) = race.turn() {
            let seconds = match who {
                OURS => replay_seconds(&stream, &graph, REPLAYS).await?,
                FLASH if has_flash => self.python_seconds("flash")?,
                CUDNN if has_cudnn => self.python_seconds("cudnn")?,
                _ => continue,
            };
            race.record("time", seconds);
        }
        self.suite.add(race.row(name, "time", Unit::Seconds).against(FLASH, Goal::AtMost(1.0)));
        Ok(())
    }
}

/// Checks some queries of every head of every sequence against attention in `f64`.
fn check(
    [batch, heads, tokens, size]: [usize; 4],
    [q, k, v]: &[Vec<bf16>; 3],
    out: &[bf16],
) -> Result<()> {
    (0..4 * batch * heads).into_par_iter().try_for_each(|sample| {
        let (sequence, head, token) = (sample / heads % batch, sample % heads, sample * 7919 % tokens);
        let at = |matrix: &[bf16], token: usize, column: usize| {
            matrix[((sequence * tokens + token) * heads + head) * size + column].to_f64()
        };
        let score = |key| (0..size).map(|column| at(q, token, column) * at(k, key, column)).sum::<f64>();
        let weights: Vec<_> = (0..=token).map(|key| (score(key) / (size as f64).sqrt()).exp()).collect();
        let total: f64 = weights.iter().sum();
        for column in 0..size {
            let terms = weights.iter().enumerate().map(|(key, weight)| weight / total * at(v, key, column));
            let (sum, squares) = terms.fold((0.0, 0.0), |(s, q), term| (s + term, q + term * term));
            // Each weight and the result are rounded to 8 bits, and the weights' errors are independent.
            let (got, tolerance) = (at(out, token, column), (f64::abs(sum) + 4.0 * f64::sqrt(squares)) / 256.0);
            ensure!(
                (got - sum).abs() <= tolerance,
                "{OURS} gave {got} for token {token} of head {head} of sequence {sequence}, not {sum}"
            );
        }
        Ok(())
    })
}
