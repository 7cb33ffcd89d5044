use futures::executor::block_on;
use millstream_driver::{Address, Cause, Command, Driver, Failure, Graph, Node, Refusal};

use super::fake::FAULTY;
use super::queues::host;
use super::{Gpu, cell, peek, words};

/// A chain that copies `input` to `work`, then appends `length` zeros to it.
fn chain(gpu: &Gpu, input: Address, work: Address, length: u32) -> Graph {
    let (words, order) = (words(0, work, true), Vec::from_iter(0..length));
    let copy = Node {
        command: Command::Copy { src: input, dst: work, bytes: 8 },
        after: &[],
        stoppable: true,
    };
    let command = Command::Launch { program: &gpu.probe, words: &words };
    let launches = (1..=length as usize).map(|node| Node {
        command,
        after: &order[node - 1..node],
        stoppable: true,
    });
    let nodes: Vec<_> = [copy].into_iter().chain(launches).collect();
    block_on(gpu.driver.graph(&nodes)).unwrap().unwrap()
}

#[test]
fn edges_between_kernels_are_programmatic_where_the_driver_has_them() {
    let older = Gpu::of::<12_000, 90>(&["cuGraphAddDependencies_v2"]).unwrap();
    for (gpu, expected) in [(Gpu::new(), 3), (older, 0)] {
        let (work, mut client) = (cell(0), gpu.client());
        let graph = chain(&gpu, cell(7), work, 4);
        client.submit(Command::Replay(&graph));
        assert_eq!(client.finish(), Ok(Vec::new()));
        assert_eq!((peek(work), gpu.state().programmatic_edges), (70_000, expected));
    }
}

#[test]
fn replays_that_are_queued_together_each_report_their_own_faults() {
    [2, 12].into_iter().for_each(report_their_own_faults);
}

fn report_their_own_faults(length: u32) {
    let (gpu, input) = (Gpu::new(), cell(0));
    let (graph, mut client) = (chain(&gpu, input, cell(0), length), gpu.client());
    let inputs = [0, FAULTY, FAULTY / 100, 0, FAULTY, 0];
    for together in [true, false, true] {
        let (first, mut failures) = (client.value, Vec::new());
        gpu.state().held = together;
        for value in inputs {
            client.submit(Command::Fill { dst: input, bytes: 8, pattern: &value.to_le_bytes() });
            client.submit(Command::Replay(&graph));
            if !together {
                failures.extend(client.finish().unwrap());
            }
        }
        gpu.state().held = false;
        failures.extend(client.finish().unwrap());
        failures.retain(|failure| failure.node <= Some(2));
        let found = failures.into_iter().map(|failure| match failure.cause {
            Cause::Fault(fault) => (failure.value - first, failure.node, fault.values[0] / FAULTY),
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
fn queued_replays_of_a_short_graph_put_nothing_but_its_nodes_on_the_stream() {
    let gpu = Gpu::new();
    let (graph, mut client) = (chain(&gpu, cell(7), cell(0), 2), gpu.client());
    let mut steps_and_updates = |replays: usize| {
        let count = || {
            let state = gpu.state();
            (state.streams.iter().map(|(_, done)| done).sum::<usize>(), state.updated_nodes)
        };
        let before = count();
        gpu.state().held = true;
        (0..replays).for_each(|_| client.submit(Command::Replay(&graph)));
        gpu.state().held = false;
        client.queue.subscribe(client.value);
        assert_eq!(client.await_report(client.value), Ok(Vec::new()));
        (count().0 - before.0, count().1 - before.1)
    };
    // Each area is armed as it is first used.
    steps_and_updates(10);
    assert_eq!(steps_and_updates(10), (10 * 3, 9 * 2));
    assert_eq!(steps_and_updates(1), (3, 0));
}

#[test]
fn replays_past_the_last_area_wait_their_turn() {
    for length in [2, 1500] {
        let (gpu, input) = (Gpu::new(), cell(0));
        let (graph, mut client) = (chain(&gpu, input, cell(0), length), gpu.client());
        gpu.state().held = true;
        let areas = if length == 2 { 64 } else { 3 };
        (0..areas).for_each(|_| client.submit(Command::Replay(&graph)));
        let offer = || Some(client.offer(Command::Replay(&graph), &[]));
        let refusal = std::iter::from_fn(offer).find(|outcome| *outcome != Err(Refusal::Busy));
        assert_eq!(refusal, Some(Err(Refusal::TooEarly)));
        gpu.state().held = false;
        client.submit(Command::Replay(&graph));
        assert_eq!(client.finish(), Ok(Vec::new()));
    }
}

#[test]
fn stopping_one_of_three_queued_replays_spares_the_other_two() {
    for (stopped, length) in (1..=3).flat_map(|stopped| [(stopped, 2), (stopped, 9)]) {
        let (gpu, work) = (Gpu::new(), cell(0));
        let (graph, mut client) = (chain(&gpu, cell(7), work, length), gpu.client());
        gpu.state().held = true;
        (0..3).for_each(|_| client.submit(Command::Replay(&graph)));
        client.queue.stop(stopped);
        client.queue.subscribe(stopped);
        let mut failures = if stopped == 1 { client.await_report(1).unwrap() } else { Vec::new() };
        gpu.state().held = false;
        failures.extend(client.finish().unwrap());
        // The longer chain's last nodes fail their checks.
        failures.retain(|failure| failure.node.is_none());
        let expected = Failure { value: stopped, node: None, cause: Cause::Stopped };
        assert_eq!(failures, [expected]);
        assert!(peek(work) == 7 * 10u64.pow(length) || stopped == 3);
    }
}

#[test]
fn a_graph_that_would_grow_the_table_of_streams_is_not_built_beside_a_running_kernel() {
    let (gpu, words) = (Gpu::new(), words(0, cell(0), false));
    let command = Command::Launch { program: &gpu.probe, words: &words };
    let wide = [Node { command, after: &[], stoppable: true }; 300];
    let mut client = gpu.client();
    gpu.state().held = true;
    client.launch(0, cell(0), true);
    let streams = gpu.state().streams.len();
    let built = [(); 2].map(|()| block_on(gpu.driver.graph(&wide)).unwrap());
    assert_eq!(
        (built.each_ref().map(Option::is_some), gpu.state().streams.len()),
        ([true, false], streams)
    );
    gpu.state().held = false;
    assert!(block_on(gpu.driver.graph(&wide)).unwrap().is_some());
}

#[test]
fn a_dropped_graph_is_destroyed_only_while_no_kernel_runs() {
    let gpu = Gpu::new();
    let mut client = gpu.client();
    let words = words(1, cell(0), false);
    let command = Command::Launch { program: &gpu.probe, words: &words };
    let build = || block_on(gpu.driver.graph(&[Node { command, after: &[], stoppable: true }]));
    let graphs = [build(), build()].map(|graph| graph.unwrap().unwrap());
    let destroyed_after_dropping = |graph| {
        drop(graph);
        gpu.driver.spares.clear();
        gpu.driver.device.finish_disposals();
        gpu.state().destroyed_graphs
    };
    let [first, second] = graphs;
    gpu.state().held = true;
    client.launch(1, cell(0), true);
    assert_eq!(destroyed_after_dropping(first), 0);
    gpu.state().held = false;
    client.finish().unwrap();
    assert_eq!(destroyed_after_dropping(second), 2);
}

#[test]
fn a_dropped_graph_is_updated_into_the_next_of_its_shape_which_reports_its_own_faults() {
    for length in [2, 12] {
        let gpu = Gpu::new();
        let mut client = gpu.client();
        for input in [0, FAULTY, 0, 0] {
            let work = cell(1);
            let graph = chain(&gpu, cell(input), work, length);
            // Replays that are queued together leave the nodes naming a later area's slots.
            gpu.state().held = true;
            (0..3).for_each(|_| client.submit(Command::Replay(&graph)));
            gpu.state().held = false;
            let failures = client.finish().unwrap().len() as u32;
            let expected = (input * 10u64.pow(length), if input == 0 { 0 } else { 3 * length });
            assert_eq!((peek(work), failures), expected);
        }
        assert_eq!(gpu.state().graphs.len(), 1);
        drop(chain(&gpu, cell(0), cell(0), length + 1));
        assert_eq!(gpu.state().graphs.len(), 2);
    }
}

#[test]
fn a_graph_is_built_anew_if_the_update_fails_and_few_dropped_ones_are_kept() {
    let (gpu, work) = (Gpu::new(), cell(0));
    drop(chain(&gpu, cell(1), cell(0), 1));
    gpu.state().refusal = 1;
    let (graph, mut client) = (chain(&gpu, cell(2), work, 1), gpu.client());
    gpu.state().refusal = 0;
    client.submit(Command::Replay(&graph));
    assert_eq!((client.finish(), peek(work)), (Ok(Vec::new()), 20));

    (2..22).for_each(|length| drop(chain(&gpu, work, cell(0), length)));
    gpu.driver.device.finish_disposals();
    assert_eq!(gpu.state().destroyed_graphs, 1 + 4);
    block_on(gpu.driver.trim()).unwrap();
    assert_eq!(gpu.state().destroyed_graphs, 1 + 20);
}

#[test]
fn a_driver_without_conditional_nodes_leaves_loops_to_the_runtime() {
    let gpu = Gpu::of::<12_000, 90>(&[]).unwrap();
    let end = Command::LoopEnd { flag: cell(0), limit: 1, watched: &[] };
    let nodes = [(Command::LoopStart, &[][..]), (end, &[0])].map(|(command, after)| Node {
        command,
        after,
        stoppable: true,
    });
    assert!(block_on(gpu.driver.graph(&nodes)).unwrap().is_none());
}

#[test]
fn only_a_small_download_goes_on_the_device_behind_a_replay() {
    let (gpu, work) = (Gpu::new(), cell(0));
    let (graph, mut client) = (chain(&gpu, cell(7), work, 1), gpu.client());
    let (mut small, mut large) = ([0; 8], vec![0; 128 << 10]);
    gpu.state().held = true;
    client.submit(Command::Replay(&graph));
    let download = Command::Download { src: work, dst: host(&mut small), bytes: 8 };
    assert_eq!(client.offer(download, &[]), Ok(()));
    let (src, dst) = (gpu.allocate(large.len()), host(&mut large));
    let download = Command::Download { src, dst, bytes: 128 << 10 };
    assert_eq!(client.offer(download, &[]), Err(Refusal::TooEarly));
    gpu.state().held = false;
    assert_eq!(client.finish(), Ok(Vec::new()));
    assert_eq!(u64::from_le_bytes(small), 70);
}
