//! `/metrics`, `/ready` and `/live`. The whole cluster can reach this port, so it has nothing else.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use http::header::CONTENT_TYPE;
use http::{HeaderValue, Response, StatusCode};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::task::{AbortHandle, spawn};

use crate::Sidecar;
use crate::net::next_connection;

/// Past this many the oldest is dropped, so idle connections cannot keep the kubelet's probes out.
const MOST_CONNECTIONS: usize = 32;
const LONGEST_EXCHANGE: Duration = Duration::from_secs(10);

pub(crate) async fn serve(sidecar: Arc<Sidecar>, listener: TcpListener) {
    let mut open: Vec<AbortHandle> = Vec::new();
    loop {
        let socket = next_connection(&listener).await;
        open.retain(|connection| !connection.is_finished());
        if open.len() == MOST_CONNECTIONS {
            open.remove(0).abort();
        }
        let sidecar = sidecar.clone();
        let service = service_fn(move |request: http::Request<_>| {
            std::future::ready(Ok::<_, Infallible>(answer(&sidecar, request.uri().path())))
        });
        let connection = http1::Builder::new()
            .keep_alive(false)
            .max_buf_size(16 * 1024)
            .serve_connection(TokioIo::new(socket), service);
        open.push(spawn(tokio::time::timeout(LONGEST_EXCHANGE, connection)).abort_handle());
    }
}

fn answer(sidecar: &Sidecar, path: &str) -> Response<String> {
    let (status, text) = match path {
        "/metrics" => (StatusCode::OK, sidecar.metrics()),
        "/ready" if sidecar.stopping.is_cancelled() => {
            (StatusCode::SERVICE_UNAVAILABLE, "stopping\n".into())
        }
        "/ready" | "/live" => (StatusCode::OK, "ok\n".into()),
        _ => (StatusCode::NOT_FOUND, "not found\n".into()),
    };
    let mut response = Response::new(text);
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(prometheus::TEXT_FORMAT));
    response
}
