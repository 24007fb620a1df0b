//! The fields of decision and outcome lines. `docs/audit.md` describes them for users.

use std::borrow::Cow;
use std::fmt::Display;

use http::request::Parts;
use http::{HeaderValue, Method, Uri};
use jiff::Timestamp;
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};
use serde_json::value::RawValue;
use uuid::Uuid;

use super::{Digest, mask};
use crate::approval::Settlement;
use crate::decide::{Check, CheckResult};
use crate::fault::Reason;
use crate::labels::{Decision, Environment, Mode};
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

    pub fn request(destination: Option<Destination>, head: &Parts) -> Self {
        let claims = CLAIMS.iter().filter_map(|(claim, headers)| {
            let (_, value) = headers.iter().find_map(|wanted| {
                head.headers.iter().find(|(name, _)| name.as_str() == *wanted)
            })?;
            Some((*claim, value.clone()))
        });
        Self {
            destination,
            line: Some((head.method.clone(), head.uri.clone())),
            claims: claims.collect(),
        }
    }
}

#[derive(Serialize)]
#[serde(bound = "")]
struct DecisionLine<'a, E: Display> {
    r#type: &'static str,
    format: u8,
    id: Uuid,
    time: Shown<Time>,
    mode: Mode,
    decision: Decision,
    reason: Reason,
    explanation: Shown<E>,
    server: Option<&'a str>,
    tool: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    requested: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    resembles: Option<&'a str>,
    environment: Environment,
    score: Option<u16>,
    factors: Option<&'a Factors>,
    policy: Option<&'a str>,
    policy_version: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    decided_by: Option<&'a str>,
    checks: &'a [Check],
    #[serde(skip_serializing_if = "Option::is_none")]
    approval: Option<&'a Settlement>,
    agent: &'a RawValue,
    #[serde(skip_serializing_if = "<[_]>::is_empty", serialize_with = "claims")]
    claimed: &'a [(&'static str, HeaderValue)],
    destination: Option<Shown<&'a Destination>>,
    method: Option<&'a str>,
    path: Option<Cow<'a, str>>,
    digest: Option<Digest>,
    #[serde(skip_serializing_if = "Option::is_none")]
    body: Option<&'static str>,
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
        let line = DecisionLine {
            r#type: "decision",
            format: FORMAT,
            id: decided.id,
            time: Shown(Time(judgement.time)),
            mode: decided.mode,
            decision: verdict.decision,
            reason: verdict.reason(),
            explanation: Shown(verdict.explanation()),
            server: call.server().map(|server| server.name.as_str()),
            tool: call.tool(),
            requested: call.requested.as_deref().map(mask::text),
            resembles: call.resembles.as_deref(),
            environment: self.environment_of(decided),
            score: verdict.factors.as_ref().map(Factors::score),
            factors: verdict.factors.as_ref(),
            policy: verdict.policy.as_ref().map(|policy| policy.name.as_str()),
            policy_version: verdict
                .policy
                .as_ref()
                .map_or(self.version(), |policy| &policy.version),
            decided_by: verdict.clause(),
            checks: &verdict.checks,
            approval: decided.approval.as_ref(),
            agent: &self.identity,
            claimed: &attempt.claims,
            destination: attempt.destination.as_ref().map(Shown),
            method: attempt.line.as_ref().map(|(method, _)| method.as_str()),
            path: attempt.line.as_ref().map(|(_, uri)| mask::text(uri.path())),
            digest: decided.digest,
            body: match call.arguments {
                Arguments::Unread => Some("streamed"),
                Arguments::Opaque(_) => Some("opaque"),
                _ => None,
            },
        };
        write_open(&line, out)?;
        if verdict.decision == Decision::Allow {
            return Ok(());
        }
        let query = attempt.line.as_ref().and_then(|(_, uri)| mask::query(uri.query()?));
        for (key, json) in
            [(r#","query":"#, query.as_ref()), (r#","arguments":"#, call.arguments.json())]
        {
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
}

impl Outcome<'_> {
    pub fn write_record(&self, out: &mut Vec<u8>) -> serde_json::Result<()> {
        #[derive(Serialize)]
        struct Line<'a> {
            r#type: &'static str,
            format: u8,
            id: Uuid,
            time: Shown<Time>,
            status: Option<u16>,
            duration_us: u64,
            error: Option<&'a str>,
        }
        let Self { id, time, status, duration, error } = *self;
        let (time, duration_us) = (Shown(Time(time)), duration.as_micros() as u64);
        write_open(
            &Line { r#type: "outcome", format: FORMAT, id, time, status, duration_us, error },
            out,
        )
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

/// Always six digits of fraction, so that times sort as text.
struct Time(Timestamp);

impl Display for Time {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:.6}", self.0)
    }
}

fn claims<S: Serializer>(claims: &[(&str, HeaderValue)], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(claims.iter().map(|(claim, value)| {
        let text = String::from_utf8_lossy(value.as_bytes());
        (claim, mask::text(&text).chars().take(LONGEST_CLAIM).collect::<String>())
    }))
}

impl Serialize for Factors {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Factor {
            label: &'static str,
            points: u16,
        }
        let shares = self
            .shares()
            .map(|share| (share.factor, Factor { label: share.label, points: share.points }));
        serializer.collect_map(shares)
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
            CheckResult::Expired => "expired",
            CheckResult::Failed(why) => map.serialize_entry("error", why).map(|()| "failed")?,
        };
        map.serialize_entry("result", result)?;
        map.end()
    }
}
