//! Sends requests to servers, over connections that are kept for the next one.

mod connect;
mod dialect;
mod driver;
mod pool;
mod resolve;

use std::hash::{Hash, Hasher};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use callward_engine::normalize::Origin;
use foldhash::HashMap;
use http::{Method, Request, Response};
use hyper::body::{Body, Incoming};
use parking_lot::Mutex;
use rustls::pki_types::CertificateDer;

pub(crate) use self::connect::dial;
use self::dialect::{copy_without_body, for_http1, for_http2};
pub(crate) use self::pool::Lease;
use self::pool::{Pool, Sender};
use self::resolve::Resolver;
use crate::call::RequestBody;
use crate::memory::Memory;
use crate::tls::Roots;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Target {
    pub origin: Origin,
    /// Dial only these, instead of resolving the name.
    pub addresses: Option<Vec<SocketAddr>>,
    /// Trust only these, instead of the usual roots.
    pub authorities: Option<Arc<[CertificateDer<'static>]>>,
    /// The agent speaks HTTP/2. The server is offered no more than that, so it sees what it would have.
    pub http2: bool,
}

impl Hash for Target {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.origin.destination.hash(state);
    }
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum UpstreamError {
    #[error("the server's name does not resolve")]
    Unresolved,
    #[error("cannot connect to the server: {0}")]
    Connect(std::io::Error),
    #[error("TLS to the server failed: {0}")]
    Tls(String),
    #[error("the exchange with the server failed: {}", root_cause(.0))]
    Http(#[from] hyper::Error),
}

pub(crate) fn root_cause<'a>(
    error: &'a (dyn std::error::Error + 'static),
) -> &'a (dyn std::error::Error + 'static) {
    std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error)
}

pub(crate) struct Upstreams {
    pub resolver: Resolver,
    pub roots: Roots,
    memory: Memory,
    pools: Mutex<HashMap<Target, Arc<Pool>>>,
}

impl Upstreams {
    pub fn new(roots: Roots, memory: Memory) -> Self {
        Self { resolver: Resolver::default(), roots, memory, pools: Mutex::default() }
    }

    /// The request has a Host header, and its path alone counts of its URI.
    pub async fn send(
        &self,
        target: &Target,
        mut request: Box<Request<RequestBody>>,
        is_harmless: bool,
    ) -> Result<(Response<Incoming>, Lease), UpstreamError> {
        let pool = self.pool(target);
        let mut reused = pool.take().await;
        loop {
            let is_reused = reused.is_some();
            let mut sender = match reused.take() {
                Some(sender) => sender,
                None => Box::pin(self.connect(target, &pool)).await?,
            };
            // A server may close an idle connection just as it is reused. Only a read is sent twice,
            // and the second time on a new connection.
            let is_read = is_harmless
                && matches!(*request.method(), Method::GET | Method::HEAD)
                && request.body().is_end_stream();
            let spare = (is_reused && is_read).then(|| copy_without_body(&request));
            let sent = match &mut sender {
                Sender::Http1(sender, _) => sender.try_send_request(for_http1(request)).await,
                Sender::Http2(sender) => {
                    pool.keep(Sender::Http2(sender.clone()));
                    Box::pin(sender.try_send_request(for_http2(request, target.origin.tls))).await
                }
            };
            let is_http1 = matches!(sender, Sender::Http1(..));
            match sent {
                Ok(response) => return Ok((response, Lease::new(sender, &pool))),
                Err(mut failure) => {
                    match failure.take_message().map(Box::new).or(spare.filter(|_| is_http1)) {
                        Some(again) if is_reused => request = again,
                        _ => return Err(failure.into_error().into()),
                    }
                }
            }
        }
    }

    fn pool(&self, target: &Target) -> Arc<Pool> {
        let mut pools = self.pools.lock();
        match pools.get(target) {
            Some(pool) => pool.clone(),
            None => pools.entry(target.clone()).or_default().clone(),
        }
    }

    pub async fn keep_sweeping(&self) {
        loop {
            tokio::time::sleep(Duration::from_secs(5)).await;
            self.pools.lock().retain(|_, pool| pool.sweep() || Arc::strong_count(pool) > 1);
        }
    }
}
