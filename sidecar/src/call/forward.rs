//! Sends a cleared request to its server and passes the reply back.

use callward_engine::compile::Server;
use callward_engine::labels::Decision;
use callward_engine::normalize::{MediaType, Origin, wants_upgrade};
use http::header::HOST;
use http::request::Parts;
use http::{HeaderValue, Method, Request, Response, StatusCode, Version};
use hyper::body::Body;
use hyper::upgrade::OnUpgrade;

use super::flight::Flight;
use super::standing::{Standing, Subject, join_upgraded};
use super::{Cleared, Exchange, ReplyBody, RequestBody, hop, refusal, refuse};
use crate::Sidecar;
use crate::mcp::Rewriter;
use crate::metrics::UNKNOWN;
use crate::net::Passage;
use crate::upstream::Target;

impl Exchange {
    pub(super) async fn forward(self, cleared: Cleared) -> Response<ReplyBody> {
        let Self { sidecar, mut head, origin, body, passage, .. } = self;
        let sidecar = &sidecar;
        let (stamp, is_harmless) = (cleared.stamp(), cleared.is_harmless());
        let mut flight = Flight::start(sidecar.clone(), cleared.ids());
        let (engine, judgement) = cleared.into_parts();
        let upgrade = wants_upgrade(&head).then(|| head.extensions.remove::<OnUpgrade>()).flatten();
        let may_last = head.method == Method::GET || upgrade.is_some() || body.streams();
        let subject = Subject::of(&head, judgement.as_ref());
        let rewriter = judgement
            .as_ref()
            .and_then(|judgement| Rewriter::prepare(sidecar, judgement, &origin, &mut head));
        let body = body.into_body(&mut head, judgement.is_some() && engine.enforces());
        // The judgement holds a copy of the arguments, which a slow server must not keep in memory.
        let (server, watched) = judgement
            .map(|judgement| {
                (judgement.server, body.alarm().map(|alarm| (alarm, judgement.attempt)))
            })
            .unwrap_or_default();
        let target = aim(&mut head, &origin, server.as_deref(), passage.as_ref());

        let trip = Trip {
            sidecar,
            server: server.as_ref().map_or(UNKNOWN, |server| &server.name),
            may_upgrade: upgrade.is_some(),
            is_harmless,
            rewriter,
        };
        let replied = trip.make(target, Request::from_parts(head, body), &mut flight).await;
        if let Some((alarm, attempt)) = watched
            && let Some(fault) = alarm.get()
        {
            flight.end(Err("the upload was stopped and denied".into()));
            return Box::pin(refuse(sidecar, attempt, fault)).await;
        }
        let mut response = replied.unwrap_or_else(|error| {
            let response = refusal::bad_gateway(&error);
            flight.end(Err(error));
            response
        });

        let is_approved = matches!(stamp, Some((Decision::Escalate, _)));
        let standing = Standing { sidecar, engine, origin, passage, subject, is_approved };
        match upgrade.filter(|_| response.status() == StatusCode::SWITCHING_PROTOCOLS) {
            Some(agent) => {
                let server = hyper::upgrade::on(&mut response);
                sidecar.tasks.spawn(join_upgraded(agent, server, standing.lost(true), flight));
            }
            None => {
                hop::clean_reply(response.headers_mut());
                if response.body().size_hint().exact().is_none() {
                    let is_endless =
                        may_last && MediaType::of(response.headers()) == MediaType::EventStream;
                    response.body_mut().cut_off_when(standing.lost(is_endless));
                }
                response.body_mut().report_to(flight);
            }
        }
        *response.version_mut() = Version::default();
        refusal::stamp(&mut response, stamp);
        response
    }
}

/// The name that was judged is the name that is dialled and the name that the server sees.
fn aim(
    head: &mut Parts,
    origin: &Origin,
    server: Option<&Server>,
    passage: Option<&Passage>,
) -> Target {
    let server = server.filter(|server| server.origin.tls == origin.tls);
    if let Some(server) = server.filter(|server| server.declared != *origin) {
        head.headers.insert(HOST, server.authority.clone());
    } else if let Some(authority) = head.uri.authority()
        && !head.headers.contains_key(HOST)
    {
        head.headers.extend(HeaderValue::from_str(authority.as_str()).map(|host| (HOST, host)));
    }
    Target {
        origin: server.map_or(origin, |server| &server.declared).clone(),
        addresses: passage.map(|passage| passage.addresses.clone()),
        authorities: server
            .map(|server| &server.authorities)
            .filter(|only| !only.is_empty())
            .cloned(),
        http2: head.version == Version::HTTP_2,
    }
}

/// To the server and back.
struct Trip<'a> {
    sidecar: &'a Sidecar,
    /// As metrics name it.
    server: &'a str,
    may_upgrade: bool,
    is_harmless: bool,
    rewriter: Option<Box<Rewriter>>,
}

impl Trip<'_> {
    /// The error completes the sentence "The call was let through, but".
    async fn make(
        self,
        target: Target,
        request: Request<RequestBody>,
        flight: &mut Flight,
    ) -> Result<Response<ReplyBody>, String> {
        let Sidecar { upstreams, metrics, .. } = self.sidecar;
        let (response, lease) =
            upstreams.send(target, request, self.is_harmless).await.map_err(|error| {
                metrics.upstream_errors.with_label_values(&[self.server]).inc();
                error.to_string()
            })?;
        flight.status = Some(response.status());
        let waited = flight.started.elapsed().as_secs_f64();
        metrics.upstream_time.with_label_values(&[self.server]).observe(waited);
        if response.status() == StatusCode::SWITCHING_PROTOCOLS && !self.may_upgrade {
            return Err("the server switched protocols unasked".into());
        }
        let response = response.map(|body| ReplyBody::from_server(body, lease));
        match self.rewriter {
            Some(rewriter) => Box::pin(rewriter.apply(response)).await,
            None => Ok(response),
        }
    }
}
