//! From an accepted connection to HTTP requests, a relay, or a recorded denial.

mod gate;
mod http;
mod relay;
mod route;
mod sniff;
mod stream;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use callward_engine::audit::Attempt;
use callward_engine::fault::Fault;
use callward_engine::normalize::Destination;
use jiff::Timestamp;
use socket2::SockRef;
use tokio::net::{TcpListener, TcpStream};

pub(crate) use self::gate::Passage;
pub(crate) use self::http::WINDOW;
pub(crate) use self::relay::copy_both_ways;
pub use self::sniff::{Greeting, Sniffer};
pub(crate) use self::stream::{Stream, is_shed};
use crate::Sidecar;
use crate::memory::overloaded;

/// What is known of a connection before any request on it.
#[derive(Clone)]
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
            Ok(permit) if sidecar.memory.has_room() => {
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
    async fn deny(&self, fault: &Fault) {
        let engine = self.sidecar.engine();
        let mut judgement =
            engine.refuse(Attempt::connection(self.target.clone()), fault, Timestamp::now());
        self.sidecar.record(&engine, &mut judgement).await;
    }
}
