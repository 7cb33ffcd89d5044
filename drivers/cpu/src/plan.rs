//! A graph, with everything about its replays worked out.
//!
//! Its nodes become *stages*, which run one after another. Chains of nodes that are each worth only
//! one worker are *branches*. Those that depend only on earlier stages share a stage if they are
//! worth several workers together, and otherwise one worker runs them in a row, with no lock between.

use std::ops::Range;
use std::ptr::with_exposed_provenance;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use millstream_driver::{Address, Command, Node, Result};

use crate::cost::Cost;
use crate::task::{NodeTask, Operands, Piece, Task};

/// The most that a sequence costs before its last task, since other queues can't get its worker meanwhile.
const SEQUENCE_COST: Cost = Cost(1 << 20);

/// A task that starts when the one before it is over.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stage {
    pub(crate) task: Task,
    /// In a graph, what is added to the place of a task that fails to give its node.
    pub(crate) node: Option<u32>,
}

/// Some stages that repeat; see [`Command::LoopEnd`].
#[derive(Debug)]
struct Loop {
    stages: Range<usize>,
    flag: Address,
    limit: u64,
    watched: Box<[u32]>,
    /// The rounds that are over in the running replay.
    rounds: AtomicU64,
}

/// What a [`Graph`](millstream_driver::Graph) holds.
#[derive(Debug, Default)]
pub(crate) struct CpuGraph {
    pub(crate) stages: Vec<Stage>,
    /// For each stage, how many workers the widest is worth of those that follow it without a break,
    /// or 0 if none does. A loop's end is a break, and so is either side of an indirect launch.
    pub(crate) widths_ahead: Vec<u64>,
    /// In the order of their ends, so an inner one comes first.
    loops: Vec<Loop>,
    /// See [`Task::cost_in_place`].
    pub(crate) cost_in_place: Cost,
    /// What each node polls. Replays never overlap, so these serve them all.
    pub(crate) stop_words: Vec<AtomicU32>,
    // What the stages point to. Moving a `Vec` leaves its elements in place.
    sequences: Vec<Vec<NodeTask>>,
    pieces: Vec<Vec<Piece>>,
    operands: Vec<Operands>,
}

/// Nodes that one worker runs in order, or one node that is worth `width` workers.
#[derive(Debug, Default)]
struct Branch {
    nodes: Vec<u32>,
    cost: Cost,
    width: u64,
    /// The length of the longest path of branches that it waits for.
    level: usize,
}

impl Branch {
    /// Takes the nodes of `next`, if one worker should run both. The last task may take any time,
    /// since the worker is free again after it.
    fn append(&mut self, next: &mut Self, most: Cost) -> bool {
        let joins = self.width == 1 && next.width == 1 && self.cost <= most;
        if joins {
            self.nodes.append(&mut next.nodes);
            self.cost = self.cost + next.cost;
        }
        joins
    }
}

impl CpuGraph {
    pub(crate) fn new(nodes: &[Node<'_>], workers: u32) -> Result<Self> {
        let stop_words = nodes.iter().map(|_| AtomicU32::new(0)).collect();
        let mut graph = Self { stop_words, ..Self::default() };
        let (mut first, mut open_loops) = (0, Vec::new());
        for (index, node) in nodes.iter().enumerate() {
            if !matches!(node.command, Command::LoopStart | Command::LoopEnd { .. }) {
                continue;
            }
            graph.add_stages(nodes, first..index, workers.into())?;
            (first, graph.cost_in_place) = (index + 1, Cost::UNKNOWN);
            let Command::LoopEnd { flag, limit, watched } = node.command else {
                open_loops.push(graph.stages.len());
                continue;
            };
            let start = open_loops.pop().unwrap_or(0);
            if graph.stages.len() == start {
                graph.stages.push(Stage { task: Task::Nothing, node: None });
            }
            let (stages, watched) = (start..graph.stages.len(), watched.into());
            graph.loops.push(Loop { stages, flag, limit, watched, rounds: AtomicU64::new(0) });
        }
        graph.add_stages(nodes, first..nodes.len(), workers.into())?;
        // SAFETY: the nodes borrow the programs.
        graph.widths_ahead = unsafe { graph.find_widths_ahead() };
        Ok(graph)
    }

    /// # Safety
    ///
    /// What the stages point to is alive.
    unsafe fn find_widths_ahead(&self) -> Vec<u64> {
        let mut widths = vec![0; self.stages.len()];
        for next in (1..self.stages.len()).rev() {
            let is_indirect = |stage: &Stage| matches!(stage.task, Task::Indirect { .. });
            let ends_loop = self.loops.binary_search_by_key(&next, |it| it.stages.end).is_ok();
            if !ends_loop && !self.stages[next - 1..=next].iter().any(is_indirect) {
                // SAFETY: the caller vouches for the task.
                widths[next - 1] =
                    unsafe { self.stages[next].task.size() }.width().max(widths[next]);
            }
        }
        widths
    }

    /// Adds the stages for a range of the nodes that has no loop's start or end.
    fn add_stages(&mut self, nodes: &[Node<'_>], range: Range<usize>, workers: u64) -> Result<()> {
        let mut branches = self.branches(nodes, range)?;
        branches.sort_by_key(|branch| branch.level);
        let mut serial = Vec::new();
        for level in branches.chunk_by_mut(|a, b| a.level == b.level) {
            let (wide, narrow): (Vec<_>, Vec<_>) =
                level.iter_mut().map(std::mem::take).partition(|branch| branch.width >= workers);
            serial.extend(wide);
            let mut narrow = join(narrow, Cost::SHARE);
            if narrow.iter().filter(|branch| branch.cost >= Cost::SHARE).count() < 2 {
                serial.append(&mut narrow);
                continue;
            }
            self.add_serial(nodes, std::mem::take(&mut serial))?;
            self.add_parallel(nodes, &narrow)?;
        }
        self.add_serial(nodes, serial)
    }

    fn branches(&mut self, nodes: &[Node<'_>], range: Range<usize>) -> Result<Vec<Branch>> {
        let (mut branches, mut branch_of) = (Vec::<Branch>::new(), Vec::<usize>::new());
        for index in range.clone() {
            let task = Task::new(nodes[index].command)?;
            // SAFETY: the node borrows all that its task points to.
            let (size, in_place) = unsafe { (task.size(), task.cost_in_place()) };
            self.cost_in_place = self.cost_in_place + in_place;
            let after = nodes[index].after.iter().map(|&at| at as usize);
            let before = after.filter_map(|at| Some(branch_of[at.checked_sub(range.start)?]));
            let latest = before.clone().max_by_key(|&branch| branches[branch].level);
            let mut own = Branch {
                nodes: vec![index as u32],
                cost: size.cost(),
                width: if matches!(task, Task::Indirect { .. }) { u64::MAX } else { size.width() },
                level: latest.map_or(0, |branch| branches[branch].level + 1),
            };
            let continued = latest.filter(|&branch| match *nodes[index].after {
                [only] => branches[branch].nodes.last() == Some(&only),
                _ => false,
            });
            let joined = continued.filter(|&it| branches[it].append(&mut own, SEQUENCE_COST));
            branch_of.push(joined.unwrap_or(branches.len()));
            branches.extend(joined.is_none().then_some(own));
        }
        Ok(branches)
    }

    fn stage(&mut self, nodes: &[Node<'_>], branch: &Branch) -> Result<Stage> {
        let mut tasks = Vec::with_capacity(branch.nodes.len());
        for &node in &branch.nodes {
            let (mut operands, stop_word) = (Operands::default(), &self.stop_words[node as usize]);
            let task = Task::new(operands.keep(nodes[node as usize].command, stop_word))?;
            self.operands.push(operands);
            tasks.push(NodeTask { task, node });
        }
        if branch.width > 1 {
            return Ok(Stage { task: tasks[0].task, node: Some(tasks[0].node) });
        }
        let task = Task::Sequence(&raw const tasks[..]);
        self.sequences.push(tasks);
        Ok(Stage { task, node: Some(0) })
    }

    fn add_serial(&mut self, nodes: &[Node<'_>], branches: Vec<Branch>) -> Result<()> {
        for branch in join(branches, SEQUENCE_COST) {
            let stage = self.stage(nodes, &branch)?;
            self.stages.push(stage);
        }
        Ok(())
    }

    fn add_parallel(&mut self, nodes: &[Node<'_>], branches: &[Branch]) -> Result<()> {
        let mut pieces = Vec::new();
        for branch in branches {
            let Stage { task, node } = self.stage(nodes, branch)?;
            // SAFETY: the nodes borrow the programs, and the graph has the rest.
            let (units, node) = (unsafe { task.size() }.units, node.unwrap_or(0));
            let edge = |piece: u64| {
                (u128::from(units) * u128::from(piece) / u128::from(branch.width)) as u64
            };
            pieces.extend((0..branch.width).map(|piece| Piece {
                task: NodeTask { task, node },
                units: edge(piece)..edge(piece + 1),
            }));
        }
        self.stages.push(Stage { task: Task::Parallel(&raw const pieces[..]), node: Some(0) });
        self.pieces.push(pieces);
        Ok(())
    }

    /// The stage that follows `done`. `has_failed` says whether any of some nodes has in this replay.
    ///
    /// # Safety
    ///
    /// A replay is running, and `done` is the last of its stages to have ended.
    pub(crate) unsafe fn next_stage(
        &self,
        done: usize,
        has_failed: impl Fn(&[u32]) -> bool,
    ) -> usize {
        let first = self.loops.partition_point(|it| it.stages.end <= done);
        for ended in self.loops[first..].iter().take_while(|it| it.stages.end == done + 1) {
            let rounds = ended.rounds.load(Relaxed) + 1;
            // SAFETY: the flag is a `u32` that the replay reads, and that no stage is writing now.
            let flag = unsafe { with_exposed_provenance::<u32>(ended.flag as usize).read() };
            let goes_on = flag != 0 && rounds < ended.limit && !has_failed(&ended.watched);
            ended.rounds.store(if goes_on { rounds } else { 0 }, Relaxed);
            if goes_on {
                return ended.stages.start;
            }
        }
        done + 1
    }

    /// Forgets the rounds of a replay that was stopped.
    pub(crate) fn reset_loops(&self) {
        self.loops.iter().for_each(|it| it.rounds.store(0, Relaxed));
    }
}

/// Joins neighbours that are each worth one worker, until they cost more than `most`.
fn join(mut branches: Vec<Branch>, most: Cost) -> Vec<Branch> {
    branches.dedup_by(|next, last| last.append(next, most));
    branches
}
