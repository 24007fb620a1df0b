//! An MCP client can give up on a held call and leave its connection open: it sends a cancellation,
//! or on HTTP+SSE it closes the event stream.

use callward_engine::Judgement;
use callward_engine::audit::Digest;
use callward_engine::contract::session_of;
use callward_engine::limits::Limits;
use callward_engine::normalize::mcp::Message;
use callward_engine::normalize::{Body, Json, Request};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::Session;

/// The held calls. Dropping a sender cancels its call.
#[derive(Default)]
pub(crate) struct Cancellations(Mutex<Vec<(Digest, oneshot::Sender<()>)>>);

impl Cancellations {
    /// Resolves once the client has given up on this call.
    pub fn watch(
        &self,
        request: &Request,
        judgement: &Judgement,
        session: Option<Session>,
    ) -> impl Future<Output = ()> + use<> {
        let cancelled = first_message(judgement).and_then(|call| call.id.as_ref()).map(|id| {
            let (mut held, (sender, receiver)) = (self.0.lock(), oneshot::channel());
            held.retain(|(_, sender)| !sender.is_closed());
            held.push((key(request, id), sender));
            receiver
        });
        async move {
            match (cancelled, session) {
                (Some(cancelled), Some(session)) => tokio::select! {
                    _ = cancelled => {}
                    () = session.closed() => {}
                },
                (Some(cancelled), None) => drop(cancelled.await),
                (None, _) => std::future::pending().await,
            }
        }
    }

    /// Acts on the request if it is a cancellation.
    pub fn note(&self, request: &Request, judgement: &Judgement, limits: &Limits) {
        let method = first_message(judgement).and_then(|message| message.method.as_ref());
        if method.is_some_and(|method| method.text() == r#""notifications/cancelled""#)
            && let Body::Whole(body) = request.body
            && let Ok(message) = Json::parse(body, limits.json_depth)
            && let Some(id) = message.get("params").and_then(|params| params.get("requestId"))
        {
            let cancelled = key(request, &id);
            self.0.lock().retain(|(call, _)| *call != cancelled);
        }
    }
}

fn first_message(judgement: &Judgement) -> Option<&Message> {
    judgement.messages.as_ref()?.all.first()
}

/// An id is unique only within its session.
fn key(request: &Request, id: &Json) -> Digest {
    let destination = request.origin.destination.to_string();
    let path = request.head.uri.path();
    Digest::of_parts([
        destination.as_bytes(),
        path.as_bytes(),
        session_of(request),
        id.text().as_bytes(),
    ])
}
