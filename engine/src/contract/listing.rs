//! The catalogue that an agent sees, and what holds it to that: versions and pins.

use http::request::Parts;
use jiff::Timestamp;
use serde_json::{Map, Value};

use super::case::{Case, Particulars, Party};
use super::ledger::key_of;
use super::{Contract, Ledger, Probe, Users};
use crate::Engine;
use crate::audit::Digest;
use crate::compile::{Clause, Server, Tool};
use crate::decide::{Check, CheckResult, Extra, Hearing};
use crate::fault::{Fault, Reason};
use crate::labels::Decision;
use crate::needs::{Halt, Needs};
use crate::normalize::{Arguments, Body, Call, Chooser, Json, Place, Request};
use crate::policy::FieldError;
use crate::set::PolicySet;

const VERSION_HEADER: &str = "callward-tool-version";
const VERSION_KEY: &str = "callward.dev/version";

/// The digest of an MCP tool's definition. Its `_meta` is no part of that, as no model reads it.
pub fn pin_of(definition: &Json) -> String {
    let members: Vec<_> = definition.members().filter(|(key, _)| key != "_meta").collect();
    let parts = members.iter().flat_map(|(key, value)| [key.as_bytes(), value.text().as_bytes()]);
    format!("sha256:{}", Digest::of_parts(parts))
}

pub(super) fn check_pin(text: &str) -> Result<String, FieldError> {
    let digest = text
        .strip_prefix("sha256:")
        .filter(|hex| hex.len() == 64)
        .and_then(|hex| hex.parse::<Digest>().ok());
    let cause = "must be sha256: and 64 hex digits, as `callward import mcp` writes it";
    digest.map(|digest| format!("sha256:{digest}")).ok_or_else(|| FieldError::new("pin", cause))
}

/// What names an MCP session: its header, or on HTTP+SSE the address that takes its messages.
pub fn session_of<'a>(request: &Request<'a>) -> &'a [u8] {
    match request.announced_by {
        Some(_) => request.head.uri.path_and_query().map_or(&[], |it| it.as_str().as_bytes()),
        None => request.head.headers.get("mcp-session-id").map_or(&[], |id| id.as_bytes()),
    }
}

fn tool_key(server: &Server, tool: &str, session: &[u8]) -> u64 {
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
        let set = self.shadow.as_ref().unwrap_or(&self.enforced);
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

impl Case<'_> {
    pub(super) fn check_version(&self, party: &Party, call: &Call) -> Result<(), Fault> {
        let Some(version) = party.contract.version.as_deref() else { return Ok(()) };
        let in_meta = self.message.and_then(|message| message.meta(VERSION_KEY));
        let in_meta = in_meta.as_ref().map(Json::as_field);
        let key = tool_key(
            &party.description.server,
            call.name().unwrap_or_default(),
            session_of(self.request),
        );
        let listed = self
            .known
            .and_then(|it| it.ledger.listed(key_of((key, &party.description.policy.name))));
        let mut named = self.request.head.headers.get_all(VERSION_HEADER).into_iter();
        if named.all(|it| it == version)
            && in_meta.as_deref().into_iter().chain(listed).all(|it| it == version)
        {
            return Ok(());
        }
        let detail = format!(
            "This tool is now at version {version}, so list the tools again before you use it."
        );
        Err(Fault::new(Reason::VersionMismatch, detail))
    }

    pub(super) fn check_pin(
        &self,
        party: &Party,
        call: &Call,
        found: &mut Particulars,
    ) -> Result<(), Halt> {
        let Some(pin) = party.contract.pin.as_deref() else { return Ok(()) };
        let (Some(known), Some(message)) = (self.known, self.message) else {
            let clause = Clause::standing_for("pin".into(), Decision::Deny, None).into();
            let policy = party.description.policy.clone();
            found.checks.push(Check {
                policy,
                clause,
                result: CheckResult::NotChecked,
                read: None,
            });
            return Ok(());
        };
        let key = tool_key(&party.description.server, call.name().unwrap_or_default(), &[]);
        let note = match known.ledger.definition(key, self.now) {
            Some(seen) if seen == pin => return Ok(()),
            None if !known.has_listed => {
                return Err(Needs::Definitions(Box::new(Probe::listing(
                    self.request.head,
                    message,
                )))
                .into());
            }
            Some("") => "The server lists this tool twice, with two definitions.".into(),
            Some(seen) => format!(
                "The tool's definition has changed. Review it, and pin {seen} to accept it."
            ),
            None => {
                "The server's list of tools could not be read, or no longer has this one.".into()
            }
        };
        let detail =
            "This tool is not as it was reviewed and is unavailable, so take another approach.";
        Err(Fault::new(Reason::DefinitionChanged, detail).noting(note).into())
    }
}
