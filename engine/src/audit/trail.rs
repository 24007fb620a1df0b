//! What writers and readers say to the audit store.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{Digest, Kind, Record};
use crate::labels::{Decision, Environment, Mode};
use crate::policy::API_VERSION;

/// Takes JSON lines, and answers once they are durable.
pub const SHIP_PATH: &str = "/v1/records";
/// Takes an [`Inquiry`] as JSON in the query's `q`.
pub const READ_PATH: &str = "/v1/trail";
/// Holds the secret of the reader's pass, after the pass's namespace and a slash.
pub const PASS_HEADER: &str = "callward-pass";
pub const MOST_PER_PAGE: usize = 1000;
pub const MOST_KEYS: usize = 100;

/// The API server tells a proxied service nothing about the caller. So a reader shows its rights by
/// creating an object, named after a secret that it then shows to the store.
pub struct Pass;

impl Pass {
    /// Its kind and the path of its collection. Without a namespace it is good for all of them.
    pub fn resource(namespace: Option<&str>) -> (&'static str, String) {
        let root = format!("/apis/{API_VERSION}");
        match namespace {
            Some(namespace) => ("AuditPass", format!("{root}/namespaces/{namespace}/auditpasses")),
            None => ("ClusterAuditPass", format!("{root}/clusterauditpasses")),
        }
    }

    pub fn name(secret: &str) -> String {
        Digest::of(secret.as_bytes()).to_string()
    }
}

/// Every field that is set has to match.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Filter {
    pub since: Option<Timestamp>,
    /// Not included.
    pub until: Option<Timestamp>,
    pub namespace: Option<String>,
    pub workload: Option<String>,
    pub pod: Option<String>,
    /// Any of these. This field and those below match only decisions.
    pub decisions: Vec<Decision>,
    pub environment: Option<Environment>,
    pub mode: Option<Mode>,
    pub reason: Option<String>,
    pub server: Option<String>,
    pub tool: Option<String>,
    pub session: Option<String>,
    pub user: Option<String>,
}

impl Filter {
    /// Whether outcomes and approvals are ruled out.
    pub fn is_for_decisions(&self) -> bool {
        let Self { since, until, namespace, workload, pod, .. } = self.clone();
        *self != Self { since, until, namespace, workload, pod, ..Self::default() }
    }

    pub fn matches(&self, filed: &Filed, record: &Record) -> bool {
        let texts = [
            (&self.namespace, Some(filed.namespace.as_str())),
            (&self.workload, Some(filed.workload.as_str())),
            (&self.pod, Some(filed.pod.as_str())),
            (&self.reason, record.reason.as_deref()),
            (&self.server, record.server.as_deref()),
            (&self.tool, record.tool.as_deref()),
            (&self.session, record.claimed.session.as_deref()),
            (&self.user, record.user()),
        ];
        texts.iter().all(|(wanted, found)| wanted.is_none() || wanted.as_deref() == *found)
            && self.since.is_none_or(|since| since <= record.time)
            && self.until.is_none_or(|until| record.time < until)
            && (self.environment.is_none() || self.environment == record.environment)
            && (self.mode.is_none() || self.mode == record.mode)
            && (self.decisions.is_empty()
                || record.decision.is_some_and(|decision| self.decisions.contains(&decision)))
            && (record.kind == Kind::Decision || !self.is_for_decisions())
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Inquiry {
    pub filter: Filter,
    pub question: Question,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Question {
    /// Newest first.
    Decisions { before: Option<Cursor>, limit: usize },
    /// Lines of every type, in the order in which they were stored.
    Lines { after: i64 },
    /// No lines, only the cursor from which [`Question::Lines`] gives new ones.
    End,
    /// The lines with these [`Record::key`]s.
    Keys { keys: Vec<String>, after: i64 },
    /// The lines of one writer that have this `seq`.
    Link { source: i64, seq: i64 },
    /// Answered with [`Count`]s. The filter's times count in whole minutes.
    Counts { step_minutes: u32 },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Cursor {
    pub micros: i64,
    pub place: i64,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Page {
    pub lines: Vec<Filed>,
    /// Where this page ended.
    pub cursor: Cursor,
    pub has_more: bool,
}

/// A line, and whose it is. The store takes that from the writer's token, not from the line.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Filed {
    pub namespace: String,
    pub pod: String,
    pub workload: String,
    /// The store's number for the writer.
    pub source: i64,
    pub line: Box<RawValue>,
}

impl Filed {
    pub fn record(&self) -> serde_json::Result<Record> {
        serde_json::from_str(self.line.get())
    }
}

/// The decisions of one kind in one step of time. Steps count from 1970, and empty ones are left out.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Count {
    pub time: Timestamp,
    pub mode: Mode,
    pub decision: Decision,
    pub count: i64,
}
