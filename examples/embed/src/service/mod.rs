//! The model behind OpenAI's HTTP interface.
//!
//! | Route | Answer |
//! |---|---|
//! | `POST /v1/embeddings` | An embedding for each text in `input` |
//! | `GET /metrics` | Prometheus's text format |
//! | `GET /healthz` | 200 while the device works, and then 503 with the cause |

mod batcher;
mod embeddings;
mod monitoring;
mod refusal;
mod wire;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::{Method, Uri};
use axum::routing::{get, post};
use axum::serve::ListenerExt;
use millstream::Device;
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, mpsc, watch};

use self::batcher::Job;
use self::refusal::Refusal;
use crate::{Fatal, Model, Tokenizer};

/// The largest request body.
pub const MAX_BODY_BYTES: usize = 4 << 20;
/// The most texts in one request, which is OpenAI's limit too.
pub const MAX_INPUTS: usize = 2048;
/// The most texts in all the requests that are under way. Any more are refused.
pub const MAX_TEXTS: usize = 4 * MAX_INPUTS;
/// The most requests that are under way, unless [`Service::with_max_requests`] says otherwise.
pub const MAX_REQUESTS: u16 = 256;

/// How long a client may take to send a body, or to collect its answer once the service is stopping.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(20);

/// A model with every graph captured, and its limits.
#[derive(Debug)]
pub struct Service {
    model: Model,
    max_requests: u16,
}

/// What the handlers share.
#[derive(Debug)]
struct Shared {
    name: String,
    device: Device,
    tokenizer: Tokenizer,
    /// A permit for each request that is under way.
    requests: Arc<Semaphore>,
    /// A permit for each of their texts.
    texts: Arc<Semaphore>,
    /// A permit for each core, which bounds the threads that parse, tokenize and print.
    cores: Arc<Semaphore>,
    /// The permits bound this queue.
    jobs: mpsc::UnboundedSender<Job>,
}

impl Service {
    /// Installs the process's metrics recorder and captures the graphs, so that no request waits.
    ///
    /// # Errors
    ///
    /// If another recorder is installed, or the device fails.
    pub async fn new(mut model: Model) -> Result<Self, Fatal> {
        monitoring::install_recorder()?;
        model.encoder.warm().await?;
        Ok(Self { model, max_requests: MAX_REQUESTS })
    }

    /// Sets how many requests may be under way before the next gets 429.
    pub fn with_max_requests(self, max_requests: u16) -> Self {
        Self { max_requests, ..self }
    }

    /// Serves until `shutdown` resolves and the requests under way have been answered.
    ///
    /// # Errors
    ///
    /// If the listener fails.
    pub async fn serve(
        self,
        listener: TcpListener,
        shutdown: impl Future<Output = ()> + Send + 'static,
    ) -> std::io::Result<()> {
        let Model { name, tokenizer, encoder } = self.model;
        let (device, (jobs, queue)) = (encoder.device().clone(), mpsc::unbounded_channel());
        let requests = Arc::new(Semaphore::new(self.max_requests.into()));
        let shared = Shared {
            name,
            tokenizer,
            jobs,
            device: device.clone(),
            requests: Arc::clone(&requests),
            texts: Arc::new(Semaphore::new(MAX_TEXTS)),
            cores: Arc::new(Semaphore::new(
                std::thread::available_parallelism().map_or(1, Into::into),
            )),
        };
        let router = Router::new()
            .route("/v1/embeddings", post(embeddings::handle))
            .route("/healthz", get(monitoring::health))
            .route("/metrics", get(monitoring::metrics))
            .fallback(async |uri: Uri| Refusal::NoSuchRoute(uri.path().to_owned()))
            .method_not_allowed_fallback(async |method: Method| Refusal::WrongMethod(method))
            .with_state(Arc::new(shared));
        // It ends with the last handler, which holds the queue's other end.
        tokio::spawn(batcher::run(encoder, queue));

        let (stop, mut stopping) = watch::channel(false);
        let listener = listener.tap_io(|connection| drop(connection.set_nodelay(true)));
        let server = axum::serve(listener, router).with_graceful_shutdown(async move {
            shutdown.await;
            stop.send_replace(true);
        });
        // A client that never finishes its headers, or never reads, must not keep the process alive.
        let only_stalled_clients_are_left = async {
            drop(stopping.wait_for(|&stopping| stopping).await);
            let _every_place = requests.acquire_many(self.max_requests.into()).await;
            tokio::time::sleep(CLIENT_TIMEOUT).await;
        };
        tokio::select! {
            served = server => served,
            () = only_stalled_clients_are_left => Ok(()),
            () = monitoring::report(device) => Ok(()),
        }
    }
}
