//! A request that the sidecar sends on the agent's behalf in order to decide the agent's own.

use std::time::Duration;

use http::header::{ACCEPT, ACCEPT_ENCODING, CONTENT_TYPE};
use http::request::Parts;
use http::{HeaderName, HeaderValue};
use serde_json::json;
use uuid::Uuid;

use super::Outgoing;
use crate::audit::Digest;
use crate::fault::Fault;
use crate::labels::Action;
use crate::normalize::mcp::Message;
use crate::normalize::{Description, Json};
use crate::{Decided, Judgement};

const USUAL_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub struct Probe {
    /// Equal for probes that ask the same.
    pub key: Digest,
    /// For the origin that the agent's own request names.
    pub head: Parts,
    pub body: Option<Json>,
    /// For MCP, its JSON-RPC id.
    pub id: Option<Json>,
    /// The tool that it must turn out to call. Absent for a listing.
    pub tool: Option<String>,
    pub timeout: Duration,
}

/// The agent's headers say who is asking. These say what, which is now something else.
fn is_about_the_call(name: &HeaderName) -> bool {
    const STARTS: [&str; 5] = ["content-", "if-", "mcp-param-", "callward-tool-", "x-http-method"];
    const WHOLE: [&str; 8] = [
        "range",
        "expect",
        "upgrade",
        "connection",
        "te",
        "idempotency-key",
        "mcp-name",
        "x-method-override",
    ];
    STARTS.iter().any(|start| name.as_str().starts_with(start)) || WHOLE.contains(&name.as_str())
}

impl Probe {
    pub(super) fn read(
        agent: &Parts,
        message: Option<&Message>,
        tool: &str,
        call: Outgoing,
        timeout: Option<Duration>,
    ) -> Result<Self, Fault> {
        let body = call.body.as_ref().map_or("", Json::text);
        let key = Digest::of_parts([call.method.as_str(), &call.target, body].map(str::as_bytes));
        let mut probe = Self::beside(agent, key, timeout.unwrap_or(USUAL_TIMEOUT));
        probe.tool = Some(tool.to_owned());
        if let Some(message) = message {
            let params = call.body.and_then(|body| body.get("params"));
            probe.write_message(message, "tools/call", params.unwrap_or_else(Json::empty_object));
            return Ok(probe);
        }
        let mut uri = agent.uri.clone().into_parts();
        uri.path_and_query = Some(call.target.parse().map_err(|_| Fault::internal())?);
        probe.head.uri = uri.try_into().map_err(|_| Fault::internal())?;
        probe.head.headers.insert(ACCEPT, HeaderValue::from_static("application/json"));
        if call.body.is_none() {
            probe.head.headers.remove(CONTENT_TYPE);
        }
        (probe.head.method, probe.body) = (call.method, call.body);
        Ok(probe)
    }

    pub(super) fn listing(agent: &Parts, message: &Message) -> Self {
        let mut probe = Self::beside(agent, Digest::default(), USUAL_TIMEOUT);
        probe.write_message(message, "tools/list", Json::empty_object());
        probe
    }

    /// Why a judgement that passes is not enough to send this.
    pub fn objection(&self, judgement: &Judgement) -> Option<&'static str> {
        let tool = self.tool.as_deref()?;
        judgement.enforced().filter(|decided| decided.passes()).find_map(
            |Decided { call, verdict, .. }| {
                let mut names =
                    call.descriptions.iter().filter_map(Description::tool_name).chain(call.name());
                let mut contracts = call.descriptions.iter().filter_map(Description::contract);
                if !names.any(|name| name == tool) {
                    Some("its arguments make it a call of another tool")
                } else if verdict.factors.is_some_and(|factors| factors.action != Action::Read) {
                    Some("another policy does not take it for a read")
                } else {
                    contracts
                        .any(|it| !it.preconditions.is_empty())
                        .then_some("another policy gives it preconditions of its own")
                }
            },
        )
    }

    /// Makes a listing ask for its next page.
    pub fn turn_to(&mut self, cursor: &Json) {
        let Some(message) = &self.body else { return };
        let params = message.get("params").unwrap_or_else(Json::empty_object);
        self.set_message(message.with("params", &params.with("cursor", cursor)));
    }

    /// Under an id that the agent cannot guess, and so cannot have answered by another call.
    fn set_message(&mut self, message: Json) {
        let id = Json::of(&format!("callward-{}", Uuid::now_v7()).into());
        (self.body, self.id) = (Some(message.with("id", &id)), Some(id));
    }

    fn beside(agent: &Parts, key: Digest, timeout: Duration) -> Self {
        let (mut head, ()) = http::Request::new(()).into_parts();
        (head.method, head.uri, head.version) =
            (agent.method.clone(), agent.uri.clone(), agent.version);
        let kept = agent.headers.iter().filter(|(name, _)| !is_about_the_call(name));
        head.headers.extend(kept.map(|(name, value)| (name.clone(), value.clone())));
        head.headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        head.headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        Self { key, head, body: None, id: None, tool: None, timeout }
    }

    /// In the agent's session and revision, which a stateless client states in each `_meta`.
    fn write_message(&mut self, agent: &Message, method: &'static str, mut params: Json) {
        if let Some(meta) = agent.whole.get("params").and_then(|params| params.get("_meta")) {
            let standing =
                meta.members().filter(|(key, _)| key.starts_with("io.modelcontextprotocol/"));
            let meta =
                standing.fold(Json::empty_object(), |meta, (key, value)| meta.with(&key, &value));
            params = params.with("_meta", &meta);
        }
        let headers = &mut self.head.headers;
        if headers.contains_key("mcp-method") {
            headers.insert("mcp-method", HeaderValue::from_static(method));
            let name = self.tool.as_deref().and_then(|name| HeaderValue::from_str(name).ok());
            headers.extend(name.map(|name| (HeaderName::from_static("mcp-name"), name)));
        }
        let message = Json::of(&json!({"jsonrpc": "2.0", "method": method}));
        self.set_message(message.with("params", &params));
    }
}

/// What a contract reads as an MCP call's `result`. Absent for an error.
pub fn result_of(answer: &[u8], max_depth: usize) -> Option<Json> {
    let result = Json::parse(answer, max_depth).ok()?.get("result")?;
    if result.get("isError").is_some_and(|flag| flag.text() == "true") {
        return None;
    }
    let given = result.get("structuredContent").filter(|it| !it.is_null());
    let given =
        given.or_else(|| result.get("content")?.items().find_map(|block| block.get("text")))?;
    // The SDKs wrap a result that is not an object as {"result": …}.
    let given = given.get("result").filter(|_| given.members().count() == 1).unwrap_or(given);
    Some(
        given
            .as_str()
            .and_then(|text| Json::parse(text.as_bytes(), max_depth).ok())
            .unwrap_or(given),
    )
}
