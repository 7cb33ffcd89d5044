//! Finding a model's files, in a folder or on the Hugging Face Hub.

use std::error::Error;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use hf_hub::api::tokio::{Api, ApiBuilder, ApiError, Progress};
use hf_hub::{Cache, CacheRepo};
use indicatif::ProgressBar;

use crate::Fatal;

/// The model that is used unless another is named.
pub const DEFAULT_MODEL: &str = "sentence-transformers/all-MiniLM-L6-v2";

/// Why a model can't be loaded.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each variant's message says what it is")]
pub enum LoadError {
    #[error("{0} is neither a folder nor the name of a model on the Hub, such as {DEFAULT_MODEL}")]
    NoSuchModel(String),
    #[error(
        "there is no folder {model}, and that model's {file} could not be downloaded: {cause}. \
         Without a network, name a folder that holds config.json, model.safetensors and tokenizer.json"
    )]
    Download { model: String, file: &'static str, cause: String },
    #[error("cannot read {}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("cannot use {}: {cause}", path.display())]
    Invalid { path: PathBuf, cause: String },
}

/// Where a model's three files are.
#[derive(Clone, Debug)]
pub struct ModelFiles {
    /// Its `config.json`.
    pub config: PathBuf,
    /// Its `model.safetensors`.
    pub weights: PathBuf,
    /// Its `tokenizer.json`.
    pub tokenizer: PathBuf,
}

impl ModelFiles {
    /// The files in `folder`.
    pub fn in_folder(folder: &Path) -> Self {
        Self {
            config: folder.join("config.json"),
            weights: folder.join("model.safetensors"),
            tokenizer: folder.join("tokenizer.json"),
        }
    }

    /// The files in the folder `model` if there is one, or else those of that model on the Hub. They
    /// are downloaded once, with a progress bar on standard error, into the Hub's usual cache.
    ///
    /// # Errors
    ///
    /// If `model` is neither, or a download fails.
    pub async fn find(model: &Path) -> Result<Self, LoadError> {
        if model.is_dir() {
            return Ok(Self::in_folder(model));
        }
        let name = model.to_str().filter(|name| is_hub_name(name) && !model.exists());
        let name = name.ok_or_else(|| LoadError::NoSuchModel(model.display().to_string()))?;
        let get = async |file| {
            let cause = |error: Fatal| with_sources(&*error);
            let failed = |cause| LoadError::Download { model: name.to_owned(), file, cause };
            from_hub(name, file).await.map_err(cause).map_err(failed)
        };
        Ok(Self {
            config: get("config.json").await?,
            tokenizer: get("tokenizer.json").await?,
            weights: get("model.safetensors").await?,
        })
    }
}

/// Whether `name` has the form `owner/model`.
fn is_hub_name(name: &str) -> bool {
    let is_part = |part: &str| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric())
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    name.split_once('/').is_some_and(|(owner, model)| is_part(owner) && is_part(model))
}

async fn from_hub(model: &str, file: &str) -> Result<PathBuf, Fatal> {
    let cache = Cache::from_env().model(model.to_owned());
    if let Some(path) = cache.get(file) {
        return Ok(path);
    }
    let api = ApiBuilder::from_env().build()?;
    let repository = api.model(model.to_owned());
    match repository.download(file).await {
        Err(ApiError::MissingHeader(_)) => {
            from_mirror(&api, &repository.url(file), &cache, file).await
        }
        downloaded => Ok(downloaded?),
    }
}

/// Downloads from a mirror that names a file's commit only in answer to `HEAD`, which is how the
/// Hub's Python client asks and hf-hub doesn't.
async fn from_mirror(
    api: &Api,
    url: &str,
    cache: &CacheRepo,
    file: &str,
) -> Result<PathBuf, Fatal> {
    let head = api.client().head(url).send().await?.error_for_status()?;
    let commit = head.headers().get("x-repo-commit").and_then(|commit| commit.to_str().ok());
    let commit = commit
        .filter(|commit| !commit.is_empty() && commit.chars().all(|c| c.is_ascii_hexdigit()))
        .ok_or("the server did not say which commit it has")?;
    let folder = cache.pointer_path(commit);
    std::fs::create_dir_all(&folder)?;

    let mut response = api.client().get(url).send().await?.error_for_status()?;
    let (mut partial, mut bar) = (tempfile::NamedTempFile::new_in(&folder)?, ProgressBar::new(0));
    Progress::init(&mut bar, response.content_length().unwrap_or(0) as usize, file).await;
    while let Some(chunk) = response.chunk().await? {
        partial.write_all(&chunk)?;
        bar.inc(chunk.len() as u64);
    }
    bar.finish();
    partial.persist(folder.join(file))?;
    cache.create_ref(commit)?;
    Ok(folder.join(file))
}

/// An error's message and its innermost cause, which is where a network error says what happened.
fn with_sources(error: &(dyn Error + 'static)) -> String {
    let root = std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error);
    let (outer, root) = (error.to_string(), root.to_string());
    if outer.contains(&root) { outer } else { format!("{outer}: {root}") }
}

pub(crate) fn read(path: &Path) -> Result<Vec<u8>, LoadError> {
    let bytes = std::fs::read(path)
        .map_err(|cause| LoadError::Unreadable { path: path.to_owned(), cause })?;
    if bytes.starts_with(b"version https://git-lfs") {
        let cause = "it is a Git LFS pointer; run `git lfs pull` in its folder".to_owned();
        return Err(LoadError::Invalid { path: path.to_owned(), cause });
    }
    Ok(bytes)
}

/// A file's text, without the byte-order mark that some editors add.
pub(crate) fn read_json_text(path: &Path) -> Result<String, LoadError> {
    let not_text =
        |_| LoadError::Invalid { path: path.to_owned(), cause: "it is not UTF-8".to_owned() };
    let text = String::from_utf8(read(path)?).map_err(not_text)?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}
