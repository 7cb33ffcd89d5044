//! Random blocks with temporaries and loops, run live and replayed with and without fusion.

mod kernels;
mod program;
mod run;

use millstream::Device;

use self::program::Block;
use self::run::{How, observe};

/// What the optimiser did with a block.
#[derive(Clone, Copy, Debug)]
pub struct Coverage {
    /// How many nodes fewer the fused graph runs than the unfused one.
    pub saved_nodes: usize,
    /// Whether a run failed.
    pub has_failed: bool,
}

/// Runs the block of this seed in the four ways. `unfused` is a device that doesn't fuse.
///
/// # Panics
///
/// If any result, error or failure mark differs.
pub async fn compare(seed: u64, fused: &Device, unfused: &Device) -> Coverage {
    let block = Block::random(seed);
    let (live, _) = observe(&block, unfused, How::Live).await;
    let mut nodes = [0; 3];
    let ways = [(unfused, How::Replayed), (fused, How::Replayed), (fused, How::PartlyLive)];
    for ((device, how), nodes) in ways.into_iter().zip(&mut nodes) {
        let (replayed, dot) = observe(&block, device, how).await;
        let differences = Vec::from_iter(live.iter().zip(&replayed).filter(|(a, b)| a != b));
        if let Some((live, replayed)) = differences.first() {
            let [live, replayed] = [live, replayed].map(|seen| format!("{seen:?}"));
            let places = Vec::from_iter(differences.iter().map(|((place, _), _)| place));
            panic!(
                "seed {seed}: live, {live:.500}; replayed, {replayed:.500}\n\
                 all that differ: {places:?}\n{block:?}\n{dot}"
            );
        }
        *nodes = dot.matches("label=").count();
    }
    Coverage { saved_nodes: nodes[0] - nodes[1], has_failed: live.iter().any(|it| it.1.is_err()) }
}
