//! One request's way to its server, and its reply's way back.

use std::sync::Arc;

use callward_engine::compile::Server;
use callward_engine::fault::Fault;
use callward_engine::normalize::Origin;
use http::header::HOST;
use http::request::Parts;
use http::{HeaderValue, Request, Response, StatusCode, Version};

use super::flight::Flight;
use super::{BoxError, ReplyBody, RequestBody};
use crate::Sidecar;
use crate::contract::Scrubber;
use crate::mcp::Rewriter;
use crate::metrics::UNKNOWN;
use crate::net::Passage;
use crate::upstream::{Target, UpstreamError};

impl Sidecar {
    /// The name that was judged is the name that is dialled and the name that the server sees.
    pub(super) fn aim(
        &self,
        head: &mut Parts,
        origin: &Origin,
        server: Option<&Server>,
        passage: Option<&Passage>,
    ) -> Target {
        let server = server.filter(|server| server.origin.tls == origin.tls);
        let named = server.filter(|server| !server.is_wildcard());
        if let Some(server) = named.filter(|server| server.declared != *origin) {
            head.headers.insert(HOST, server.authority.clone());
        } else if let Some(authority) = head.uri.authority()
            && !head.headers.contains_key(HOST)
        {
            head.headers.extend(HeaderValue::from_str(authority.as_str()).map(|host| (HOST, host)));
        }
        let of_cluster = || {
            self.upstreams
                .roots
                .of_cluster
                .as_ref()
                .filter(|_| server.is_some_and(Server::is_kubernetes))
        };
        let own = server.map(|server| &server.authorities).filter(|only| !only.is_empty());
        Target {
            origin: named.map_or(origin, |server| &server.declared).clone(),
            addresses: passage.map(|passage| passage.addresses.clone()),
            authorities: own.or_else(of_cluster).cloned(),
            http2: head.version == Version::HTTP_2,
        }
    }
}

pub(super) struct Trip {
    pub sidecar: Arc<Sidecar>,
    pub server: Option<Arc<Server>>,
    pub target: Target,
    pub request: Box<Request<RequestBody>>,
    pub may_upgrade: bool,
    pub is_harmless: bool,
    pub scrubber: Option<Scrubber>,
    pub rewriter: Option<Box<Rewriter>>,
}

pub(crate) enum Failure {
    /// The server cannot have seen the request.
    Unsent(String),
    Broken(String),
    Withheld,
}

/// Of reading a reply. A fault says that it could not be decompressed within the limit.
impl From<BoxError> for Failure {
    fn from(error: BoxError) -> Self {
        if error.is::<Fault>() {
            Self::Withheld
        } else {
            Self::Broken(format!("its reply broke off: {error}"))
        }
    }
}

impl Trip {
    pub async fn make(
        self: Box<Self>,
        flight: &mut Flight,
    ) -> Result<Response<ReplyBody>, Failure> {
        let Sidecar { upstreams, metrics, .. } = &*self.sidecar;
        let server = [self.server.as_ref().map_or(UNKNOWN, |server| &server.name)];
        let sending = upstreams.send(&self.target, self.request, self.is_harmless);
        let (response, lease) = sending.await.map_err(|error| {
            metrics.upstream_errors.with_label_values(&server).inc();
            match error {
                UpstreamError::Http(_) => Failure::Broken(error.to_string()),
                _ => Failure::Unsent(error.to_string()),
            }
        })?;
        flight.status = Some(response.status());
        metrics
            .upstream_time
            .with_label_values(&server)
            .observe(flight.started.elapsed().as_secs_f64());
        if response.status() == StatusCode::SWITCHING_PROTOCOLS && !self.may_upgrade {
            return Err(Failure::Broken("the server switched protocols unasked".into()));
        }
        let mut response = response.map(|body| ReplyBody::from_server(body, lease));
        if let Some(scrubber) = self.scrubber {
            response = scrubber.apply(response).ok_or(Failure::Withheld)?;
        }
        match self.rewriter {
            Some(rewriter) => Box::pin(rewriter.apply(response)).await,
            None => Ok(response),
        }
    }
}
