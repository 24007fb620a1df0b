//! The fields of decision and outcome lines. `docs/audit.md` describes them for users.

use std::fmt::Display;

use http::request::Parts;
use http::{HeaderName, HeaderValue, Method, Uri};
use jiff::Timestamp;
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};
use serde_json::json;
use serde_json::value::RawValue;
use uuid::Uuid;

use super::line::Line;
use super::mask;
use crate::decide::{Check, CheckResult};
use crate::labels::Decision;
use crate::normalize::{Arguments, Destination};
use crate::score::Factors;
use crate::{Decided, Engine, Judgement};

/// Goes up when a field changes its meaning or is dropped.
pub(crate) const FORMAT: u8 = 1;

/// What the caller may say about itself, and the headers that say it.
const CLAIMS: [(&str, &[&str]); 4] = [
    ("session", &["callward-session", "mcp-session-id"]),
    ("user", &["callward-user"]),
    ("model", &["callward-model"]),
    ("trace", &["traceparent"]),
];
const LONGEST_CLAIM: usize = 256;

/// What is known of a request or connection, however far it got.
#[derive(Clone, Debug, Default)]
pub struct Attempt {
    pub destination: Option<Destination>,
    line: Option<(Method, Uri)>,
    claims: Vec<(&'static str, HeaderValue)>,
}

impl Attempt {
    pub fn connection(destination: Option<Destination>) -> Self {
        Self { destination, ..Self::default() }
    }

    /// The session that the caller claims.
    pub(crate) fn session(&self) -> Option<&[u8]> {
        self.claims.iter().find(|(claim, _)| *claim == "session").map(|(_, id)| id.as_bytes())
    }

    pub fn request(destination: Option<Destination>, head: &Parts) -> Self {
        let may_claim =
            |name: &HeaderName| CLAIMS.iter().any(|(_, headers)| headers.contains(&name.as_str()));
        let claimed = CLAIMS.iter().filter_map(|(claim, headers)| {
            Some((*claim, headers.iter().find_map(|name| head.headers.get(*name))?.clone()))
        });
        let claims =
            if head.headers.keys().any(may_claim) { claimed.collect() } else { Vec::new() };
        Self { destination, line: Some((head.method.clone(), head.uri.clone())), claims }
    }
}

impl Engine {
    /// Writes a decision's fields, for [`super::Chain::append`].
    pub fn write_record(
        &self,
        judgement: &Judgement,
        decided: &Decided,
        out: &mut Vec<u8>,
    ) -> serde_json::Result<()> {
        let (attempt, call, verdict) = (&judgement.attempt, &decided.call, &decided.verdict);
        let (policy, request) = (verdict.policy.as_deref(), attempt.line.as_ref());
        let mut line = Line::start(out, "decision", decided.id, judgement.time)?;
        line.word("mode", decided.mode.as_str());
        line.word("decision", verdict.decision.as_str());
        line.word("reason", verdict.reason().as_str());
        line.value("explanation", &Shown(verdict.explanation()))?;
        line.value("server", &call.server().map(|server| &server.name))?;
        line.value("tool", &call.tool())?;
        line.if_any("requested", call.requested.as_deref().map(mask::text))?;
        line.if_any("resembles", call.resembles.as_ref())?;
        line.word("environment", self.environment_of(decided).as_str());
        line.value("score", &verdict.factors.as_ref().map(Factors::score))?;
        line.factors(verdict.factors.as_ref())?;
        line.value("policy", &policy.map(|policy| &policy.name))?;
        line.word("policy_version", policy.map_or(self.version(), |policy| &policy.version));
        line.if_any("decided_by", verdict.clause())?;
        line.value("checks", &verdict.checks)?;
        line.if_any("approval", decided.approval.as_ref())?;
        if let Some(contract) = call.described_contract() {
            line.value(
                "contract",
                &json!({"version": contract.version, "description": contract.description}),
            )?;
        }
        line.value("agent", &self.identity)?;
        if let Some(particulars) = &decided.particulars {
            line.if_any("user", particulars.user.as_ref())?;
            line.if_any("repeat_of", particulars.repeat_of)?;
        }
        line.if_any("claimed", (!attempt.claims.is_empty()).then_some(Claims(&attempt.claims)))?;
        line.value("destination", &attempt.destination.as_ref().map(Shown))?;
        line.value("method", &request.map(|(method, _)| method.as_str()))?;
        line.value("path", &request.map(|(_, uri)| call.masked_path(uri.path())))?;
        match decided.digest {
            Some(digest) => digest.with_hex(|hex| line.word("digest", hex)),
            None => line.value("digest", &())?,
        }
        match call.arguments {
            Arguments::Unread => line.word("body", "streamed"),
            Arguments::Opaque(_) => line.word("body", "opaque"),
            _ => {}
        }
        if verdict.decision == Decision::Allow {
            return Ok(());
        }
        let bound = judgement.effects.as_ref().and_then(|effects| effects.query.as_deref());
        let query = bound.or(request.and_then(|(_, uri)| uri.query())).and_then(mask::query);
        for (key, json) in [
            (r#","headers":"#, decided.headers.as_ref()),
            (r#","query":"#, query.as_ref()),
            (r#","arguments":"#, call.arguments.json()),
        ] {
            if let Some(json) = json {
                out.reserve(json.text().len() + 1024);
                out.extend_from_slice(key.as_bytes());
                mask::write_json(json, out)?;
            }
        }
        Ok(())
    }
}

/// How a forwarded call ended.
#[derive(Debug)]
pub struct Outcome<'a> {
    /// The decision's id.
    pub id: Uuid,
    pub time: Timestamp,
    pub status: Option<u16>,
    pub duration: std::time::Duration,
    pub error: Option<&'a str>,
    /// The call that would undo this one.
    pub compensation: Option<&'a RawValue>,
}

impl Outcome<'_> {
    pub fn write_record(&self, out: &mut Vec<u8>) -> serde_json::Result<()> {
        let mut line = Line::start(out, "outcome", self.id, self.time)?;
        line.value("status", &self.status)?;
        line.value("duration_us", &(self.duration.as_micros() as u64))?;
        line.value("error", &self.error)?;
        line.if_any("compensation", self.compensation)
    }
}

pub(crate) fn write_open(object: &impl Serialize, out: &mut Vec<u8>) -> serde_json::Result<()> {
    serde_json::to_writer(&mut *out, object)?;
    out.pop();
    Ok(())
}

struct Shown<T>(T);

impl<T: Display> Serialize for Shown<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0)
    }
}

struct Claims<'a>(&'a [(&'static str, HeaderValue)]);

impl Serialize for Claims<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(claim, value)| {
            let text = String::from_utf8_lossy(value.as_bytes());
            (claim, mask::text(&text).chars().take(LONGEST_CLAIM).collect::<String>())
        }))
    }
}

impl Serialize for Check {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("policy", &self.policy.name)?;
        map.serialize_entry("name", &self.clause.name)?;
        let result = match &self.result {
            CheckResult::Applied => "applied",
            CheckResult::NotMet => "not_met",
            CheckResult::Met => "met",
            CheckResult::NotChecked => "not_checked",
            CheckResult::Expired => "expired",
            CheckResult::Failed(why) => map.serialize_entry("error", why).map(|()| "failed")?,
        };
        map.serialize_entry("result", result)?;
        self.read.iter().try_for_each(|read| map.serialize_entry("decision", read))?;
        map.end()
    }
}
