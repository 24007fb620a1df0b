//! Follows an MCP call to its answer, which can come in the reply, in a stream, or on another one.

use bytes::Bytes;
use callward_engine::contract::result_of;
use callward_engine::normalize::{Json, MediaType};
use futures::TryStreamExt;
use http::Response;
use http_body_util::BodyExt;
use serde::Deserialize;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{sleep_until, timeout_at};

use super::follow::{Effect, Follower};
use super::trip::Trip;
use super::{BoxError, Mishap, ReplyBody, refusal};
use crate::contract::Kept;
use crate::mcp::{Answer, Channel, Session, event, result_in};

pub(super) struct McpCall {
    pub id: Json,
    pub channel: Channel,
    pub answer: oneshot::Receiver<Answer>,
    /// Set on HTTP+SSE.
    pub session: Option<Session>,
    /// Whether the answer could still come on another stream, once this reply has ended.
    pub is_resumable: bool,
}

type Pipe = mpsc::Sender<Result<Bytes, BoxError>>;

impl Follower {
    pub async fn follow_mcp(mut self, trip: Box<Trip>, mut call: McpCall) -> Response<ReplyBody> {
        let (mut head, body) = match self.send(trip).await {
            Ok(reply) => reply.into_parts(),
            Err(mishap) => {
                return refusal::deliver(self.give_up(&mishap, &call), call.session.as_ref());
            }
        };
        self.prepare_head(&mut head);
        let tasks = self.sidecar.tasks.clone();
        if let Ok(answer) = call.answer.try_recv() {
            self.take(answer);
        } else if MediaType::of(&head.headers) == MediaType::EventStream {
            let (pipe, mut piped) = mpsc::channel(1);
            tasks.spawn(self.pump(body, pipe, call));
            let pieces = futures::stream::poll_fn(move |context| piped.poll_recv(context));
            return Response::from_parts(head, ReplyBody::of_stream(pieces));
        } else if !head.status.is_success() {
            let page = self.read_result(Response::from_parts(head, body)).await;
            self.flight.end(Ok(()));
            return page.unwrap_or_else(|mishap| mishap.problem(self.decision));
        } else if call.session.is_some() {
            tasks.spawn(self.await_elsewhere(call));
        } else {
            self.settle(Effect::Done { kept: None, is_success: true }, || None);
            self.flight.end(Ok(()));
        }
        Response::from_parts(head, body)
    }

    /// The answer that the agent gets instead.
    fn give_up(&mut self, mishap: &Mishap, call: &McpCall) -> String {
        call.channel.swallow(&call.id);
        self.flight.end(Err(mishap.to_string()));
        mishap.answer(call.id.text(), Some(self.decision))
    }

    fn take(&mut self, Answer { raw, shaped }: Answer) {
        #[derive(Default, Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Outcome {
            is_error: Option<bool>,
            result_type: Option<String>,
        }
        self.flight.end(if shaped.is_some() { Ok(()) } else { Err(Mishap::Withheld.to_string()) });
        if !self.has_work_left() {
            return;
        }
        let effect = match result_in::<Outcome>(&raw).unwrap_or(Some(Outcome::default())) {
            None => Effect::None,
            Some(outcome) if outcome.result_type.as_deref() == Some("input_required") => {
                Effect::None
            }
            Some(outcome) => Effect::Done {
                kept: shaped.map(Kept::of_answer),
                is_success: outcome.is_error != Some(true),
            },
        };
        let depth = self.sidecar.limits.json_depth;
        self.settle(effect, || result_of(raw.as_bytes(), depth));
    }

    /// Passes a stream on until the answer is in it. With work left, it reads on without the agent.
    async fn pump(mut self, body: ReplyBody, pipe: Pipe, mut call: McpCall) {
        let (mut pieces, mut is_answered) = (body.into_data_stream(), false);
        loop {
            let piece = tokio::select! {
                piece = pieces.try_next() => piece,
                () = pipe.closed(), if !self.has_work_left() => return,
                () = sleep_until(self.deadline), if !is_answered => {
                    let _ = pipe.send(Ok(event(&self.give_up(&Mishap::Timeout, &call)))).await;
                    return;
                }
            };
            if let Ok(answer) = call.answer.try_recv() {
                self.take(answer);
                is_answered = true;
            }
            let _ = match piece {
                Ok(Some(bytes)) => pipe.send(Ok(bytes)).await,
                Ok(None) => break,
                Err(error) => {
                    self.flight.end(Err(error.to_string()));
                    let _ = pipe.send(Err(error)).await;
                    break;
                }
            };
        }
        drop(pipe);
        self.end_turn();
        if !is_answered && call.is_resumable && self.has_work_left() {
            self.await_elsewhere(call).await;
        } else {
            self.flight.end(Ok(()));
        }
    }

    async fn await_elsewhere(mut self, mut call: McpCall) {
        let session = call.session.clone();
        let is_over = async {
            match &session {
                Some(session) => session.closed().await,
                None => std::future::pending().await,
            }
        };
        let stopping = self.sidecar.stopping.clone();
        tokio::select! {
            answer = timeout_at(self.deadline, &mut call.answer) => match answer {
                Ok(Ok(answer)) => self.take(answer),
                Ok(Err(_)) => self.flight.end(Err("its answer could not be told from another's".into())),
                Err(_) => match &call.session {
                    Some(session) => drop(session.send(&self.give_up(&Mishap::Timeout, &call))),
                    None => self.flight.end(Err(Mishap::Timeout.to_string())),
                },
            },
            () = is_over => {}
            () = stopping.cancelled() => {}
        }
    }
}
