//! Keeps a call's result, and gives it to a repeat.

use super::effects::once_of;
use super::flight::Flight;
use super::{Cleared, Exchange, ReplyBody, refusal};
use crate::contract::Kept;
use http::header::CONTENT_TYPE;
use http::{HeaderName, Response, StatusCode};
use serde_json::value::RawValue;
use std::collections::BTreeMap;

const REPEAT_OF: HeaderName = HeaderName::from_static("callward-repeat-of");

impl Exchange {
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
