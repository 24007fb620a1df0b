//! Serves HTTP/1.1 and HTTP/2 to the agent, and opens the tunnels that CONNECT asks for.

use std::convert::Infallible;
use std::io::{Read, Write};
use std::pin::Pin;
use std::sync::Arc;

use bytes::BytesMut;
use callward_engine::audit::Attempt;
use callward_engine::fault::Fault;
use callward_engine::normalize::Destination;
use futures::FutureExt;
use http::{Method, Request, Response, Version};
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::OwnedSemaphorePermit;

use super::{Connection, Stream, is_shed};
use crate::Sidecar;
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
        let service =
            service_fn(move |request| connection.clone().answer(request).map(Ok::<_, Infallible>));
        let ended = if http2 {
            let mut builder = http2::Builder::new(TokioExecutor::new());
            // The library refuses a head without a word to us, so its own limit is the higher one.
            builder.max_header_list_size(u32::try_from(2 * header_bytes).unwrap_or(u32::MAX));
            builder
                .initial_connection_window_size(2 * WINDOW)
                .initial_stream_window_size(WINDOW / 2);
            builder.max_send_buf_size(64 * 1024).auto_date_header(false);
            let mut serving = Box::new(builder.serve_connection(client, service));
            sidecar.until_drained(&mut *serving, http2::Connection::graceful_shutdown).await
        } else {
            let mut builder = http1::Builder::new();
            builder.timer(TokioTimer::new()).header_read_timeout(sidecar.read_timeout());
            builder
                .max_buf_size(header_bytes)
                .max_header_size(header_bytes)
                .auto_date_header(false);
            let mut serving = Box::new(builder.serve_connection(client, service).with_upgrades());
            let drain = http1::UpgradeableConnection::graceful_shutdown;
            let ended = sidecar.until_drained(&mut *serving, drain).await;
            // An idle connection times out too, and that is no request.
            if ended.as_ref().is_err_and(hyper::Error::is_timeout)
                && serving.into_parts().is_some_and(|parts| !parts.read_buf.trim_ascii().is_empty())
            {
                return Err(call::too_slow());
            }
            ended
        };
        match ended {
            Err(error) if error.is_parse_too_large() => Err(head_too_large(header_bytes)),
            Err(error) if error.is_parse() => {
                Err(Fault::malformed(format!("The request is not valid HTTP: {error}.")))
            }
            Err(error) if is_shed(&error) && !error.is_user() => Err(overloaded()),
            _ => Ok(()),
        }
    }

    fn answer(
        self: Arc<Self>,
        request: Request<Incoming>,
    ) -> impl Future<Output = Response<ReplyBody>> {
        let (permit, reply) = if request.method() == Method::CONNECT {
            (None, self.tunnel(request).boxed())
        } else {
            match self.make_room(&request) {
                Ok(permit) => (permit, call::handle(self, request)),
                Err(fault) => {
                    let attempt = Attempt::request(self.target.clone(), &request.into_parts().0);
                    (None, call::refuse(self.sidecar.clone(), attempt, fault))
                }
            }
        };
        reply.map(|mut response| {
            response.body_mut().permit = permit;
            response
        })
    }

    /// Holds an HTTP/2 stream to the limits that an HTTP/1.1 connection has already met.
    fn make_room(
        &self,
        request: &Request<Incoming>,
    ) -> Result<Option<OwnedSemaphorePermit>, Fault> {
        let Sidecar { memory, limits, connections, .. } = &*self.sidecar;
        if !memory.has_room() {
            return Err(overloaded());
        }
        if request.version() != Version::HTTP_2 {
            return Ok(None);
        }
        let fields =
            request.headers().iter().map(|(name, value)| name.as_str().len() + value.len());
        let path = request.uri().path_and_query().map_or(0, |path| path.as_str().len());
        if path + fields.sum::<usize>() > limits.header_bytes {
            return Err(head_too_large(limits.header_bytes));
        }
        connections.clone().try_acquire_owned().map(Some).map_err(|_| overloaded())
    }

    /// Serves what comes through the tunnel as if the agent had connected to its target.
    async fn tunnel(self: Arc<Self>, mut request: Request<Incoming>) -> Response<ReplyBody> {
        let sidecar = self.sidecar.clone();
        let upgrade = hyper::upgrade::on(&mut request);
        let (head, _) = request.into_parts();
        let target =
            head.uri.authority().and_then(|authority| Destination::parse(authority.as_str(), 443));
        let engine = sidecar.engine();
        let refusal = match &target {
            Some(target) if !self.tls && head.version < Version::HTTP_2 => {
                match sidecar.admit(&engine, target, None).await {
                    Ok(None) if !engine.judges_calls_to(target) => {
                        Some(Fault::unknown_destination())
                    }
                    admitted => admitted.err(),
                }
            }
            _ => Some(Fault::malformed("CONNECT must name a host and port, over plain HTTP/1.1.")),
        };
        if let Some(fault) = refusal {
            return call::refuse(sidecar, Attempt::request(target, &head), fault).await;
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

fn head_too_large(limit: usize) -> Fault {
    Fault::too_large("The request's head", limit, "bytes")
}

impl Sidecar {
    /// Drives a connection, and asks it to finish its requests and close once the sidecar stops.
    async fn until_drained<C: Future + Unpin>(
        &self,
        serving: &mut C,
        drain: fn(Pin<&mut C>),
    ) -> C::Output {
        let mut serving = Pin::new(serving);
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
