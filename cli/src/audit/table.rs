//! Decisions, one to a line.

use std::io::Write;

use callward_engine::audit::trail::Filed;

use super::Trail;
use super::fields::Fields;
use super::page::joined;
use crate::output::Output;
use crate::terminal::{self, text};

const HEADINGS: [&str; 7] = ["NAMESPACE", "TIME", "WORKLOAD", "TOOL", "DECISION", "REASON", "ID"];
/// An agent chooses the names of unknown tools and paths.
const WIDEST_TOOL: usize = 48;

pub struct Table {
    format: Output,
    columns: crate::table::Table<{ HEADINGS.len() }>,
}

impl Table {
    pub fn new(trail: &Trail, format: Output) -> Self {
        let has_many = matches!(trail, Trail::Store(remote) if remote.cluster.namespace.is_none());
        Self { format, columns: crate::table::Table::new(HEADINGS, has_many) }
    }

    pub fn write(&mut self, lines: &[Filed], out: &mut impl Write) -> std::io::Result<()> {
        if self.format.is_json() {
            return lines
                .iter()
                .try_for_each(|filed| writeln!(out, "{}", terminal::json(filed.line.get())));
        }
        self.columns.write(lines.iter().map(row).collect(), out)
    }
}

fn row(filed: &Filed) -> [String; HEADINGS.len()] {
    let line = Fields::of(filed);
    let tool =
        match ["requested", "tool"].map(|it| line.text(it)).into_iter().find(|it| !it.is_empty()) {
            Some(tool) => joined([line.text("server"), tool], "/"),
            None => line.text("destination") + &line.text("path"),
        };
    let shadow = if line.text("mode") == "shadow" { "shadow".into() } else { String::new() };
    let approval = line.object("approval").text("state");
    let time = line.text("time");
    [
        filed.namespace.clone(),
        time.split_once('.').map_or(time.clone(), |(seconds, _)| format!("{seconds}Z")),
        filed.workload.clone(),
        terminal::clipped(&tool, WIDEST_TOOL),
        joined([line.text("decision"), shadow, approval], ":"),
        line.text("reason"),
        line.text("id"),
    ]
    .map(|cell| if cell.is_empty() { "-".into() } else { text(&cell).to_string() })
}
