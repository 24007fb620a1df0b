//! From an accepted connection to HTTP requests, a relay, or a recorded denial.

mod gate;
mod http;
mod relay;
mod sniff;
mod stream;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use callward_engine::audit::Attempt;
use callward_engine::fault::{Fault, Reason};
use callward_engine::normalize::Destination;
use callward_engine::reach::Opening;
use futures::FutureExt;
use futures::future::BoxFuture;
use jiff::Timestamp;
use socket2::SockRef;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;

pub(crate) use self::gate::Passage;
pub(crate) use self::http::WINDOW;
pub(crate) use self::relay::copy_both_ways;
pub use self::sniff::{Greeting, Sniffer};
pub(crate) use self::stream::{Stream, is_shed};
use crate::Sidecar;
use crate::memory::overloaded;

/// How long a client gets to speak before a server that might speak first is dialled. A client that
/// is slower is judged all the same.
const HEAD_START: Duration = Duration::from_millis(10);
/// How long a client with nowhere to go is left waiting for a server's greeting.
const SILENCE: Duration = Duration::from_secs(2);

/// What is known of a connection before any request on it.
pub(crate) struct Connection {
    pub sidecar: Arc<Sidecar>,
    /// Where the agent meant to connect, unless it is speaking to us as a proxy.
    pub target: Option<Destination>,
    pub tls: bool,
}

pub(crate) async fn next_connection(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((socket, _)) => return socket,
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

pub(crate) async fn accept(sidecar: Arc<Sidecar>, listener: TcpListener) {
    while let Some(socket) = sidecar.stopping.run_until_cancelled(next_connection(&listener)).await
    {
        let target =
            original_destination(&socket).filter(|_| sidecar.transparent).map(Destination::from);
        let connection = Connection { sidecar: sidecar.clone(), target, tls: false };
        match sidecar.connections.clone().try_acquire_owned() {
            Ok(permit) if sidecar.memory.has_room(0) => {
                sidecar.tasks.spawn(connection.serve(Stream::new(
                    socket,
                    sidecar.memory.clone(),
                    Some(permit),
                )));
            }
            _ => {
                connection.deny(&overloaded()).await;
                http::turn_away(socket);
            }
        }
    }
}

/// Where a redirected connection was going.
fn original_destination(socket: &TcpStream) -> Option<SocketAddr> {
    let (local, socket) = (socket.local_addr().ok()?, SockRef::from(socket));
    let original =
        if local.is_ipv4() { socket.original_dst_v4() } else { socket.original_dst_v6() };
    original
        .ok()?
        .as_socket()
        .filter(|original| (original.ip(), original.port()) != (local.ip(), local.port()))
}

impl Connection {
    /// Boxed, because a CONNECT tunnel is served as a connection of its own.
    fn serve(self, client: Stream) -> BoxFuture<'static, ()> {
        async move {
            let this =
                Self { sidecar: self.sidecar.clone(), target: self.target.clone(), tls: false };
            if let Err(fault) = self.route(client).await {
                this.deny(&fault).await;
            }
        }
        .boxed()
    }

    async fn route(self, mut client: Stream) -> Result<(), Fault> {
        let sidecar = self.sidecar.clone();
        let engine = sidecar.engine();
        let passage = match &self.target {
            Some(target) => sidecar.admit(&engine, target, None).await,
            None => Ok(None),
        };
        let expects_http =
            self.target.as_ref().is_none_or(|target| engine.has_server_on(target.port));
        let greeting = match &passage {
            Ok(Some(passage)) if matches!(passage.opening, Opening::Range(_)) && !expects_http => {
                return sidecar.relay(client, None, passage).await;
            }
            Ok(Some(passage)) => match sidecar.first_word(&mut client, passage, HEAD_START).await {
                Some(server) => return sidecar.relay(client, Some(server), passage).await,
                None => self.greeting(&mut client, sidecar.read_timeout()).await?,
            },
            _ => {
                self.greeting(
                    &mut client,
                    if expects_http { sidecar.read_timeout() } else { SILENCE },
                )
                .await?
            }
        };
        match (greeting, passage) {
            (Greeting::Tls { name }, _) => self.serve_tls(client, name).await,
            (Greeting::Http1, _) => self.serve_http(client, false).await,
            (Greeting::Http2, _) => self.serve_http(client, true).await,
            (Greeting::Other, Ok(Some(passage))) => sidecar.relay(client, None, &passage).await,
            (Greeting::Nothing, Ok(None)) if expects_http => Ok(()),
            (Greeting::Nothing, Ok(Some(_))) => Ok(()),
            (Greeting::Other, Ok(None)) if expects_http => self.serve_http(client, false).await,
            (Greeting::Other | Greeting::Nothing, refusal) => {
                Err(refusal.err().unwrap_or_else(Fault::unknown_destination))
            }
        }
    }

    async fn greeting(&self, client: &mut Stream, patience: Duration) -> Result<Greeting, Fault> {
        let sidecar = &self.sidecar;
        let greeting = timeout(patience, sniff::read(client, sidecar.limits.header_bytes));
        match sidecar.stopping.run_until_cancelled(greeting).await {
            Some(Ok(greeting)) => greeting,
            Some(Err(_)) if !client.unread.is_empty() => Err(crate::call::too_slow()),
            _ => Ok(Greeting::Nothing),
        }
    }

    /// Relays TLS that a passthrough entry covers. All other TLS ends here, also for an unknown host,
    /// so that the agent gets a denial that it can read.
    async fn serve_tls(mut self, client: Stream, name: Option<String>) -> Result<(), Fault> {
        let sidecar = self.sidecar.clone();
        let engine = sidecar.engine();
        let port = self.target.as_ref().map_or(443, |target| target.port);
        let named = name.and_then(|name| Destination::parse(&name, port)).or(self.target.clone());
        let named = named.ok_or_else(Fault::unknown_destination)?;
        if let Ok(Some(passage)) = sidecar.admit(&engine, &named, self.target.as_ref()).await {
            return sidecar.relay(client, None, &passage).await;
        }
        let handshake = sidecar.authority.acceptor(&named.host)?.accept(client);
        let Ok(Ok(client)) = timeout(sidecar.read_timeout(), Box::pin(handshake)).await else {
            let detail = "The client did not accept the sidecar's certificate; it must trust the pod's CA bundle.";
            let fault = if engine.declares(&named) {
                Fault::new(Reason::CertificateRefused, detail)
            } else {
                Fault::unknown_destination()
            };
            Self { target: Some(named), ..self }.deny(&fault).await;
            return Ok(());
        };
        drop(engine);
        self.tls = true;
        self.target.get_or_insert(named);
        let http2 = client.get_ref().1.alpn_protocol() == Some(b"h2");
        self.serve_http(Box::new(client), http2).await
    }

    async fn deny(&self, fault: &Fault) {
        let engine = self.sidecar.engine();
        let mut judgement =
            engine.refuse(Attempt::connection(self.target.clone()), fault, Timestamp::now());
        self.sidecar.record(&engine, &mut judgement).await;
    }
}
