//! `callward import`: a catalogue from an API's own description.

mod mcp;
mod mcp_client;
mod openapi;
mod schema;

use std::io::Write;
use std::process::ExitCode;

use callward_engine::labels::{DataClass, Mode, Posture};

use super::draft::{Name, deliver, head, yaml};
use super::{counted, word};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Draft a policy from an OpenAPI 3.0, 3.1 or Swagger 2 document
    Openapi(openapi::Options),
    /// Draft a policy from the tools that an MCP server lists, with their schemas and pins
    Mcp(mcp::Options),
}

#[derive(clap::Args)]
struct Labels {
    #[command(flatten)]
    name: Name,
    /// The server's name in the policy [default: from its host]
    #[arg(long, value_name = "NAME")]
    server: Option<String>,
    /// The most sensitive data that the server holds [default: internal, marked for review]
    #[arg(long, value_name = "CLASS", value_parser = word(DataClass::ALL, DataClass::as_str))]
    data_class: Option<DataClass>,
}

pub async fn run(command: Command, out: &mut impl Write) -> anyhow::Result<ExitCode> {
    let (mut server, labels) = match command {
        Command::Openapi(options) => (openapi::draft(&options)?, options.labels),
        Command::Mcp(options) => (mcp::draft(&options).await?, options.labels),
    };
    (server.name, server.data_class) = (labels.server.unwrap_or(server.name), labels.data_class);
    server.settle()?;
    let policy = head(&labels.name, Posture::Balanced, Mode::Enforce);
    let draft = format!("{policy}  servers:\n{}", yaml::indented(&server.yaml(), 4));
    deliver(&draft, &format!("drafted {}", counted(server.tools.len(), "tool")), out)?;
    Ok(ExitCode::SUCCESS)
}
