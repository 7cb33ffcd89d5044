//! ISPC's code for this CPU, built by the `ispc` on the path and run on rayon's pool.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use libloading::Library;
use rayon::prelude::*;

use crate::kernels::Data;

const SOURCE: &str = include_str!("../../peers/kernels.ispc");

type Function = unsafe extern "C" fn(i32, *const f32, *mut f32, i32, i32);

/// One build, for one gang size.
pub(super) struct Ispc(Library);

/// The targets worth trying: a gang of one register and of two.
pub(super) fn targets() -> [&'static str; 2] {
    #[cfg(target_arch = "x86_64")]
    return match is_x86_feature_detected!("avx512bw") {
        true => ["avx512skx-i32x16", "avx2-i32x16"],
        false => ["avx2-i32x8", "avx2-i32x16"],
    };
    #[cfg(not(target_arch = "x86_64"))]
    return ["neon-i32x4", "neon-i32x8"];
}

impl Ispc {
    pub(super) fn build(target: &str) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        std::fs::write(folder.path().join("kernels.ispc"), SOURCE)?;
        let target = format!("--target={target}");
        let steps: [(&str, &[&str]); 2] = [
            ("ispc", &["-O3", "--pic", "--wno-perf", &target, "kernels.ispc", "-o", "kernels.o"]),
            ("cc", &["-shared", "kernels.o", "-o", "kernels.so"]),
        ];
        for (program, args) in steps {
            let output = Command::new(program).args(args).current_dir(&folder).output();
            let output = output.with_context(|| format!("`{program}` can't be run"))?;
            ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        }
        // SAFETY: the library has no initialisers.
        Ok(Self(unsafe { Library::new(folder.path().join("kernels.so")) }?))
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.function(name).is_ok()
    }

    fn function(&self, name: &str) -> Result<Function> {
        // SAFETY: every function in the library has this type.
        Ok(*unsafe { self.0.get::<Function>(name.as_bytes()) }?)
    }

    pub(super) fn run(&self, name: &str, data: &Data, out: &mut [f32]) -> Result<()> {
        let function = self.function(name)?;
        let piece = match name {
            "mandelbrot" => data.n,
            "nbody" => 3 * 64,
            _ => 1 << 14,
        };
        out.par_chunks_mut(piece).enumerate().for_each(|(index, part)| {
            let [n, first, count] = [data.n, index * piece, part.len()].map(|size| size as i32);
            // SAFETY: it writes `count` elements, and reads only its own problem's input.
            unsafe { function(n, data.a.as_ptr(), part.as_mut_ptr(), first, count) }
        });
        Ok(())
    }
}
