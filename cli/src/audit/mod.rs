//! `callward audit`, and the [`Trail`] that the console reads too.

mod export;
mod fields;
mod files;
mod options;
mod page;
mod remote;
mod show;
mod story;
mod table;
mod trail;
mod undo;
mod verify;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use callward_engine::audit::trail::Filed;
pub use callward_engine::audit::trail::Filter;

pub use self::files::Lines;
use self::options::Conditions;
use self::table::Table;
pub use self::trail::{Source, Trail};
use crate::output::Output;
use crate::terminal;

const MORE_HELP: &str = "\
Examples:
  callward audit query -n shop --decision deny --since 2h
  callward audit show 019b8f2e-6a10-7c3e-9d41-5be0c2a7f318 -n shop
  callward audit tail -A --decision deny,escalate
  callward audit export -n shop --format csv > decisions.csv
  callward audit undo -n shop --session checkout-17
  kubectl logs agent -c callward-sidecar | callward audit verify - --store

Reading the store takes the callward-auditor role. Exits with 1 if there is no such call or a chain is
broken, and with 2 if the records cannot be read.";

/// In the state folder of a sidecar outside a cluster.
pub const AUDIT_FILE: &str = "audit.jsonl";
const POLL: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
#[command(after_help = MORE_HELP)]
pub struct Options {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    source: Source,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List decisions, newest first
    Query {
        /// The most to list
        #[arg(long, default_value_t = 50, value_parser = clap::value_parser!(u32).range(1..))]
        limit: u32,
        #[command(flatten)]
        format: Output,
        #[command(flatten)]
        conditions: Conditions,
    },
    /// Tell one call's story: proposed, checked, decided, approved, run
    Show {
        /// The decision's id, which the agent's reply has too
        id: String,
        #[command(flatten)]
        format: Output,
    },
    /// List the latest decisions, and then each new one
    Tail {
        /// How many earlier ones to start with
        #[arg(long, default_value_t = 10)]
        lines: usize,
        #[command(flatten)]
        format: Output,
        #[command(flatten)]
        conditions: Conditions,
    },
    /// Find edited, removed and reordered lines, in a file or else in the store
    Verify {
        /// JSON lines, or - for standard input
        #[arg(value_name = "FILE")]
        path: Option<PathBuf>,
        /// Also compare the file's end with the store, which shows a cut tail and a rewrite
        #[arg(long, requires = "path")]
        store: bool,
    },
    /// Write out records, in the order in which they were stored
    Export {
        #[arg(long, default_value = "jsonl")]
        format: export::Format,
        #[command(flatten)]
        conditions: Conditions,
    },
    /// List the requests that would undo a call or a session, newest first. Sends none of them
    #[command(group = clap::ArgGroup::new("calls").required(true))]
    Undo {
        /// A decision's id
        #[arg(group = "calls")]
        id: Option<String>,
        /// The session that the agent claimed
        #[arg(long, group = "calls")]
        session: Option<String>,
        #[command(flatten)]
        format: Output,
    },
}

pub async fn run(
    Options { command, source }: Options,
    out: &mut impl Write,
) -> anyhow::Result<ExitCode> {
    match command {
        Command::Query { limit, format, conditions } => {
            let (trail, filter) = (source.open().await?, conditions.into());
            let page = trail.decisions(&filter, None, limit as usize).await?;
            Table::new(&trail, format).write(&page.lines, out)?;
            if page.lines.is_empty() {
                eprintln!("No decision in {} matches.", terminal::text(&trail.place()));
            } else if page.has_more {
                eprintln!("These are the newest {limit}. Raise --limit for more.");
            }
        }
        Command::Show { id, format } => {
            let story = source.open().await?.story(&id).await?;
            if format.is_json() { Output::json(&story, out)? } else { show::write(&story, out)? }
        }
        Command::Tail { lines, format, conditions } => {
            tail(&source.open().await?, &conditions.into(), lines, format, out).await?
        }
        Command::Verify { path, store } => return verify::run(source, path, store, out).await,
        Command::Export { format, conditions } => {
            export::run(&source.open().await?, &conditions.into(), format, out).await?
        }
        Command::Undo { id, session, format } => {
            undo::run(&source.open().await?, id, session, format, out).await?
        }
    }
    Ok(ExitCode::SUCCESS)
}

async fn tail(
    trail: &Trail,
    filter: &Filter,
    earlier: usize,
    format: Output,
    out: &mut impl Write,
) -> anyhow::Result<()> {
    let (mut table, filter) = (Table::new(trail, format), &trail::only_decisions(filter));
    let (mut lines, mut follower) = trail.follow(filter, earlier).await?;
    let mut is_failing = false;
    loop {
        table.write(&lines, out)?;
        out.flush()?;
        if lines.is_empty() {
            tokio::time::sleep(POLL).await;
        }
        let news: anyhow::Result<Option<Vec<Filed>>> = follower.next(filter).await;
        if let (Err(error), false) = (&news, std::mem::replace(&mut is_failing, news.is_err())) {
            eprintln!("callward: trying again: {}", terminal::text(&format!("{error:#}")));
        }
        let Some(news) = news.unwrap_or_else(|_| Some(Vec::new())) else { return Ok(()) };
        lines = news;
    }
}
