//! PoCL, through the `pocl-peer` program beside this one.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use anyhow::{Context, Result, bail};
use tempfile::TempDir;

use crate::kernels::{Data, Problem};

pub(super) struct Pocl {
    child: Child,
    answers: BufReader<ChildStdout>,
    folder: TempDir,
    pub(super) version: String,
}

impl Pocl {
    pub(super) fn open() -> Result<Self> {
        let (program, folder) =
            (std::env::current_exe()?.with_file_name("pocl-peer"), TempDir::new()?);
        let mut command = Command::new(&program);
        // Its own cache would make cold compiles warm.
        command.env("POCL_KERNEL_CACHE", "0").current_dir(&folder);
        // Its buffers get huge pages, as Millstream's do.
        command.env("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().with_context(|| program.display().to_string())?;
        let answers = BufReader::new(child.stdout.take().context("no pipe")?);
        let mut pocl = Self { child, answers, folder, version: String::new() };
        pocl.version = pocl.answer()?;
        Ok(pocl)
    }

    fn answer(&mut self) -> Result<String> {
        let mut line = String::new();
        if self.answers.read_line(&mut line)? == 0 {
            self.child.stderr.take().context("it has exited")?.read_to_string(&mut line)?;
            bail!("{}", line.lines().next().unwrap_or("it has exited"));
        }
        Ok(line.trim().to_owned())
    }

    /// The seconds that a command took, by the child's own clock.
    fn ask(&mut self, command: &str) -> Result<f64> {
        writeln!(self.child.stdin.as_mut().context("no pipe")?, "{command}")?;
        Ok(self.answer()?.parse()?)
    }

    /// Builds a kernel and launches it once, which is when PoCL finishes compiling it.
    pub(super) fn prepare(&mut self, problem: &Problem, data: &Data) -> Result<()> {
        for (file, floats) in [("a", &data.a), ("b", &data.b), ("out", &data.out)] {
            let bytes: Vec<u8> = floats.iter().flat_map(|float| float.to_ne_bytes()).collect();
            fs::write(self.folder.path().join(file), bytes)?;
        }
        let [[columns, rows], [x, y]] = (problem.geometry)(data.n);
        let mut command = format!("load {} {} {} {}", problem.name, data.n, columns * x, rows * y);
        // Elsewhere PoCL picks the shape of a block, as Millstream does.
        if matches!(problem.name, "sum" | "softmax" | "matmul" | "histogram") {
            command += &format!(" {x} {y}");
        }
        self.ask(&command)?;
        self.run().map(drop)
    }

    pub(super) fn run(&mut self) -> Result<f64> {
        self.ask("run")
    }

    pub(super) fn output(&mut self) -> Result<Vec<f32>> {
        self.ask("save")?;
        let bytes = fs::read(self.folder.path().join("out"))?;
        Ok(bytes.as_chunks().0.iter().map(|&float| f32::from_ne_bytes(float)).collect())
    }
}

impl Drop for Pocl {
    fn drop(&mut self) {
        // Waiting closes its input, which ends it.
        _ = self.child.wait();
    }
}
