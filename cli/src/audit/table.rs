//! Decisions, one to a line.

use std::io::Write;

use callward_engine::audit::trail::Filed;

use super::Trail;
use super::options::Format;
use super::show::joined;
use super::story::Fields;
use crate::terminal::{self, text};

const HEADINGS: [&str; 7] = ["NAMESPACE", "TIME", "WORKLOAD", "TOOL", "DECISION", "REASON", "ID"];
/// An agent chooses the names of unknown tools and paths.
const WIDEST_TOOL: usize = 48;

/// Remembers its columns, so that the later lines of a tail fall under the earlier ones.
pub struct Table {
    format: Format,
    first_column: usize,
    widths: Option<[usize; HEADINGS.len()]>,
}

impl Table {
    pub fn new(trail: &Trail, format: Format) -> Self {
        let has_many = matches!(trail, Trail::Store(remote) if remote.cluster.namespace.is_none());
        Self { format, first_column: usize::from(!has_many), widths: None }
    }

    pub fn write(&mut self, lines: &[Filed], out: &mut impl Write) -> std::io::Result<()> {
        if self.format.is_json() || lines.is_empty() {
            return lines
                .iter()
                .try_for_each(|filed| writeln!(out, "{}", terminal::json(filed.line.get())));
        }
        let headings = self.widths.is_none().then(|| HEADINGS.map(String::from));
        let rows: Vec<_> = headings.into_iter().chain(lines.iter().map(row)).collect();
        let widths = self.widths.get_or_insert_default();
        for row in &rows {
            widths
                .iter_mut()
                .zip(row)
                .for_each(|(width, cell)| *width = cell.chars().count().max(*width));
        }
        rows.iter().try_for_each(|row| {
            let cells = row.iter().zip(*widths).skip(self.first_column);
            let line: String = cells.map(|(cell, width)| format!("{cell:width$}  ")).collect();
            writeln!(out, "{}", line.trim_end())
        })
    }
}

fn row(filed: &Filed) -> [String; HEADINGS.len()] {
    let line = Fields::of(filed);
    let mut tool = match line.text("tool") + &line.text("requested") {
        tool if tool.is_empty() => line.text("destination") + &line.text("path"),
        tool => joined([line.text("server"), tool], "/"),
    };
    if let Some((end, _)) = tool.char_indices().nth(WIDEST_TOOL) {
        tool.replace_range(end.., "…");
    }
    let shadow = if line.text("mode") == "shadow" { "shadow".into() } else { String::new() };
    let approval = Fields::within(line.raw("approval").map_or("", |json| json.get())).text("state");
    let time = line.text("time");
    [
        filed.namespace.clone(),
        time.split_once('.').map_or(time.clone(), |(seconds, _)| format!("{seconds}Z")),
        filed.workload.clone(),
        tool,
        joined([line.text("decision"), shadow, approval], ":"),
        line.text("reason"),
        line.text("id"),
    ]
    .map(|cell| if cell.is_empty() { "-".into() } else { text(&cell).to_string() })
}
