//! Replies and upgraded connections that last, and what ends them.

use std::sync::Arc;

use callward_engine::Engine;
use callward_engine::normalize::{self, Body as View, Origin};
use futures::FutureExt;
use futures::future::BoxFuture;
use http::Method;
use http::request::Parts;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use jiff::Timestamp;

use super::reply_body::Progress;
use crate::Sidecar;
use crate::net::{Passage, copy_both_ways};

/// What lets a long reply or an upgraded connection go on.
pub(super) struct Standing<'a> {
    pub sidecar: &'a Arc<Sidecar>,
    pub engine: Arc<Engine>,
    pub origin: Origin,
    pub passage: Option<Passage>,
    pub head: Option<Box<Parts>>,
    /// A person let it through, which holds for as long as it only escalates.
    pub is_approved: bool,
}

impl Standing<'_> {
    /// Resolves when a policy change forbids the request, or the sidecar stops and it would never end.
    pub fn lost(self, is_endless: bool) -> BoxFuture<'static, &'static str> {
        let Self { sidecar, engine, origin, passage, head, is_approved } = self;
        let sidecar = sidecar.clone();
        let allows = move |engine: Arc<Engine>| {
            let judged = head.as_ref().and_then(|head| {
                let body = if head.method == Method::GET { View::Whole(b"") } else { View::Unread };
                let request =
                    normalize::Request { head, origin: &origin, announced_by: None, body };
                engine.judge(&request, Timestamp::now()).ok()
            });
            std::future::ready(judged.map_or_else(
                || engine.judges_calls_to(&origin.destination),
                |judged| judged.passes() || is_approved && judged.escalated().is_some(),
            ))
        };
        async move {
            let forbidden = async {
                match passage {
                    Some(passage) => sidecar.passage_closed(passage, None).await,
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
    mut progress: Progress,
) {
    let Ok((agent, server)) = tokio::try_join!(agent, server) else { return };
    progress.end(tokio::select! {
        copied = copy_both_ways(TokioIo::new(agent), TokioIo::new(server)) => copied.map_err(|error| error.to_string()),
        reason = lost => Err(reason.into()),
    });
}
