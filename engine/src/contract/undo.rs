//! The call that would undo another.

use super::case::{Case, Party};
use super::{Contract, Outgoing};
use crate::audit::mask;
use crate::compile::Server;
use crate::condition::{ConditionError, Inputs};
use crate::normalize::{Arguments, Call, Json};
use crate::policy::Protocol;
use http::request::Parts;
use jiff::Timestamp;
use serde_json::value::RawValue;
use std::sync::Arc;

impl Case<'_> {
    pub(super) fn undo(&self, party: &Party, call: &Call) -> Option<Box<Undo>> {
        party.contract.compensation.as_ref()?;
        let hearing = self.hearing(call, false);
        let variable = |name| Some((name, hearing.variable_for(&party.description, name)?));
        let mut head = self.request.head.clone();
        head.extensions.clear();
        let server = party.description.server.clone();
        let origin = if server.is_wildcard() { self.request.origin } else { &server.declared };
        Some(Box::new(Undo {
            base: origin.to_string(),
            server,
            contract: party.contract.clone(),
            head,
            path: self.place.path.plain.clone(),
            arguments: self
                .joined(party, call, |_| Ok(true))
                .map_or(Arguments::Unread, Arguments::Json),
            query: call.query.clone(),
            variables: ["call", "agent", "user", "session"]
                .into_iter()
                .filter_map(variable)
                .collect(),
            now: self.now,
        }))
    }
}

/// All that a compensation reads, but for the result.
#[derive(Debug)]
pub struct Undo {
    server: Arc<Server>,
    contract: Arc<Contract>,
    base: String,
    head: Parts,
    path: String,
    arguments: Arguments,
    query: Option<Json>,
    variables: Vec<(&'static str, Json)>,
    now: Timestamp,
}

impl Undo {
    /// The `compensation` of an outcome line. `result` is absent if it could not be read.
    pub fn record(&self, result: Option<&Json>) -> Option<Box<RawValue>> {
        let filled = self
            .fill(result)
            .unwrap_or_else(|error| Json::of(&serde_json::json!({"error": error})));
        RawValue::from_string(filled.text().into()).ok()
    }

    fn fill(&self, result: Option<&Json>) -> Result<Json, String> {
        let Self { server, head, path, arguments, now, .. } = self;
        let draft = self.contract.compensation.as_ref().ok_or("there is none")?;
        let tool = server.tools.named(&draft.tool).next().ok_or("its tool is not listed")?;
        let lookup = |name: &str| match name {
            "result" => result.cloned(),
            _ => self.variables.iter().find(|(own, _)| *own == name).map(|(_, json)| json.clone()),
        };
        let inputs = Inputs {
            head,
            arguments,
            is_joined: true,
            query: self.query.as_ref(),
            path,
            now: *now,
            lookup: &lookup,
        };
        let filled =
            draft.fill(tool, |value| value.value(&inputs)).map_err(|error| match error {
                ConditionError::Failed(why) => {
                    format!("its arguments could not be worked out: {why}")
                }
                ConditionError::NeedsBody => "the call's body has no fields".into(),
            })?;
        let filled = mask::json(&filled).ok_or("its arguments could not be masked")?;
        let Outgoing { method, target, body } =
            Outgoing::new(server, tool, &draft.tool, &filled)
                .map_err(|name| format!("{name} cannot be part of a path"))?;
        let record = serde_json::json!({
            "server": server.name,
            "tool": draft.tool,
            "method": method.as_str(),
            "url": format!("{}{target}", self.base),
            "body": body.as_ref().map(Json::text),
            "protocol": if tool.route.is_some() { Protocol::Http } else { server.protocol },
        });
        Ok(Json::of(&record).with("arguments", &filled))
    }
}
