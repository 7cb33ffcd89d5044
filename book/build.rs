//! Lists the pages, so that a new one is tested without being named anywhere.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=src");
    let book = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut pages = vec![book.join("../README.md")];
    for entry in fs::read_dir(book.join("src"))? {
        pages.push(entry?.path());
    }
    pages.retain(|page| page.is_file() && page.extension().is_some_and(|it| it == "md"));
    let module = |page: &PathBuf| {
        let name = page.file_stem().unwrap_or_default().to_string_lossy();
        let name = name.to_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        format!("#[doc = include_str!({page:?})]\nmod page_{name} {{}}\n")
    };
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    fs::write(out.join("pages.rs"), pages.iter().map(module).collect::<String>())
}
