//! The two ports of the operator and of the store: TLS for their work, and plain HTTP for probes and metrics.

use std::convert::Infallible;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use bytes::Bytes;
use callward_engine::approval;
use callward_engine::bundle::FEED_PATH;
use http::header::{CONTENT_TYPE, USER_AGENT};
use http::{HeaderValue, Request, Response, StatusCode};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use crate::admission::{self, Webhook};
use crate::certificates::Serving;
use crate::identity::Caller;
use crate::settings::{ADMIN_PORT, TLS_PORT};
use crate::{Operator, approvals, feed};

const HANDSHAKE: Duration = Duration::from_secs(20);
/// Longer than the API server keeps an idle connection, so that it is never the one surprised.
const IDLE: Duration = Duration::from_secs(120);

pub type Reply = Response<Full<Bytes>>;

pub fn text(status: StatusCode, message: impl Into<Bytes>) -> Reply {
    let mut reply = Response::new(Full::new(message.into()));
    *reply.status_mut() = status;
    reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(prometheus::TEXT_FORMAT));
    reply
}

pub fn json(value: &impl serde::Serialize) -> Reply {
    let Ok(body) = serde_json::to_vec(value) else {
        return text(StatusCode::INTERNAL_SERVER_ERROR, "");
    };
    let mut reply = Response::new(Full::new(body.into()));
    reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    reply
}

pub fn not_found() -> Reply {
    text(StatusCode::NOT_FOUND, "not found\n")
}

pub async fn read_json<T: DeserializeOwned>(
    body: Incoming,
    most_bytes: usize,
) -> anyhow::Result<T> {
    let body = Limited::new(body, most_bytes).collect().await.map_err(anyhow::Error::from_boxed)?;
    Ok(serde_json::from_slice(&body.to_bytes())?)
}

/// What a server shares with the rest of its process.
#[derive(Clone, Default)]
pub struct Life {
    /// Cancelled once the TLS port is open.
    pub ready: CancellationToken,
    pub stopping: CancellationToken,
}

pub async fn serve_operator(operator: Arc<Operator>) -> anyhow::Result<()> {
    let (life, serving) = (operator.life.clone(), operator.serving.clone());
    serve_tls(life, serving, move |caller: Arc<Caller>, request| {
        let operator = operator.clone();
        Box::pin(async move { route(&operator, &caller, request).await })
    })
    .await
}

/// `answer` also gets a value that lasts as long as the request's connection.
pub async fn serve_tls<C: Default + Send + Sync, F: Future<Output = Reply> + Send>(
    life: Life,
    serving: Arc<Serving>,
    answer: impl Fn(Arc<C>, Request<Incoming>) -> F + Clone + Send + Sync + 'static,
) -> anyhow::Result<()> {
    let acceptor = TlsAcceptor::from(serving.server_config()?);
    let listener = listen(TLS_PORT)?;
    life.ready.cancel();
    loop {
        let handshake = Box::pin(acceptor.accept(accept(&listener).await));
        let (life, answer) = (life.clone(), answer.clone());
        tokio::spawn(async move {
            let Ok(Ok(stream)) = timeout(HANDSHAKE, handshake).await else { return };
            let kept = Arc::default();
            serve(&life, Box::new(stream), |request| answer(Arc::clone(&kept), request)).await;
        });
    }
}

async fn route(operator: &Operator, caller: &Caller, request: Request<Incoming>) -> Reply {
    if let Some(webhook) = Webhook::at(request.uri().path()) {
        return Box::pin(admission::answer(operator, webhook, request.into_body())).await;
    }
    match request.uri().path() {
        approval::PATH => Box::pin(approvals::answer(operator, caller, request)).await,
        FEED_PATH => feed::answer(operator, caller, request.into_parts().0.headers).await,
        path if path.starts_with(feed::ACKS_PATH) => {
            Box::pin(feed::answer_peer(operator, caller, request.into_parts().0)).await
        }
        _ => not_found(),
    }
}

/// Tells one reader of the metrics from another: its address and its User-Agent.
pub type Scraper = (Option<IpAddr>, Option<HeaderValue>);

pub async fn serve_admin(
    life: Life,
    metrics: impl Fn(Scraper) -> String + Clone + Send + Sync + 'static,
) -> anyhow::Result<()> {
    let listener = listen(ADMIN_PORT)?;
    loop {
        let (stream, life, metrics) = (accept(&listener).await, life.clone(), metrics.clone());
        tokio::spawn(async move {
            let address = stream.peer_addr().ok().map(|peer| peer.ip());
            let is_ready = || life.ready.is_cancelled() && !life.stopping.is_cancelled();
            let answer = |request: Request<Incoming>| {
                let scraper = (address, request.headers().get(USER_AGENT).cloned());
                std::future::ready(match request.uri().path() {
                    "/metrics" => text(StatusCode::OK, metrics(scraper)),
                    "/ready" if !is_ready() => text(StatusCode::SERVICE_UNAVAILABLE, "not ready\n"),
                    "/ready" | "/live" => text(StatusCode::OK, "ok\n"),
                    _ => not_found(),
                })
            };
            serve(&life, stream, answer).await;
        });
    }
}

async fn serve<F: Future<Output = Reply>>(
    life: &Life,
    stream: impl AsyncRead + AsyncWrite + Unpin,
    answer: impl Fn(Request<Incoming>) -> F,
) {
    let service = service_fn(|request| {
        let reply = answer(request);
        async move {
            let mut reply = reply.await;
            // Sends the caller's next request to a replica that will still be there.
            if life.stopping.is_cancelled() {
                reply
                    .headers_mut()
                    .insert(http::header::CONNECTION, HeaderValue::from_static("close"));
            }
            Ok::<_, Infallible>(reply)
        }
    });
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(IDLE).max_buf_size(64 * 1024);
    // A connection that breaks is the caller's to report.
    let _ = builder.serve_connection(TokioIo::new(stream), service).await;
}

/// On both address families where the pod has both.
fn listen(port: u16) -> anyhow::Result<TcpListener> {
    let listen = |socket: TcpSocket, address: SocketAddr| {
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(4096)
    };
    (TcpSocket::new_v6().and_then(|socket| listen(socket, (Ipv6Addr::UNSPECIFIED, port).into())))
        .or_else(|_| listen(TcpSocket::new_v4()?, (Ipv4Addr::UNSPECIFIED, port).into()))
        .with_context(|| format!("cannot listen on port {port}"))
}

async fn accept(listener: &TcpListener) -> TcpStream {
    loop {
        match listener
            .accept()
            .await
            .and_then(|(stream, _)| stream.set_nodelay(true).map(|()| stream))
        {
            Ok(stream) => return stream,
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
}
