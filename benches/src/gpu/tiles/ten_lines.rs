//! The guide's ten-line product: as the GPU runs it, and with only Ampere's instructions.

use anyhow::{Context, Result};
use millstream::{Device, DeviceStream, Graph, bf16};

use super::cublas::CUBLAS;
use super::{Bench, REPLAYS, ROUNDS};
use crate::gpu::child::Child;
use crate::harness::{Goal, OURS, Unit};
use crate::products::{Product, Shape, linear, replay_seconds};

/// The argument that makes this program the child that runs [`serve_ten_lines`].
pub(crate) const TEN_LINES_CHILD: &str = "--ten-lines";

const TRITON: &str = "Triton";

/// Records the product, and checks a replay.
async fn record(stream: &DeviceStream, product: &Product<bf16>) -> Result<Graph> {
    let (mut operands, [m, n, k]) = (product.upload::<bf16>(stream, 1).await?, product.sizes);
    let (x, w) = (operands.x.matrix(m, k), operands.weights[0].matrix(n, k));
    let call =
        linear(x, w, operands.y.matrix_mut(m, n)).grid([n.div_ceil(256), m.div_ceil(128)], 256);
    let graph = stream.capture(move |stream| stream.launch(call)).await?;
    stream.replay(&graph);
    product.check(OURS, &stream.read(&operands.y).await?)?;
    Ok(graph)
}

/// What the child does. Its first line of input has the sizes, and each later one asks for a turn.
pub(crate) fn serve_ten_lines() -> Result<()> {
    let mut lines = std::io::stdin().lines();
    let sizes = lines.next().context("no sizes were given")??;
    let sizes = sizes.split('x').map(str::parse).collect::<Result<Vec<_>, _>>()?;
    let product = Product::random(sizes[..].try_into()?);
    tokio::runtime::Runtime::new()?.block_on(async {
        let stream = Device::cuda(0).await?.stream();
        let graph = record(&stream, &product).await?;
        println!("ready");
        while let Some(Ok(_)) = lines.next() {
            println!("{}", replay_seconds(&stream, &graph, REPLAYS).await?);
        }
        Ok(())
    })
}

impl Bench<'_> {
    pub(super) async fn ten_lines(&mut self, name: &str, sizes: [usize; 3]) -> Result<()> {
        let product = Product::random(sizes);
        let graph = record(&self.stream, &product).await?;
        let mut cublas = self.prepare_cublas(name, &product);
        let has_triton = self.prepare_python([name, TRITON], "triton", &sizes);
        let mut race = self.suite.race(ROUNDS, &[TRITON, CUBLAS]);
        while let Some(who) = race.turn() {
            let seconds = match (who, &mut cublas) {
                (OURS, _) => replay_seconds(&self.stream, &graph, REPLAYS).await?,
                (TRITON, _) if has_triton => self.python_seconds("triton")?,
                (CUBLAS, Some(cublas)) => cublas.seconds(REPLAYS)?,
                _ => continue,
            };
            race.record("time", seconds);
        }
        self.suite.add(race.row(name, "time", Unit::Seconds).against(TRITON, Goal::AtMost(1.0)));
        Ok(())
    }

    /// The switch to `mma.sync` is read when the GPU is opened, so a child takes Millstream's turns.
    pub(super) async fn ten_lines_as_ampere(
        &mut self,
        name: &str,
        sizes: [usize; 3],
    ) -> Result<()> {
        let mut child = Child::this_program(TEN_LINES_CHILD, &[("MILLSTREAM_GPU", "sm_80")])?;
        let mut cublas = self.prepare_cublas(name, &Product::<bf16>::random(sizes));
        child.ask(&Shape(sizes).to_string())?;
        let mut race = self.suite.race(ROUNDS, &[CUBLAS]);
        while let Some(who) = race.turn() {
            let seconds = match (who, &mut cublas) {
                (OURS, _) => child.ask("run")?.parse()?,
                (_, Some(cublas)) => cublas.seconds(REPLAYS)?,
                (_, None) => continue,
            };
            race.record("time", seconds);
        }
        self.suite.add(race.row(name, "time", Unit::Seconds).against(CUBLAS, Goal::AtMost(2.2)));
        Ok(())
    }
}
