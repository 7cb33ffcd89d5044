use futures::executor::block_on;
use millstream_driver::{Address, Cause, Command, Driver, Graph, Node, Submitted};

use super::fake::FAULTY;
use super::{Gpu, cell, peek, words};

/// A chain that copies `input` to `work`, then appends `length` zeros to it.
fn chain(gpu: &Gpu, input: Address, work: Address, length: u32) -> Graph {
    let (words, order) = (words(0, work, true), Vec::from_iter(0..length));
    let copy = Node { command: Command::Copy { src: input, dst: work, bytes: 8 }, after: &[] };
    let command = Command::Launch { program: &gpu.probe, words: &words };
    let launches =
        (1..=length as usize).map(|node| Node { command, after: &order[node - 1..node] });
    let nodes: Vec<_> = [copy].into_iter().chain(launches).collect();
    block_on(gpu.driver.graph(&nodes)).unwrap().unwrap()
}

#[test]
fn edges_between_kernels_are_programmatic_where_the_driver_has_them() {
    let older = Gpu::of::<12_000, 90>(&["cuGraphAddDependencies_v2"]).unwrap();
    for (gpu, expected) in [(Gpu::new(), 3), (older, 0)] {
        let (work, mut line) = (cell(0), gpu.line());
        let graph = chain(&gpu, cell(7), work, 4);
        line.submit(Command::Replay(&graph));
        assert_eq!(line.finish(), Ok(Vec::new()));
        assert_eq!((peek(work), gpu.state().programmatic_edges), (70_000, expected));
    }
}

#[test]
fn replays_that_are_queued_together_each_report_their_own_faults() {
    let (gpu, input) = (Gpu::new(), cell(0));
    let (graph, mut line) = (chain(&gpu, input, cell(0), 2), gpu.line());
    let inputs = [0, FAULTY, FAULTY / 100, 0, FAULTY, 0];
    for together in [true, false, true] {
        let (first, mut failures) = (line.point, Vec::new());
        gpu.state().held = together;
        for value in inputs {
            line.submit(Command::Fill { dst: input, bytes: 8, pattern: &value.to_le_bytes() });
            line.submit(Command::Replay(&graph));
            if !together {
                failures.extend(line.finish().unwrap());
            }
        }
        gpu.state().held = false;
        failures.extend(line.finish().unwrap());
        let found = failures.into_iter().map(|failure| match failure.cause {
            Cause::Fault(fault) => (failure.point - first, failure.node, fault.values[0] / FAULTY),
            other => panic!("{other:?}"),
        });
        let expected = [(4, 1, 10), (4, 2, 100), (6, 2, 1), (10, 1, 10), (10, 2, 100)];
        assert_eq!(
            Vec::from_iter(found),
            expected.map(|(at, node, value)| (at, Some(node), value))
        );
    }
}

#[test]
fn replays_past_the_last_area_wait_their_turn() {
    for length in [2, 1500] {
        let (gpu, input) = (Gpu::new(), cell(0));
        let (graph, mut line) = (chain(&gpu, input, cell(0), length), gpu.line());
        gpu.state().held = true;
        let areas = if length == 2 { 32 } else { 3 };
        (0..areas).for_each(|_| line.submit(Command::Replay(&graph)));
        assert_eq!(line.offer(Command::Replay(&graph), &[]), Ok(Submitted::Busy));
        gpu.state().held = false;
        line.submit(Command::Replay(&graph));
        assert_eq!(line.finish(), Ok(Vec::new()));
    }
}
