//! Serves HTTP/1.1 and HTTP/2 to the agent, and opens the tunnels that CONNECT asks for.

use std::convert::Infallible;
use std::io::{Read, Write};
use std::pin::{Pin, pin};
use std::sync::Arc;

use bytes::BytesMut;
use callward_engine::audit::Attempt;
use callward_engine::fault::Fault;
use callward_engine::normalize::Destination;
use http::{Method, Request, Response, Version};
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

use super::{Connection, Stream, is_shed};
use crate::call::{self, ReplyBody};
use crate::memory::overloaded;

/// How much an HTTP/2 peer may send ahead of what has been passed on.
pub(crate) const WINDOW: u32 = 512 * 1024;

impl Connection {
    pub(super) async fn serve_http<S>(self, client: S, http2: bool) -> Result<(), Fault>
    where
        S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let (sidecar, client) = (self.sidecar.clone(), TokioIo::new(client));
        let header_bytes = sidecar.limits.header_bytes;
        let connection = Arc::new(self);
        let service = service_fn(move |request| Box::pin(connection.clone().answer(request)));
        let ended = if http2 {
            let mut builder = http2::Builder::new(TokioExecutor::new());
            builder.max_header_list_size(header_bytes as u32).max_send_buf_size(64 * 1024);
            builder
                .initial_connection_window_size(2 * WINDOW)
                .initial_stream_window_size(WINDOW / 2);
            let serving = builder.auto_date_header(false).serve_connection(client, service);
            Box::pin(sidecar.until_drained(serving, http2::Connection::graceful_shutdown)).await
        } else {
            let mut builder = http1::Builder::new();
            builder
                .timer(TokioTimer::new())
                .header_read_timeout(sidecar.read_timeout())
                .max_buf_size(header_bytes);
            let serving =
                builder.auto_date_header(false).serve_connection(client, service).with_upgrades();
            Box::pin(
                sidecar.until_drained(serving, http1::UpgradeableConnection::graceful_shutdown),
            )
            .await
        };
        match ended {
            Err(error) if error.is_parse_too_large() => {
                Err(Fault::too_large("The request's head", header_bytes, "bytes"))
            }
            Err(error) if error.is_parse() => {
                Err(Fault::malformed(format!("The request is not valid HTTP: {error}.")))
            }
            Err(error) if is_shed(&error) && !error.is_user() => Err(overloaded()),
            _ => Ok(()),
        }
    }

    async fn answer(
        self: Arc<Self>,
        request: Request<Incoming>,
    ) -> Result<Response<ReplyBody>, Infallible> {
        if request.method() == Method::CONNECT {
            return Ok(Box::pin(self.tunnel(request)).await);
        }
        let stream =
            (request.version() == Version::HTTP_2).then(|| self.sidecar.connections.try_acquire());
        if let Some(Err(_)) = stream {
            let attempt = Attempt::request(self.target.clone(), &request.into_parts().0);
            return Ok(Box::pin(call::refuse(&self.sidecar, attempt, &overloaded())).await);
        }
        Ok(call::handle(&self, request).await)
    }

    /// Serves what comes through the tunnel as if the agent had connected to its target.
    async fn tunnel(&self, mut request: Request<Incoming>) -> Response<ReplyBody> {
        let sidecar = self.sidecar.clone();
        let upgrade = hyper::upgrade::on(&mut request);
        let (head, _) = request.into_parts();
        let target =
            head.uri.authority().and_then(|authority| Destination::parse(authority.as_str(), 443));
        let engine = sidecar.engine();
        let refusal = match &target {
            Some(target) if !self.tls && head.version < Version::HTTP_2 => {
                match sidecar.admit(&engine, target, None).await {
                    Ok(None) if !engine.declares(target) => Some(Fault::unknown_destination()),
                    admitted => admitted.err(),
                }
            }
            _ => Some(Fault::malformed("CONNECT must name a host and port, over plain HTTP/1.1.")),
        };
        if let Some(fault) = refusal {
            return call::refuse(&sidecar, Attempt::request(target, &head), &fault).await;
        }
        self.sidecar.tasks.spawn(async move {
            let Ok(Ok(parts)) = upgrade.await.map(|tunnel| tunnel.downcast::<TokioIo<Stream>>())
            else {
                return;
            };
            let mut client = parts.io.into_inner();
            client.unread = BytesMut::from_iter(parts.read_buf.iter().chain(&client.unread));
            Connection { sidecar, target, tls: false }.serve(client).await;
        });
        Response::new(ReplyBody::empty())
    }
}

impl crate::Sidecar {
    /// Drives a connection, and asks it to finish its requests and close once the sidecar stops.
    async fn until_drained<C: Future>(&self, serving: C, drain: fn(Pin<&mut C>)) -> C::Output {
        let mut serving = pin!(serving);
        tokio::select! {
            biased;
            ended = &mut serving => return ended,
            () = self.stopping.cancelled() => drain(serving.as_mut()),
        }
        serving.await
    }
}

/// Answers a connection that there is no room for, as well as can be done without waiting.
pub(super) fn turn_away(socket: TcpStream) {
    const REPLY: &[u8] = b"HTTP/1.1 503 Service Unavailable\r\ncallward-decision: deny\r\nretry-after: 1\r\ncontent-length: 0\r\nconnection: close\r\n\r\n";
    if let Ok(mut socket) = socket.into_std() {
        let _ = socket.read(&mut [0; 4096]);
        let _ = socket.write(REPLY);
    }
}
