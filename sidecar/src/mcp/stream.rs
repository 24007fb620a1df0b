//! Rewrites an event stream as it flows, one whole event at a time.

use bytes::Bytes;
use http::Method;
use http_body_util::BodyExt;

use super::awaited::{Channel, Treated};
use super::events::{Event, Piece, Splitter};
use super::sessions::Registration;
use super::{Rewriter, UNREADABLE};
use crate::call::{BoxError, ReplyBody};

struct EventStream {
    rewriter: Rewriter,
    body: ReplyBody,
    splitter: Splitter,
    registration: Option<Registration>,
}

impl Rewriter {
    pub(super) fn rewrite_stream(self, body: ReplyBody) -> ReplyBody {
        let splitter = Splitter::new(self.sidecar.limits.event_bytes);
        let stream = EventStream { rewriter: self, body, splitter, registration: None };
        ReplyBody::of_stream(futures::stream::try_unfold(stream, async |mut stream| {
            Ok(stream.next().await?.map(|bytes| (bytes, stream)))
        }))
    }
}

impl EventStream {
    /// The next whole events, as soon as there are any: the server's, or the sidecar's own answers.
    async fn next(&mut self) -> Result<Option<Bytes>, BoxError> {
        loop {
            let own_answer = async {
                match self.registration.as_mut().filter(|_| self.splitter.is_between_events()) {
                    Some(registration) => registration.answers.recv().await,
                    None => None,
                }
            };
            let frame = tokio::select! {
                Some(answer) = own_answer => return Ok(Some(answer)),
                frame = self.body.frame() => frame.transpose()?,
            };
            // An event that the stream ends in the middle of is dropped, as clients are told to do.
            let Some(bytes) = frame.and_then(|frame| frame.into_data().ok()) else {
                return Ok(None);
            };
            let mut out = Vec::new();
            for piece in self.splitter.push(&bytes) {
                let piece = match piece {
                    Piece::Event(event) => self.rewrite(event)?,
                    Piece::Oversized(start)
                        if self.rewriter.must_filter(&start) || self.rewriter.is_strict() =>
                    {
                        return Err(UNREADABLE.into());
                    }
                    Piece::Oversized(bytes) | Piece::Rest(bytes) => bytes,
                };
                if out.is_empty() { out = piece } else { out.extend(piece) }
            }
            if !out.is_empty() {
                return Ok(Some(out.into()));
            }
        }
    }

    fn rewrite(&mut self, event: Event) -> Result<Vec<u8>, BoxError> {
        let Rewriter { sidecar, server, head, origin, session, channel, .. } = &mut self.rewriter;
        if event.name() == "endpoint" && head.method == Method::GET {
            self.registration =
                Registration::new(sidecar, server, origin, head.uri.path(), &event.data());
            if let Some(registration) = &self.registration {
                *session = registration.address.clone().into();
                *channel = Some(Channel::new(server, session));
            }
            return Ok(event.into_bytes());
        }
        let treated = self.rewriter.rewrite(&event.data());
        Ok(match treated {
            Ok(Treated::AsItIs) => event.into_bytes(),
            Ok(Treated::Replaced(text)) => event.with_data(&text),
            Ok(Treated::Nothing) => Vec::new(),
            // Clients pass over events of other names, such as a server's pings.
            Err(_) if event.name() != "message" => Vec::new(),
            Err(_) => return Err(UNREADABLE.into()),
        })
    }
}
