//! The commands that write, check and try out policies. None needs a cluster.

mod call;
mod check;
mod diff;
mod draft;
mod import;
mod init;
mod judge;
mod learn;
mod locate;
mod outline;
mod policies;
mod records;
mod run;
mod sketch;
mod source;
mod terms;
mod test;
mod validate;
mod values;

use std::io::Write;
use std::process::ExitCode;

use http::{HeaderName, HeaderValue};
use serde::{Deserialize, Deserializer};

pub use self::source::Problem;
use crate::exit::exit_code;
use crate::output::Output;
use crate::terminal;
use crate::words::{environment, word};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print a short, commented policy to start from
    Init(init::Options),
    /// Draft a policy from an OpenAPI document or an MCP server
    #[command(subcommand)]
    Import(import::Command),
    /// Draft or extend a policy from the records of a run in shadow mode
    Learn(learn::Options),
    /// Find a policy's errors and likely slips, with line and column
    Validate(validate::Options),
    /// Explain one decision, or show every tool in every environment
    Check(check::Options),
    /// Run a table of expected decisions
    Test(test::Options),
    /// List the decisions that a new policy changes, alone or over audit records
    Diff(diff::Options),
    /// Run a local agent behind the sidecar
    Run(run::Options),
    /// Judge an agent's run from its audit records: what it must and must not call
    Judge(judge::Options),
}

pub async fn run(command: Command, out: &mut impl Write) -> anyhow::Result<ExitCode> {
    match command {
        Command::Init(options) => init::run(options, out),
        Command::Learn(options) => learn::run(options, out),
        Command::Validate(options) => validate::run(options, out),
        Command::Check(options) => check::run(options, out),
        Command::Test(options) => test::run(options, out),
        Command::Diff(options) => diff::run(options, out),
        Command::Import(command) => import::run(command, out).await,
        Command::Run(options) => run::run(options).await,
        Command::Judge(options) => judge::run(options, out),
    }
}

fn one_or_many<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    match serde_json::Value::deserialize(deserializer)? {
        serde_json::Value::String(one) => Ok(vec![one]),
        many => serde_json::from_value(many).map_err(serde::de::Error::custom),
    }
}

fn header(text: &str) -> anyhow::Result<(HeaderName, HeaderValue)> {
    let (name, value) = text.split_once(':').ok_or(anyhow::anyhow!("write it as 'Name: value'"))?;
    Ok((name.trim().parse()?, value.trim().parse()?))
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn shortened(text: &str) -> String {
    terminal::clipped(text, 120)
}
