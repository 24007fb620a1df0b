//! `callward approvals`, and what the console shares with it.

mod backend;
mod cluster;
mod show;
mod table;
pub mod wording;

use std::collections::HashMap;
use std::io::Write;
use std::time::Duration;

use anyhow::anyhow;
use callward_engine::approval::{Answer, Choice, Entry, Phase};
use jiff::Timestamp;
use serde::Serialize;

pub use self::backend::{Backend, Snapshot, Source, Target};
use self::table::Table;
use crate::output::{Format, Output};
use crate::terminal::{self, text};

const MORE_HELP: &str = "\
Examples:
  callward approvals list -A
  callward approvals show refund-3fa1c29b07-1 -n shop
  callward approvals approve refund-3fa1c29b07-1 -n shop
  callward approvals reject refund-3fa1c29b07-1 -n shop --reason 'It was refunded yesterday.'
  callward approvals watch --state-dir ./state -o json

Exits with 1 if there is no such approval or the answer is refused, and with 2 if the approvals
cannot be read.";

/// An approval expires without anything being written, so a watch also looks at the clock.
const CLOCK_CHECK: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
#[command(after_help = MORE_HELP)]
pub struct Options {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    source: Source,
    /// How to print approvals
    #[arg(short, long, global = true, value_name = "FORMAT", default_value = "text")]
    output: Format,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the open approvals, oldest first
    List {
        /// Also list those that are spent or expired
        #[arg(long)]
        all: bool,
    },
    /// Show who asks for what, and why it needs a person
    Show {
        /// Its name, as `list` prints it
        name: String,
    },
    /// Let the call run, once
    Approve(Verdict),
    /// Refuse the call, and tell the agent the reason
    Reject(Verdict),
    /// List the open approvals, then print a line for each change
    Watch,
}

#[derive(clap::Args)]
struct Verdict {
    /// Its name, as `list` prints it
    name: String,
    /// Why, for the audit trail. The agent is told the reason for a rejection
    #[arg(long)]
    reason: Option<String>,
    /// Answer only if it was asked at this time, as `show` prints it. A name can be used again
    #[arg(long, value_name = "TIME")]
    asked_at: Option<Timestamp>,
}

#[derive(Serialize)]
pub struct Phased<'a> {
    phase: Phase,
    #[serde(flatten)]
    entry: &'a Entry,
}

impl<'a> Phased<'a> {
    pub fn new(entry: &'a Entry, now: Timestamp) -> Self {
        Self { phase: entry.phase(now), entry }
    }
}

pub async fn run(options: Options, out: &mut impl Write) -> anyhow::Result<()> {
    let (backend, format) = (options.source.open().await?, options.output);
    let is_answer = !matches!(options.command, Command::Show { .. });
    let entry = match options.command {
        Command::List { all } => return list(&backend, all, format, out).await,
        Command::Watch => return watch(&backend, format, out).await,
        Command::Show { name } => backend.find(&backend.target(name, None)?).await?,
        Command::Approve(verdict) => answer(&backend, Choice::Approve, verdict).await?,
        Command::Reject(verdict) => answer(&backend, Choice::Reject, verdict).await?,
    };
    let now = Timestamp::now();
    match format {
        Format::Json => write_json(&Phased::new(&entry, now), out),
        Format::Text if is_answer => Ok(show::answered(&entry, now, out)?),
        Format::Text => Ok(show::in_full(&entry, now, out)?),
    }
}

async fn answer(backend: &Backend, decision: Choice, verdict: Verdict) -> anyhow::Result<Entry> {
    let answer = Answer { decision, reason: verdict.reason.unwrap_or_default() };
    backend.answer(&backend.target(verdict.name, verdict.asked_at)?, answer).await
}

async fn list(
    backend: &Backend,
    all: bool,
    format: Format,
    out: &mut impl Write,
) -> anyhow::Result<()> {
    let (mut entries, now) = (backend.list().await?, Timestamp::now());
    entries.retain(|entry| all || entry.is_open(now));
    if format == Format::Json {
        let items: Vec<_> = entries.iter().map(|entry| Phased::new(entry, now)).collect();
        return write_json(&HashMap::from([("items", items)]), out);
    }
    if entries.is_empty() {
        let kind = if all { "approvals" } else { "open approvals" };
        eprintln!("There are no {kind} in {}.", text(&backend.place()));
    }
    Ok(Table::new(backend.spans_namespaces()).write(&entries, now, out)?)
}

async fn watch(backend: &Backend, format: Format, out: &mut impl Write) -> anyhow::Result<()> {
    let (mut news, mut table) = (backend.follow().await?, Table::new(backend.spans_namespaces()));
    let (mut known, mut trouble) = (None::<HashMap<_, _>>, None);
    let key = |entry: &Entry| (entry.namespace.clone(), entry.name.clone(), entry.spec.asked_at);
    eprintln!("Watching approvals in {}. Press Ctrl-C to stop.", text(&backend.place()));
    loop {
        let (snapshot, now) = (news.borrow_and_update().clone(), Timestamp::now());
        if let Some(error) =
            snapshot.as_ref().err().filter(|error| trouble.as_ref() != Some(*error))
        {
            eprintln!("callward: {}; trying again", text(error));
        }
        trouble = snapshot.as_ref().err().cloned();
        if let Ok(entries) = snapshot {
            let state = |entry: &Entry| (entry.phase(now), entry.spec.votes.len());
            let changed = entries.iter().filter(|entry| match &known {
                Some(known) => known.get(&key(entry)) != Some(&state(entry)),
                None => entry.is_open(now),
            });
            match format {
                Format::Text => table.write(changed, now, out)?,
                Format::Json => {
                    for entry in changed {
                        Output::json(&Phased::new(entry, now), out)?;
                    }
                }
            }
            known = Some(entries.iter().map(|entry| (key(entry), state(entry))).collect());
        }
        if let Ok(Err(_)) = tokio::time::timeout(CLOCK_CHECK, news.changed()).await {
            return Err(anyhow!("the watch has ended"));
        }
    }
}

fn write_json(value: &impl Serialize, out: &mut impl Write) -> anyhow::Result<()> {
    Ok(writeln!(out, "{}", terminal::json(&serde_json::to_string_pretty(value)?))?)
}
