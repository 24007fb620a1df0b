//! MCP replies that need a look: tool lists, results under a contract, and the streams that carry them.

mod awaited;
mod cancellations;
pub mod listing;
mod progress;
mod sessions;
mod stream;

use std::sync::Arc;

use callward_engine::Judgement;
use callward_engine::compile::Server;
use callward_engine::contract::{Listing, session_of};
use callward_engine::normalize::mcp::Intent;
use callward_engine::normalize::{MediaType, Origin, Request};
use http::request::Parts;
use http::{Method, Response, StatusCode};
use jiff::Timestamp;
use serde_json::value::RawValue;

pub(crate) use self::awaited::{Answer, Awaited, Channel, result_in};
use self::awaited::{Treated, Watch};
pub(crate) use self::cancellations::Cancellations;
use self::listing::Unreadable;
pub(crate) use self::progress::Progress;
pub(crate) use self::sessions::{Session, Sessions};
pub(crate) use self::stream::event;
use crate::Sidecar;
use crate::call::{Failure, Gathered, ReplyBody, decoded, forget_bytes};

pub(crate) struct Rewriter {
    sidecar: Arc<Sidecar>,
    server: Arc<Server>,
    /// The request, which says who is asking.
    head: Parts,
    origin: Origin,
    /// What names the session, if there is one.
    session: Vec<u8>,
    /// Set if this very reply may hold an answer that is awaited.
    channel: Option<Channel>,
    lists: bool,
}

impl Rewriter {
    /// Absent if the reply can hold nothing that needs a look.
    pub fn prepare(
        sidecar: &Arc<Sidecar>,
        judgement: &Judgement,
        request: &Request,
        channel: Option<Channel>,
    ) -> Option<Box<Self>> {
        let server = judgement.server.as_ref().filter(|_| judgement.is_mcp)?;
        let (Request { head, origin, .. }, session) = (*request, || session_of(request));
        let lists =
            judgement.each_message().any(|message| matches!(message.intent, Ok(Intent::ListTools)))
                && sidecar.engine().reads_lists();
        // The answer to any request can arrive on a GET stream, when a client resumes or uses HTTP+SSE.
        let is_stream = head.method == Method::GET;
        let channel =
            channel.or_else(|| is_stream.then(|| sidecar.awaited.channel(server, session())));
        (lists || channel.is_some()).then(|| {
            let (sidecar, server, origin) = (sidecar.clone(), server.clone(), origin.clone());
            let (head, session, lists) = (head.clone(), session().into(), lists || is_stream);
            Box::new(Self { sidecar, server, head, origin, session, channel, lists })
        })
    }

    pub async fn apply(self, reply: Response<ReplyBody>) -> Result<Response<ReplyBody>, Failure> {
        let is_stream = MediaType::of(reply.headers()) == MediaType::EventStream;
        // A 202 only says that the answer comes on a stream, and in any words.
        let is_success = reply.status().is_success() && reply.status() != StatusCode::ACCEPTED;
        if !is_stream && (self.head.method == Method::GET || !is_success && self.channel.is_none())
        {
            return Ok(reply);
        }
        let (mut head, body) =
            decoded(reply, self.sidecar.limits.event_bytes).ok_or(Failure::Withheld)?.into_parts();
        forget_bytes(&mut head.headers);
        if is_stream {
            return Ok(Response::from_parts(head, self.rewrite_stream(body)));
        }
        let body = match body.gather(&self.sidecar, self.sidecar.limits.event_bytes).await? {
            Gathered::TooLarge(_) if self.lists || self.is_strict() => {
                return Err(Failure::Withheld);
            }
            Gathered::TooLarge(body) => body,
            Gathered::Whole(whole) => match self
                .rewrite(&encoding_rs::UTF_8.decode_without_bom_handling(&whole.bytes).0)
            {
                Ok(Treated::Replaced(text)) => ReplyBody::whole(text),
                Ok(Treated::Nothing) => ReplyBody::empty(),
                Err(Unreadable) if is_success => return Err(Failure::Withheld),
                Ok(Treated::AsItIs) | Err(Unreadable) => whole.into_body(),
            },
        };
        Ok(Response::from_parts(head, body))
    }

    fn is_strict(&self) -> bool {
        self.channel.is_some() && self.sidecar.engine().shapes_results(&self.server)
    }

    fn must_filter(&self, reply: &[u8]) -> bool {
        self.lists && self.sidecar.engine().reads_lists() && listing::may_hold_list(reply)
    }

    /// One message or a batch.
    fn rewrite(&self, reply: &str) -> Result<Treated, Unreadable> {
        let reply = reply.trim_start_matches('\u{feff}').trim();
        let (is_strict, must_filter) = (self.is_strict(), self.must_filter(reply.as_bytes()));
        let channel = self.channel.as_ref().filter(|channel| is_strict || !channel.is_empty());
        if reply.is_empty() || channel.is_none() && !must_filter {
            return Ok(Treated::AsItIs);
        }
        if !self.sidecar.memory.has_room_to_parse(reply.len()) {
            return Err(Unreadable);
        }
        let watch = channel.map(|channel| Watch {
            channel,
            is_strict,
            may_replay: self.head.method == Method::GET,
        });
        let one =
            |message: &str| match watch.as_ref().map(|watch| self.sidecar.treat(message, watch)) {
                Some(Err(_)) if is_strict => Err(Unreadable),
                Some(Ok(treated @ (Treated::Replaced(_) | Treated::Nothing))) => Ok(treated),
                _ if must_filter => {
                    Ok(self.filter(message)?.map_or(Treated::AsItIs, Treated::Replaced))
                }
                _ => Ok(Treated::AsItIs),
            };
        let Ok(batch) = serde_json::from_str::<Vec<&RawValue>>(reply) else { return one(reply) };
        let mut kept = Vec::new();
        for message in batch.iter().map(|message| message.get()) {
            kept.extend(match one(message)? {
                Treated::AsItIs => Some(message.to_owned()),
                Treated::Replaced(text) => Some(text),
                Treated::Nothing => None,
            });
        }
        Ok(Treated::Replaced(format!("[{}]", kept.join(","))))
    }

    fn filter(&self, message: &str) -> Result<Option<String>, Unreadable> {
        let (engine, contracts) = (self.sidecar.engine(), &self.sidecar.contracts);
        let asked = Listing {
            server: &self.server,
            head: &self.head,
            session: &self.session,
            now: Timestamp::now(),
        };
        contracts.changed.notify_one();
        listing::filter(message, |tool| engine.present(&asked, tool, &mut contracts.ledger.lock()))
    }
}
