//! Fingerprints the compiler's source, so that code cached by another build of the same version,
//! such as another git revision, is never taken for this one's.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::{fs, io};

pub(crate) fn export() -> io::Result<()> {
    let mut hasher = DefaultHasher::new();
    // A published package has no neighbour, but its version then fixes the IR's.
    for folder in ["src", "../ir/src"].map(Path::new).into_iter().filter(|path| path.is_dir()) {
        println!("cargo::rerun-if-changed={}", folder.display());
        hash(folder, &mut hasher)?;
    }
    println!("cargo::rustc-env=MILLSTREAM_CODEGEN_SOURCE={:016x}", hasher.finish());
    Ok(())
}

fn hash(path: &Path, hasher: &mut DefaultHasher) -> io::Result<()> {
    if path.is_file() {
        fs::read(path)?.hash(hasher);
        return Ok(());
    }
    let entries = fs::read_dir(path)?.map(|entry| Ok(entry?.path()));
    let mut entries = entries.collect::<io::Result<Vec<_>>>()?;
    entries.sort();
    entries.iter().try_for_each(|entry| hash(entry, hasher))
}
