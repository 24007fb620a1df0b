//! Replies and upgraded connections that last, and what ends them.

use std::sync::Arc;

use callward_engine::compile::Server;
use callward_engine::normalize::{self, Body as View, MediaType, Origin, mcp};
use callward_engine::{Engine, Judgement};
use futures::FutureExt;
use futures::future::BoxFuture;
use http::request::Parts;
use http::{Method, Response};
use hyper::body::Body;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use jiff::Timestamp;

use super::ReplyBody;
use super::flight::Flight;
use crate::Sidecar;
use crate::net::{Passage, copy_both_ways};

/// What lets a long reply or an upgraded connection go on.
pub(super) struct Standing {
    pub sidecar: Arc<Sidecar>,
    pub engine: Arc<Engine>,
    pub origin: Origin,
    pub passage: Option<Box<Passage>>,
    pub subject: Subject,
    /// A person let it through, which holds for as long as it only escalates.
    pub is_approved: bool,
}

/// What is kept of a request in order to judge it again. Its body is not.
pub(super) enum Subject {
    Head(Box<Parts>),
    McpTool(Arc<Server>, String),
    /// Only its destination.
    Other,
}

impl Subject {
    pub fn of(head: &Parts, judgement: Option<&Judgement>) -> Self {
        match judgement {
            Some(judgement) if judgement.is_mcp && head.method == Method::POST => {
                let tool = judgement.enforced().find_map(|decided| decided.call.tool());
                let call =
                    judgement.server.clone().zip(tool.filter(|tool| !mcp::READS.contains(tool)));
                call.map_or(Self::Other, |(server, tool)| Self::McpTool(server, tool.into()))
            }
            Some(_) => Self::Head(Box::new(head.clone())),
            None => Self::Other,
        }
    }

    fn is_allowed(&self, engine: &Engine, origin: &Origin, is_approved: bool) -> bool {
        let allowed = match self {
            Self::Head(head) => {
                let body = if head.method == Method::GET { View::Whole(b"") } else { View::Unread };
                let request = normalize::Request::dry(head, origin, body);
                let judged = engine.judge(&request, Timestamp::now()).ok();
                judged.map(|judged| judged.passes() || is_approved && judged.escalated().is_some())
            }
            Self::McpTool(server, tool) => {
                Some(!engine.enforces() || engine.offers(server, tool, Timestamp::now()))
            }
            Self::Other => None,
        };
        allowed.unwrap_or_else(|| engine.judges_calls_to(&origin.destination))
    }
}

impl Standing {
    /// A reply of unknown length lasts only for as long as its request would pass.
    pub fn watch(self, reply: &mut Response<ReplyBody>, may_last: bool) {
        if reply.body().size_hint().exact().is_none() {
            let is_endless = may_last && MediaType::of(reply.headers()) == MediaType::EventStream;
            reply.body_mut().cut_off_when(self.lost(is_endless));
        }
    }

    /// Resolves when a policy change forbids the request, or the sidecar stops and it would never end.
    pub fn lost(self, is_endless: bool) -> BoxFuture<'static, &'static str> {
        let Self { sidecar, engine, origin, passage, subject, is_approved } = self;
        let allows = move |engine: Arc<Engine>| {
            std::future::ready(subject.is_allowed(&engine, &origin, is_approved))
        };
        async move {
            let forbidden = async {
                match passage {
                    Some(passage) => Box::pin(sidecar.passage_closed(*passage, None)).await,
                    None => sidecar.revoked(engine, allows).await,
                }
            };
            tokio::select! {
                () = forbidden => "a policy change closed it",
                () = sidecar.stopping.cancelled(), if is_endless => "the sidecar stopped",
            }
        }
        .boxed()
    }
}

pub(super) async fn join_upgraded(
    agent: OnUpgrade,
    server: OnUpgrade,
    lost: BoxFuture<'static, &'static str>,
    mut flight: Flight,
) {
    let Ok((agent, server)) = tokio::try_join!(agent, server) else { return };
    flight.end(tokio::select! {
        copied = copy_both_ways(TokioIo::new(agent), TokioIo::new(server)) => copied.map_err(|error| error.to_string()),
        reason = lost => Err(reason.into()),
    });
}
