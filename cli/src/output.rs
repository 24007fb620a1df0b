//! The choice between text for people and JSON for programs.

use std::io::Write;

use serde::Serialize;

use crate::terminal;

#[derive(Clone, Copy, clap::Args)]
pub struct Output {
    /// How to print the result
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

impl Output {
    pub fn is_json(self) -> bool {
        self.output == Format::Json
    }

    pub fn json(value: &impl Serialize, out: &mut impl Write) -> anyhow::Result<()> {
        Ok(writeln!(out, "{}", terminal::json(&serde_json::to_string(value)?))?)
    }
}
