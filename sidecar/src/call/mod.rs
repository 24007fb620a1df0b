//! One request, from its head to its reply.

mod decode;
mod forward;
mod hop;
mod intake;
mod refusal;
mod reply_body;
mod request_body;

use std::sync::Arc;
use std::time::Instant;

use callward_engine::audit::Attempt;
use callward_engine::fault::{Fault, Reason};
use callward_engine::normalize::{self, Origin};
use callward_engine::reach::Opening;
use callward_engine::{Engine, Judgement, NeedsBody};
use http::request::Parts;
use http::{Request, Response};
use hyper::body::Incoming;
use jiff::Timestamp;

pub(crate) use self::decode::Decoder;
use self::forward::Cleared;
use self::intake::Intake;
pub(crate) use self::reply_body::{BoxError, ReplyBody};
pub(crate) use self::request_body::RequestBody;
use crate::Sidecar;
use crate::mcp::Session;
use crate::net::{Connection, Passage};

/// A request whose origin is known.
struct Exchange<'a> {
    sidecar: &'a Arc<Sidecar>,
    head: Parts,
    origin: Origin,
    body: Intake,
    /// Set if the origin is not a declared server's but may be reached.
    passage: Option<Passage>,
    /// Set if this is a message for an HTTP+SSE server, whose replies go on another connection.
    session: Option<Session>,
}

pub(crate) async fn handle(
    connection: &Connection,
    request: Request<Incoming>,
) -> Response<ReplyBody> {
    let mut exchange = match Exchange::open(connection, request).await {
        Ok(exchange) => exchange,
        Err(refusal) => return *refusal,
    };
    if let Some(cleared) = Cleared::as_passthrough(&exchange) {
        return exchange.forward(cleared).await;
    }
    let (engine, mut judgement) = exchange.judge().await;
    exchange.sidecar.record(&engine, &mut judgement).await;
    match Cleared::by(engine, judgement) {
        Ok(cleared) => exchange.forward(cleared).await,
        Err(judgement) => {
            exchange.body.discard(exchange.sidecar, &exchange.head);
            refusal::reply(&judgement, exchange.session.as_ref())
        }
    }
}

/// Records and answers a request that never became a call.
pub(crate) async fn refuse(
    sidecar: &Sidecar,
    attempt: Attempt,
    fault: &Fault,
) -> Response<ReplyBody> {
    let engine = sidecar.engine();
    let mut judgement = engine.refuse(attempt, fault, Timestamp::now());
    sidecar.record(&engine, &mut judgement).await;
    refusal::reply(&judgement, None)
}

pub(crate) fn too_slow() -> Fault {
    Fault::new(Reason::TooSlow, "The request took too long to arrive.")
}

impl<'a> Exchange<'a> {
    async fn open(
        connection: &'a Connection,
        request: Request<Incoming>,
    ) -> Result<Self, Box<Response<ReplyBody>>> {
        let Connection { sidecar, target, tls } = connection;
        let (mut head, body) = request.into_parts();
        let body = Intake::new(body);
        let mut destination = None;
        let located = async {
            hop::clean_request(&mut head)?;
            let origin =
                normalize::origin_of(&head, *tls, target.as_ref().map(|target| target.port))?;
            let engine = sidecar.engine();
            let fault = match sidecar.admit(&engine, &origin.destination, target.as_ref()).await {
                // Shadow mode lets an undeclared host through only as far as guardrails do.
                Ok(None) if engine.is_open() && !engine.declares(&origin.destination) => {
                    Fault::unknown_destination()
                }
                Ok(passage) => return Ok((origin, passage)),
                Err(fault) => fault,
            };
            destination = Some(origin.destination);
            Err(fault)
        };
        match located.await {
            Ok((origin, passage)) => {
                let session = sidecar.sessions.find(&origin, &head);
                Ok(Self { sidecar, head, origin, body, passage, session })
            }
            Err(fault) => {
                body.discard(sidecar, &head);
                let attempt = Attempt::request(destination.or(target.clone()), &head);
                Err(Box::new(Box::pin(refuse(sidecar, attempt, &fault)).await))
            }
        }
    }

    /// Judges by the policy that is in force once the body has arrived, however long that took.
    async fn judge(&mut self) -> (Arc<Engine>, Judgement) {
        self.body.read_if_useful(self.sidecar, &self.head).await;
        loop {
            let (engine, started) = (self.sidecar.engine(), Instant::now());
            let request = normalize::Request {
                head: &self.head,
                origin: &self.origin,
                announced_by: self.session.as_ref().map(|session| &*session.server),
                body: self.body.view(),
            };
            match engine.judge(&request, Timestamp::now()) {
                Ok(judgement) => {
                    self.sidecar.metrics.decision_time.observe(started.elapsed().as_secs_f64());
                    return (engine, judgement);
                }
                Err(NeedsBody) => Box::pin(self.body.read_all(self.sidecar, &self.head)).await,
            }
        }
    }

    fn is_passthrough(&self) -> bool {
        self.passage.as_ref().is_some_and(|passage| passage.opening != Opening::Shadow)
    }
}
