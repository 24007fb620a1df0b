//! Sends a cleared request to its server and passes the reply back.

use std::sync::Arc;

use callward_engine::labels::Decision;
use callward_engine::normalize::{self, Body as View, MediaType, Origin, wants_upgrade};
use callward_engine::{Engine, Judgement};
use futures::FutureExt;
use futures::future::BoxFuture;
use http::header::HOST;
use http::request::Parts;
use http::{HeaderValue, Method, Request, Response, StatusCode, Version};
use hyper::body::Body;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use jiff::Timestamp;
use uuid::Uuid;

use super::reply_body::Progress;
use super::{Exchange, ReplyBody, hop, refusal};
use crate::Sidecar;
use crate::mcp::Rewriter;
use crate::metrics::UNKNOWN;
use crate::net::{Passage, copy_both_ways};
use crate::upstream::Target;

/// Leave to forward a request. It comes only from a judgement that passes or a passthrough entry.
pub(super) struct Cleared {
    engine: Arc<Engine>,
    judgement: Option<Judgement>,
}

impl Cleared {
    #[expect(clippy::result_large_err, reason = "both sides hold the judgement")]
    pub fn by(engine: Arc<Engine>, judgement: Judgement) -> Result<Self, Judgement> {
        if judgement.passes() {
            Ok(Self { engine, judgement: Some(judgement) })
        } else {
            Err(judgement)
        }
    }

    pub fn as_passthrough(exchange: &Exchange) -> Option<Self> {
        let passage = exchange.passage.as_ref().filter(|_| exchange.is_passthrough())?;
        exchange.sidecar.metrics.relayed(&passage.opening);
        Some(Self { engine: passage.engine.clone(), judgement: None })
    }
}

/// The strictest decision that was enforced, which the agent is told of, and the ids that get an outcome.
fn summary(judgement: &Judgement) -> (Option<(Decision, Uuid)>, Vec<Uuid>) {
    let strictest =
        judgement.enforced().map(|decided| (decided.verdict.decision, decided.id)).max();
    match strictest {
        Some(_) => (strictest, judgement.enforced().map(|decided| decided.id).collect()),
        None => {
            let ids: Vec<_> = judgement.decided.iter().map(|decided| decided.id).collect();
            (ids.first().map(|id| (Decision::Allow, *id)), ids)
        }
    }
}

impl Exchange<'_> {
    pub(super) async fn forward(
        self,
        Cleared { engine, judgement }: Cleared,
    ) -> Response<ReplyBody> {
        let Self { sidecar, mut head, origin, body, passage, .. } = self;
        let (stamp, decisions) = judgement.as_ref().map(summary).unwrap_or_default();
        let server = judgement.as_ref().and_then(|judgement| judgement.server.clone());
        let upgrade =
            if wants_upgrade(&head) { head.extensions.remove::<OnUpgrade>() } else { None };
        let may_last = head.method == Method::GET || upgrade.is_some() || body.streams();
        let kept_head = may_last.then(|| Box::new(head.clone()));
        let rewriter = judgement
            .as_ref()
            .and_then(|judgement| Rewriter::prepare(sidecar, judgement, &origin, &mut head));
        let body = body.into_body(&mut head, judgement.is_some() && engine.enforces());
        drop(judgement);

        // The name that was judged is the name that is dialled and the name that the server sees.
        let declared = server.as_ref().filter(|server| server.origin.tls == origin.tls);
        if let Some(server) = declared.filter(|server| server.declared != origin) {
            head.headers.insert(HOST, server.authority.clone());
        } else if let Some(authority) =
            head.uri.authority().filter(|_| !head.headers.contains_key(HOST))
        {
            head.headers.extend(HeaderValue::from_str(authority.as_str()).map(|host| (HOST, host)));
        }
        let target = Target {
            origin: declared.map_or(&origin, |server| &server.declared).clone(),
            addresses: passage.as_ref().map(|passage| passage.addresses.clone()),
            authorities: declared
                .map(|server| &server.authorities)
                .filter(|only| !only.is_empty())
                .cloned(),
            http2: head.version == Version::HTTP_2,
        };
        let label = [server.as_ref().map_or(UNKNOWN, |server| &server.name)];
        let mut progress = Progress::start(sidecar.clone(), decisions);

        let replied = async {
            let sent = sidecar.upstreams.send(target, Request::from_parts(head, body)).await;
            let (response, lease) = sent.map_err(|error| error.to_string())?;
            progress.status = Some(response.status());
            sidecar
                .metrics
                .upstream_time
                .with_label_values(&label)
                .observe(progress.started.elapsed().as_secs_f64());
            match (response.map(|body| ReplyBody::from_server(body, lease)), rewriter) {
                (response, _)
                    if response.status() == StatusCode::SWITCHING_PROTOCOLS
                        && upgrade.is_none() =>
                {
                    Err("the server switched protocols unasked".into())
                }
                (response, Some(rewriter)) => Box::pin(rewriter.apply(response)).await,
                (response, None) => Ok(response),
            }
        };
        let mut response = replied.await.unwrap_or_else(|error: String| {
            sidecar.metrics.upstream_errors.with_label_values(&label).inc();
            let response = refusal::bad_gateway(&error);
            progress.end(Err(error));
            response
        });

        let standing = Standing { sidecar, engine, origin, passage, head: kept_head };
        match upgrade.filter(|_| response.status() == StatusCode::SWITCHING_PROTOCOLS) {
            Some(agent) => {
                let server = hyper::upgrade::on(&mut response);
                sidecar.tasks.spawn(join_upgraded(agent, server, standing.lost(true), progress));
            }
            None => {
                hop::clean_reply(response.headers_mut());
                if response.body().size_hint().exact().is_none() {
                    let is_endless =
                        may_last && MediaType::of(response.headers()) == MediaType::EventStream;
                    response.body_mut().cut_off_when(standing.lost(is_endless));
                }
                response.body_mut().report_to(progress);
            }
        }
        *response.version_mut() = Version::default();
        refusal::stamp(&mut response, stamp);
        response
    }
}

/// What lets a long reply or an upgraded connection go on.
struct Standing<'a> {
    sidecar: &'a Arc<Sidecar>,
    engine: Arc<Engine>,
    origin: Origin,
    passage: Option<Passage>,
    head: Option<Box<Parts>>,
}

impl Standing<'_> {
    /// Resolves when a policy change forbids the request, or the sidecar stops and it would never end.
    fn lost(self, is_endless: bool) -> BoxFuture<'static, &'static str> {
        let Self { sidecar, engine, origin, passage, head } = self;
        let sidecar = sidecar.clone();
        let allows = move |engine: Arc<Engine>| {
            let judged = head.as_ref().and_then(|head| {
                let body = if head.method == Method::GET { View::Whole(b"") } else { View::Unread };
                let request =
                    normalize::Request { head, origin: &origin, announced_by: None, body };
                engine.judge(&request, Timestamp::now()).ok()
            });
            std::future::ready(
                judged
                    .map_or_else(|| engine.declares(&origin.destination), |judged| judged.passes()),
            )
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

async fn join_upgraded(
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
