//! The commands that write, check and try out policies. None needs a cluster.

mod judge;
mod outline;
mod records;
mod source;

use std::io::Write;
use std::process::ExitCode;

use serde::{Deserialize, Deserializer, Serialize};

pub use self::source::Problem;
use crate::terminal;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Judge an agent's run from its audit records: what it must and must not call
    Judge(judge::Options),
}

pub async fn run(command: Command, out: &mut impl Write) -> anyhow::Result<ExitCode> {
    match command {
        Command::Judge(options) => judge::run(options, out),
    }
}

#[derive(clap::Args)]
struct Output {
    /// How to print the result
    #[arg(short, long, value_name = "FORMAT", default_value = "text", value_parser = ["text", "json"])]
    output: String,
}

impl Output {
    fn is_json(&self) -> bool {
        self.output == "json"
    }

    fn json(value: &impl Serialize, out: &mut impl Write) -> anyhow::Result<()> {
        Ok(writeln!(out, "{}", terminal::json(&serde_json::to_string(value)?))?)
    }
}

/// 1 is an answer of no. An error, which is no answer at all, is 2.
fn exit_code(is_yes: bool) -> ExitCode {
    ExitCode::from(u8::from(!is_yes))
}

fn one_or_many<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    match serde_json::Value::deserialize(deserializer)? {
        serde_json::Value::String(one) => Ok(vec![one]),
        many => serde_json::from_value(many).map_err(serde::de::Error::custom),
    }
}
