//! Opens a connection to a server. Certificates are always verified.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use callward_engine::normalize::Host;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::pki_types::ServerName;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use super::driver::Driver;
use super::{Pool, Sender, Target, UpstreamError, Upstreams};
use crate::net::{Stream, WINDOW};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long one address gets before the next is tried beside it, as in RFC 8305.
const ATTEMPT_DELAY: Duration = Duration::from_millis(250);
/// The agent's own keep-alive probes end at the sidecar, so a quiet stream needs ours.
const KEEPALIVE: TcpKeepalive = TcpKeepalive::new().with_time(Duration::from_secs(60));

pub(crate) async fn dial(addresses: &[SocketAddr]) -> io::Result<TcpStream> {
    let mut failure = io::Error::other("the name does not resolve");
    let (mut waiting, mut attempts) = (addresses.iter(), FuturesUnordered::new());
    loop {
        attempts.extend(
            waiting.next().map(|address| timeout(CONNECT_TIMEOUT, TcpStream::connect(*address))),
        );
        match timeout(ATTEMPT_DELAY, attempts.next()).await {
            Ok(Some(Ok(Ok(socket)))) => {
                return SockRef::from(&socket).set_tcp_keepalive(&KEEPALIVE).map(|()| socket);
            }
            Ok(Some(Ok(Err(error)))) => failure = error,
            Ok(Some(Err(elapsed))) => failure = elapsed.into(),
            Ok(None) => return Err(failure),
            Err(_) => {}
        }
    }
}

impl Upstreams {
    pub(super) async fn connect(
        &self,
        target: &Target,
        pool: &Pool,
    ) -> Result<Sender, UpstreamError> {
        let destination = &target.origin.destination;
        let addresses = match &target.addresses {
            Some(addresses) => addresses.clone(),
            None => {
                self.resolver.resolve(destination).await.map_err(|_| UpstreamError::Unresolved)?
            }
        };
        let socket = dial(&addresses).await.map_err(UpstreamError::Connect)?;
        let stream = Stream::new(socket, self.memory.clone(), None);
        if !target.origin.tls {
            return handshake(stream, target.http2).await;
        }
        let failed = |cause: &dyn std::error::Error| UpstreamError::Tls(cause.to_string());
        let name = match &destination.host {
            Host::Name(name) => {
                ServerName::try_from(name.clone()).map_err(|error| failed(&error))?
            }
            Host::Address(address) => ServerName::from(*address),
        };
        let config = pool
            .tls
            .get_or_init(|| self.roots.client_config(target.authorities.as_deref(), target.http2));
        let config = config.as_ref().map_err(|error| failed(error))?;
        let stream =
            timeout(CONNECT_TIMEOUT, TlsConnector::from(config.clone()).connect(name, stream))
                .await;
        let stream = stream.map_err(|error| failed(&error))?.map_err(|error| failed(&error))?;
        let http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
        handshake(stream, http2).await
    }
}

async fn handshake(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    http2: bool,
) -> Result<Sender, UpstreamError> {
    let stream = TokioIo::new(stream);
    if http2 {
        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder.initial_stream_window_size(WINDOW).initial_connection_window_size(16 * WINDOW);
        builder.max_header_list_size(64 * 1024).max_send_buf_size(64 * 1024);
        let (sender, connection) = builder.handshake(stream).await?;
        tokio::spawn(connection);
        return Ok(Sender::Http2(sender));
    }
    let mut builder = http1::Builder::new();
    builder.max_buf_size(128 * 1024).allow_obsolete_multiline_headers_in_responses(true);
    let (sender, connection) = builder.handshake(stream).await?;
    Ok(Sender::Http1(sender, Driver::spawn(connection.with_upgrades())))
}
