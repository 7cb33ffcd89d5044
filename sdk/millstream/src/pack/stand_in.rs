//! The driver of a device that stands in for a pack's target.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use millstream_check::CheckDriver;
use millstream_codegen::{Target, compiler_name, precompile};
use millstream_driver::sync::Mutex;
use millstream_driver::{
    Address, Driver, Info, Kind, Module, Observer, Place, Priority, Program, Queue, Result,
    Timestamp, async_trait,
};
use millstream_ir::tile::{Arithmetic, TileOp};
use millstream_ir::{CompileError, GpuLaunch, Kernel, Region, Stmt, Variant};

use super::{PackedCode, Part, key};

const PTXAS_VARIABLE: &str = "MILLSTREAM_PTXAS";

/// The multiprocessors of a GPU that stands in, and the workers of a CPU.
const GPU_UNITS: u32 = 128;
const CPU_UNITS: u32 = 8;

/// Says that it is a GPU or a CPU, and keeps each kernel's code for that target. Whatever does run, such
/// as an upload of weights outside the recording, runs on the interpreter.
#[derive(Debug)]
pub(super) struct StandIn {
    info: Info,
    target: Target,
    ptxas: Option<PathBuf>,
    interpreter: CheckDriver,
    part: Mutex<Part>,
}

impl StandIn {
    pub(super) fn new(name: String, target: Target) -> crate::Result<Self> {
        let interpreter = CheckDriver::new();
        interpreter.health().map_err(crate::Error::driver)?;
        let mut info = Info { name, driver: compiler_name(), ..interpreter.info().clone() };
        (info.kind, info.units) = (Kind::Cpu, CPU_UNITS);
        if let Some((card, shared_bytes)) = target.card() {
            (info.kind, info.units) = (Kind::Cuda, GPU_UNITS);
            info.arithmetic = Arithmetic::of_gpu(card);
            info.shared_memory = shared_bytes.into();
            (info.capabilities.interop, info.capabilities.hardware_graphs) = (true, true);
        }
        let ptxas = std::env::var_os(PTXAS_VARIABLE).filter(|path| !path.is_empty());
        let ptxas = ptxas.filter(|_| info.kind == Kind::Cuda).map(PathBuf::from);
        Ok(Self { info, target, ptxas, interpreter, part: Mutex::default() })
    }

    pub(super) fn take_part(&self) -> Part {
        std::mem::take(&mut self.part.lock())
    }

    fn add(&self, kernel: &Kernel, variant: Variant, target: &Target) -> Result<(), CompileError> {
        let portable = precompile(kernel, &variant, target)?;
        let ptxas = self.ptxas.as_ref().filter(|_| *target == self.target);
        let assembled = ptxas.map(|ptxas| {
            assemble(ptxas, &portable, &self.info.name).map_err(|error| {
                CompileError::Target(format!(
                    "{PTXAS_VARIABLE} is {ptxas:?}, which failed: {error}"
                ))
            })
        });
        let code = PackedCode {
            kernel: kernel.name.clone(),
            portable,
            assembled: assembled.transpose()?.flatten(),
        };
        let key = key(kernel, variant, target.card().map(|(card, _)| card));
        self.part.lock().insert(key, code);
        Ok(())
    }
}

/// Makes a cubin for the GPU called `name`, headed by the PTX's [`GpuLaunch`]. There is none if this
/// `ptxas` doesn't know that GPU, as CUDA 13's doesn't know `sm_70`.
fn assemble(ptxas: &Path, ptx: &[u8], name: &str) -> io::Result<Option<Vec<u8>>> {
    let folder = tempfile::tempdir()?;
    let [input, output] = ["kernel.ptx", "kernel.cubin"].map(|file| folder.path().join(file));
    fs::write(&input, ptx)?;
    // PTX that uses instructions of one SM alone says so with an `a`, and is assembled only with it.
    let is_specific = String::from_utf8_lossy(ptx).contains(&format!("\n.target {name}a"));
    let architecture = format!("-arch={name}{}", if is_specific { "a" } else { "" });
    let ran = Command::new(ptxas).arg(architecture).arg(input).arg("-o").arg(&output).output()?;
    if !ran.status.success() {
        let complaints = String::from_utf8_lossy(&ran.stderr);
        if complaints.contains("is not defined for option 'gpu-name'") {
            tracing::warn!("{ptxas:?} doesn't know {name}, so the pack has only PTX for it");
            return Ok(None);
        }
        return Err(io::Error::other(format!("{}: {}", ran.status, complaints.trim_end())));
    }
    let heading = GpuLaunch::split(ptx).map(|(launch, _)| launch.to_string()).unwrap_or_default();
    Ok(Some([heading.into_bytes(), fs::read(output)?].concat()))
}

/// Changes the products that round as `from` does into those that a device with `to` would have lowered.
fn replace_arithmetic(region: &mut Region, from: Arithmetic, to: Arithmetic) {
    for stmt in region {
        if let Stmt::Tile(tile) = stmt
            && let TileOp::Mma { arithmetic, .. } = &mut tile.op
            && *arithmetic == from
        {
            *arithmetic = to;
        }
        stmt.regions_mut().for_each(|inner| replace_arithmetic(inner, from, to));
    }
}

#[async_trait]
impl Driver for StandIn {
    fn info(&self) -> &Info {
        &self.info
    }

    fn health(&self) -> Result<()> {
        self.interpreter.health()
    }

    fn queue(&self, priority: Priority, observer: Arc<dyn Observer>) -> Arc<dyn Queue> {
        self.interpreter.queue(priority, observer)
    }

    async fn allocate(&self, place: Place, bytes: u64) -> Result<Address> {
        self.interpreter.allocate(place, bytes).await
    }

    async unsafe fn free(&self, place: Place, address: Address, bytes: u64) {
        // SAFETY: the interpreter made the allocation, and the caller's promises are the same.
        unsafe { self.interpreter.free(place, address, bytes).await }
    }

    fn block_shapes(&self, kernel: &Kernel, rank: u8) -> Vec<[u32; 3]> {
        match self.info.kind {
            Kind::Cpu => millstream_driver::cpu_block_shapes(kernel, rank),
            _ => millstream_driver::block_shapes(rank),
        }
    }

    async fn compile(&self, kernel: &Kernel, variant: Variant) -> Result<Vec<u8>> {
        let name_target = |error| match error {
            CompileError::NoThread(_) => error,
            _ => CompileError::Target(format!("for {}, {error}", self.info.name)),
        };
        self.add(kernel, variant, &self.target).map_err(name_target)?;
        for later in self.target.later_cards().iter().filter(|_| kernel.has_tiles()) {
            let Some((card, _)) = later.card() else { continue };
            let mut kernel = kernel.clone();
            replace_arithmetic(&mut kernel.body, self.info.arithmetic, Arithmetic::of_gpu(card));
            match self.add(&kernel, variant, later) {
                // That card has too little shared memory, and the pack doesn't name it.
                Err(CompileError::Limit { .. }) => {}
                added => added.map_err(name_target)?,
            }
        }
        self.interpreter.compile(kernel, variant).await
    }

    async fn load(&self, kernel: &Arc<Kernel>, variant: Variant, code: &[u8]) -> Result<Program> {
        self.interpreter.load(kernel, variant, code).await
    }

    async fn timestamp(&self) -> Result<Timestamp> {
        self.interpreter.timestamp().await
    }

    async fn elapsed(&self, start: &Timestamp, end: &Timestamp) -> Result<Duration> {
        self.interpreter.elapsed(start, end).await
    }

    /// A foreign kernel can be recorded between the kernels that are packed, and is not packed itself.
    async fn load_foreign(&self, _: Module<'_>, _: &str) -> Result<Program> {
        Ok(Program::new(()))
    }
}
