//! Sends requests to servers, over connections that are kept for the next one.

mod connect;
mod resolve;

use std::collections::HashMap;
use std::hash::{Hash, Hasher};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use callward_engine::normalize::Origin;
use http::header::{CONTENT_LENGTH, COOKIE, HOST, TRANSFER_ENCODING};
use http::uri::{Authority, PathAndQuery};
use http::{HeaderValue, Method, Request, Response, Uri, Version};
use hyper::body::{Body, Incoming};
use hyper::client::conn::{http1, http2};
use parking_lot::Mutex;
use rustls::pki_types::CertificateDer;

pub(crate) use self::connect::dial;
use self::resolve::Resolver;
use crate::call::RequestBody;
use crate::memory::Memory;
use crate::tls::Roots;

const LONGEST_IDLE: Duration = Duration::from_secs(50);
const MOST_IDLE: usize = 128;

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

#[derive(Default)]
struct Pool {
    idle: Mutex<Vec<(Sender, Instant)>>,
    /// Kept so that TLS sessions can be resumed.
    tls: std::sync::OnceLock<Result<Arc<rustls::ClientConfig>, rustls::Error>>,
}

enum Sender {
    Http1(http1::SendRequest<RequestBody>),
    Http2(http2::SendRequest<RequestBody>),
}

/// An HTTP/1.1 connection that is busy with a reply.
pub(crate) struct Lease(Option<(Sender, Arc<Pool>)>);

impl Lease {
    /// Call this once the reply has been read to its end.
    pub fn release(&mut self, now: Instant) {
        if let Some((sender, pool)) = self.0.take() {
            pool.keep(sender, now);
        }
    }
}

impl Sender {
    fn is_closed(&self) -> bool {
        match self {
            Self::Http1(sender) => sender.is_closed(),
            Self::Http2(sender) => sender.is_closed(),
        }
    }
}

impl Pool {
    fn take(&self) -> Option<Sender> {
        let mut idle = self.idle.lock();
        let is_ready = |(sender, _): &(Sender, _)| match sender {
            Sender::Http1(sender) => sender.is_ready(),
            Sender::Http2(sender) => sender.is_ready(),
        };
        let index = idle.iter().rposition(is_ready)?;
        Some(idle.remove(index).0)
    }

    fn keep(&self, sender: Sender, now: Instant) {
        let mut idle = self.idle.lock();
        if idle.len() < MOST_IDLE {
            idle.push((sender, now));
        }
    }
}

impl Upstreams {
    pub fn new(roots: Roots, memory: Memory) -> Self {
        Self { resolver: Resolver::default(), roots, memory, pools: Mutex::default() }
    }

    /// The request has a Host header, and its path alone counts of its URI.
    pub async fn send(
        &self,
        target: Target,
        mut request: Request<RequestBody>,
        is_harmless: bool,
    ) -> Result<(Response<Incoming>, Lease), UpstreamError> {
        let pool = self.pool(&target);
        let mut may_reuse = true;
        loop {
            let reused = std::mem::take(&mut may_reuse).then(|| pool.take()).flatten();
            let is_reused = reused.is_some();
            let mut sender = match reused {
                Some(sender) => sender,
                None => Box::pin(self.connect(&target, &pool)).await?,
            };
            // A server may close an idle connection just as it is reused. Only a read is sent twice,
            // and the second time on a new connection.
            let is_read = is_harmless
                && matches!(*request.method(), Method::GET | Method::HEAD)
                && request.body().is_end_stream();
            let spare = (is_reused && is_read).then(|| copy_without_body(&request));
            let sent = match &mut sender {
                Sender::Http1(sender) => sender.try_send_request(for_http1(request)).await,
                Sender::Http2(sender) => {
                    pool.keep(Sender::Http2(sender.clone()), Instant::now());
                    Box::pin(sender.try_send_request(for_http2(request, target.origin.tls))).await
                }
            };
            let lease = Lease(matches!(sender, Sender::Http1(_)).then(|| (sender, pool.clone())));
            match sent {
                Ok(response) => return Ok((response, lease)),
                Err(mut failure) => {
                    match failure.take_message().or(spare.filter(|_| lease.0.is_some())) {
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
            self.pools.lock().retain(|_, pool| {
                let mut idle = pool.idle.lock();
                idle.retain(|(sender, since)| {
                    !sender.is_closed() && since.elapsed() < LONGEST_IDLE
                });
                !idle.is_empty() || Arc::strong_count(pool) > 1
            });
        }
    }
}

fn copy_without_body(request: &Request<RequestBody>) -> Request<RequestBody> {
    let mut copy = Request::new(RequestBody::default());
    (*copy.method_mut(), *copy.uri_mut()) = (request.method().clone(), request.uri().clone());
    *copy.headers_mut() = request.headers().clone();
    copy
}

fn path_of(uri: &Uri) -> PathAndQuery {
    uri.path_and_query().cloned().unwrap_or(PathAndQuery::from_static("/"))
}

fn for_http1(request: Request<RequestBody>) -> Request<RequestBody> {
    let (mut head, body) = request.into_parts();
    if head.uri.authority().is_some() {
        head.uri = path_of(&head.uri).into();
    }
    if std::mem::replace(&mut head.version, Version::HTTP_11) == Version::HTTP_2 {
        // HTTP/2 may split cookies over several headers, and HTTP/1.1 may not.
        let cookies: Vec<_> =
            head.headers.get_all(COOKIE).iter().map(HeaderValue::as_bytes).collect();
        if let (true, Ok(joined)) =
            (cookies.len() > 1, HeaderValue::from_bytes(&cookies.join(&b"; "[..])))
        {
            head.headers.insert(COOKIE, joined);
        }
    }
    match body.size_hint().exact() {
        None => {
            head.headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
        }
        // The library writes no length for an empty body, and some servers answer that with 411.
        Some(0) if matches!(head.method, Method::POST | Method::PUT | Method::PATCH) => {
            head.headers.insert(CONTENT_LENGTH, 0.into());
        }
        Some(_) => {}
    }
    Request::from_parts(head, body)
}

fn for_http2(request: Request<RequestBody>, tls: bool) -> Request<RequestBody> {
    let (mut head, body) = request.into_parts();
    if let Some(authority) =
        head.headers.remove(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok())
    {
        let uri = Uri::builder().scheme(if tls { "https" } else { "http" }).authority(authority);
        head.uri = uri.path_and_query(path_of(&head.uri)).build().unwrap_or(head.uri);
    }
    head.version = Version::HTTP_2;
    Request::from_parts(head, body)
}
