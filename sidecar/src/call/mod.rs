//! One request, from its head to its reply.

mod cleared;
mod decode;
mod effects;
mod flight;
mod follow;
mod follow_mcp;
mod forward;
mod gather;
mod hold;
mod hop;
mod inquire;
mod intake;
mod mishap;
mod permit;
mod probe;
mod refusal;
mod replay;
mod reply_body;
mod request_body;
mod standing;
mod trip;

use std::sync::Arc;

use callward_engine::audit::Attempt;
use callward_engine::fault::{Fault, Reason};
use callward_engine::normalize::{self, Destination, Origin, local};
use callward_engine::{Engine, Judgement};
use futures::FutureExt;
use futures::future::BoxFuture;
use http::header::HOST;
use http::request::Parts;
use http::{HeaderMap, Method, Request, Response, Version};
use hyper::body::Incoming;
use jiff::Timestamp;

use self::cleared::Cleared;
pub(crate) use self::decode::Decoder;
pub(crate) use self::gather::{Gathered, decoded};
pub(crate) use self::hold::Settled;
use self::intake::Intake;
pub(crate) use self::mishap::Mishap;
pub(crate) use self::reply_body::{BoxError, ReplyBody};
pub(crate) use self::request_body::RequestBody;
pub(crate) use self::trip::Failure;
use crate::Sidecar;
use crate::contract::Turn;
use crate::mcp::Session;
use crate::net::{Connection, Passage};

/// A request whose origin is known.
struct Exchange {
    sidecar: Arc<Sidecar>,
    head: Parts,
    origin: Origin,
    body: Intake,
    /// Set if the origin is not a declared server's but may be reached.
    passage: Option<Passage>,
    /// Set if this is a message for an HTTP+SSE server, whose replies go on another connection.
    session: Option<Session>,
    /// Held while no other call with the same idempotency key may act.
    turn: Option<Box<Turn>>,
    /// The sidecar asks for itself, so the reply is not for the agent.
    is_own: bool,
}

/// The reply to a call that waits for a person. It is awaited apart from [`handle`], whose future is
/// too large to keep a thousand of.
pub(crate) type Held = BoxFuture<'static, Response<ReplyBody>>;

pub(crate) async fn handle(
    connection: &Connection,
    request: Request<Incoming>,
) -> Result<Response<ReplyBody>, Held> {
    let sidecar = &connection.sidecar;
    let (mut head, body) = request.into_parts();
    let body = Intake::new(body);
    let (origin, passage) = match locate(connection, &mut head).await {
        Ok(found) => found,
        Err((destination, fault)) => {
            body.discard(sidecar, &head);
            return Ok(
                Box::pin(refuse(sidecar, Attempt::request(destination, &head), &fault)).await
            );
        }
    };
    let session = sidecar.sessions.find(&origin, &head);
    let mut exchange = Exchange {
        sidecar: sidecar.clone(),
        head,
        origin,
        body,
        passage,
        session,
        turn: None,
        is_own: false,
    };
    if let Some(cleared) = Cleared::as_passthrough(&exchange) {
        return Ok(exchange.forward(cleared).await);
    }
    exchange.body.read_if_useful(sidecar, &exchange.head).await;
    let (engine, judgement) = exchange.judge().await;
    if judgement.escalated().is_some() {
        return Err(exchange.escalate(engine, judgement));
    }
    sidecar.approvals.cancellations.note(&exchange.request(), &judgement, &sidecar.limits);
    Ok(exchange.conclude(engine, judgement).await)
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
    refusal::reply(&judgement, &HeaderMap::new(), None)
}

pub(crate) fn too_slow() -> Fault {
    Fault::new(Reason::TooSlow, "The request took too long to arrive.")
}

/// Cleans the head, and finds where the request is for and whether a passage leads there.
async fn locate(
    Connection { sidecar, target, tls }: &Connection,
    head: &mut Parts,
) -> Result<(Origin, Option<Passage>), (Option<Destination>, Fault)> {
    let port = target.as_ref().map(|target| target.port);
    // HTTP/1.0 needs no Host header, and then means the place that it connected to.
    if let Some(target) = target
        .as_ref()
        .filter(|_| head.version == Version::HTTP_10 && head.uri.authority().is_none())
        && let Ok(host) = target.to_string().parse()
    {
        head.headers.entry(HOST).or_insert(host);
    }
    let origin = hop::clean_request(head)
        .and_then(|()| normalize::origin_of(head, *tls, port))
        .map_err(|fault| (target.clone(), fault))?;
    if head.uri.path() == local::PATH
        && head.method == Method::POST
        && sidecar.is_at(&origin.destination)
    {
        return Ok((Origin::local(), None));
    }
    let engine = sidecar.engine();
    match sidecar.admit(&engine, &origin.destination, target.as_ref()).await {
        // Shadow mode lets an undeclared host through only as far as guardrails do.
        Ok(None) if engine.is_open() && !engine.judges_calls_to(&origin.destination) => {
            Err((Some(origin.destination), Fault::unknown_destination()))
        }
        Ok(passage) => Ok((origin, passage)),
        Err(fault) => Err((Some(origin.destination), fault)),
    }
}

impl Exchange {
    fn request(&self) -> normalize::Request<'_> {
        normalize::Request {
            head: &self.head,
            origin: &self.origin,
            announced_by: self.session.as_ref().map(|session| &*session.server),
            body: self.body.view(),
        }
    }

    /// Records the judgement, and only then forwards or refuses.
    async fn conclude(
        mut self,
        engine: Arc<Engine>,
        mut judgement: Judgement,
    ) -> Response<ReplyBody> {
        self.commit(&engine, &mut judgement);
        self.sidecar.record(&engine, &mut judgement).await;
        let is_repeat = effects::once_of(&judgement).is_some_and(|once| once.repeat_of.is_some());
        let outlives_caller =
            judgement.effects.as_ref().is_some_and(|effects| effects.outlives_caller());
        match Cleared::by(engine, judgement) {
            Ok(cleared) if self.origin.is_local() => self.permit(cleared),
            Ok(cleared) if is_repeat => self.replay(cleared),
            Ok(cleared) if outlives_caller => self.forward_to_the_end(cleared).await,
            Ok(cleared) => self.forward(cleared).await,
            Err(judgement) => {
                self.body.discard(&self.sidecar, &self.head);
                refusal::reply(&judgement, &self.head.headers, self.session.as_ref())
            }
        }
    }

    /// As a task of its own, so that a retry finds the result and an undo gets recorded.
    fn forward_to_the_end(self, cleared: Cleared) -> impl Future<Output = Response<ReplyBody>> {
        let reply = self.sidecar.tasks.clone().spawn(self.forward(cleared));
        reply.map(|reply| reply.unwrap_or_else(|_| refusal::bad_gateway("the sidecar stopped")))
    }
}
