//! Tells an MCP client that asked for progress that its call is waiting for a person.

use std::time::Duration;

use bytes::Bytes;
use callward_engine::normalize::MediaType;
use callward_engine::normalize::mcp::Message;
use futures::future::BoxFuture;
use futures::{StreamExt, TryStreamExt, stream};
use http::header::{ACCEPT, CONTENT_ENCODING, CONTENT_TYPE};
use http::request::Parts;
use http::{HeaderValue, Response};
use http_body_util::BodyExt;
use tokio::time::timeout;

use super::{Session, event};
use crate::call::{BoxError, ReplyBody, Settled, ask_for_plain};

/// A call that is settled sooner gets its server's reply as it is.
const FIRST_NOTICE: Duration = Duration::from_secs(1);
const BETWEEN_NOTICES: Duration = Duration::from_secs(5);
const INTERNAL_ERROR: i32 = -32603;

pub(crate) struct Progress {
    token: String,
    id: String,
    session: Option<Session>,
    sent: u32,
}

impl Progress {
    /// Absent unless the client asked for progress and can take an event stream.
    pub fn wanted(head: &mut Parts, call: &Message, session: Option<&Session>) -> Option<Self> {
        let token = call.meta("progressToken").filter(|token| !token.is_null())?;
        let mut accepted =
            head.headers.get_all(ACCEPT).iter().filter_map(|value| value.to_str().ok());
        if session.is_none() && !accepted.any(|value| value.contains("text/event-stream")) {
            return None;
        }
        let id = call.id.as_ref()?.text().into();
        ask_for_plain(&mut head.headers);
        Some(Self { token: token.text().into(), id, session: session.cloned(), sent: 0 })
    }

    /// Progress must only grow, so these stay far below what the server will report.
    fn notice(&mut self) -> String {
        self.sent += 1;
        let (token, progress) = (&self.token, f64::from(self.sent) / 1e6);
        format!(
            r#"{{"jsonrpc":"2.0","method":"notifications/progress","params":{{"progressToken":{token},"progress":{progress},"message":"Waiting for a person to approve this call."}}}}"#
        )
    }

    /// Sends notices until the call is settled, and then its reply.
    pub async fn during(mut self, mut settled: BoxFuture<'static, Settled>) -> Response<ReplyBody> {
        let mut pause = FIRST_NOTICE;
        loop {
            if let Ok(call) = timeout(pause, &mut settled).await {
                return call.reply().await;
            }
            let Some(session) = self.session.clone() else { return self.stream(settled) };
            session.send(&self.notice());
            pause = BETWEEN_NOTICES;
        }
    }

    fn stream(mut self, settled: BoxFuture<'static, Settled>) -> Response<ReplyBody> {
        let first = stream::iter([Ok(event(&self.notice()))]);
        let rest = stream::unfold(Some((self, settled)), async |waiting| {
            let (mut this, mut settled) = waiting?;
            Some(match timeout(BETWEEN_NOTICES, &mut settled).await {
                Ok(call) => (this.as_events(call.reply().await), None),
                Err(_) => {
                    (stream::iter([Ok(event(&this.notice()))]).boxed(), Some((this, settled)))
                }
            })
        });
        let mut reply = Response::new(ReplyBody::of_stream(first.chain(rest.flatten())));
        reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/event-stream"));
        reply
    }

    fn as_events(
        &self,
        reply: Response<ReplyBody>,
    ) -> stream::BoxStream<'static, Result<Bytes, BoxError>> {
        let (head, body) = reply.into_parts();
        let is_usable = head.status.is_success()
            && head.headers.get(CONTENT_ENCODING).is_none_or(|encoding| encoding == "identity");
        let text = |text: &'static str| stream::iter([Ok(Bytes::from(text))]);
        match MediaType::of(&head.headers) {
            MediaType::EventStream if is_usable => body.into_data_stream().boxed(),
            MediaType::Json if is_usable => {
                // In JSON a line break is only ever spacing, and in an event it would end the data.
                let on_one_line = |piece: Bytes| {
                    piece
                        .iter()
                        .map(|byte| if b"\r\n".contains(byte) { b' ' } else { *byte })
                        .collect()
                };
                text("event: message\ndata: ")
                    .chain(body.into_data_stream().map_ok(on_one_line))
                    .chain(text("\n\n"))
                    .boxed()
            }
            _ => {
                let (id, status) = (&self.id, head.status.as_u16());
                let error = format!(
                    r#"{{"jsonrpc":"2.0","id":{id},"error":{{"code":{INTERNAL_ERROR},"message":"The call ended with HTTP status {status} and no usable result."}}}}"#
                );
                stream::iter([Ok(event(&error))]).boxed()
            }
        }
    }
}
