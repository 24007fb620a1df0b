//! The answers that are still to come. Within a session, one can arrive in the reply to any request,
//! so each is known by its id wherever it turns up.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use callward_engine::audit::Digest;
use callward_engine::compile::Server;
use callward_engine::contract::{Effects, Unshapeable};
use callward_engine::normalize::Json;
use parking_lot::Mutex;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use tokio::sync::oneshot;
use uuid::Uuid;

use crate::Sidecar;
use crate::call::Mishap;

/// An answer to a call that has been pushed out is withheld, if its server shapes any.
const MOST_AWAITED: usize = 4096;
/// Past this many ways of shaping under one id, no answer to it can be trusted to be shaped right.
const MOST_NAMESAKES: usize = 32;

#[derive(Default)]
pub(crate) struct Awaited(Mutex<Table>);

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
#[derive(Clone, Copy)]
pub(crate) struct Channel(Digest);

impl Channel {
    pub fn new(server: &Server, session: &[u8]) -> Self {
        Self(Digest::of_parts([server.origin.destination.to_string().as_bytes(), session]))
    }

    /// Servers turn `1.0` and `"1"` into `1`.
    fn key(self, id: &str) -> Digest {
        let id = serde_json::from_str::<String>(id).unwrap_or_else(|_| id.into());
        let id = id.parse::<f64>().map_or(id, |number| (number + 0.0).to_string());
        Digest::of(format!("{}{id}", self.0).as_bytes())
    }
}

impl Awaited {
    fn change(&self, key: Digest, change: impl FnOnce(&mut Call)) {
        let Table { calls, order } = &mut *self.0.lock();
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
        channel: Channel,
        id: &Json,
        effects: Option<(&Arc<Effects>, Uuid)>,
    ) -> oneshot::Receiver<Answer> {
        let (tap, answer) = oneshot::channel();
        self.change(channel.key(id.text()), |call| {
            let is_contested = call.tap.take().is_some_and(|other| !other.is_closed());
            (call.tap, call.is_swallowed) = ((!is_contested).then_some(tap), false);
            call.unanswered += 1;
            if let Some((effects, mark)) = effects.filter(|(it, _)| !it.shapes.is_empty()) {
                call.shaped.retain(|(other, ..)| other.shapes != effects.shapes);
                if call.shaped.len() <= MOST_NAMESAKES {
                    call.shaped.push((effects.clone(), mark, true));
                }
            }
        });
        answer
    }

    pub fn swallow(&self, channel: Channel, id: &Json) {
        self.change(channel.key(id.text()), |call| call.is_swallowed = true);
    }

    pub fn is_empty(&self) -> bool {
        self.0.lock().calls.is_empty()
    }
}

/// The id of a response, and its result. Absent for any other message.
pub(crate) fn response(message: &str) -> Result<Option<(&str, Option<&str>)>, Unshapeable> {
    #[derive(Deserialize)]
    struct Message<'a> {
        #[serde(borrow)]
        id: Option<&'a RawValue>,
        method: Option<IgnoredAny>,
        #[serde(borrow)]
        result: Option<&'a RawValue>,
    }
    let Message { id, method, result } = serde_json::from_str(message)?;
    let is_response = method.is_none() || result.is_some();
    Ok(is_response.then(|| (id.map_or("null", RawValue::get), result.map(RawValue::get))))
}

fn is_tool_result(result: &str) -> bool {
    let keys = serde_json::from_str::<HashMap<String, IgnoredAny>>(result).unwrap_or_default();
    ["content", "structuredContent", "toolResult"].iter().any(|key| keys.contains_key(*key))
}

/// What the agent gets in place of a message.
pub(super) enum Treated {
    AsItIs,
    Replaced(String),
    Nothing,
}

pub(super) struct Watch {
    pub channel: Channel,
    /// Whether some tool of the server is shaped, so that a result nobody asked for is withheld.
    pub is_strict: bool,
    /// A GET stream can bring an answer again, long after it first came.
    pub may_replay: bool,
}

impl Sidecar {
    pub(super) fn treat(&self, message: &str, watch: &Watch) -> Result<Treated, Unshapeable> {
        let Some((id, result)) = response(message)? else { return Ok(Treated::AsItIs) };
        let withheld = |decision| Treated::Replaced(Mishap::Withheld.answer(id, decision));
        let mut table = self.awaited.0.lock();
        let Some(call) = table.calls.get_mut(&watch.channel.key(id)) else {
            let is_suspect = watch.is_strict && result.is_some_and(is_tool_result);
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
        drop(table);

        let mut text = (!is_lost).then_some(std::borrow::Cow::Borrowed(message));
        for (effects, mark) in shaped.iter().filter(|_| !is_swallowed) {
            self.contracts.taint(effects);
            for shape in &effects.shapes {
                text = text.and_then(|text| shape.answer(&text, *mark).ok().map(Into::into));
            }
        }
        if let Some(tap) = tap.filter(|tap| !tap.is_closed()) {
            let _ =
                tap.send(Answer { raw: message.into(), shaped: text.as_deref().map(Into::into) });
        }
        Ok(match text {
            _ if is_swallowed => Treated::Nothing,
            None => withheld(shaped.last().map(|(_, decision)| *decision)),
            Some(std::borrow::Cow::Borrowed(_)) => Treated::AsItIs,
            Some(text) => Treated::Replaced(text.into_owned()),
        })
    }
}
