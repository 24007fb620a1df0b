//! Chooses, from a connection's target and first bytes, between serving HTTP and relaying.

use std::time::Duration;

use callward_engine::fault::{Fault, Reason};
use callward_engine::normalize::Destination;
use callward_engine::reach::Opening;
use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::time::timeout;

use super::{Connection, Greeting, Passage, Stream, http, sniff};
use crate::call::too_slow;
use crate::memory::overloaded;

/// How long a client gets to speak before a server that might speak first is dialled. A client that
/// is slower is judged all the same.
const HEAD_START: Duration = Duration::from_millis(10);
/// After this long, a client that need not be speaking HTTP is taken to be waiting for the server.
const SILENCE: Duration = Duration::from_secs(2);

impl Connection {
    /// Boxed, because a CONNECT tunnel is served as a connection of its own.
    pub(super) fn serve(self, client: Stream) -> BoxFuture<'static, ()> {
        async move {
            if let Err(fault) = self.clone().route(client).await {
                Box::pin(self.deny(&fault)).await;
            }
        }
        .boxed()
    }

    async fn route(self, client: Stream) -> Result<(), Fault> {
        let Some(target) = &self.target else { return self.expect_http(client).await };
        let engine = self.sidecar.engine();
        let (has_server, names_matter) =
            (engine.has_server_on(target.port), engine.names_matter_on(target.port));
        let admitted = self.sidecar.admit(&engine, target, None).await;
        drop(engine);
        // The rarer ways are boxed, so that a connection to a tool does not carry their size.
        match admitted {
            // No name on this port can mean a tool or meet a rule, so there is nothing to wait for.
            Ok(Some(passage)) if matches!(passage.opening, Opening::Range(_)) && !names_matter => {
                Box::pin(self.sidecar.relay(client, None, &passage)).await
            }
            Ok(Some(passage)) => Box::pin(self.relay_unless_named(client, passage)).await,
            Ok(None) if has_server => self.expect_http(client).await,
            Ok(None) => {
                Box::pin(self.refuse_unless_named(client, Fault::unknown_destination())).await
            }
            Err(fault) => Box::pin(self.refuse_unless_named(client, fault)).await,
        }
    }

    /// HTTP is expected here, and the HTTP server has the right refusal for anything else.
    async fn expect_http(self, mut client: Stream) -> Result<(), Fault> {
        match self.greeting(&mut client, self.sidecar.read_timeout()).await? {
            Some(Greeting::Nothing) => Ok(()),
            Some(greeting) => self.serve_greeted(client, greeting).await,
            None if client.unread.is_empty() => Ok(()),
            None => Err(too_slow()),
        }
    }

    /// TLS and HTTP name a host of their own, which counts for more than the address.
    async fn relay_unless_named(self, mut client: Stream, passage: Passage) -> Result<(), Fault> {
        let sidecar = &self.sidecar;
        if let Some(server) = sidecar.first_word(&mut client, &passage, HEAD_START).await {
            return sidecar.relay(client, Some(server), &passage).await;
        }
        let is_tls = client.unread.starts_with(&[sniff::TLS_HANDSHAKE]);
        let patience = if is_tls { sidecar.read_timeout() } else { SILENCE };
        match self.greeting(&mut client, patience).await? {
            Some(Greeting::Nothing) => Ok(()),
            None if is_tls => Err(too_slow()),
            // The passage's addresses serve no tool, so a slow client gains nothing by this.
            None | Some(Greeting::Other) => sidecar.relay(client, None, &passage).await,
            // Each request is admitted afresh, but a connection that is forbidden should not linger.
            Some(greeting @ (Greeting::Http1 | Greeting::Http2))
                if passage.opening != Opening::Shadow =>
            {
                let sidecar = sidecar.clone();
                tokio::select! {
                    served = self.serve_greeted(client, greeting) => served,
                    () = Box::pin(sidecar.passage_closed(passage, None)) => Err(Fault::unknown_destination()),
                }
            }
            Some(greeting) => {
                drop(passage);
                self.serve_greeted(client, greeting).await
            }
        }
    }

    async fn refuse_unless_named(self, mut client: Stream, fault: Fault) -> Result<(), Fault> {
        match self.greeting(&mut client, SILENCE).await? {
            None | Some(Greeting::Other | Greeting::Nothing) => Err(fault),
            Some(greeting) => self.serve_greeted(client, greeting).await,
        }
    }

    /// Absent if the client has not said enough in time.
    async fn greeting(
        &self,
        client: &mut Stream,
        patience: Duration,
    ) -> Result<Option<Greeting>, Fault> {
        let greeting = timeout(patience, sniff::read(client, self.sidecar.limits.header_bytes));
        match self.sidecar.stopping.run_until_cancelled(Box::pin(greeting)).await {
            Some(greeting) => greeting.ok().transpose(),
            None => Ok(Some(Greeting::Nothing)),
        }
    }

    async fn serve_greeted(self, client: Stream, greeting: Greeting) -> Result<(), Fault> {
        // A connection takes next to nothing until now, so many can have got in together.
        if !self.sidecar.memory.has_room() {
            http::turn_away(client.socket);
            return Err(overloaded());
        }
        // Boxed, so that a connection takes memory only for the protocol that it speaks.
        match greeting {
            Greeting::Tls { name } => Box::pin(self.serve_tls(client, name)).await,
            other => Box::pin(self.serve_http(client, other == Greeting::Http2)).await,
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
            let fault = if engine.judges_calls_to(&named) {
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
}
