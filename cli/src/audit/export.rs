//! `callward audit export`.

use std::io::{BufWriter, IsTerminal, Write};

use callward_engine::audit::trail::{Filed, Filter};

use super::fields::Fields;
use super::trail::{Trail, only_decisions};
use crate::terminal::{self, text};

/// Columns that are fields of the line. A dot goes into an object.
const FIELDS: [&str; 24] = [
    "time",
    "id",
    "environment",
    "mode",
    "decision",
    "reason",
    "server",
    "tool",
    "requested",
    "score",
    "policy",
    "decided_by",
    "explanation",
    "approval.state",
    "approval.approvers",
    "user.subject",
    "claimed.user",
    "claimed.session",
    "method",
    "destination",
    "path",
    "query",
    "arguments",
    "digest",
];
/// Spreadsheets hold no more than 32,767 in a cell.
const LONGEST_CELL: usize = 16_000;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    /// The lines as they were written, which `verify` can check
    Jsonl,
    /// One row for each decision, safe to open in a spreadsheet
    Csv,
}

pub async fn run(
    trail: &Trail,
    filter: &Filter,
    format: Format,
    out: &mut impl Write,
) -> anyhow::Result<()> {
    match format {
        Format::Jsonl => {
            // Styles are stripped from `out`, and with them DEL, which would change a line's hash.
            let mut exact = BufWriter::new(std::io::stdout());
            let is_terminal = exact.get_ref().is_terminal();
            let write = |filed: Filed, _| match filed.line.get() {
                line if is_terminal => Ok(writeln!(exact, "{}", terminal::json(line))?),
                line => Ok(writeln!(exact, "{line}")?),
            };
            trail.each(filter, write).await?;
            exact.flush()?;
        }
        Format::Csv => {
            let mut builder = csv::WriterBuilder::new();
            let mut table = builder.quote_style(csv::QuoteStyle::Always).from_writer(out);
            table.write_record(["namespace", "workload", "pod"].into_iter().chain(FIELDS))?;
            trail
                .each(&only_decisions(filter), |filed, _| Ok(table.write_record(row(&filed))?))
                .await?;
            table.flush()?;
        }
    }
    Ok(())
}

fn row(filed: &Filed) -> Vec<String> {
    let line = Fields::of(filed);
    let fields = FIELDS.iter().map(|name| match name.split_once('.') {
        Some((object, name)) => line.object(object).text(name),
        None => line.text(name),
    });
    [&filed.namespace, &filed.workload, &filed.pod]
        .into_iter()
        .cloned()
        .chain(fields)
        .map(cell)
        .collect()
}

/// A spreadsheet runs a cell that starts like a formula. Where its list separator is a semicolon, it
/// can also start a cell after one.
fn cell(value: String) -> String {
    let (mut safe, mut at_start) = (String::new(), true);
    for (count, letter) in text(&value).to_string().chars().enumerate() {
        if count == LONGEST_CELL {
            safe.push('…');
            break;
        }
        if at_start && "=+-@＝＋－＠".contains(letter) {
            safe.push('\'');
        }
        at_start = letter == ';' || at_start && (letter.is_whitespace() || letter == '"');
        safe.push(letter);
    }
    safe
}
