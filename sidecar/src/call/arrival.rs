//! Finds where a request is for, and whether a passage leads there.

use callward_engine::audit::Attempt;
use callward_engine::fault::Fault;
use callward_engine::normalize::{self, Destination, Origin, local};
use http::header::HOST;
use http::request::Parts;
use http::{Method, Request, Version};
use hyper::body::Incoming;

use super::intake::Intake;
use super::{Exchange, Reply, hop, refuse};
use crate::net::Connection;

impl Exchange {
    /// The error is the reply to a request whose head is unsound.
    pub(super) fn open(
        connection: &Connection,
        request: Request<Incoming>,
    ) -> Result<Box<Self>, Reply> {
        let (sidecar, (mut head, body)) = (connection.sidecar.clone(), request.into_parts());
        let body = Intake::new(body);
        match origin_of(connection, &mut head) {
            Ok(origin) => Ok(Box::new(Self {
                session: sidecar.sessions.find(&origin, &head),
                sidecar,
                head,
                origin,
                body,
                passage: None,
                turn: None,
                is_own: false,
            })),
            Err(fault) => {
                body.discard(&sidecar, &head);
                Err(refuse(sidecar, Attempt::request(connection.target.clone(), &head), fault))
            }
        }
    }

    /// `via` is where the agent connected.
    pub(super) async fn find_passage(&mut self, via: Option<&Destination>) -> Result<(), Fault> {
        if self.origin.is_local() {
            return Ok(());
        }
        let (engine, destination) = (self.sidecar.engine(), &self.origin.destination);
        self.passage = self.sidecar.admit(&engine, destination, via).await?.map(Box::new);
        // Shadow mode lets an undeclared host through only as far as guardrails do.
        if self.passage.is_none() && engine.is_open() && !engine.judges_calls_to(destination) {
            return Err(Fault::unknown_destination());
        }
        Ok(())
    }

    pub(super) fn refuse(self, fault: Fault) -> Reply {
        self.body.discard(&self.sidecar, &self.head);
        refuse(self.sidecar, Attempt::request(Some(self.origin.destination), &self.head), fault)
    }
}

/// Cleans the head on the way.
fn origin_of(
    Connection { sidecar, target, tls }: &Connection,
    head: &mut Parts,
) -> Result<Origin, Fault> {
    // HTTP/1.0 needs no Host header, and then means the place that it connected to.
    if let Some(target) = target
        && head.version == Version::HTTP_10
        && head.uri.authority().is_none()
        && let Ok(host) = target.to_string().parse()
    {
        head.headers.entry(HOST).or_insert(host);
    }
    hop::clean_request(head)?;
    let origin = normalize::origin_of(head, *tls, target.as_ref().map(|target| target.port))?;
    let asks_sidecar = head.uri.path() == local::PATH
        && head.method == Method::POST
        && sidecar.is_at(&origin.destination);
    Ok(if asks_sidecar { Origin::local() } else { origin })
}
