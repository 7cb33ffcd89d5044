//! A language model of Llama's architecture, with the whole forward pass in Millstream kernels.
//!
//! [`Model::load`] gives a [`Tokenizer`] and a [`Llama`]. An [`Engine`] batches requests on that, and
//! gives each its tokens as a `Stream`. [`service`] puts them behind OpenAI's HTTP interface. The
//! `generate` example is the program, and `generate_bench` times it.

#![forbid(unsafe_code)]
#![allow(clippy::needless_range_loop, reason = "a kernel's loop indexes several arrays alike")]

mod answer;
mod checkpoint;
mod config;
mod engine;
mod forward;
mod kernels;
mod llama;
mod metrics;
mod residual;
pub mod service;
mod tokenizer;
mod weights;

use std::path::Path;
use std::sync::Arc;

use millstream::Device;
pub use millstream_example_http::Fatal;
use millstream_example_hub::Repository;

pub use self::answer::{Answer, Finish};
pub use self::config::Config;
pub use self::engine::{Engine, Request, Tokens};
pub use self::kernels::{PAGE, Sampling};
pub use self::llama::{Cursor, Llama, Options};
pub use self::tokenizer::{Message, Tokenizer};

/// The model that is used unless another is named.
pub const DEFAULT_MODEL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";

/// A model that is ready to run.
#[derive(Debug)]
pub struct Model {
    /// Its name on the Hub, or its folder's name.
    pub name: String,
    /// Turns a conversation into tokens, and tokens into text.
    pub tokenizer: Arc<Tokenizer>,
    /// Turns tokens into more tokens.
    pub llama: Llama,
}

impl Model {
    /// Loads a model from a folder or the Hub onto `device`.
    ///
    /// # Errors
    ///
    /// If a file is missing or damaged, the model is of another kind, or the device has no room.
    pub async fn load(device: &Device, model: &Path, options: Options) -> Result<Self, Fatal> {
        let repository = Repository::new(model)?;
        let config = Config::read(&repository).await?;
        let tokenizer = Arc::new(Tokenizer::read(&repository, &config).await?);
        let llama = Llama::load(device, &repository, config, options).await?;
        Ok(Self { name: repository.name(), tokenizer, llama })
    }
}
