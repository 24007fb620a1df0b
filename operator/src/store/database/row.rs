//! A line, ready to be stored under the name of whoever was seen to send it.

use callward_engine::audit::{Digest, Kind, Record};
use callward_engine::labels::{Decision, Environment, Mode};

/// Keeps index entries within what Postgres takes.
const LONGEST_FIELD: usize = 256;

#[derive(Debug)]
pub enum Writer {
    Sidecar {
        uid: String,
        namespace: String,
        pod: String,
        workload: String,
    },
    /// Its lines are about other pods, and are filed under those.
    Operator {
        uid: String,
    },
}

pub struct Row {
    pub record: Record,
    pub namespace: String,
    pub pod: String,
    pub workload: String,
    pub(super) source: i64,
    pub(super) hash: i64,
    pub(super) series: Option<i64>,
    pub(super) line: String,
}

impl Row {
    /// Absent if the line is no record.
    pub fn new(writer: &Writer, line: &str) -> Option<Self> {
        let record: Record = serde_json::from_str(line).ok().filter(|_| line.starts_with('{'))?;
        let (uid, names) = match writer {
            Writer::Sidecar { uid, namespace, pod, workload } => (uid, [namespace, pod, workload]),
            Writer::Operator { uid } => {
                let agent = record.agent.as_ref()?;
                (uid, [&agent.namespace, &agent.pod, &agent.workload])
            }
        };
        let [namespace, pod, workload] = names.map(|name| field(name));
        let (source, hash) = (number([uid.as_str(), &namespace]), number([record.hash.as_str()]));
        let mut row = Self {
            record,
            namespace,
            pod,
            workload,
            source,
            hash,
            series: None,
            line: line.into(),
        };
        if row.record.kind == Kind::Decision {
            row.record.mode.and(row.record.decision)?;
            row.series = Some(number(row.labels()));
        }
        Some(row)
    }

    /// The columns of `series` after its id.
    pub(super) fn labels(&self) -> [&str; 8] {
        let record = &self.record;
        [
            Some(self.namespace.as_str()),
            Some(self.workload.as_str()),
            record.environment.map(Environment::as_str),
            record.mode.map(Mode::as_str),
            record.decision.map(Decision::as_str),
            record.reason.as_deref(),
            record.server.as_deref(),
            record.tool.as_deref(),
        ]
        .map(Option::unwrap_or_default)
    }
}

/// Text as it is filed and searched for. Postgres cannot hold a NUL.
pub(super) fn field(text: &str) -> String {
    if text.len() <= LONGEST_FIELD && !text.contains('\0') {
        return text.into();
    }
    text.replace('\0', "\u{fffd}").chars().take(LONGEST_FIELD).collect()
}

/// An id that needs no look-up.
fn number<const N: usize>(parts: [&str; N]) -> i64 {
    let hex = Digest::of_parts(parts.map(str::as_bytes)).to_string();
    hex.get(..16)
        .and_then(|hex| u64::from_str_radix(hex, 16).ok())
        .unwrap_or_default()
        .cast_signed()
}
