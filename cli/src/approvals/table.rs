//! Approvals, one to a line.

use std::io::{self, Write};

use callward_engine::approval::{Choice, Entry};
use jiff::Timestamp;

use super::wording::span;
use crate::terminal::text;

const HEADINGS: [&str; 9] =
    ["NAMESPACE", "NAME", "PHASE", "WORKLOAD", "TOOL", "SCORE", "APPROVALS", "AGE", "EXPIRES"];

pub struct Table(crate::table::Table<{ HEADINGS.len() }>);

impl Table {
    pub fn new(with_namespace: bool) -> Self {
        Self(crate::table::Table::new(HEADINGS, with_namespace))
    }

    pub fn write<'a>(
        &mut self,
        entries: impl IntoIterator<Item = &'a Entry>,
        now: Timestamp,
        out: &mut impl Write,
    ) -> io::Result<()> {
        self.0.write(entries.into_iter().map(|entry| row(entry, now)).collect(), out)
    }
}

fn row(entry: &Entry, now: Timestamp) -> [String; HEADINGS.len()] {
    let (spec, call) = (&entry.spec, &entry.spec.call);
    let approvals = spec.votes.iter().filter(|vote| vote.answer.decision == Choice::Approve);
    [
        entry.namespace.clone(),
        entry.name.clone(),
        format!("{:8}", entry.phase(now)),
        spec.agent.workload.clone(),
        format!("{}/{}", call.server, call.tool),
        call.score.to_string(),
        format!("{}/{}", approvals.count(), call.terms.quorum),
        span(now.duration_since(spec.asked_at)),
        if entry.is_open(now) { span(spec.expires_at.duration_since(now)) } else { "-".into() },
    ]
    .map(|cell| text(&cell).to_string())
}
