//! One request, from its head to its reply.

mod arrival;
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
mod listening;
mod mishap;
mod permit;
mod probe;
mod refusal;
mod replay;
mod reply_body;
mod representation;
mod request_body;
mod standing;
mod trip;

use std::sync::Arc;

use callward_engine::audit::Attempt;
use callward_engine::fault::{Fault, Reason};
use callward_engine::normalize::{self, Origin};
use callward_engine::{Engine, Judgement};
use futures::FutureExt;
use futures::future::BoxFuture;
use http::request::Parts;
use http::{HeaderMap, Request, Response};
use hyper::body::Incoming;
use jiff::Timestamp;

use self::cleared::Cleared;
pub(crate) use self::decode::Decoder;
pub(crate) use self::gather::{Gathered, decoded};
pub(crate) use self::hold::Settled;
use self::intake::Intake;
pub(crate) use self::mishap::Mishap;
pub(crate) use self::reply_body::{BoxError, ReplyBody};
pub(crate) use self::representation::{ask_for_plain, forget_bytes};
pub(crate) use self::request_body::RequestBody;
pub(crate) use self::trip::Failure;
use crate::Sidecar;
use crate::contract::Turn;
use crate::mcp::Session;
use crate::net::{Connection, Passage};

/// A request whose origin is known. It travels in a box, as do its judgement and its trip: a future
/// holds a copy of each value that it is handed, and is itself copied for every call.
struct Exchange {
    sidecar: Arc<Sidecar>,
    head: Parts,
    origin: Origin,
    body: Intake,
    /// Set if the origin is not a declared server's but may be reached.
    passage: Option<Box<Passage>>,
    /// Set if this is a message for an HTTP+SSE server, whose replies go on another connection.
    session: Option<Session>,
    /// Held while no other call with the same idempotency key may act.
    turn: Option<Box<Turn>>,
    /// The sidecar asks for itself, so the reply is not for the agent.
    is_own: bool,
}

pub(crate) type Reply = BoxFuture<'static, Response<ReplyBody>>;

pub(crate) fn handle(connection: Arc<Connection>, request: Request<Incoming>) -> Reply {
    let mut exchange = match Exchange::open(&connection, request) {
        Ok(exchange) => exchange,
        Err(refusal) => return refusal,
    };
    Box::pin(async move {
        let sidecar = &connection.sidecar;
        if let Err(fault) = exchange.find_passage(connection.target.as_ref()).await {
            return exchange.refuse(fault).await;
        }
        if let Some(cleared) = Cleared::as_passthrough(&exchange) {
            return exchange.forward(cleared).await;
        }
        exchange.body.read_if_useful(sidecar, &exchange.head).await;
        let (engine, judgement) = exchange.judge().await;
        if judgement.escalated().is_some() {
            return exchange.escalate(engine, judgement).await;
        }
        sidecar.approvals.cancellations.note(&exchange.request(), &judgement);
        exchange.conclude(engine, judgement).await
    })
}

/// Records and answers a request that never became a call.
pub(crate) fn refuse(sidecar: Arc<Sidecar>, attempt: Attempt, fault: Fault) -> Reply {
    Box::pin(async move {
        let engine = sidecar.engine();
        let mut judgement = engine.refuse(attempt, &fault, Timestamp::now());
        sidecar.record(&engine, &mut judgement).await;
        refusal::reply(&judgement, &HeaderMap::new(), None)
    })
}

pub(crate) fn too_slow() -> Fault {
    Fault::new(Reason::TooSlow, "The request took too long to arrive.")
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
        mut self: Box<Self>,
        engine: Arc<Engine>,
        mut judgement: Box<Judgement>,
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
    fn forward_to_the_end(
        self: Box<Self>,
        cleared: Cleared,
    ) -> impl Future<Output = Response<ReplyBody>> {
        let reply = self.sidecar.tasks.clone().spawn(self.forward(cleared));
        reply.map(|reply| reply.unwrap_or_else(|_| refusal::bad_gateway("the sidecar stopped")))
    }
}
