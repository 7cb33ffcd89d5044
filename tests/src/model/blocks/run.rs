//! Running a block, and noting all that can be seen afterwards.

use millstream::prelude::*;
use millstream::{Error, Result};

use super::kernels::{
    add_next, add_row, churn, count_down, insist, keep_even, mix_pairs, reverse, swap_halves,
};
use super::program::{Block, COLUMNS, INPUTS, Move, Span, Statement};
use crate::kernels::{accumulate, successor};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum How {
    Live,
    /// Live, but for its loops and nested blocks, which are replayed.
    PartlyLive,
    Replayed,
}

/// What was looked at, and its values or its error.
pub(super) type Observation = (String, Result<Vec<u32>, String>);

struct World {
    how: How,
    len: usize,
    buffers: Vec<Option<Buffer<u32>>>,
    /// The counts of an empty grid, and of a grid of one block.
    counts: Buffer<u32>,
}

fn data(seed: u32, len: usize) -> Vec<u32> {
    (0..len as u32).map(|at| (at + 1).wrapping_mul(seed | 1).rotate_left(seed)).collect()
}

fn describe(error: &Error) -> String {
    format!("{:?}: {error}, from {}", error.kind(), error.root())
}

/// Runs a block three times. Gives what is seen after each, and any graph for Graphviz.
pub(super) async fn observe(
    block: &Block,
    device: &Device,
    how: How,
) -> (Vec<Observation>, String) {
    let (stream, len) = (device.stream(), block.len);
    let counts = stream.upload([0, 1, 1, 1]).await.unwrap();
    let mut world = World { how, len, buffers: (0..block.buffers).map(|_| None).collect(), counts };
    for (input, seed) in (0..INPUTS).zip(0x9e37_79b9..) {
        world.buffers[input] = Some(stream.upload(data(seed, len)).await.unwrap());
    }
    let graph = match how {
        How::Live | How::PartlyLive => None,
        How::Replayed => Some(world.capture(&stream, &block.statements, None).await),
    };
    let mut seen = Vec::new();
    for run in 0..3 {
        let outcome = match &graph {
            Some(graph) => stream.replay(graph).await,
            None => world.run(&stream, &block.statements).await,
        };
        seen.push((format!("run {run}"), outcome.map(|()| Vec::new()).map_err(|it| describe(&it))));
        for (number, buffer) in world.buffers.iter().enumerate() {
            let Some(buffer) = buffer else { continue };
            for range in [0..2, 2..len / 2, len / 2..len / 2 + 2, len / 2 + 2..len] {
                let what = format!("buffer {number} at {range:?} after run {run}");
                seen.push((
                    what,
                    stream.read(buffer.slice(range)).await.map_err(|it| describe(&it)),
                ));
            }
        }
        // The second run finds the first one's marks, and the third finds few.
        for (buffer, seed) in world.buffers[..2 * run.min(1)].iter_mut().flatten().zip(77..) {
            stream.write(buffer, data(seed, len));
        }
    }
    (seen, graph.map(|graph| graph.to_dot()).unwrap_or_default())
}

impl World {
    /// Captures statements, and then the count down of a loop's flag if there is one.
    async fn capture(
        &mut self,
        stream: &DeviceStream,
        statements: &[Statement],
        flag: Option<&mut Slice<u32>>,
    ) -> Graph {
        let block = async |s: DeviceStream| {
            Box::pin(self.run(&s, statements)).await?;
            flag.into_iter().for_each(|flag| drop(s.launch(count_down(flag).over(1))));
            Ok(())
        };
        stream.capture(block).await.unwrap()
    }

    /// Runs or records every statement, and gives the first error.
    async fn run(&mut self, stream: &DeviceStream, statements: &[Statement]) -> Result<()> {
        let mut first = Ok(());
        for statement in statements {
            first = first.and(Box::pin(self.step(stream, statement)).await);
        }
        first
    }

    async fn step(&mut self, stream: &DeviceStream, statement: &Statement) -> Result<()> {
        match statement {
            Statement::Allocate(buffer, seed) => {
                self.buffers[*buffer] = Some(match seed {
                    Some(seed) => stream.upload(data(*seed, self.len)).await?,
                    None => stream.zeros(self.len).await?,
                });
                Ok(())
            }
            Statement::Drop(buffer) => {
                self.buffers[*buffer] = None;
                Ok(())
            }
            Statement::Fill((buffer, range), value) => {
                let buffer = self.buffers[*buffer].as_mut().unwrap();
                stream.fill(buffer.slice_mut(range.clone()), *value).await
            }
            Statement::Move(how, src, dst) => self.launch(stream, *how, src, dst).await,
            Statement::Nested(body) if self.how == How::Live => self.run(stream, body).await,
            Statement::Nested(body) => stream.replay(&self.capture(stream, body, None).await).await,
            Statement::Loop { body, rounds, limit } => {
                let mut flag = stream.upload([*rounds]).await?;
                if self.how != How::Live {
                    let graph = self.capture(stream, body, Some(&mut flag)).await;
                    return stream.replay_while(&graph, &flag, *limit).await;
                }
                for _ in 0..(*limit).min(*rounds as usize) {
                    self.run(stream, body).await?;
                }
                Ok(())
            }
        }
    }

    fn launch(&mut self, stream: &DeviceStream, how: Move, src: &Span, dst: &Span) -> Launch {
        let (x, y): (&Slice<u32>, _) = match self.buffers.get_disjoint_mut([src.0, dst.0]) {
            Ok([x, y]) => {
                let (x, y) = (x.as_ref().unwrap(), y.as_mut().unwrap());
                (x.slice(src.1.clone()), y.slice_mut(dst.1.clone()))
            }
            Err(_) => {
                let (x, y) = self.buffers[src.0].as_mut().unwrap().split_at_mut(dst.1.start);
                (x, y)
            }
        };
        let (len, rows) = (y.len(), y.len() / COLUMNS);
        stream.launch(match how {
            Move::Copy => return stream.copy(x, y),
            Move::Accumulate => accumulate(x, y).over(len),
            // SAFETY: both slices have an element for each thread.
            Move::Unchecked => unsafe { accumulate(x, y).over(len).unchecked() },
            Move::InBlocks => accumulate(x, y).grid(rows, COLUMNS),
            Move::Counted { is_empty } => {
                accumulate(x, y).grid_from(self.counts.slice(usize::from(!is_empty)..), COLUMNS)
            }
            Move::Successor => successor(x, y).over(len),
            Move::KeepEven => keep_even(x, y).over(len),
            Move::Partial => successor(x, y).over(len / 2),
            Move::Reverse => reverse(x, y).over(len),
            Move::AddNext => add_next(x, y).over(len),
            Move::SwapHalves => swap_halves(x, y).over(len / 2),
            Move::MixPairs => mix_pairs(x.cast().unwrap(), y.cast_mut().unwrap()).over(len / 2),
            Move::AddRow { is_transposed } => {
                let strides = if is_transposed { [1, rows] } else { [COLUMNS, 1] };
                add_row(COLUMNS, strides, x, y).over([COLUMNS, rows])
            }
            Move::Churn(rounds) => churn(rounds, x, y).over(len),
            Move::Insist(thread) => insist(thread, x, y).over(len),
        })
    }
}
