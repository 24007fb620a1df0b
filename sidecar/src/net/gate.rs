//! Decides whether a destination may be relayed, by name and by address.

use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::sync::Arc;

use callward_engine::Engine;
use callward_engine::fault::{Fault, Reason};
use callward_engine::normalize::{Destination, Host};
use callward_engine::reach::Opening;
use futures::future::join_all;

use crate::Sidecar;

/// Leave to reach a destination unjudged. Only [`Sidecar::admit`] makes one.
#[derive(Clone)]
#[non_exhaustive]
pub(crate) struct Passage {
    pub opening: Opening,
    pub destination: Destination,
    /// The only addresses to dial. Empty if the name does not resolve.
    pub addresses: Vec<SocketAddr>,
    /// Where the agent connected, if it named the destination separately.
    pub via: Option<Destination>,
    pub engine: Arc<Engine>,
}

fn address_of(destination: &Destination) -> Option<SocketAddr> {
    match destination.host {
        Host::Address(address) => Some(SocketAddr::new(address, destination.port)),
        Host::Name(_) => None,
    }
}

fn is_local(address: IpAddr) -> bool {
    UdpSocket::bind((address, 0)).is_ok()
}

impl Sidecar {
    /// `destination` is what the agent asks for, by Host, SNI or address, on a connection to `via`.
    /// `None` means that it is not for relaying, so it is judged.
    pub(crate) async fn admit(
        &self,
        engine: &Arc<Engine>,
        destination: &Destination,
        via: Option<&Destination>,
    ) -> Result<Option<Passage>, Fault> {
        if !engine.may_relay_on(destination.port) || engine.declares(destination) {
            return Ok(None);
        }
        // Boxed, so that calls to declared servers do not carry this future's size.
        Box::pin(self.find_passage(engine, destination, via)).await
    }

    async fn find_passage(
        &self,
        engine: &Arc<Engine>,
        destination: &Destination,
        via: Option<&Destination>,
    ) -> Result<Option<Passage>, Fault> {
        let resolve = async |name| self.upstreams.resolver.resolve(name).await.unwrap_or_default();
        let dialled = via.and_then(address_of);
        let (name, resolved) =
            match (address_of(destination), engine.passthrough_name(destination), dialled) {
                (Some(address), ..) => (self.name_at(engine, address).await, vec![address]),
                // A name that opens the way is dialled itself, never an address that the agent chose for it.
                (None, Some(listed), _) => (Some(listed), resolve(listed).await),
                (None, None, Some(address)) => (Some(destination), vec![address]),
                (None, None, None) => (Some(destination), resolve(destination).await),
            };
        let mut addresses = resolved.clone();
        addresses.retain(|&address| engine.opening(name, Some(address)).is_some());
        addresses.sort_by_key(|&address| Some(address) != dialled);
        let Some(opening) = engine.opening(name, addresses.first().copied()) else {
            return Ok(None);
        };
        self.check_not_a_server(engine, &resolved).await?;
        if addresses.is_empty() && !resolved.is_empty() {
            return Ok(None);
        }
        Ok(Some(Passage {
            opening,
            destination: destination.clone(),
            addresses,
            via: via.cloned(),
            engine: engine.clone(),
        }))
    }

    /// The passthrough name that resolves to an address.
    async fn name_at<'e>(
        &self,
        engine: &'e Engine,
        address: SocketAddr,
    ) -> Option<&'e Destination> {
        let lookups = engine.passthrough_names(address.port()).map(|name| async move {
            let addresses = self.upstreams.resolver.resolve(name).await.ok()?;
            addresses.contains(&address).then_some(name)
        });
        join_all(lookups).await.into_iter().flatten().next()
    }

    /// Inside a relay the agent could name any host that the address serves.
    async fn check_not_a_server(
        &self,
        engine: &Engine,
        addresses: &[SocketAddr],
    ) -> Result<(), Fault> {
        let covers = || {
            let detail = "That address also serves a tool, so reach the tool by its usual name.";
            Fault::new(Reason::PassthroughCoversServer, detail)
        };
        for &address in addresses {
            if self.listening.iter().any(|own| own.port() == address.port())
                && is_local(address.ip())
            {
                return Err(Fault::unknown_destination());
            }
            let servers = engine.guarded_servers(address.port());
            let lookups =
                servers.map(|server| self.upstreams.resolver.resolve(&server.declared.destination));
            for answer in join_all(lookups).await {
                let detail =
                    "DNS did not answer, so the address could not be checked; try again later.";
                let served = answer.map_err(|_| Fault::new(Reason::InternalError, detail))?;
                // A guardrail's server counts on both usual ports, so only addresses are compared.
                // A server on loopback may listen on all of the pod's addresses.
                let is_same = |other: &SocketAddr| {
                    other.ip() == address.ip() || other.ip().is_loopback() && is_local(address.ip())
                };
                if served.iter().any(is_same) {
                    return Err(covers());
                }
            }
            if engine.is_backend(address) {
                return Err(covers());
            }
        }
        Ok(())
    }

    /// Resolves once a policy change closes this passage to the address in use.
    pub(crate) async fn passage_closed(&self, passage: Passage, peer: Option<SocketAddr>) {
        let Passage { engine, destination, via, opening, .. } = passage;
        let (destination, via, opening) = (&destination, via.as_ref(), &opening);
        let is_open = |engine: Arc<Engine>| async move {
            // A name keeps the address that it had, even if DNS has moved on since.
            let name = if let Opening::Name(name) = opening { name } else { destination };
            let is_listed =
                engine.passthrough_name(name).is_some() && matches!(opening, Opening::Name(_));
            let admitted = match (is_listed, peer) {
                (true, Some(peer)) if engine.opening(Some(name), Some(peer)).is_some() => {
                    self.check_not_a_server(&engine, &[peer]).await.map(|()| true)
                }
                _ => self.admit(&engine, destination, via).await.map(|passage| passage.is_some()),
            };
            admitted.unwrap_or(false)
        };
        self.revoked(engine, is_open).await;
    }
}
