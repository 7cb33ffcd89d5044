//! An axum service that finds the edges in a picture, by awaiting two Millstream kernels.
//!
//! | Route | Answer |
//! |---|---|
//! | `POST /edges` | The body is a PNG or JPEG; the answer is a PNG of its edges |
//! | `GET /` | A page that plots the device's utilization |
//! | `GET /utilization` | Samples, as server-sent events of JSON |
//! | `GET /metrics` | Prometheus's text format |
//! | `GET /healthz` | 200 while the device works, and then 503 with the cause |
//!
//! The `image_service` example serves it, and the `demo` example also sends it requests and checks the answers.

pub mod client;
mod codec;
mod edges;
mod kernels;
mod monitoring;
pub mod reference;
mod refusal;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::routing::{get, post};
use millstream::Device;
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;

pub use codec::{Picture, decode, encode_png};
pub use edges::{MAX_BODY_BYTES, MAX_PIXELS, MAX_REQUESTS};
pub use refusal::Refusal;

/// Any error that ends the program.
pub type Fatal = Box<dyn std::error::Error + Send + Sync>;

/// How long clients get to take their answers once the service has stopped and its work is done.
const LAST_CALL: Duration = Duration::from_secs(10);

/// The service on one device.
#[derive(Clone, Debug)]
pub struct Service {
    device: Device,
    /// A permit for each request that has been let in.
    requests: Arc<Semaphore>,
    /// A permit for each decoded pixel in memory.
    pixels: Arc<Semaphore>,
    stopping: watch::Sender<bool>,
    /// The task that sets the gauges, which ends with the last clone.
    _reporting: Arc<JoinSet<()>>,
}

impl Service {
    /// Installs the process's metrics recorder, and compiles the kernels so that no request waits for that.
    ///
    /// # Errors
    ///
    /// Fails if another recorder is installed, or the kernels can't run on the device.
    pub async fn new(device: Device) -> Result<Self, Fatal> {
        monitoring::install_recorder()?;
        let mut reporting = JoinSet::new();
        reporting.spawn(monitoring::report(&device));
        let picture = Picture { width: 1, height: 1, pixels: vec![0] };
        device.warm(async |stream| kernels::find_edges(&stream, picture).await).await?;
        Ok(Self {
            device,
            requests: Arc::new(Semaphore::new(MAX_REQUESTS)),
            pixels: Arc::new(Semaphore::new(2 * MAX_PIXELS as usize)),
            stopping: watch::Sender::new(false),
            _reporting: Arc::new(reporting),
        })
    }

    /// Serves until `shutdown` resolves and the requests under way have been answered. Clients that
    /// stall get ten seconds more.
    ///
    /// # Errors
    ///
    /// Fails if the listener does.
    pub async fn serve(
        self,
        listener: TcpListener,
        shutdown: impl Future<Output = ()> + Send + 'static,
    ) -> std::io::Result<()> {
        let (stopping, requests) = (self.stopping.clone(), self.requests.clone());
        let mut has_stopped = stopping.subscribe();
        let router = Router::new()
            .route("/", get(monitoring::page))
            .route("/edges", post(edges::handle))
            .route("/healthz", get(monitoring::health))
            .route("/metrics", get(monitoring::metrics))
            .route("/page.js", get(monitoring::script))
            .route("/utilization", get(monitoring::utilization))
            .with_state(self);
        let server = axum::serve(listener, router).with_graceful_shutdown(async move {
            shutdown.await;
            stopping.send_replace(true);
        });
        // A client that never finishes its headers, or never reads, must not keep the process alive.
        let overdue = async {
            drop(has_stopped.wait_for(|&stopping| stopping).await);
            let _idle = requests.acquire_many(MAX_REQUESTS as u32).await;
            tokio::time::sleep(LAST_CALL).await;
        };
        tokio::select! {
            served = server => served,
            () = overdue => Ok(()),
        }
    }
}
