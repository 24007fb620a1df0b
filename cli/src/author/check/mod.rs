//! `callward check`: one decision and what would change it, or all of them.

mod alternatives;
mod overview;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use callward_engine::labels::{Environment, Mode};
use callward_engine::normalize::Json;
use http::{HeaderName, HeaderValue};
use jiff::Timestamp;
use serde_json::Value;

use super::call::{Call, json, ruling};
use super::policies::{Pod, Policies};
use super::values::{items, unquoted};
use super::{Output, environment, exit_code, header};
use crate::terminal::{self, BOLD, DIM, text};

const MORE_HELP: &str = "\
Examples:
  callward check --policy policy.yaml
  callward check --policy policy.yaml --environment staging --tool drop_table
  callward check -p policies/ --labels app=shop --tool refund --args '{\"amount\": 900}' -o json

It sends nothing, so preconditions, pins and budgets are not checked.";

/// The fields of a record that say something of a call which was never made.
const SHOWN: [&str; 10] = [
    "reason",
    "mode",
    "server",
    "tool",
    "requested",
    "environment",
    "policy",
    "policy_version",
    "decided_by",
    "score",
];

#[derive(clap::Args)]
#[command(after_help = MORE_HELP)]
pub struct Options {
    /// A file or folder, or - for standard input. Can be repeated
    #[arg(short, long, value_name = "FILE", required = true)]
    policy: Vec<PathBuf>,
    /// development, staging, pre_prod or production [default: production; without --tool, all]
    #[arg(short, long, value_name = "ENV", value_parser = environment)]
    environment: Option<Environment>,
    /// The tool to call [default: show every tool]
    #[arg(short, long, value_name = "NAME")]
    tool: Option<String>,
    /// The tool's server, if several have a tool of that name
    #[arg(long, value_name = "NAME")]
    server: Option<String>,
    /// The call's arguments
    #[arg(long, value_name = "JSON", requires = "tool", value_parser = json)]
    args: Option<Json>,
    /// The request's whole path and query, for an http tool
    #[arg(long, requires = "tool")]
    path: Option<String>,
    /// A header of the request. Can be repeated
    #[arg(short = 'H', long, value_name = "NAME: VALUE", requires = "tool", value_parser = header)]
    header: Vec<(HeaderName, HeaderValue)>,
    /// The end user's claims, taken as verified
    #[arg(long, value_name = "JSON", requires = "tool", value_parser = json)]
    user: Option<Json>,
    /// When the call is made, such as 2027-03-01T12:00:00Z [default: now]
    #[arg(long, requires = "tool")]
    time: Option<Timestamp>,
    /// Exit with 1 if the call is escalated or denied
    #[arg(long, requires = "tool")]
    exit_code: bool,
    #[command(flatten)]
    pod: Pod,
    #[command(flatten)]
    output: Output,
}

pub fn run(options: Options, out: &mut impl Write) -> anyhow::Result<ExitCode> {
    let policies = Policies::read(&options.policy, &options.pod)?;
    let Some(tool) = options.tool else {
        return overview::show(&policies, &options, out).map(|()| ExitCode::SUCCESS);
    };
    let call = Call {
        server: options.server,
        tool,
        arguments: options.args,
        path: options.path,
        headers: options.header.into_iter().collect(),
        user: options.user,
        time: options.time.unwrap_or_else(Timestamp::now),
    };
    let environment = options.environment.unwrap_or(Environment::Production);
    let engine = policies.engine(environment)?;
    let judgement = call.rehearse(&engine)?;
    let decided = ruling(&judgement)?;
    let alternatives = alternatives::find(&policies, environment, &call, decided)?;
    let code = exit_code(!options.exit_code || decided.verdict.decision.passes());
    let mut record = Vec::new();
    engine.write_record(&judgement, decided, &mut record)?;
    let record = format!(
        "{},\"alternatives\":{}}}",
        String::from_utf8(record)?,
        serde_json::to_string(&alternatives)?
    );
    if options.output.is_json() {
        writeln!(out, "{}", terminal::json(&record))?;
        return Ok(code);
    }

    let (record, verdict): (Value, _) = (serde_json::from_str(&record)?, &decided.verdict);
    writeln!(
        out,
        "{}: {}\n",
        terminal::decision(verdict.decision),
        text(&verdict.explanation().to_string())
    )?;
    let fields = SHOWN
        .iter()
        .filter_map(|field| Some((*field, record.get(field).filter(|it| !it.is_null())?)));
    let mut lines: Vec<_> = fields.map(|(field, value)| (field, unquoted(value))).collect();
    lines.extend(verdict.factors.map(|factors| {
        let shares = factors.shares().map(|it| format!("{} {} {}", it.factor, it.label, it.points));
        ("factors", shares.join(", "))
    }));
    for check in items(&record, "checks") {
        let parts =
            ["name", "result", "error"].iter().filter_map(|part| check.get(part)).map(unquoted);
        lines.push(("checks", parts.collect::<Vec<_>>().join(": ")));
    }
    for (field, value) in lines {
        writeln!(out, "  {DIM}{field:15}{DIM:#} {}", text(&value))?;
    }
    if decided.mode == Mode::Shadow {
        let now = if judgement.passes() { "runs" } else { "is stopped by an enforced policy" };
        writeln!(out, "\nThat is what shadow mode records. The call {now}.")?;
    }
    if !alternatives.is_empty() {
        writeln!(out, "\n{BOLD}What would change it{BOLD:#}")?;
    }
    for it in alternatives {
        let decision =
            it.decision.map_or(" ".repeat(8), |it| format!("{:8}", terminal::decision(it)));
        writeln!(out, "  {decision}  {}", text(&it.change))?;
    }
    Ok(code)
}
