//! Matrix products: of `f32`s beside OpenBLAS, and what it costs to round as an H100 does.

use std::ffi::{CStr, c_char, c_int};
use std::time::{Duration, Instant};

use anyhow::Result;
use libloading::Library;
use millstream::{Device, DeviceOptions, MatrixArithmetic, bf16};

use crate::harness::{Goal, OURS, Suite, Unit, in_huge_pages};
use crate::products::{Product, Shape, replay_seconds};

const OPENBLAS: &str = "OpenBLAS";
const FUSED: &str = "fused arithmetic";

/// The file to load OpenBLAS from, if not the system's.
const PATH_VARIABLE: &str = "OPENBLAS_DYLIB_PATH";

/// OpenBLAS's threads spin for about 0.1 s after a call, on the cores that the next turn needs.
const SETTLING_TIME: Duration = Duration::from_millis(150);

/// The products in a turn, after one that wakes the contender's threads.
const REPLAYS: usize = 4;

pub(super) async fn run(suite: &mut Suite, device: &Device) {
    let openblas =
        OpenBlas::open(device.info().units).inspect_err(|why| suite.skip(OPENBLAS, why)).ok();
    openblas.iter().for_each(|openblas| suite.describe(openblas.description.clone()));
    for side in [1024, 2048] {
        let name = format!("cpu/tiles/f32/{}", Shape([side; 3]));
        if suite.wants(&name) {
            let outcome = beside_openblas(suite, device, openblas.as_ref(), &name, side).await;
            suite.conclude(&name, outcome);
        }
    }
    let name = format!("cpu/tiles/bf16 as Hopper/{}", Shape([1024; 3]));
    if suite.wants(&name) {
        let outcome = as_hopper(suite, device, &name, 1024).await;
        suite.conclude(&name, outcome);
    }
}

async fn beside_openblas(
    suite: &mut Suite,
    device: &Device,
    openblas: Option<&OpenBlas>,
    name: &str,
    side: usize,
) -> Result<()> {
    let (product, stream) = (Product::<f32>::random([side; 3]), device.stream());
    let mut operands = product.upload::<f32>(&stream, 1).await?;
    let graph = operands.record(&stream, 1).await?;
    let [x, w, mut y] = [&product.x, &product.w, &vec![0.0; side * side]]
        .map(|host| in_huge_pages(host.iter().copied()));
    let mut race = suite.race(7, &[OPENBLAS]);
    while let Some(who) = race.turn() {
        if who == OURS {
            stream.replay(&graph).await?;
            race.record("time", replay_seconds(&stream, &graph, REPLAYS).await?);
        } else if let Some(openblas) = openblas {
            openblas.multiply(side, [&x, &w], &mut y);
            let start = Instant::now();
            (0..REPLAYS).for_each(|_| openblas.multiply(side, [&x, &w], &mut y));
            race.record("time", start.elapsed().as_secs_f64() / REPLAYS as f64);
            tokio::time::sleep(SETTLING_TIME).await;
        }
    }
    product.check(OURS, &stream.read(&operands.y).await?)?;
    openblas.map_or(Ok(()), |_| product.check(OPENBLAS, &y))?;
    suite.add(race.row(name, "time", Unit::Seconds).against(OPENBLAS, Goal::AtMost(1.15)));
    Ok(())
}

async fn as_hopper(suite: &mut Suite, fused: &Device, name: &str, side: usize) -> Result<()> {
    let options = DeviceOptions::new().matrix_arithmetic(MatrixArithmetic::Hopper);
    let (hopper, product) =
        (Device::open_with("cpu", options).await?, Product::<bf16>::random([side; 3]));
    let mut contenders = Vec::new();
    for (who, stream) in [(OURS, hopper.stream()), (FUSED, fused.stream())] {
        let mut operands = product.upload::<bf16>(&stream, 1).await?;
        let graph = operands.record(&stream, 1).await?;
        stream.replay(&graph);
        product.check(who, &stream.read(&operands.y).await?)?;
        contenders.push((stream, graph));
    }
    let mut race = suite.race(3, &[FUSED]);
    while let Some(who) = race.turn() {
        let (stream, graph) = &contenders[usize::from(who == FUSED)];
        race.record("time", replay_seconds(stream, graph, 1).await?);
    }
    suite.add(race.row(name, "time", Unit::Seconds));
    Ok(())
}

/// `cblas_sgemm`: the order, two transpositions and three sizes, and then the scales and matrices.
#[rustfmt::skip]
type Sgemm = unsafe extern "C" fn(
    c_int, c_int, c_int, c_int, c_int, c_int,
    f32, *const f32, c_int, *const f32, c_int, f32, *mut f32, c_int,
);

struct OpenBlas {
    sgemm: Sgemm,
    description: String,
    _library: Library,
}

impl OpenBlas {
    fn open(threads: u32) -> Result<Self> {
        let path =
            std::env::var_os(PATH_VARIABLE).filter(|path| std::path::Path::new(path).exists());
        // SAFETY: the library is OpenBLAS, whose functions have these types.
        unsafe {
            let library = Library::new(path.unwrap_or("libopenblas.so.0".into()))?;
            library.get::<unsafe extern "C" fn(c_int)>(b"openblas_set_num_threads")?(
                threads as c_int,
            );
            let config =
                library.get::<unsafe extern "C" fn() -> *const c_char>(b"openblas_get_config")?();
            let description = CStr::from_ptr(config).to_string_lossy().into_owned();
            Ok(Self { sgemm: *library.get(b"cblas_sgemm")?, description, _library: library })
        }
    }

    /// `y = x · wᵀ`, for square matrices.
    fn multiply(&self, side: usize, [x, w]: [&[f32]; 2], y: &mut [f32]) {
        const ROW_MAJOR: c_int = 101;
        const AS_IT_IS: c_int = 111;
        const TRANSPOSED: c_int = 112;
        assert_eq!([x.len(), w.len(), y.len()], [side * side; 3]);
        let (n, x, w, y) = (side as c_int, x.as_ptr(), w.as_ptr(), y.as_mut_ptr());
        // SAFETY: each matrix has `n` rows of `n`.
        unsafe {
            (self.sgemm)(ROW_MAJOR, AS_IT_IS, TRANSPOSED, n, n, n, 1.0, x, n, w, n, 0.0, y, n)
        };
    }
}
