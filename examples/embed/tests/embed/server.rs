//! A service on a port of its own, and ways to talk to it.

use std::net::SocketAddr;

use millstream_embed::Model;
use millstream_embed::service::Service;
use reqwest::{Client, Method};
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

#[derive(Clone)]
pub(crate) struct Caller {
    pub(crate) address: SocketAddr,
    client: Client,
}

/// The service shuts down when `stop` is dropped.
pub(crate) struct Server {
    pub(crate) stop: oneshot::Sender<()>,
    pub(crate) task: JoinHandle<std::io::Result<()>>,
}

pub(crate) async fn start(model: Model, max_requests: u16) -> (Caller, Server) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (address, (stop, stopped)) = (listener.local_addr().unwrap(), oneshot::channel());
    let service = Service::new(model).await.unwrap().with_max_requests(max_requests);
    let task = tokio::spawn(service.serve(listener, async { drop(stopped.await) }));
    let client = Client::builder().no_proxy().tls_built_in_root_certs(false).build().unwrap();
    (Caller { address, client }, Server { stop, task })
}

impl Caller {
    pub(crate) async fn ask(&self, method: Method, path: &str, body: Vec<u8>) -> (u16, String) {
        let request = self.client.request(method, format!("http://{}{path}", self.address));
        let response = request.body(body).send().await.unwrap();
        (response.status().as_u16(), response.text().await.unwrap())
    }

    pub(crate) async fn get(&self, path: &str) -> (u16, String) {
        self.ask(Method::GET, path, Vec::new()).await
    }

    pub(crate) async fn post(&self, body: impl Into<Vec<u8>>) -> (u16, Value) {
        let (status, text) = self.ask(Method::POST, "/v1/embeddings", body.into()).await;
        (status, serde_json::from_str(&text).unwrap())
    }

    pub(crate) async fn embed(&self, texts: &[String]) -> Vec<Vec<f32>> {
        let (status, answer) = self.post(json!({ "input": texts }).to_string()).await;
        assert_eq!(status, 200, "{answer}");
        let items = answer["data"].as_array().unwrap().iter();
        items.map(|item| serde_json::from_value(item["embedding"].clone()).unwrap()).collect()
    }

    /// Starts a request. Dropping the connection hangs up.
    pub(crate) async fn begin(&self, texts: &[String]) -> TcpStream {
        let body = json!({ "input": texts }).to_string();
        let head =
            format!("POST /v1/embeddings HTTP/1.1\r\nhost: test\r\ncontent-length: {}", body.len());
        let mut connection = TcpStream::connect(self.address).await.unwrap();
        connection.write_all(format!("{head}\r\n\r\n{body}").as_bytes()).await.unwrap();
        connection
    }

    /// Returns once the service has let in exactly this many texts.
    pub(crate) async fn until_under_way(&self, texts: usize) {
        let line = format!("\nembed_texts_under_way {texts}\n");
        while !self.get("/metrics").await.1.contains(&line) {}
    }
}
