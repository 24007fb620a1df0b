//! Follows a call to its result: the time-out, shaping, idempotency and the compensation.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use callward_engine::contract::{Effects, Undo};
use callward_engine::events::{Piece, Splitter};
use callward_engine::normalize::{Json, MediaType};
use futures::{FutureExt, TryStreamExt};
use http::response::Parts;
use http::{HeaderName, HeaderValue, Response, StatusCode};
use http_body_util::BodyExt;
use tokio::time::{Instant, sleep_until, timeout_at};
use uuid::Uuid;

use super::flight::Flight;
use super::trip::{Failure, Trip};
use super::{Gathered, Mishap, ReplyBody, decoded, forget_bytes};
use crate::Sidecar;
use crate::contract::{Kept, Turn};

/// A call that goes on after its caller has hung up must end some time.
const LONGEST_UNATTENDED: Duration = Duration::from_secs(600);
const NO_LIMIT: Duration = Duration::from_secs(365 * 24 * 3600);
const UNTRUSTED: HeaderName = HeaderName::from_static("callward-untrusted");

pub(super) struct Follower {
    pub sidecar: Arc<Sidecar>,
    pub effects: Arc<Effects>,
    pub decision: Uuid,
    pub deadline: Instant,
    pub flight: Flight,
    turn: Option<Box<Turn>>,
    undo: Option<Box<Undo>>,
}

/// What is known of a call's effect.
pub(super) enum Effect {
    None,
    Unknown,
    Done { kept: Option<Kept>, is_success: bool },
}

impl Effect {
    pub fn of_failure(status: StatusCode) -> Self {
        let had_none = status.is_client_error() || status == StatusCode::SERVICE_UNAVAILABLE;
        if had_none { Self::None } else { Self::Unknown }
    }
}

impl Follower {
    pub fn new(
        sidecar: &Arc<Sidecar>,
        mut effects: Box<Effects>,
        decision: Uuid,
        mut turn: Option<Box<Turn>>,
        flight: Flight,
    ) -> Self {
        let usual = if effects.outlives_caller() { LONGEST_UNATTENDED } else { NO_LIMIT };
        let (deadline, undo) =
            (Instant::now() + effects.timeout.unwrap_or(usual), effects.undo.take());
        // These effects are kept for late answers, and must not keep an old policy's server with them.
        effects.credential = None;
        turn.iter_mut().for_each(|turn| turn.mark_sent());
        let turn = turn.filter(|_| effects.once.is_some());
        Self {
            sidecar: sidecar.clone(),
            effects: effects.into(),
            decision,
            deadline,
            flight,
            turn,
            undo,
        }
    }

    pub fn has_work_left(&self) -> bool {
        self.turn.is_some() || self.undo.is_some()
    }

    /// `result` is asked for only if there is a compensation to fill in.
    pub fn settle(&mut self, effect: Effect, result: impl FnOnce() -> Option<Json>) {
        if let (Some(undo), Effect::Done { is_success: true, .. }) = (self.undo.take(), &effect) {
            self.flight.compensation = undo.record(result().as_ref());
        }
        match (self.turn.take(), effect) {
            (Some(turn), Effect::None) => turn.release(),
            (Some(turn), Effect::Done { kept, .. }) => turn.finish(kept),
            _ => {}
        }
    }

    /// Sends the call, and gets as far as the reply's head.
    pub async fn send(&mut self, trip: Box<Trip>) -> Result<Response<ReplyBody>, Mishap> {
        let made = timeout_at(self.deadline, trip.make(&mut self.flight)).await;
        made.map_err(|_| Mishap::Timeout)?.map_err(|failure| self.fail(failure))
    }

    fn fail(&mut self, failure: Failure) -> Mishap {
        let effect = match (&failure, self.flight.status) {
            (Failure::Unsent(_), _) => Effect::None,
            (Failure::Withheld, Some(status)) if status.is_success() => {
                Effect::Done { kept: None, is_success: true }
            }
            (Failure::Withheld, Some(status)) => Effect::of_failure(status),
            _ => Effect::Unknown,
        };
        self.settle(effect, || None);
        failure.into()
    }

    /// Lets repeats know now that the outcome is unknown, rather than have them wait.
    pub fn end_turn(&mut self) {
        self.turn = None;
    }

    pub async fn follow_rest(mut self, trip: Box<Trip>) -> Response<ReplyBody> {
        let reply = match self.send(trip).await {
            Ok(reply) if self.has_work_left() || self.effects.reads_result() => {
                timeout_at(self.deadline, self.read_result(reply))
                    .await
                    .unwrap_or(Err(Mishap::Timeout))
            }
            sent => sent,
        };
        let mut reply = reply.unwrap_or_else(|mishap| {
            self.flight.end(Err(mishap.to_string()));
            mishap.problem(self.decision)
        });
        let is_stream = MediaType::of(reply.headers()) == MediaType::EventStream;
        if self.effects.timeout.is_some() && !is_stream && !reply.body().is_in_memory() {
            reply
                .body_mut()
                .cut_off_when(sleep_until(self.deadline).map(|()| "it timed out").boxed());
        }
        reply.body_mut().report_to(self.flight);
        reply
    }

    /// Also for an MCP server's error page, which holds no answer.
    pub async fn read_result(
        &mut self,
        reply: Response<ReplyBody>,
    ) -> Result<Response<ReplyBody>, Mishap> {
        let (status, limits) = (reply.status(), self.sidecar.limits);
        let is_error = status.is_client_error() || status.is_server_error();
        let effect = |kept| {
            if is_error {
                Effect::of_failure(status)
            } else {
                Effect::Done { kept, is_success: true }
            }
        };
        self.sidecar.contracts.taint(&self.effects);
        let Some((mut head, body)) = decoded(reply, limits.event_bytes).map(Response::into_parts)
        else {
            return Err(self.fail(Failure::Withheld));
        };
        self.prepare_head(&mut head);
        if MediaType::of(&head.headers) == MediaType::EventStream {
            self.settle(effect(None), || None);
            return Ok(Response::from_parts(head, self.shape_events(body, is_error)));
        }
        let hides = self.effects.shapes.iter().any(|shape| shape.hides());
        let mut whole = match body.gather(&self.sidecar, limits.event_bytes).await {
            Ok(Gathered::Whole(whole)) => whole,
            Ok(Gathered::TooLarge(body)) => {
                self.settle(effect(None), || None);
                return if hides {
                    Err(Mishap::Withheld)
                } else {
                    Ok(Response::from_parts(head, body))
                };
            }
            Err(error) => return Err(self.fail(error.into())),
        };
        let raw = whole.bytes.clone();
        let has_room =
            self.effects.shapes.is_empty() || self.sidecar.memory.has_room_to_parse(raw.len());
        let shaped =
            has_room.then(|| shape(&self.effects, raw.clone(), is_error, self.decision)).flatten();
        let kept = shaped.clone().filter(|_| self.turn.is_some() && whole.trailers.is_none());
        self.settle(effect(kept.map(|body| Kept::of(&head, body))), || {
            Json::parse(&raw, limits.json_depth).ok()
        });
        whole.bytes = shaped.ok_or(Mishap::Withheld)?;
        Ok(Response::from_parts(head, whole.into_body()))
    }

    pub fn prepare_head(&self, head: &mut Parts) {
        if !self.effects.shapes.is_empty() {
            forget_bytes(&mut head.headers);
        }
        if self.effects.shapes.iter().any(|shape| shape.is_untrusted()) {
            head.headers.insert(UNTRUSTED, HeaderValue::from_static("true"));
        }
    }

    fn shape_events(&self, body: ReplyBody, is_error: bool) -> ReplyBody {
        if self.effects.shapes.is_empty() {
            return body;
        }
        let (sidecar, effects, mark) = (self.sidecar.clone(), self.effects.clone(), self.decision);
        let mut splitter = Splitter::new(sidecar.limits.event_bytes);
        ReplyBody::of_stream(body.into_data_stream().and_then(move |bytes| {
            sidecar.contracts.taint(&effects);
            let pieces = splitter.push(&bytes).into_iter().map(|piece| match piece {
                // A comment keeps the connection alive, and may say anything.
                Piece::Event(event) if event.data().is_empty() => Some(b":\n\n".to_vec()),
                Piece::Event(event) => {
                    let data = shape(&effects, event.data().into_owned().into(), is_error, mark)?;
                    Some(event.without_comments().with_data(&String::from_utf8_lossy(&data)))
                }
                Piece::Rest(bytes) => Some(bytes),
                Piece::Oversized(_) => None,
            });
            let shaped = pieces.collect::<Option<Vec<_>>>().map(|pieces| pieces.concat().into());
            std::future::ready(shaped.ok_or_else(|| Mishap::Withheld.to_string().into()))
        }))
    }
}

/// Absent if it cannot be shaped.
fn shape(effects: &Effects, body: Bytes, is_error: bool, mark: Uuid) -> Option<Bytes> {
    effects
        .shapes
        .iter()
        .try_fold(body, |body, shape| shape.body(&body, is_error, mark).ok().map(Into::into))
}
