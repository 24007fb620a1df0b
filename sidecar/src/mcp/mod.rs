//! MCP replies that need a look: tool lists, and the event streams that can carry them.

mod cancellations;
pub mod events;
pub mod listing;
mod progress;
mod sessions;

use std::sync::Arc;

use bytes::Bytes;
use callward_engine::Judgement;
use callward_engine::compile::Server;
use callward_engine::normalize::mcp::Intent;
use callward_engine::normalize::{MediaType, Origin};
use http::header::{ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_LENGTH, ETAG};
use http::request::Parts;
use http::{HeaderValue, Method, Response};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use jiff::Timestamp;

pub(crate) use self::cancellations::Cancellations;
use self::events::{Event, Piece, Splitter};
pub(crate) use self::progress::Progress;
use self::sessions::Registration;
pub(crate) use self::sessions::{Session, Sessions};
use crate::Sidecar;
use crate::call::{BoxError, Decoder, ReplyBody};

const UNREADABLE_LIST: &str = "its tool list could not be filtered, so it was withheld";

pub(crate) struct Rewriter {
    sidecar: Arc<Sidecar>,
    server: Arc<Server>,
    /// The origin and path of a GET, whose stream may announce where to send messages.
    stream_address: Option<(Origin, String)>,
}

impl Rewriter {
    /// Absent if the reply cannot hold a tool list. Otherwise asks for it uncompressed.
    pub fn prepare(
        sidecar: &Arc<Sidecar>,
        judgement: &Judgement,
        origin: &Origin,
        head: &mut Parts,
    ) -> Option<Box<Self>> {
        let server = judgement.server.as_ref().filter(|_| judgement.is_mcp)?;
        let mut messages = judgement.messages.iter().flat_map(|messages| &messages.all);
        // The answer to any request can arrive on a GET stream, when a client resumes or uses HTTP+SSE.
        let stream_address =
            (head.method == Method::GET).then(|| (origin.clone(), head.uri.path().to_owned()));
        let lists = messages.any(|message| matches!(message.intent, Ok(Intent::ListTools)));
        if stream_address.is_none() && !(lists && sidecar.engine().enforces()) {
            return None;
        }
        head.headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        Some(Box::new(Self { sidecar: sidecar.clone(), server: server.clone(), stream_address }))
    }

    pub async fn apply(self, response: Response<ReplyBody>) -> Result<Response<ReplyBody>, String> {
        let is_stream = MediaType::of(response.headers()) == MediaType::EventStream;
        if !response.status().is_success() || !is_stream && self.stream_address.is_some() {
            return Ok(response);
        }
        let (mut head, body) = response.into_parts();
        let decoder = Decoder::of(&head.headers, self.sidecar.limits.event_bytes)
            .map_err(|_| UNREADABLE_LIST)?;
        for stale in [CONTENT_ENCODING, CONTENT_LENGTH, ETAG] {
            head.headers.remove(stale);
        }
        let source = Source { body, decoder };
        let body = if is_stream {
            self.rewrite_stream(source)
        } else {
            self.rewrite_whole(source).await.ok_or(UNREADABLE_LIST)?
        };
        Ok(Response::from_parts(head, body))
    }

    fn must_filter(&self, reply: &[u8]) -> bool {
        self.sidecar.engine().enforces() && listing::may_hold_list(reply)
    }

    fn filter(&self, reply: &str) -> Result<Option<String>, listing::Unreadable> {
        let (engine, now) = (self.sidecar.engine(), Timestamp::now());
        if !self.must_filter(reply.as_bytes()) {
            return Ok(None);
        }
        if !self.sidecar.memory.has_room_to_parse(reply.len()) {
            return Err(listing::Unreadable);
        }
        listing::filter(reply, |tool| engine.offers(&self.server, tool, now))
    }

    async fn rewrite_whole(&self, mut source: Source) -> Option<ReplyBody> {
        let mut reply = Vec::new();
        while let Some(piece) = source.next().await.ok()? {
            reply.extend_from_slice(&piece);
            if reply.len() > self.sidecar.limits.event_bytes {
                return None;
            }
        }
        let filtered = self.filter(&String::from_utf8_lossy(&reply)).ok()?;
        Some(ReplyBody::whole(filtered.map_or(reply, String::into_bytes)))
    }

    fn rewrite_stream(self, source: Source) -> ReplyBody {
        let splitter = Splitter::new(self.sidecar.limits.event_bytes);
        let stream = EventStream { rewriter: self, source, splitter, registration: None };
        let frames = futures::stream::try_unfold(stream, async |mut stream| {
            Ok(stream.next().await?.map(|bytes| (Frame::data(bytes), stream)))
        });
        ReplyBody::rewritten(StreamBody::new(frames).boxed_unsync())
    }
}

/// A reply's bytes, decompressed if the server compressed them all the same.
struct Source {
    body: ReplyBody,
    decoder: Option<Decoder>,
}

impl Source {
    async fn next(&mut self) -> Result<Option<Bytes>, BoxError> {
        let data = self.body.frame().await.transpose()?.and_then(|frame| frame.into_data().ok());
        Ok(match (data, &mut self.decoder) {
            (Some(data), Some(decoder)) => Some(decoder.push(&data)?.into()),
            (data, _) => data,
        })
    }
}

struct EventStream {
    rewriter: Rewriter,
    source: Source,
    splitter: Splitter,
    registration: Option<Registration>,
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
            let bytes = tokio::select! {
                Some(answer) = own_answer => return Ok(Some(answer)),
                bytes = self.source.next() => bytes?,
            };
            // An event that the stream ends in the middle of is dropped, as clients are told to do.
            let Some(bytes) = bytes else { return Ok(None) };
            let mut out = Vec::new();
            for piece in self.splitter.push(&bytes) {
                let piece = match piece {
                    Piece::Event(event) => self.rewrite(event)?,
                    Piece::Oversized(start) if self.rewriter.must_filter(&start) => {
                        return Err(UNREADABLE_LIST.into());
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
        let Rewriter { sidecar, server, stream_address } = &self.rewriter;
        if let Some((origin, path)) = stream_address.as_ref().filter(|_| event.name() == "endpoint")
        {
            self.registration = Registration::new(sidecar, server, origin, path, &event.data());
        }
        Ok(match self.rewriter.filter(&event.data()).map_err(|_| UNREADABLE_LIST)? {
            Some(filtered) => event.with_data(&filtered),
            None => event.into_bytes(),
        })
    }
}
