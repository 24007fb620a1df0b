//! An MCP client can give up on a held call and leave its connection open: it sends a cancellation,
//! or on HTTP+SSE it closes the event stream.

use callward_engine::Judgement;
use callward_engine::audit::Digest;
use callward_engine::contract::session_of;
use callward_engine::normalize::mcp::Message;
use callward_engine::normalize::{Json, Request};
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
        let cancelled = judgement.each_message().find_map(|call| call.id.as_ref()).map(|id| {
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

    /// Acts on the cancellations in the request.
    pub fn note(&self, request: &Request, judgement: &Judgement) {
        for id in judgement.each_message().filter_map(Message::cancelled_id) {
            let cancelled = key(request, &id);
            self.0.lock().retain(|(call, _)| *call != cancelled);
        }
    }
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
