//! Tries many seeds on all cores, and shrinks the kernels that fail.

use std::ops::Range;
use std::sync::Mutex;
use std::thread;

use millstream_driver::COMPILER_STACK_BYTES;

use super::case::Case;
use super::generator::Recipe;

/// How many smaller kernels are tried, at most.
const SHRINK_TRIALS: usize = 1500;

/// A run stops once it has this many failures to show.
const MOST_FAILURES: usize = 3;

/// The seeds that the environment asks for, or else the first `usual`.
pub(super) fn seeds(usual: u64) -> Range<u64> {
    let setting = |name: &str| {
        let text = std::env::var(name).ok()?;
        Some(text.parse::<u64>().unwrap_or_else(|_| panic!("{name} is {text:?}, not a number")))
    };
    let first = setting("MILLSTREAM_RANDOM_SEED").unwrap_or(0);
    first..first.saturating_add(setting("MILLSTREAM_RANDOM_KERNELS").unwrap_or(usual))
}

/// Tries each seed with a test that `start` makes for each core, and panics with those that fail.
pub(super) fn search<T>(seeds: Range<u64>, start: impl Fn() -> T + Sync)
where
    T: FnMut(u64) -> Result<(), String>,
{
    assert!(!seeds.is_empty(), "there are no seeds to try");
    let (left, failures) = (Mutex::new(seeds.clone()), Mutex::new(Vec::new()));
    let next = || left.lock().unwrap().next();
    let work = || {
        let mut test = start();
        while let Some(seed) = next().filter(|_| failures.lock().unwrap().len() < MOST_FAILURES) {
            // If a kernel ends the process, its seed is among the last printed.
            println!("seed {seed}");
            let failure = test(seed).err();
            failures.lock().unwrap().extend(failure);
        }
    };
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
            let worker = thread::Builder::new().stack_size(COMPILER_STACK_BYTES);
            worker.spawn_scoped(scope, work).unwrap();
        }
    });
    let failures = failures.into_inner().unwrap();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    println!("the kernels of the seeds {seeds:?} all passed");
}

/// Runs `test` on a recipe's case. If it fails, leaves out every part that it fails without.
pub(super) fn shrink(
    mut recipe: Recipe,
    mut test: impl FnMut(&Case) -> Result<(), String>,
) -> Result<(), String> {
    let (mut case, mut parts) = recipe.make();
    let Err(mut complaint) = test(&case) else { return Ok(()) };
    eprintln!("seed {} fails, and is being shrunk: {complaint}", recipe.seed);
    let (mut trials, mut has_shrunk) = (0, true);
    while std::mem::take(&mut has_shrunk) {
        let mut place = 0;
        while let Some(&part) = parts.get(place).filter(|_| trials < SHRINK_TRIALS) {
            recipe.left_out.insert(part);
            let (smaller, fewer) = recipe.make();
            trials += 1;
            if let Err(again) = test(&smaller) {
                (case, parts, complaint, has_shrunk) = (smaller, fewer, again, true);
            } else {
                recipe.left_out.remove(&part);
                place += 1;
            }
        }
    }
    Err(format!("seed {}: {complaint}\nin {:?}\n{}", recipe.seed, case.shape, case.kernel))
}
