//! What contracts do to a request between its judgement and its record.

use std::collections::BTreeMap;

use callward_engine::contract::Once;
use callward_engine::fault::Fault;
use callward_engine::normalize::{Body, Json};
use callward_engine::{Engine, Judgement};
use http::header::CONTENT_TYPE;
use http::{HeaderName, HeaderValue, Response, StatusCode};
use jiff::Timestamp;
use serde_json::value::RawValue;

use super::flight::Flight;
use super::{Cleared, Exchange, ReplyBody, refusal};
use crate::contract::Kept;

const IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");
const REPEAT_OF: HeaderName = HeaderName::from_static("callward-repeat-of");

/// The header to add. It travels with the request, and joins its headers only as it is sent.
#[derive(Clone)]
pub(super) struct Credential(pub HeaderName, pub HeaderValue);

pub(super) fn once_of(judgement: &Judgement) -> Option<Once> {
    judgement.effects.as_ref()?.once
}

impl Exchange {
    /// Each step can still deny the call. None of them waits, so calls that race cannot get between.
    pub(super) fn commit(&mut self, engine: &Engine, judgement: &mut Judgement) {
        self.equip(judgement);
        if let Some(once) =
            once_of(judgement).filter(|once| once.repeat_of.is_none() && judgement.passes())
        {
            let claim = self.turn.as_mut().zip(judgement.decided.first());
            let claimed =
                claim.map_or(Err(Fault::internal()), |(turn, first)| turn.claim(&once, first.id));
            claimed.unwrap_or_else(|fault| judgement.overrule(&fault));
            self.head.headers.entry(IDEMPOTENCY_KEY).or_insert_with(|| {
                HeaderValue::try_from(once.key.to_string()).unwrap_or(HeaderValue::from_static(""))
            });
        }
        if engine.keeps_count() {
            let contracts = &self.sidecar.contracts;
            engine.charge(judgement, false, &mut contracts.ledger.lock(), Timestamp::now());
            contracts.changed.notify_one();
        }
    }

    /// The parts of making the request ready that can fail.
    pub(super) fn equip(&mut self, judgement: &mut Judgement) {
        let Some(effects) = judgement.effects.as_deref().filter(|_| judgement.passes()) else {
            return;
        };
        let mut equip = || {
            if let Some(query) = &effects.query {
                let (mut uri, target) = (
                    self.head.uri.clone().into_parts(),
                    format!("{}?{query}", self.head.uri.path()),
                );
                let too_long = || {
                    Fault::too_large("The address with its bound values", u16::MAX.into(), "bytes")
                };
                uri.path_and_query = Some(target.parse().map_err(|_| too_long())?);
                self.head.uri = uri.try_into().map_err(|_| too_long())?;
            }
            let Some((server, credential)) = &effects.credential else { return Ok(None) };
            let value = self.sidecar.contracts.vault.header(credential)?;
            self.head.extensions.insert(Credential(credential.header.clone(), value));
            Ok(Some(server.clone()))
        };
        match equip() {
            // Another policy may describe the same origin, with authorities of its own choosing.
            Ok(server) => judgement.server = server.or(judgement.server.take()),
            Err(fault) => judgement.overrule(&fault),
        }
    }

    /// The answer to `POST /v1/decide`.
    pub(super) fn permit(self, cleared: Cleared) -> Response<ReplyBody> {
        let stamp = cleared.stamp();
        let (_, judgement) = cleared.into_parts();
        let judged = judgement
            .iter()
            .flat_map(|it| &it.decided)
            .find_map(|it| it.call.arguments.json().cloned());
        let sent = || match self.body.view() {
            Body::Whole(body) => {
                Json::parse(body, self.sidecar.limits.json_depth).ok()?.get("arguments")
            }
            _ => None,
        };
        let (decision, id) = stamp.unzip();
        let fields =
            Json::of(&serde_json::json!({"decision": decision, "id": id, "arguments": {}}));
        let answer =
            judged.or_else(sent).map_or(fields.clone(), |it| fields.with("arguments", &it));
        let mut reply = refusal::respond(StatusCode::OK, refusal::JSON, answer.text().into());
        refusal::stamp(&mut reply, stamp);
        reply
    }

    /// Gives a repeat the first call's result.
    pub(super) fn replay(self, cleared: Cleared) -> Response<ReplyBody> {
        let (stamp, mut flight) =
            (cleared.stamp(), Flight::start(self.sidecar.clone(), cleared.ids()));
        let (_, judgement) = cleared.into_parts();
        let replayed = judgement
            .zip(self.turn.as_ref().and_then(|turn| turn.result.as_ref()))
            .and_then(|(judgement, kept)| {
                self.sidecar.contracts.taint(judgement.effects.as_ref()?);
                let id = judgement
                    .messages
                    .as_ref()
                    .and_then(|messages| messages.all.first()?.id.as_ref());
                let mut reply = match id {
                    Some(id) => {
                        refusal::deliver(with_id(&kept.body, id.text())?, self.session.as_ref())
                    }
                    None => kept.to_reply()?,
                };
                let first = once_of(&judgement)?.repeat_of?;
                reply.headers_mut().insert(REPEAT_OF, first.to_string().try_into().ok()?);
                Some(reply)
            });
        let mut reply =
            replayed.unwrap_or_else(|| refusal::bad_gateway("its first result cannot be read"));
        flight.status = Some(reply.status());
        reply.body_mut().report_to(flight);
        refusal::stamp(&mut reply, stamp);
        reply
    }
}

fn with_id(answer: &[u8], id: &str) -> Option<String> {
    let mut message: BTreeMap<String, &RawValue> = serde_json::from_slice(answer).ok()?;
    message.insert("id".into(), serde_json::from_str(id).ok()?);
    serde_json::to_string(&message).ok()
}

impl Kept {
    pub(super) fn of(head: &http::response::Parts, body: bytes::Bytes) -> Self {
        let is_kept = |name: &HeaderName| {
            !["set-cookie", "date", "content-length", "transfer-encoding", "connection"]
                .contains(&name.as_str())
        };
        let headers = head.headers.iter().filter(|(name, _)| is_kept(name));
        let headers = headers
            .filter_map(|(name, value)| Some((name.to_string(), value.to_str().ok()?.to_owned())));
        Self { status: head.status.as_u16(), headers: headers.collect(), body }
    }

    pub(super) fn of_answer(answer: String) -> Self {
        let headers = vec![(CONTENT_TYPE.to_string(), refusal::JSON.into())];
        Self { status: StatusCode::OK.as_u16(), headers, body: answer.into() }
    }

    fn to_reply(&self) -> Option<Response<ReplyBody>> {
        let reply = self
            .headers
            .iter()
            .fold(Response::builder(), |reply, (name, value)| reply.header(name, value));
        reply.status(self.status).body(ReplyBody::whole(self.body.clone())).ok()
    }
}
