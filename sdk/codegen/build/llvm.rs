//! Finds LLVM's shared library, or says what to install.

use std::env;
use std::path::PathBuf;
use std::process::Command;

/// An `llvm-config` that answers.
struct Config {
    program: PathBuf,
    version: String,
}

impl Config {
    fn new(program: PathBuf) -> Option<Self> {
        let mut config = Self { program, version: String::new() };
        config.version = config.ask(&["--version"])?;
        Some(config)
    }

    fn ask(&self, args: &[&str]) -> Option<String> {
        let output = Command::new(&self.program).args(args).output().ok()?;
        output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
    }
}

/// Tells cargo how to link the LLVM that the features ask for.
pub(crate) fn link() -> Result<(), String> {
    let major = if cfg!(feature = "llvm19") { 19 } else { 22 };
    let variable = format!("LLVM_SYS_{major}1_PREFIX");
    println!("cargo::rerun-if-env-changed={variable}");
    let prefix = env::var_os(&variable).filter(|prefix| !prefix.is_empty()).map(PathBuf::from);
    let programs = match &prefix {
        Some(prefix) => vec![prefix.join("bin/llvm-config")],
        None => usual_programs(major),
    };
    let found: Vec<Config> = programs.into_iter().filter_map(Config::new).collect();
    let wanted = found.iter().find(|config| config.version.starts_with(&format!("{major}.")));
    let problem = match (wanted, found.first(), prefix) {
        (Some(config), ..) => match link_with(config) {
            Ok(()) => return Ok(()),
            Err(lack) => format!("the one of {} has no {lack}", config.program.display()),
        },
        (None, Some(other), _) => format!("{} is {}", other.program.display(), other.version),
        (None, None, Some(prefix)) => {
            format!("{variable} is {}, which has no bin/llvm-config", prefix.display())
        }
        (None, None, None) => "none was found".to_owned(),
    };
    Err(format!(
        "Millstream needs LLVM {major}, but {problem}.\n\
         Install it with `apt install llvm-{major}-dev`, `brew install llvm@{major}` or \
         conda-forge's `llvmdev={major}`, or set {variable} to the folder that has bin/llvm-config.\n\
         LLVM 22 is the default, and millstream's `llvm19` feature picks LLVM 19. A library of \
         kernels needs neither: use `default-features = false`."
    ))
}

fn usual_programs(major: u32) -> Vec<PathBuf> {
    let mut programs = vec![format!("llvm-config-{major}"), "llvm-config".to_owned()];
    programs.push(format!("/usr/lib64/llvm{major}/bin/llvm-config"));
    for brew in ["/opt/homebrew", "/usr/local"] {
        programs.push(format!("{brew}/opt/llvm@{major}/bin/llvm-config"));
    }
    programs.into_iter().map(PathBuf::from).collect()
}

/// Gives the name of what this LLVM lacks, if anything.
fn link_with(config: &Config) -> Result<(), String> {
    let built = config.ask(&["--targets-built"]).unwrap_or_default();
    let missing = |target: &&str| !built.split_whitespace().any(|name| name == *target);
    if let Some(target) = ["X86", "AArch64", "NVPTX"].into_iter().find(missing) {
        return Err(format!("{target} back end"));
    }
    let answers = config.ask(&["--libdir"]).zip(config.ask(&["--link-shared", "--libs"]));
    let (folder, flags) = answers.ok_or("shared library")?;
    println!("cargo::rustc-link-search=native={folder}");
    for name in flags.split_whitespace().filter_map(|flag| flag.strip_prefix("-l")) {
        println!("cargo::rustc-link-lib=dylib={name}");
    }
    Ok(())
}
