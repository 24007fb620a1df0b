//! Rewrites an event stream as it flows, one whole event at a time.

use bytes::Bytes;
use callward_engine::events::{Event, Piece, Splitter};
use http::Method;
use http_body_util::BodyExt;

use super::Rewriter;
use super::awaited::Treated;
use super::sessions::Registration;
use crate::call::{BoxError, Mishap, ReplyBody};

const UNREADABLE: &str = "its reply could not be checked, so it was withheld";
/// Enough of either end of a response to hold its id.
const END: usize = 256;

struct EventStream {
    rewriter: Rewriter,
    body: ReplyBody,
    splitter: Splitter,
    registration: Option<Registration>,
    /// The first and the last bytes of an event that is too large to be shaped.
    withheld: Option<(Vec<u8>, Vec<u8>)>,
}

impl Rewriter {
    pub(super) fn rewrite_stream(self, body: ReplyBody) -> ReplyBody {
        let splitter = Splitter::new(self.sidecar.limits.event_bytes);
        let stream =
            EventStream { rewriter: self, body, splitter, registration: None, withheld: None };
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
                    Piece::Oversized(start) if self.rewriter.is_strict() => {
                        let end =
                            start.iter().skip(start.len().saturating_sub(END)).copied().collect();
                        self.withheld = Some((start.into_iter().take(END).collect(), end));
                        self.withhold(&[])?
                    }
                    Piece::Oversized(start) if self.rewriter.must_filter(&start) => {
                        return Err(UNREADABLE.into());
                    }
                    Piece::Rest(bytes) if self.withheld.is_some() => self.withhold(&bytes)?,
                    Piece::Oversized(bytes) | Piece::Rest(bytes) => bytes,
                };
                if out.is_empty() { out = piece } else { out.extend(piece) }
            }
            if !out.is_empty() {
                return Ok(Some(out.into()));
            }
        }
    }

    /// Passes over more of the event. At its end, answers in its place.
    fn withhold(&mut self, more: &[u8]) -> Result<Vec<u8>, BoxError> {
        let Some((_, end)) = &mut self.withheld else { return Ok(Vec::new()) };
        end.extend_from_slice(more);
        end.drain(..end.len().saturating_sub(END));
        let has_ended = [&b"\n\n"[..], b"\r\r", b"\n\r"].iter().any(|blank| end.ends_with(blank));
        let Some((start, end)) = self.withheld.take_if(|_| has_ended) else {
            return Ok(Vec::new());
        };
        let (start, end) = (String::from_utf8_lossy(&start), String::from_utf8_lossy(&end));
        let answer = Mishap::Withheld.answer(id_at_an_end(&start, &end).ok_or(UNREADABLE)?, None);
        let is_swallowed = matches!(self.rewriter.rewrite(&answer), Ok(Treated::Nothing));
        Ok(if is_swallowed { Vec::new() } else { event(&answer).into() })
    }

    fn rewrite(&mut self, event: Event) -> Result<Vec<u8>, BoxError> {
        let Rewriter { sidecar, server, head, origin, session, channel, .. } = &mut self.rewriter;
        if event.name() == "endpoint" && head.method == Method::GET {
            self.registration =
                Registration::new(sidecar, server, origin, head.uri.path(), &event.data());
            if let Some(registration) = &self.registration {
                *session = registration.address.clone().into();
                *channel = Some(sidecar.awaited.channel(server, session));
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

/// A response's id comes before its result or after it.
fn id_at_an_end<'a>(start: &'a str, end: &'a str) -> Option<&'a str> {
    let before = start.split_once(r#""result""#).map(|(before, _)| before);
    let after =
        end.trim_end().strip_suffix('}').map(|it| it.rsplit(['}', ']']).next().unwrap_or(it));
    before.into_iter().chain(after).find_map(|members| {
        let id = members.split_once(r#""id":"#)?.1.split(',').next()?.trim();
        serde_json::from_str::<serde_json::Value>(id).is_ok().then_some(id)
    })
}

pub(crate) fn event(message: &str) -> Bytes {
    format!("event: message\ndata: {}\n\n", message.replace(['\r', '\n'], " ")).into()
}
