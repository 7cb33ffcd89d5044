//! What a program comes to when its steps run one at a time.

use millstream::{Error, ErrorKind};

use super::program::{BUFFERS, LEN, ModelStep, Move, Program, Span, Work};
use super::run::Seen;

/// A first cause: when it happened, its kind, and some text that its message has.
#[derive(Clone, Debug)]
struct Root {
    time: usize,
    kind: ErrorKind,
    text: String,
}

#[derive(Debug)]
struct Failure {
    skipped: bool,
    root: Root,
}

impl Failure {
    fn matches(&self, error: &Error) -> bool {
        let kind = if self.skipped { ErrorKind::Skipped } else { self.root.kind };
        let root = error.root();
        error.kind() == kind
            && root.kind() == self.root.kind
            && root.to_string().contains(&self.root.text)
    }
}

/// `None` is what failed work left behind, which may be anything.
type Value = Option<u32>;

type Cell = Result<Value, Root>;

struct Model<'a> {
    buffers: Vec<Vec<Cell>>,
    graphs: Vec<&'a [Work]>,
    time: usize,
}

pub(super) fn compare(program: &Program, seen: &[Seen]) -> Result<(), String> {
    let mut model =
        Model { buffers: vec![vec![Ok(Some(0)); LEN]; BUFFERS], graphs: Vec::new(), time: 0 };
    let mut seen = seen.iter();
    let sabotage = program.steps.iter().any(|step| matches!(step, ModelStep::Sabotage(_)));
    for (index, step) in program.steps.iter().enumerate() {
        match step {
            ModelStep::Capture { works, .. } => model.graphs.push(works),
            ModelStep::Renew { buffer, .. } => model.buffers[*buffer].fill(Ok(Some(0))),
            ModelStep::Enqueue { work, .. } => {
                let seen = seen.next().expect("every launch was seen");
                let error = seen.outcome.as_ref().and_then(|outcome| outcome.as_ref().err());
                // Whether a stop came in time can only be told from the outcome.
                let stop = error.map(Error::kind).filter(|kind| match kind {
                    ErrorKind::Cancelled => seen.aborted,
                    ErrorKind::TimedOut => matches!(work, Work::Move(Move::Overdue, ..)),
                    _ => false,
                });
                let stop = stop.map(|kind| (kind, ""));
                let cancel = seen.cancelled.then_some((ErrorKind::Cancelled, "cancelled"));
                let expected = if let Some((kind, text)) = cancel.or(stop) {
                    let root = model.root(kind, text);
                    model.spoil(work, &root);
                    Err(Failure { skipped: false, root })
                } else {
                    model.run(
                        work,
                        sabotage && error.is_some_and(|error| error.kind() == ErrorKind::Other),
                    )
                };
                let agrees = match (&seen.outcome, &expected) {
                    (None, _) => true,
                    (Some(Ok(values)), Ok(expected)) => {
                        let fits = |(value, expected): (&u32, &Value)| {
                            expected.is_none_or(|it| it == *value)
                        };
                        values.len() == expected.len() && values.iter().zip(expected).all(fits)
                    }
                    (Some(Err(error)), Err(expected)) => expected.matches(error),
                    _ => false,
                };
                if !agrees {
                    return Err(format!("step {index}, {work:?}, gave {seen:?}, not {expected:?}"));
                }
            }
            _ => {}
        }
    }
    Ok(())
}

impl Model<'_> {
    fn root(&mut self, kind: ErrorKind, text: impl ToString) -> Root {
        self.time += 1;
        Root { time: self.time, kind, text: text.to_string() }
    }

    fn cells(&mut self, span: &Span) -> &mut [Cell] {
        &mut self.buffers[span.buffer][span.range.clone()]
    }

    /// The values of the spans, one after another, or the earliest of their marks.
    fn read(&mut self, spans: &[&Span]) -> Result<Vec<Value>, Failure> {
        let cells: Vec<Cell> = spans.iter().flat_map(|span| self.cells(span).to_vec()).collect();
        match cells.iter().filter_map(|cell| cell.as_ref().err()).min_by_key(|root| root.time) {
            Some(root) => Err(Failure { skipped: true, root: root.clone() }),
            None => Ok(cells.into_iter().flatten().collect()),
        }
    }

    fn spoil(&mut self, work: &Work, root: &Root) {
        match work {
            Work::Fill(dst, _)
            | Work::Write(dst, _)
            | Work::ClearFailure(dst)
            | Work::Move(_, _, dst) => {
                self.cells(dst).fill(Err(root.clone()));
            }
            Work::Replay(graph) => {
                self.graphs[*graph].iter().for_each(|work| self.spoil(work, root))
            }
            Work::Read(_) => {}
        }
    }

    fn run(&mut self, work: &Work, sabotaged: bool) -> Result<Vec<Value>, Failure> {
        let (dst, values) = match work {
            Work::Read(src) => return self.read(&[src]),
            Work::Replay(graph) => {
                let outcomes: Vec<_> =
                    self.graphs[*graph].iter().map(|work| self.run(work, false)).collect();
                return outcomes.into_iter().find(Result::is_err).unwrap_or(Ok(Vec::new()));
            }
            Work::Fill(dst, value) => (dst, Ok(vec![Some(*value); dst.range.len()])),
            Work::Write(dst, data) => (dst, Ok(data.iter().copied().map(Some).collect())),
            Work::ClearFailure(dst) => {
                (dst, Ok(self.cells(dst).iter().map(|cell| *cell.as_ref().ok()?).collect()))
            }
            Work::Move(how, src, dst) => (dst, self.moved(*how, src, dst, sabotaged)),
        };
        let values = values.inspect_err(|failure| self.spoil(work, &failure.root))?;
        self.cells(dst).iter_mut().zip(values).for_each(|(cell, value)| *cell = Ok(value));
        Ok(Vec::new())
    }

    fn moved(
        &mut self,
        how: Move,
        src: &Span,
        dst: &Span,
        sabotaged: bool,
    ) -> Result<Vec<Value>, Failure> {
        let own = |root| Err(Failure { skipped: false, root });
        let inputs = match how {
            Move::Refused(threads) => return own(self.root(ErrorKind::InvalidArgument, threads)),
            Move::Copy | Move::CopyThrough => return self.read(&[src]),
            Move::Successor => self.read(&[src])?,
            _ => self.read(&[src, dst])?,
        };
        let (x, y) = inputs.split_at(src.range.len());
        match how {
            _ if sabotaged => own(self.root(ErrorKind::Other, "injected")),
            Move::Fault(index) => own(self.root(ErrorKind::Kernel, index)),
            Move::Successor => Ok(x.iter().map(|x| Some((*x)?.wrapping_add(1))).collect()),
            Move::Endless | Move::Overdue => {
                own(self.root(ErrorKind::Other, "it was never stopped"))
            }
            Move::Slow => Ok(x.to_vec()),
            _ => Ok(x
                .iter()
                .zip(y)
                .map(|(x, y)| Some((*y)?.wrapping_mul(3).wrapping_add((*x)?)))
                .collect()),
        }
    }
}
