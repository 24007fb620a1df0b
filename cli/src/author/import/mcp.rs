//! One tool for each that an MCP server lists.

use std::time::Duration;

use anyhow::{Context, ensure};
use callward_engine::contract::pin_of;
use callward_engine::limits::Limits;
use callward_engine::normalize::Json;
use callward_engine::policy::Protocol;
use http::{HeaderName, HeaderValue};
use serde_json::{Value, json};

use super::Labels;
use super::mcp_client::Client;
use crate::author::draft::{Server, Tool};
use crate::author::header;
use crate::terminal;

const MORE_HELP: &str = "\
Examples:
  callward import mcp https://mcp.example.com/mcp -H \"Authorization: Bearer $TOKEN\" > policy.yaml
  callward import mcp http://127.0.0.1:8080/mcp --url http://ops-mcp.tools:8080/mcp

It only lists the tools, and calls none. For a private authority, set SSL_CERT_FILE.";

const PATIENCE: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
#[command(after_help = MORE_HELP)]
pub struct Options {
    /// The server's endpoint: streamable HTTP, or the older HTTP+SSE
    #[arg(value_name = "URL")]
    endpoint: String,
    /// A header to send, which is not written to the policy. Can be repeated
    #[arg(short = 'H', long, value_name = "NAME: VALUE", value_parser = header)]
    header: Vec<(HeaderName, HeaderValue)>,
    /// Where the agent reaches the server, if that is elsewhere, as with a port forward
    #[arg(long)]
    url: Option<String>,
    #[command(flatten)]
    pub(super) labels: Labels,
}

pub async fn draft(options: &Options) -> anyhow::Result<Server> {
    // A query often holds a key, and is no part of a policy's url.
    let url = options.url.as_ref().unwrap_or(&options.endpoint);
    let mut server = Server::at(url.split('?').next().unwrap_or(url), Protocol::Mcp)?;
    let progress = terminal::progress("Listing tools", None);
    progress.enable_steady_tick(Duration::from_millis(100));
    let listed = (tokio::time::timeout(PATIENCE, list(options)).await)
        .with_context(|| format!("the server did not list its tools within {PATIENCE:?}"))?;
    for definition in listed.context("cannot list the server's tools")? {
        let fields: Value = serde_json::from_str(definition.text())?;
        let name =
            fields.get("name").and_then(Value::as_str).context("a listed tool has no name")?;
        let hints =
            fields.get("annotations").and_then(|it| serde_json::from_value(it.clone()).ok());
        let mut tool = Tool::mcp(name, &hints.unwrap_or_default());
        tool.describe(fields.get("description").and_then(Value::as_str));
        tool.set("pin", Some(pin_of(&definition)));
        tool.set("arguments", fields.get("inputSchema").cloned());
        server.tools.push(tool);
    }
    Ok(server)
}

async fn list(options: &Options) -> anyhow::Result<Vec<Json>> {
    let headers = options.header.iter().cloned().collect();
    let mut client = Client::connect(options.endpoint.parse()?, headers).await?;
    let (mut tools, mut params, limit) = (Vec::new(), json!({}), Limits::default().tools);
    loop {
        let page = client.ask("tools/list", params).await?;
        tools.extend(
            page.get("tools").filter(Json::is_array).context("the answer has no tools")?.items(),
        );
        ensure!(tools.len() <= limit, "there are more than the limit of {limit}");
        match page.get("nextCursor").as_ref().and_then(Json::as_str).filter(|it| !it.is_empty()) {
            Some(cursor) => params = json!({"cursor": cursor}),
            None => break,
        }
    }
    client.close().await;
    Ok(tools)
}
