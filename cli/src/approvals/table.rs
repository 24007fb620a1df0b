//! Approvals, one to a line.

use std::io::{self, Write};

use callward_engine::approval::{Choice, Entry};
use jiff::Timestamp;

use super::wording::span;
use crate::terminal::text;

const HEADINGS: [&str; 9] =
    ["NAMESPACE", "NAME", "PHASE", "WORKLOAD", "TOOL", "SCORE", "APPROVALS", "AGE", "EXPIRES"];

/// Remembers its columns, so that the later lines of a watch fall under the earlier ones.
pub struct Table {
    first_column: usize,
    widths: [usize; HEADINGS.len()],
    has_headings: bool,
}

impl Table {
    pub fn new(with_namespace: bool) -> Self {
        Self { first_column: usize::from(!with_namespace), widths: [0; _], has_headings: false }
    }

    pub fn write<'a>(
        &mut self,
        entries: impl IntoIterator<Item = &'a Entry>,
        now: Timestamp,
        out: &mut impl Write,
    ) -> io::Result<()> {
        let mut rows: Vec<_> = entries.into_iter().map(|entry| row(entry, now)).collect();
        if !rows.is_empty() && !std::mem::replace(&mut self.has_headings, true) {
            rows.insert(0, HEADINGS.map(String::from));
        }
        for row in &rows {
            for (width, cell) in self.widths.iter_mut().zip(row) {
                *width = cell.chars().count().max(*width);
            }
        }
        rows.iter().try_for_each(|row| {
            let cells = row.iter().zip(self.widths).skip(self.first_column);
            let line: String = cells.map(|(cell, width)| format!("{cell:width$}   ")).collect();
            writeln!(out, "{}", line.trim_end())
        })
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
