//! The answers that are still to come. Within a session, one can arrive in the reply to any request,
//! so each is known by its id wherever it turns up.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use callward_engine::audit::Digest;
use callward_engine::compile::Server;
use callward_engine::contract::{Effects, Unshapeable};
use callward_engine::normalize::Json;
use callward_engine::normalize::mcp::response_id;
use parking_lot::Mutex;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use tokio::sync::oneshot;
use uuid::Uuid;

use crate::Sidecar;
use crate::call::Mishap;

/// An answer to a call that has been pushed out is withheld, if its server shapes any.
const MOST_AWAITED: usize = 4096;
/// Past this many ways of shaping under one id, no answer to it can be trusted to be shaped right.
const MOST_NAMESAKES: usize = 32;

/// Those of all sessions.
#[derive(Default)]
pub(crate) struct Awaited(Arc<Mutex<Table>>);

#[derive(Default)]
struct Table {
    calls: HashMap<Digest, Call>,
    order: VecDeque<Digest>,
}

#[derive(Default)]
struct Call {
    /// Of every call with this id whose result is shaped, and whether it is still unanswered.
    shaped: Vec<(Arc<Effects>, Uuid, bool)>,
    unanswered: usize,
    tap: Option<oneshot::Sender<Answer>>,
    /// Otherwise the tap learns only that the answer has come.
    wants_text: bool,
    /// The agent must not get the answer: it is the sidecar's own, or comes after a time-out.
    is_swallowed: bool,
}

/// A JSON-RPC response as the server sent it, and as the agent gets it.
pub(crate) struct Answer {
    pub raw: String,
    /// Absent if it is withheld.
    pub shaped: Option<String>,
}

/// Where an answer is looked for: a server, and a session or else one exchange.
#[derive(Clone, Default)]
pub(crate) struct Channel {
    table: Arc<Mutex<Table>>,
    session: Digest,
}

impl Awaited {
    pub fn channel(&self, server: &Server, session: &[u8]) -> Channel {
        let destination = server.origin.destination.to_string();
        let session = Digest::of_parts([destination.as_bytes(), session]);
        Channel { table: self.0.clone(), session }
    }
}

impl Channel {
    /// What it awaits is forgotten with the exchange, and no other call can push that out.
    pub fn of_one_exchange() -> Self {
        Self::default()
    }

    /// Servers turn `1.0` and `"1"` into `1`.
    fn key(&self, id: &str) -> Digest {
        let id = serde_json::from_str::<String>(id).unwrap_or_else(|_| id.into());
        let id = id.parse::<f64>().map_or(id, |number| (number + 0.0).to_string());
        Digest::of_parts([self.session.as_ref(), id.as_bytes()])
    }

    fn change(&self, id: &Json, change: impl FnOnce(&mut Call)) {
        let (key, Table { calls, order }) = (self.key(id.text()), &mut *self.table.lock());
        if !calls.contains_key(&key) {
            order.push_back(key);
        }
        change(calls.entry(key).or_default());
        if order.len() > MOST_AWAITED {
            order.pop_front().and_then(|oldest| calls.remove(&oldest));
        }
    }

    /// The receiver gets the answer, unless two calls with this id are under way at once.
    pub fn expect(
        &self,
        id: &Json,
        effects: Option<(&Arc<Effects>, Uuid)>,
        wants_text: bool,
    ) -> oneshot::Receiver<Answer> {
        let (tap, answer) = oneshot::channel();
        self.change(id, |call| {
            let is_contested = call.tap.take().is_some_and(|other| !other.is_closed());
            (call.tap, call.is_swallowed) = ((!is_contested).then_some(tap), false);
            call.unanswered += 1;
            call.wants_text = wants_text;
            if let Some((effects, mark)) = effects.filter(|(it, _)| !it.shapes.is_empty()) {
                call.shaped.retain(|(other, ..)| other.shapes != effects.shapes);
                if call.shaped.len() <= MOST_NAMESAKES {
                    call.shaped.push((effects.clone(), mark, true));
                }
            }
        });
        answer
    }

    pub fn swallow(&self, id: &Json) {
        self.change(id, |call| call.is_swallowed = true);
    }

    pub fn is_empty(&self) -> bool {
        self.table.lock().calls.is_empty()
    }
}

/// The `result` of a response, read as a `T`.
pub(crate) fn result_in<T: DeserializeOwned>(message: &str) -> serde_json::Result<Option<T>> {
    #[derive(Deserialize)]
    struct Response<T> {
        result: Option<T>,
    }
    serde_json::from_str(message).map(|Response { result }| result)
}

fn may_be_tool_result(message: &str) -> bool {
    let is_tools =
        |key: &String| ["content", "structuredContent", "toolResult"].contains(&key.as_str());
    let result = result_in::<HashMap<String, IgnoredAny>>(message);
    result.map_or(true, |result| result.is_some_and(|members| members.keys().any(is_tools)))
}

/// What the agent gets in place of a message.
pub(super) enum Treated {
    AsItIs,
    Replaced(String),
    Nothing,
}

pub(super) struct Watch<'a> {
    pub channel: &'a Channel,
    /// Whether some tool of the server is shaped, so that a result nobody asked for is withheld.
    pub is_strict: bool,
    /// A GET stream can bring an answer again, long after it first came.
    pub may_replay: bool,
}

impl Sidecar {
    pub(super) fn treat(&self, message: &str, watch: &Watch) -> Result<Treated, Unshapeable> {
        let Some(id) = response_id(message).map_err(|_| Unshapeable)? else {
            return Ok(Treated::AsItIs);
        };
        let withheld = |decision| Treated::Replaced(Mishap::Withheld.answer(id, decision));
        let mut table = watch.channel.table.lock();
        let Some(call) = table.calls.get_mut(&watch.channel.key(id)) else {
            let is_suspect = watch.is_strict && may_be_tool_result(message);
            return Ok(if is_suspect { withheld(None) } else { Treated::AsItIs });
        };
        let shaped = call.shaped.iter().filter(|(.., is_open)| *is_open || watch.may_replay);
        let shaped: Vec<_> = shaped.map(|(effects, mark, _)| (effects.clone(), *mark)).collect();
        let (tap, is_swallowed, is_lost) =
            (call.tap.take(), call.is_swallowed, call.shaped.len() > MOST_NAMESAKES);
        // What a stream replays may be an old answer, and then the present one is still to come.
        call.unanswered = call.unanswered.saturating_sub((!watch.may_replay).into());
        if call.unanswered == 0 {
            call.shaped.iter_mut().for_each(|(.., is_open)| *is_open = false);
        }
        let wants_text = call.wants_text;
        drop(table);

        let mut text = (!is_lost).then_some(std::borrow::Cow::Borrowed(message));
        for (effects, mark) in shaped.iter().filter(|_| !is_swallowed) {
            self.contracts.taint(effects);
            for shape in &effects.shapes {
                text = text.and_then(|text| shape.answer(&text, *mark).ok().map(Into::into));
            }
        }
        if let Some(tap) = tap.filter(|tap| !tap.is_closed()) {
            let copy = |text: &str| if wants_text { text.to_owned() } else { String::new() };
            let _ = tap.send(Answer { raw: copy(message), shaped: text.as_deref().map(copy) });
        }
        Ok(match text {
            _ if is_swallowed => Treated::Nothing,
            None => withheld(shaped.last().map(|(_, decision)| *decision)),
            Some(std::borrow::Cow::Borrowed(_)) => Treated::AsItIs,
            Some(text) => Treated::Replaced(text.into_owned()),
        })
    }
}
