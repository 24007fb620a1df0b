//! The catalogue that an agent sees.

use http::request::Parts;
use jiff::Timestamp;
use serde_json::{Map, Value};

use super::ledger::key_of;
use super::pin_of;
use super::{Contract, Ledger, Users};
use crate::Engine;
use crate::compile::{Server, Tool};
use crate::decide::{Extra, Hearing};
use crate::labels::Decision;
use crate::normalize::{Arguments, Body, Call, Chooser, Json, Place, Request};
use crate::set::PolicySet;

pub(super) const VERSION_KEY: &str = "callward.dev/version";

/// What names an MCP session: its header, or on HTTP+SSE the address that takes its messages.
pub fn session_of<'a>(request: &Request<'a>) -> &'a [u8] {
    match request.announced_by {
        Some(_) => request.head.uri.path_and_query().map_or(&[], |it| it.as_str().as_bytes()),
        None => request.head.headers.get("mcp-session-id").map_or(&[], |id| id.as_bytes()),
    }
}

pub(super) fn tool_key(server: &Server, tool: &str, session: &[u8]) -> u64 {
    key_of((&server.origin.destination, &server.path, tool, session))
}

/// One `tools/list` on its way to the agent.
pub struct Listing<'a> {
    pub server: &'a Server,
    /// The request that says who is asking.
    pub head: &'a Parts,
    pub session: &'a [u8],
    pub now: Timestamp,
}

fn place<'s>(set: &'s PolicySet, server: &Server, head: &Parts) -> Option<Place<'s>> {
    let request = Request::dry(head, &server.origin, Body::Unread);
    Place::find(set, &request, server.url.path(), Chooser::default(), &|| Arguments::Unread).ok()
}

fn plain_head(server: &Server) -> Parts {
    let (mut head, ()) = http::Request::new(()).into_parts();
    (head.method, head.uri) = (http::Method::POST, server.url.clone());
    head
}

impl Engine {
    /// Whether some call of an MCP server's tool could get past the policies, if need be with approval.
    pub fn offers(&self, server: &Server, tool: &str, now: Timestamp) -> bool {
        self.best_call(server, tool, None, now).is_some()
    }

    /// The tool as it fares best. Without `users`, it is not known who asks.
    fn best_call(
        &self,
        server: &Server,
        tool: &str,
        users: Option<&Users>,
        now: Timestamp,
    ) -> Option<Call> {
        let (set, head, limits) = (&self.enforced, &plain_head(server), &self.limits);
        let place = &place(set, server, head).filter(|_| self.broken.is_none())?;
        let conditional = place.tools_named(tool).filter(|(_, tool)| tool.when.is_some());
        let meanings =
            [None].into_iter().chain(conditional.map(|(server, tool)| Some((&**server, &**tool))));
        let mut calls = meanings.map(|meant| {
            place.describe_tool(tool, None, Chooser { head: None, meant }, Arguments::None)
        });
        calls.find(|call| {
            let hearing =
                Hearing { set, place, head, call, now, at_best: true, users, ledger: None, limits };
            hearing.decide().ok().flatten().is_none_or(|it| it.decision != Decision::Deny)
                && hearing.user_objection().is_none()
                && hearing.can_bind()
        })
    }

    fn shown_anyway(&self, server: &Server, tool: &str) -> Option<Call> {
        let place = place(&self.enforced, server, &plain_head(server))?;
        let (server, meant) =
            place.tools_named(tool).find(|(server, _)| server.shows_denied_tools)?;
        let chooser = Chooser { head: None, meant: Some((server, meant)) };
        Some(place.describe_tool(tool, None, chooser, Arguments::None))
    }

    /// Notes what the server now says a tool is, if some policy pins it.
    pub fn note_definition(
        &self,
        server: &Server,
        definition: &Json,
        ledger: &mut Ledger,
        now: Timestamp,
    ) {
        let set = self.all();
        let (Some(name), true) = (definition.get("name"), set.has_terms) else { return };
        let name = name.as_field();
        let is_pinned = |tool: &Tool| tool.contract.as_ref().is_some_and(|it| it.pin.is_some());
        if place(set, server, &plain_head(server))
            .is_some_and(|it| it.tools_named(&name).any(|(_, tool)| is_pinned(tool)))
        {
            ledger.note_definition(tool_key(server, &name, &[]), pin_of(definition), now);
        }
    }

    /// A tool's definition as the agent gets it. Absent if it is hidden.
    pub fn present(
        &self,
        listing: &Listing,
        definition: &str,
        ledger: &mut Ledger,
    ) -> Option<String> {
        let Listing { server, head, session, now } = *listing;
        let json = Json::parse(definition.as_bytes(), self.limits.json_depth).ok()?;
        let name = json.get("name")?.as_str()?.into_owned();
        self.note_definition(server, &json, ledger, now);
        if self.enforced.ignores(&server.origin) {
            return Some(definition.into());
        }
        let users = Users::of(&self.enforced, head, now);
        let call = self
            .best_call(server, &name, Some(&users), now)
            .or_else(|| self.shown_anyway(server, &name))?;
        let mut edited = None;
        for description in &call.descriptions {
            let Some(contract) = description.contract() else { continue };
            let judges = self.enforced.is_judge(&description.policy);
            if contract.pin.as_ref().is_some_and(|pin| judges && *pin != pin_of(&json)) {
                return None;
            }
            if let Some(version) = &contract.version {
                ledger.note_listed(
                    key_of((tool_key(server, &name, session), &description.policy.name)),
                    version,
                );
            }
            if contract.version.is_some()
                || contract.shape.is_some()
                || !contract.bindings.is_empty()
            {
                contract.edit(edited.get_or_insert(serde_json::from_str(definition).ok()?));
            }
        }
        Some(edited.map_or(definition.into(), |edited| Value::Object(edited).to_string()))
    }
}

impl Hearing<'_> {
    /// A binding that fails for this caller fails for all of its calls.
    fn can_bind(&self) -> bool {
        self.call.descriptions.iter().all(|description| {
            let bindings =
                description.contract().into_iter().flat_map(|contract| &contract.bindings);
            (bindings.filter(|binding| self.can_tell(&binding.value)))
                .all(|binding| self.value(description, &binding.value, Extra::default()).is_ok())
        })
    }
}

impl Contract {
    fn edit(&self, definition: &mut Map<String, Value>) {
        let is_bound = |name: &str| self.bindings.iter().any(|binding| binding.name == name);
        if let Some(Value::Object(schema)) = definition.get_mut("inputSchema") {
            if let Some(Value::Object(properties)) = schema.get_mut("properties") {
                properties.retain(|name, _| !is_bound(name));
            }
            if let Some(Value::Array(required)) = schema.get_mut("required") {
                required.retain(|name| !name.as_str().is_some_and(is_bound));
            }
        }
        if let Some(schema) = definition.get_mut("outputSchema").filter(|_| self.shape.is_some()) {
            keep_structure(schema);
        }
        if let Some(version) = &self.version
            && let Value::Object(meta) = definition.entry("_meta").or_insert(Map::new().into())
        {
            meta.insert(VERSION_KEY.into(), version.as_str().into());
        }
    }
}

/// Leaves only what stays true of a result that has lost fields, gained one, or had values masked.
fn keep_structure(schema: &mut Value) {
    let Value::Object(keywords) = schema else { return };
    if let Some(choices) = keywords.remove("oneOf") {
        keywords.entry("anyOf").or_insert(choices);
    }
    keywords.retain(|keyword, value| {
        match (keyword.as_str(), value) {
            ("properties" | "$defs" | "definitions", Value::Object(all)) => {
                all.values_mut().for_each(keep_structure)
            }
            ("anyOf" | "allOf" | "prefixItems" | "items", Value::Array(all)) => {
                all.iter_mut().for_each(keep_structure)
            }
            ("items", schema) => keep_structure(schema),
            (
                "type" | "$ref" | "$schema" | "$id" | "$anchor" | "title" | "description"
                | "nullable",
                _,
            ) => {}
            (other, _) => return other.starts_with("x-"),
        }
        true
    });
}
