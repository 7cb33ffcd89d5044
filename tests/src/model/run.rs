//! Running a program on a device.

use std::time::Duration;

use futures::poll;
use millstream::check::Control;
use millstream::prelude::*;
use millstream::{Error, Result, StreamOptions};

use super::program::{BUFFERS, Fate, LEN, ModelStep, Move, Program, Span, Work};
use crate::Gate;
use crate::kernels::{accumulate, endless_copy, pick, slow_copy, successor};

/// What became of one piece of work.
#[derive(Debug, Default)]
pub(super) struct Seen {
    pub(super) cancelled: bool,
    pub(super) aborted: bool,
    /// `None` if its handle was dropped.
    pub(super) outcome: Option<Result<Vec<u32>, Error>>,
}

enum Handle {
    Unit(Launch),
    Read(Launch<Vec<u32>>),
}

impl Handle {
    fn cancel(&self) -> bool {
        match self {
            Self::Unit(launch) => launch.cancel(),
            Self::Read(launch) => launch.cancel(),
        }
    }

    fn abort(&self) {
        match self {
            Self::Unit(launch) => launch.abort(),
            Self::Read(launch) => launch.abort(),
        }
    }

    async fn outcome(&mut self) -> Result<Vec<u32>> {
        match self {
            Self::Unit(launch) => launch.await.map(|()| Vec::new()),
            Self::Read(launch) => launch.await,
        }
    }
}

struct World {
    buffers: Vec<Buffer<u32>>,
    graphs: Vec<Option<Graph>>,
}

/// What became of each `ModelStep::Enqueue`.
pub(super) async fn run(
    program: &Program,
    streams: &[DeviceStream],
    control: Option<&Control>,
) -> Vec<Seen> {
    let mut world = World { buffers: Vec::new(), graphs: Vec::new() };
    for _ in 0..BUFFERS {
        world.buffers.push(streams[0].zeros(LEN).await.unwrap());
    }
    let (mut gates, mut to_cancel) = (Vec::new(), None::<usize>);
    let mut launches = Vec::<(Option<Handle>, Seen)>::new();
    for step in &program.steps {
        match step {
            ModelStep::Enqueue { stream, work, fate } => {
                let mut handle = world.enqueue(&streams[*stream], work).await;
                if let Some((Some(earlier), seen)) =
                    to_cancel.take().map(|index| &mut launches[index])
                {
                    seen.cancelled = earlier.cancel();
                }
                let mut seen = Seen::default();
                match fate {
                    Fate::Keep | Fate::Drop => {}
                    Fate::Cancel => seen.cancelled = handle.cancel(),
                    Fate::CancelLater => to_cancel = Some(launches.len()),
                    Fate::Poll | Fate::Abort => {
                        if let std::task::Poll::Ready(outcome) =
                            poll!(std::pin::pin!(handle.outcome()))
                        {
                            seen.outcome = Some(outcome);
                        } else if *fate == Fate::Abort {
                            tokio::task::yield_now().await;
                            handle.abort();
                            seen.aborted = true;
                        }
                    }
                }
                launches.push((
                    (*fate != Fate::Drop && seen.outcome.is_none()).then_some(handle),
                    seen,
                ));
            }
            ModelStep::Capture { stream, works } => {
                let block = async |recording: DeviceStream| {
                    for work in works {
                        world.enqueue(&recording, work).await;
                    }
                    Ok(())
                };
                let graph = streams[*stream].capture(block).await.unwrap();
                world.graphs.push(Some(graph));
            }
            ModelStep::Renew { stream, buffer } => {
                world.graphs.fill(None);
                drop(world.buffers.remove(*buffer));
                world.buffers.insert(*buffer, streams[*stream].zeros(LEN).await.unwrap());
            }
            ModelStep::Wait { stream, on } => streams[*stream].wait(&streams[*on].event()),
            ModelStep::Close { stream } => gates.push(Gate::on(&streams[*stream])),
            ModelStep::OpenAll => gates.clear(),
            ModelStep::Sabotage(nth) => {
                control.into_iter().for_each(|control| control.fail_launch(*nth))
            }
            ModelStep::Yield => tokio::task::yield_now().await,
        }
    }
    drop((world, gates));
    for (handle, seen) in launches.iter_mut().rev() {
        if let Some(handle) = handle {
            seen.outcome = Some(handle.outcome().await);
        }
    }
    launches.into_iter().map(|(_, seen)| seen).collect()
}

impl World {
    async fn enqueue(&mut self, stream: &DeviceStream, work: &Work) -> Handle {
        let (how, (src, dst)) = match work {
            Work::Fill(dst, value) => return Handle::Unit(stream.fill(self.span(dst), *value)),
            Work::Write(dst, data) => return Handle::Unit(stream.write(self.span(dst), data)),
            Work::ClearFailure(dst) => return Handle::Unit(stream.clear_failure(self.span(dst))),
            Work::Read(src) => return Handle::Read(stream.read(self.span(src))),
            Work::Replay(graph) => {
                return Handle::Unit(stream.replay(self.graphs[*graph].as_ref().unwrap()));
            }
            Work::Move(how, src, dst) => (how, self.spans(src, dst)),
        };
        let len = dst.len();
        Handle::Unit(match *how {
            Move::Copy => stream.copy(src, dst),
            Move::CopyThrough => {
                let mut between = stream.zeros(len).await.unwrap();
                stream.copy(src, &mut between);
                stream.copy(&between, dst)
            }
            Move::Accumulate => stream.launch(accumulate(src, dst).over(len)),
            // SAFETY: both slices have an element for each thread.
            Move::Unchecked => stream.launch(unsafe { accumulate(src, dst).over(len).unchecked() }),
            Move::Successor => stream.launch(successor(src, dst).over(len)),
            Move::Slow => stream.launch(slow_copy(100, src, dst).over(len)),
            Move::Endless => stream.launch(endless_copy(0, src, dst).over(len)),
            Move::Overdue => {
                let options = StreamOptions::new().time_limit(Duration::from_micros(300));
                stream.device().stream_with(options).launch(endless_copy(0, src, dst).over(len))
            }
            Move::Fault(index) => stream.launch(pick(index, src, dst).over(len)),
            Move::Refused(threads) => stream.launch(accumulate(src, dst).grid(1, threads)),
        })
    }

    fn span(&mut self, span: &Span) -> &mut Slice<u32> {
        self.buffers[span.buffer].slice_mut(span.range.clone())
    }

    fn spans(&mut self, src: &Span, dst: &Span) -> (&Slice<u32>, &mut Slice<u32>) {
        let len = src.range.len();
        if src.buffer != dst.buffer {
            let [from, to] = self.buffers.get_disjoint_mut([src.buffer, dst.buffer]).unwrap();
            return (from.slice(src.range.clone()), to.slice_mut(dst.range.clone()));
        }
        let (front, back) =
            self.buffers[src.buffer].split_at_mut(src.range.start.max(dst.range.start));
        if src.range.start < dst.range.start {
            (front.slice(src.range.clone()), back.slice_mut(..len))
        } else {
            (back.slice(..len), front.slice_mut(dst.range.clone()))
        }
    }
}
