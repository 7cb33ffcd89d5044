//! A small client for the service, which the demo and the tests share.

use std::net::SocketAddr;

use axum::body::{Body, Bytes};
use axum::http::{Method, Request, Response};
use http_body_util::BodyExt;
use hyper_util::client::legacy::{self, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;

use crate::Fatal;

/// Connections to one server. A clone shares them.
#[derive(Clone, Debug)]
pub struct Client {
    address: SocketAddr,
    pool: legacy::Client<HttpConnector, Body>,
}

impl Client {
    /// A client for the service at `address`. It connects on first use.
    pub fn new(address: SocketAddr) -> Self {
        Self { address, pool: legacy::Client::builder(TokioExecutor::new()).build_http() }
    }

    /// Sends a request, and returns as soon as the answer's headers have come.
    ///
    /// # Errors
    ///
    /// Fails if the connection does. An answer of any status is a success.
    pub async fn send(
        &self,
        method: Method,
        path: &str,
        body: Body,
    ) -> Result<Response<Body>, Fatal> {
        let request = Request::builder()
            .method(method)
            .uri(format!("http://{}{path}", self.address))
            .body(body)?;
        Ok(self.pool.request(request).await?.map(Body::new))
    }

    /// Posts a picture to `/edges`, and returns the whole answer.
    ///
    /// # Errors
    ///
    /// As for [`send`](Self::send).
    pub async fn edges(&self, picture: Bytes) -> Result<Response<Bytes>, Fatal> {
        let (head, body) = self.send(Method::POST, "/edges", picture.into()).await?.into_parts();
        Ok(Response::from_parts(head, body.collect().await?.to_bytes()))
    }
}
