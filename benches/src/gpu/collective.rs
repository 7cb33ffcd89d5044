//! An all-reduce between two processes, beside the same call of NCCL made directly.
//!
//! The ranks share one GPU, and pass for two hosts that reach each other over loopback.

use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use cudarc::driver::{CudaContext, CudaSlice, CudaStream};
use libloading::Library;
use millstream::collective::{Communicator, Reduction};
use millstream::{Buffer, Device, DeviceStream};

use super::Gpu;
use super::child::Child;
use super::raw::address;
use crate::harness::{Goal, OURS, Suite, Unit};

/// The argument that makes this program the child that runs [`serve_rank`].
pub(crate) const RANK_CHILD: &str = "--rank";

const NCCL: &str = "NCCL";
const RANKS: usize = 2;
const LEN: usize = (4 << 20) / size_of::<f32>();

/// The timed calls in a turn. One more goes first, to bring the ranks into step.
const CALLS: u32 = 8;

pub(super) async fn run(suite: &mut Suite, _: &Gpu) -> Result<()> {
    let start = |host| {
        let off = ["NCCL_P2P_DISABLE", "NCCL_SHM_DISABLE", "NCCL_IB_DISABLE"].map(|it| (it, "1"));
        let network = [("NCCL_HOSTID", host), ("NCCL_SOCKET_IFNAME", "lo")];
        Child::this_program(RANK_CHILD, &[&off[..], &network].concat())
    };
    let mut ranks: [_; RANKS] = [start("first")?, start("second")?];
    let ids = match ranks[0].ask("0") {
        Ok(ids) => ids,
        Err(why) => {
            suite.skip("gpu/collective", why);
            return Ok(());
        }
    };
    ranks[1].ask("1")?;
    let mut ask_both = |line: &str| {
        ranks[1].tell(line)?;
        anyhow::Ok([ranks[0].ask(line)?, ranks[1].answer()?])
    };
    ask_both(&ids)?;
    let mut race = suite.race(15, &[NCCL]);
    while let Some(who) = race.turn() {
        let [first, second] = ask_both(who)?;
        race.record("time", f64::max(first.parse()?, second.parse()?));
    }
    let row = race.row("gpu/collective/all_reduce/4 MiB", "time", Unit::Seconds);
    suite.add(row.against(NCCL, Goal::AtMost(1.1)));
    Ok(())
}

/// What a child does. It reads its rank, and answers with an id for each contender's group. Then it
/// reads the ids to join, and each later line names the contender whose turn it is.
pub(crate) fn serve_rank() -> Result<()> {
    let mut lines = std::io::stdin().lines();
    let rank: usize = lines.next().context("no rank was given")??.parse()?;
    let new_id = || Communicator::new_id().map(Vec::from);
    let ids = if rank == 0 { vec![new_id()?, new_id()?] } else { Vec::new() };
    println!("{}", serde_json::to_string(&ids)?);
    let ids: [Vec<u8>; 2] = serde_json::from_str(&lines.next().context("no ids were given")??)?;

    tokio::runtime::Runtime::new()?.block_on(async {
        let device = Device::cuda(0).await?;
        let ours = Communicator::join(&device, &ids[0], rank, RANKS).await?;
        let mut direct = Direct::join(ids[1][..].try_into()?, rank)?;
        let stream = device.stream();
        let mut x = stream.zeros(LEN).await?;
        println!("ready");
        let input = Vec::from_iter((0..LEN).map(|i| (i + rank) as f32));
        for who in lines {
            let (seconds, sums) = if who? == OURS {
                take_turn(&ours, &stream, &input, &mut x).await?
            } else {
                direct.take_turn(&input)?
            };
            let expected = (0..LEN).map(|i| ((2 * i + 1) << CALLS) as f32);
            ensure!(sums.into_iter().eq(expected), "the sums are wrong");
            println!("{seconds}");
        }
        Ok(())
    })
}

/// The seconds that a call takes, and what the turn's calls have made of `input`.
async fn take_turn(
    rank: &Communicator,
    stream: &DeviceStream,
    input: &[f32],
    x: &mut Buffer<f32>,
) -> Result<(f64, Vec<f32>)> {
    stream.write(x, input);
    rank.all_reduce(stream, x, Reduction::Sum).await?;
    let start = Instant::now();
    for _ in 0..CALLS {
        rank.all_reduce(stream, x, Reduction::Sum).await?;
    }
    Ok(((start.elapsed() / CALLS).as_secs_f64(), stream.read(x).await?))
}

/// `ncclUniqueId`.
#[repr(C)]
struct UniqueId([u8; 128]);

type Init = unsafe extern "C" fn(*mut *mut c_void, c_int, UniqueId, c_int) -> c_int;
type AllReduce =
    unsafe extern "C" fn(u64, u64, usize, c_int, c_int, *mut c_void, *mut c_void) -> c_int;

/// A blocking communicator of NCCL's, which lasts as long as the process.
struct Direct {
    all_reduce: AllReduce,
    comm: *mut c_void,
    stream: Arc<CudaStream>,
    x: CudaSlice<f32>,
}

impl Direct {
    fn join(id: [u8; 128], rank: usize) -> Result<Self> {
        let (stream, mut comm) = (CudaContext::new(0)?.new_stream()?, ptr::null_mut());
        // SAFETY: the library stays loaded, each function has its own type, and a context is current.
        let (status, all_reduce) = unsafe {
            let library = Box::leak(Box::new(Library::new("libnccl.so.2")?));
            let init = library.get::<Init>(b"ncclCommInitRank")?;
            let status = init(&mut comm, RANKS as c_int, UniqueId(id), rank as c_int);
            (status, *library.get::<AllReduce>(b"ncclAllReduce")?)
        };
        ensure!(status == 0, "joining failed with NCCL's error {status}");
        Ok(Self { all_reduce, comm, x: stream.alloc_zeros(LEN)?, stream })
    }

    /// As [`take_turn`].
    fn take_turn(&mut self, input: &[f32]) -> Result<(f64, Vec<f32>)> {
        self.stream.memcpy_htod(input, &mut self.x)?;
        self.sum()?;
        let start = Instant::now();
        (0..CALLS).try_for_each(|_| self.sum())?;
        Ok(((start.elapsed() / CALLS).as_secs_f64(), self.stream.clone_dtoh(&self.x)?))
    }

    fn sum(&self) -> Result<()> {
        const FLOAT: c_int = 7;
        const SUM: c_int = 0;
        let (x, stream) = (address(&self.x), self.stream.cu_stream().cast());
        // SAFETY: `x` has `LEN` floats, and the other rank makes the same call.
        let status = unsafe { (self.all_reduce)(x, x, LEN, FLOAT, SUM, self.comm, stream) };
        ensure!(status == 0, "the call failed with NCCL's error {status}");
        Ok(self.stream.synchronize()?)
    }
}
