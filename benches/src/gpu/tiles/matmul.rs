//! The library's products, beside cuBLAS's.

use anyhow::Result;
use millstream::{Graph, bf16};
use millstream_ops::{Epilogue, MatmulOptions, dequantize, matmul_quantized, quantize};

use super::cublas::{CUBLAS, Multiplied, Recording};
use super::{Bench, REPLAYS, ROUNDS};
use crate::harness::{Goal, OURS, Unit};
use crate::products::{Product, replay_seconds};

/// How a product is repeated in one turn.
#[derive(Clone, Copy)]
pub(super) struct Repeats {
    /// The copies of the weights, and the products in a graph.
    copies: usize,
    count: usize,
    replays: usize,
}

impl Repeats {
    pub(super) fn of([m, n, k]: [usize; 3]) -> Self {
        if m <= 16 {
            // Even at 4 bits the copies take 150 MB, so no weight is still in the cache for its next use.
            Self { copies: 16, count: 64, replays: 3 }
        } else if m * n * k < 1 << 33 {
            // Alone, such a product would take about as long as a graph's launch does.
            Self { copies: 1, count: 64, replays: 3 }
        } else {
            Self { copies: 1, count: 1, replays: REPLAYS }
        }
    }
}

impl<'a> Bench<'a> {
    /// Measures `ops::matmul`, which should take at most `ratio` times as long as cuBLAS.
    pub(super) async fn matmul<T: Multiplied>(
        &mut self,
        name: &str,
        sizes: [usize; 3],
        ratio: f64,
    ) -> Result<()>
    where
        (): Epilogue<T::Sum, T::Result>,
    {
        let (product, repeats) = (Product::<T>::random(sizes), Repeats::of(sizes));
        let mut operands = product.upload::<T::Result>(&self.stream, repeats.copies).await?;
        let graph = operands.record(&self.stream, repeats.count).await?;
        self.stream.replay(&graph);
        product.check(OURS, &self.stream.read(&operands.y).await?)?;
        self.race_cublas(name, &product, &graph, Some(ratio)).await
    }

    /// Measures a product with weights of `bits`, beside cuBLAS's with the same weights as `bf16`s.
    pub(super) async fn quantized(
        &mut self,
        name: &str,
        sizes @ [m, n, k]: [usize; 3],
        bits: u32,
        ratio: Option<f64>,
    ) -> Result<()> {
        let (mut product, repeats) = (Product::<bf16>::random(sizes), Repeats::of(sizes));
        let (mut operands, stream) = (product.upload::<bf16>(&self.stream, 1).await?, &self.stream);
        let (x, w, y, mut copies) =
            (&operands.x, &mut operands.weights[0], &mut operands.y, Vec::new());
        for _ in 0..repeats.copies {
            copies.push(quantize(stream, w.matrix(n, k).t(), bits).await?);
        }
        dequantize(stream, &copies[0], w.matrix_mut(n, k).t()).await?;
        product.w = stream.read(w).await?;
        let graph = stream.capture(move |stream| async move {
            for index in 0..repeats.count {
                let (w, options) = (&copies[index % copies.len()], MatmulOptions::new());
                matmul_quantized(&stream, x.matrix(m, k), w, y.matrix_mut(m, n), options).await?;
            }
            Ok(())
        });
        let graph = graph.await?;
        stream.replay(&graph);
        product.check(OURS, &stream.read(&operands.y).await?)?;
        self.race_cublas(name, &product, &graph, ratio).await
    }

    /// cuBLAS's graph for a product, unless it is missing or fails. A failure is noted for `row`.
    pub(super) fn prepare_cublas<T: Multiplied>(
        &mut self,
        row: &str,
        product: &Product<T>,
    ) -> Option<Recording<'a>> {
        let Repeats { copies, count, .. } = Repeats::of(product.sizes);
        let recording = self.cublas?.record(product, copies, count);
        recording.map_err(|error| self.suite.conclude(&format!("{row}, {CUBLAS}"), Err(error))).ok()
    }

    async fn race_cublas<T: Multiplied>(
        &mut self,
        name: &str,
        product: &Product<T>,
        graph: &Graph,
        ratio: Option<f64>,
    ) -> Result<()> {
        let Repeats { count, replays, .. } = Repeats::of(product.sizes);
        let mut theirs = self.prepare_cublas(name, product);
        let mut race = self.suite.race(ROUNDS, &[CUBLAS]);
        while let Some(who) = race.turn() {
            let seconds = match (who, &mut theirs) {
                (OURS, _) => replay_seconds(&self.stream, graph, replays).await?,
                (_, Some(theirs)) => theirs.seconds(replays)?,
                (_, None) => continue,
            };
            race.record("time", seconds / count as f64);
        }
        let row = race.row(name, "time", Unit::Seconds);
        self.suite.add(
            ratio.into_iter().fold(row, |row, ratio| row.against(CUBLAS, Goal::AtMost(ratio))),
        );
        Ok(())
    }
}
