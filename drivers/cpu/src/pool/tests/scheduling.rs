//! Who runs what, and when.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;

use millstream_driver::{Command, Priority, Wait};

use super::{Fake, Gate, PoolClient};
use crate::cost::Cost;
use crate::pool::WorkerPool;

fn sleepers(pool: &WorkerPool) -> usize {
    pool.0.doorbells.iter().filter(|doorbell| doorbell.is_asleep()).count()
}

fn wait_until_asleep(pool: &WorkerPool, workers: usize) {
    while sleepers(pool) < workers {
        thread::yield_now();
    }
}

#[test]
fn a_long_launch_gets_every_worker_at_once() {
    let (pool, gate) = (WorkerPool::start(9, 9).unwrap(), Gate::default());
    let mut client = PoolClient::new(&pool, Priority::Normal);
    let meet = Fake::new(Cost::UNKNOWN, |_| {
        gate.raise();
        gate.wait_for(9);
        0
    });
    wait_until_asleep(&pool, 9);
    client.launch(&meet, 9);
    assert_eq!(client.finish(), []);
}

#[test]
fn the_share_of_a_worker_that_is_stuck_is_done_by_others() {
    let (pool, gate) = (WorkerPool::start(2, 2).unwrap(), Gate::default());
    let mut client = PoolClient::new(&pool, Priority::Normal);
    let is_first = AtomicBool::new(true);
    let fake = Fake::new(Cost::UNKNOWN, |blocks| {
        if is_first.swap(false, SeqCst) {
            gate.wait_for(999);
        }
        blocks.for_each(|_| gate.raise());
        0
    });
    client.launch(&fake, 1000);
    assert_eq!(client.finish(), []);
}

#[test]
fn one_block_wakes_one_worker_and_all_sleep_afterwards() {
    let pool = WorkerPool::start(6, 6).unwrap();
    let mut client = PoolClient::new(&pool, Priority::Normal);
    let asleep = AtomicU64::new(0);
    let fake = Fake::new(Cost::UNKNOWN, |_| asleep.swap(sleepers(&pool) as u64, SeqCst));
    wait_until_asleep(&pool, 6);
    client.launch(&fake, 1);
    client.finish();
    assert_eq!(asleep.load(SeqCst), 5);
    wait_until_asleep(&pool, 6);
}

#[test]
fn only_tiny_work_on_an_idle_queue_runs_on_the_submitting_thread() {
    let mut client = PoolClient::new(&WorkerPool::start(2, 2).unwrap(), Priority::Normal);
    let (caller, here, gate) = (thread::current().id(), Mutex::new(Vec::new()), Gate::default());
    let note = |_| {
        here.lock().unwrap().push(thread::current().id() == caller);
        0
    };
    let (tiny, more) = (Fake::new(Cost::IN_PLACE, note), Fake::new(Cost::IN_PLACE + Cost(1), note));
    let held = Fake::new(Cost::UNKNOWN, |_| {
        gate.wait_for(1);
        0
    });
    client.launch(&tiny, 1);
    client.launch(&more, 1);
    client.launch(&held, 1);
    client.launch(&tiny, 1);
    gate.raise();
    client.finish();
    assert_eq!(*here.lock().unwrap(), [true, false, false]);
}

#[test]
fn work_that_nobody_waits_for_is_still_reported() {
    let mut client = PoolClient::new(&WorkerPool::start(2, 2).unwrap(), Priority::Normal);
    for cost in [Cost(1), Cost::UNKNOWN, Cost(1)] {
        let fake = Fake::new(cost, |_| 0);
        client.launch(&fake, 1);
        client.rings.recv().unwrap();
        assert_eq!(client.queue.progress(&mut Vec::new()), Ok(client.values));
    }
}

#[test]
fn an_endless_launch_gives_its_worker_up_to_a_queue_that_is_as_urgent() {
    for priority in [Priority::Normal, Priority::High] {
        let (pool, started, stop) =
            (WorkerPool::start(1, 2).unwrap(), Gate::default(), AtomicBool::new(false));
        let (mut long, mut short) =
            (PoolClient::new(&pool, Priority::Normal), PoolClient::new(&pool, priority));
        let endless = Fake::new(Cost::UNKNOWN, |blocks| {
            started.raise();
            blocks.for_each(|_| thread::yield_now());
            stop.load(SeqCst).into()
        });
        let stopper = Fake::new(Cost::UNKNOWN, |_| stop.swap(true, SeqCst).into());
        long.launch(&endless, 1 << 60);
        started.wait_for(1);
        short.launch(&stopper, 1);
        assert_eq!((short.finish().len(), long.finish().len()), (0, 1));
    }
}

#[test]
fn urgent_queues_go_first_and_equal_ones_take_turns() {
    let (pool, gate, order) =
        (WorkerPool::start(1, 2).unwrap(), Gate::default(), &Mutex::new(String::new()));
    let held = Fake::new(Cost::UNKNOWN, |_| {
        gate.raise();
        gate.wait_for(2);
        0
    });
    let mut first = PoolClient::new(&pool, Priority::Low);
    first.launch(&held, 1);
    gate.wait_for(1);
    let queues = [
        (Priority::Low, 'l'),
        (Priority::Normal, 'a'),
        (Priority::Normal, 'b'),
        (Priority::High, 'h'),
    ];
    let queues = queues.map(|(priority, name)| {
        let fake = Fake::new(Cost::UNKNOWN, move |_| {
            order.lock().unwrap().push(name);
            0
        });
        let mut client = PoolClient::new(&pool, priority);
        (0..2).for_each(|_| client.launch(&fake, 1));
        (client, fake)
    });
    gate.raise();
    first.finish();
    queues.iter().for_each(|(client, _)| drop(client.finish()));
    assert_eq!(*order.lock().unwrap(), "hhababll");
}

#[test]
fn urgent_work_waits_for_one_slow_block_and_lends_its_priority_to_what_it_needs() {
    let (pool, gate, order) =
        (WorkerPool::start(1, 2).unwrap(), Gate::default(), &Mutex::new(Vec::new()));
    let [mut long, mut low, mut high] =
        [Priority::Normal, Priority::Low, Priority::High].map(|it| PoolClient::new(&pool, it));
    // So many quick blocks would have a worker claim hundreds at once, if it went by their time.
    let uneven = Fake::new(Cost::UNKNOWN, |blocks| {
        for block in blocks.filter(|block| *block >= 5000) {
            order.lock().unwrap().push(block);
            if block == 5000 {
                gate.raise();
                gate.wait_for(2);
            }
        }
        0
    });
    let [needed, urgent] = [1, 2].map(|name| {
        Fake::new(Cost::UNKNOWN, move |_| {
            order.lock().unwrap().push(name);
            0
        })
    });
    long.launch(&uneven, 20_000);
    gate.wait_for(1);
    low.launch(&needed, 1);
    let command = Command::Launch { program: &urgent.program, words: &urgent.words(1) };
    high.submit(command, &[Wait { queue: low.queue.clone(), value: 1 }]);
    gate.raise();
    [long, low, high].iter().for_each(|client| drop(client.finish()));
    assert_eq!(order.lock().unwrap()[..4], [5000, 1, 2, 5001]);
}

#[test]
fn stopped_launches_end_in_any_order_while_no_worker_is_free() {
    let (pool, gate) = (WorkerPool::start(1, 2).unwrap(), Gate::default());
    let [mut hog, mut client, mut waiter] =
        [(); 3].map(|()| PoolClient::new(&pool, Priority::Normal));
    let blocked = Fake::new(Cost::UNKNOWN, |_| {
        gate.raise();
        gate.wait_for(2);
        0
    });
    hog.launch(&blocked, 1);
    gate.wait_for(1);
    client.launch(&blocked, 1);
    client.launch(&blocked, 1);
    let command = Command::Launch { program: &blocked.program, words: &blocked.words(1) };
    waiter.submit(command, &[Wait { queue: client.queue.clone(), value: 2 }]);
    waiter.queue.stop(1);
    client.queue.stop(2);
    client.queue.stop(1);
    assert_eq!([client.finish().len(), waiter.finish().len()], [2, 1]);
    gate.raise();
    assert_eq!(hog.finish(), []);
}

#[test]
fn a_chain_of_waits_across_queues_keeps_its_order() {
    let (pool, next) = (WorkerPool::start(4, 4).unwrap(), &AtomicU64::new(0));
    let mut clients = [(); 5].map(|()| PoolClient::new(&pool, Priority::Normal));
    let fake = |n: u64| {
        let cost = if n % 7 < 4 { Cost(1) } else { Cost::UNKNOWN };
        Fake::new(cost, move |blocks| {
            let before = next.fetch_add(blocks.end - blocks.start, SeqCst);
            u64::from(before / 3 != n)
        })
    };
    let fakes: Vec<_> = (0..5000).map(fake).collect();
    let mut last: Option<Wait> = None;
    for (n, fake) in fakes.iter().enumerate() {
        let client = &mut clients[n * n / 3 % 5];
        let wait = last.filter(|wait| !Arc::ptr_eq(&wait.queue, &client.queue));
        let command = Command::Launch { program: &fake.program, words: &fake.words(3) };
        client.submit(command, wait.as_slice());
        last = Some(Wait { queue: client.queue.clone(), value: client.values });
    }
    assert!(clients.iter().all(|client| client.finish().is_empty()));
    assert_eq!(next.load(SeqCst), 15_000);
}

#[test]
fn the_threads_end_with_the_pool_and_its_last_queue() {
    let pool = WorkerPool::start(3, 3).unwrap();
    let (shared, mut client) = (Arc::downgrade(&pool.0), PoolClient::new(&pool, Priority::Normal));
    drop(pool);
    let fake = Fake::new(Cost::UNKNOWN, |_| 0);
    client.launch(&fake, 100);
    client.finish();
    drop(client);
    while shared.strong_count() > 0 {
        thread::yield_now();
    }
}
