//! The JSON-RPC messages in the body of a request to an MCP server.

use jiter::Jiter;

use super::name::alike;
use super::{Json, JsonError};
use crate::fault::{Fault, Reason};
use crate::limits::Limits;

/// The pseudo-tools that read a server's resources and prompts.
pub const READS: [&str; 2] = ["resources/read", "prompts/get"];

/// The parameter that says what one of the [`READS`] reads.
pub(crate) fn subject_key(read: &str) -> &'static str {
    if read == "resources/read" { "uri" } else { "name" }
}

/// From this revision on there are no sessions, and headers repeat parts of each message.
pub const STATELESS_REVISION: &str = "2026-07-28";

/// Revisions sort as text.
pub fn is_stateless(request: &http::HeaderMap) -> bool {
    request.get("mcp-protocol-version").is_some_and(|revision| revision >= STATELESS_REVISION)
}

const ENVELOPE: [&str; 7] = ["id", "method", "params", "result", "error", "jsonrpc", "_meta"];

/// Lifecycle and listing requests, across all revisions.
const PROTOCOL_METHODS: [&str; 16] = [
    "initialize",
    "server/discover",
    "ping",
    "logging/setLevel",
    "completion/complete",
    "prompts/list",
    "resources/list",
    "resources/templates/list",
    "resources/subscribe",
    "resources/unsubscribe",
    "subscriptions/listen",
    "tasks/get",
    "tasks/list",
    "tasks/result",
    "tasks/update",
    "tasks/cancel",
];

#[derive(Clone, Debug)]
pub struct Message {
    pub whole: Json,
    /// Present if the sender waits for an answer.
    pub id: Option<Json>,
    pub method: Option<Json>,
    pub intent: Result<Intent, Fault>,
}

#[derive(Clone, Debug)]
pub enum Intent {
    /// Lifecycle, listing, a notification or a response.
    Protocol,
    ListTools,
    CallTool {
        name: String,
        arguments: Json,
    },
    Read {
        method: &'static str,
        name: String,
        params: Json,
    },
}

#[derive(Clone, Debug)]
pub struct Messages {
    pub is_batch: bool,
    pub all: Vec<Message>,
}

impl Messages {
    pub fn parse(body: &[u8], limits: &Limits) -> Result<Self, Fault> {
        let json = Json::parse(body, limits.json_depth)?;
        if !json.is_array() {
            return Ok(Self { is_batch: false, all: vec![Message::read(&json)] });
        }
        let all: Vec<_> =
            json.items().take(limits.batch + 1).map(|item| Message::read(&item)).collect();
        match all.len() {
            0 => Err(Fault::malformed("The batch is empty.")),
            count if count > limits.batch => {
                Err(Fault::too_large("The batch", limits.batch, "messages"))
            }
            _ => Ok(Self { is_batch: true, all }),
        }
    }
}

impl Message {
    fn read(message: &Json) -> Self {
        let Fields { found: [id, method, params, result, error, _, _], spelling, has_others } =
            fields(message, ENVELOPE);
        // If the endpoint were a REST route after all, other members would be unjudged arguments.
        let spelling = spelling.and_then(|()| {
            let detail = "The message has a member that JSON-RPC does not define.";
            if has_others { Err(Fault::malformed(detail)) } else { Ok(()) }
        });
        let id = id.filter(|id| !id.is_null());
        let intent = spelling.and_then(|()| match &method {
            None if result.is_some() || error.is_some() => Ok(Intent::Protocol),
            None => Err(Fault::malformed("The body is not a JSON-RPC message.")),
            Some(method) => intent(&text(Some(method), "method")?, id.is_some(), params),
        });
        Self { whole: message.clone(), id: id.filter(|_| method.is_some()), method, intent }
    }

    /// A field of the request's `_meta`.
    pub fn meta(&self, key: &str) -> Option<Json> {
        self.whole.get("params")?.get("_meta")?.get(key)
    }

    /// Whether it starts a task or asks about one, whose result would come as another's answer.
    pub(crate) fn is_about_task(&self) -> bool {
        self.method.as_ref().is_some_and(|method| method.text().starts_with("\"tasks/"))
            || self.whole.get("params").and_then(|params| params.get("task")).is_some()
    }

    /// The request that this message calls off.
    pub fn cancelled_id(&self) -> Option<Json> {
        self.method.as_ref().filter(|method| method.text() == r#""notifications/cancelled""#)?;
        self.whole.get("params")?.get("requestId")
    }

    pub fn is_tool_call(&self) -> bool {
        self.method.as_ref().is_some_and(|method| method.text() == r#""tools/call""#)
    }
}

fn intent(method: &str, has_id: bool, params: Option<Json>) -> Result<Intent, Fault> {
    if let Some(method) = READS.into_iter().find(|read| *read == method) {
        let params = params.unwrap_or_else(Json::empty_object);
        let key = subject_key(method);
        let Fields { found: [name], spelling, .. } = fields(&params, [key]);
        return spelling.and(text(name.as_ref(), key)).map(|name| Intent::Read {
            method,
            name,
            params,
        });
    }
    match method {
        "tools/call" => {
            let params = params.unwrap_or_else(Json::empty_object);
            let Fields { found: [name, arguments], spelling, .. } =
                fields(&params, ["name", "arguments"]);
            spelling?;
            let arguments = arguments.filter(|arguments| !arguments.is_null());
            let arguments = arguments.unwrap_or_else(Json::empty_object);
            if !arguments.is_object() {
                return Err(Fault::malformed("The arguments must be a JSON object."));
            }
            Ok(Intent::CallTool { name: text(name.as_ref(), "name")?, arguments })
        }
        "tools/list" => Ok(Intent::ListTools),
        _ if PROTOCOL_METHODS.contains(&method) => Ok(Intent::Protocol),
        _ if !has_id && method.starts_with("notifications/") => Ok(Intent::Protocol),
        _ => Err(Fault::new(
            Reason::UnknownMethod,
            "This MCP method is not available, so use tools/call with one of your tools.",
        )),
    }
}

pub(super) fn text(value: Option<&Json>, key: &str) -> Result<String, Fault> {
    (value.and_then(Json::as_str).map(Into::into))
        .ok_or_else(|| Fault::malformed(format!("The message's {key} must be a string.")))
}

/// An object's members, picked by name.
pub(super) struct Fields<const N: usize> {
    pub found: [Option<Json>; N],
    /// A second spelling of a name is a fault: Go would read that instead.
    pub spelling: Result<(), Fault>,
    pub has_others: bool,
}

pub(super) fn fields<const N: usize>(object: &Json, names: [&str; N]) -> Fields<N> {
    let mut fields = Fields { found: [const { None }; N], spelling: Ok(()), has_others: false };
    for (key, value) in object.members() {
        if let Some((slot, _)) = fields.found.iter_mut().zip(names).find(|(_, name)| *name == key) {
            *slot = Some(value);
        } else if let Some(name) = names.iter().find(|name| alike(name, &key)) {
            fields.spelling =
                Err(Fault::malformed(format!("The key {name} must be spelled exactly so.")));
        } else {
            fields.has_others = true;
        }
    }
    fields
}

/// The id of a response, found without reading more of it than that takes. Absent for any other message.
pub fn response_id(message: &str) -> Result<Option<&str>, JsonError> {
    let mut reader = Jiter::new(message.as_bytes()).with_allow_inf_nan();
    let (mut id, mut is_response) = (None, false);
    let role = |key: &str| (key == "id", key == "result" || key == "error");
    let mut next = reader.next_object()?.map(role);
    while let Some((is_id, is_outcome)) = next {
        is_response |= is_outcome;
        if is_response && id.is_some() {
            break;
        }
        let (peek, start) = (reader.peek()?, reader.current_index());
        reader.known_skip(peek)?;
        id = id.or(message.get(start..reader.current_index()).filter(|_| is_id));
        next = reader.next_key()?.map(role);
    }
    Ok(is_response.then(|| id.unwrap_or("null")))
}
