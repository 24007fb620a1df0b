//! `callward diff`: the decisions that change from one policy to the next, loosened ones first.

mod catalogue;
mod replay;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use callward_engine::labels::{Decision, Environment};
use serde::Serialize;
use serde_json::json;

use super::policies::{Pod, Policies};
use super::sketch::Sketch;
use super::{Output, counted, environment, exit_code};
use crate::terminal::{BAD, DIM, GOOD, WARNING, decision, text};

const MORE_HELP: &str = "\
Examples:
  callward diff policy.yaml draft.yaml
  git show main:policy.yaml | callward diff - policy.yaml --fail-on loosened
  callward diff policy.yaml draft.yaml --records audit.jsonl

A change that may loosen some calls counts as loosened. With --fail-on, it exits with 1 if there is
such a change, or a record that it could not judge.";

#[derive(clap::Args)]
#[command(after_help = MORE_HELP)]
pub struct Options {
    /// A file or folder, or - for standard input
    old: PathBuf,
    /// The same, as it is to be
    new: PathBuf,
    /// Replay these audit records, or - for standard input. Can be repeated
    #[arg(long, alias = "replay", value_name = "FILE")]
    records: Vec<PathBuf>,
    /// The one environment to judge in [default: all, or each record's own]
    #[arg(short, long, value_name = "ENV", value_parser = environment)]
    environment: Option<Environment>,
    /// Which changes make it fail
    #[arg(long, value_name = "KIND", value_parser = ["loosened", "any"])]
    fail_on: Option<String>,
    #[command(flatten)]
    pod: Pod,
    #[command(flatten)]
    output: Output,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
enum Direction {
    Loosened,
    Tightened,
    NotJudged,
}

#[derive(Serialize)]
struct Change {
    direction: Direction,
    /// A server and tool, a destination, or a policy.
    subject: String,
    environments: Vec<Environment>,
    /// Absent where only conditions or settings change.
    old: Option<Decision>,
    new: Option<Decision>,
    details: Vec<String>,
    /// In a replay, how many calls, and the id of the first.
    #[serde(skip_serializing_if = "Option::is_none")]
    calls: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    first: Option<String>,
}

impl Change {
    fn new(direction: Direction, subject: String, details: Vec<String>) -> Self {
        Self {
            direction,
            subject,
            environments: Vec::new(),
            old: None,
            new: None,
            details,
            calls: None,
            first: None,
        }
    }

    fn write(&self, out: &mut impl Write) -> std::io::Result<()> {
        write!(out, "  {}", text(&self.subject))?;
        if let Some((old, new)) = self.old.zip(self.new) {
            write!(out, ": {} -> {}", decision(old), decision(new))?;
        }
        let environments: Vec<_> = self.environments.iter().map(|it| it.as_str()).collect();
        match environments.len() {
            0 => {}
            all if all == Environment::ALL.len() => write!(out, " in every environment")?,
            _ => write!(out, " in {}", environments.join(", "))?,
        }
        if let Some((calls, first)) = self.calls.zip(self.first.as_ref()) {
            write!(out, ", {} {DIM}(first: {}){DIM:#}", counted(calls, "call"), text(first))?;
        }
        writeln!(out)?;
        self.details.iter().try_for_each(|detail| writeln!(out, "      {}", text(detail)))
    }
}

pub fn run(options: Options, out: &mut impl Write) -> anyhow::Result<ExitCode> {
    let [old, new] = [options.old, options.new].map(|path| Policies::read(&[path], &options.pod));
    let (old, new) = (old?, new?);
    let (old, new) = (Sketch::new(&old)?, Sketch::new(&new)?);
    let mut changes = catalogue::settings(&old, &new);
    let mut calls = None;
    if options.records.is_empty() {
        let environments =
            options.environment.as_ref().map_or(Environment::ALL, std::slice::from_ref);
        changes.extend(catalogue::tools(&old, &new, environments));
    } else {
        let (found, count) = replay::run(&old, &new, &options.records, options.environment)?;
        changes.extend(found);
        calls = Some(count);
    }
    changes.sort_by_key(|change| change.direction);
    let ok = match options.fail_on.as_deref() {
        Some("any") => changes.is_empty(),
        Some(_) => changes.iter().all(|change| change.direction == Direction::Tightened),
        None => true,
    };
    if options.output.is_json() {
        Output::json(&json!({"ok": ok, "calls": calls, "changes": changes}), out)?;
        return Ok(exit_code(ok));
    }
    let mut totals = Vec::new();
    for (direction, style, title) in [
        (Direction::Loosened, BAD, "Loosened"),
        (Direction::Tightened, GOOD, "Tightened"),
        (Direction::NotJudged, WARNING, "Not judged"),
    ] {
        let group: Vec<_> = changes.iter().filter(|it| it.direction == direction).collect();
        if !group.is_empty() {
            writeln!(out, "{style}{title}{style:#}")?;
        }
        group.iter().try_for_each(|change| change.write(out))?;
        let count = if calls.is_some() {
            group.iter().filter_map(|it| it.calls).sum()
        } else {
            group.len()
        };
        if calls.is_some() || direction != Direction::NotJudged {
            totals.push(format!("{count} {}", title.to_lowercase()));
        }
    }
    let of = calls.map(|calls| format!("Of {}: ", counted(calls, "call"))).unwrap_or_default();
    writeln!(out, "{of}{}.", totals.join(", "))?;
    Ok(exit_code(ok))
}
