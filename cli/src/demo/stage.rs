//! One environment: the real proxy in front of a tool server of its own.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use callward_engine::Engine;
use callward_engine::approval::{Entry, Phase};
use callward_engine::bundle::Bundle;
use callward_engine::labels::Environment;
use callward_engine::limits::Limits;
use callward_engine::policy::read_file;
use callward_sidecar::approvals::Folder;
use callward_sidecar::audit::AuditLog;
use callward_sidecar::{Config, Sidecar};
use http::Request;
use http_body_util::BodyExt;
use hyper_util::rt::TokioIo;
use jiff::Timestamp;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::{TcpListener, TcpStream};

use super::tool_server::ToolServer;

const AUDIT_FILE: &str = "audit.jsonl";

pub struct Stage {
    pub sidecar: Arc<Sidecar>,
    pub server: Arc<ToolServer>,
    proxy: SocketAddr,
    pub state: TempDir,
}

impl Stage {
    /// In `policy`, TOOL_SERVER stands for the server's address.
    pub async fn start(policy: &str, environment: Environment) -> anyhow::Result<Self> {
        let (server, state, limits) =
            (ToolServer::start().await?, TempDir::new()?, Limits::default());
        let policies =
            read_file(policy.replace("TOOL_SERVER", &server.address.to_string()).as_bytes())?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let proxy = listener.local_addr()?;
        let audit = AuditLog::file(&state.path().join(AUDIT_FILE))?;
        let listeners = [listener, TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?];
        let config = Config::local(state.path(), limits, audit, listeners)?;
        let sidecar =
            Sidecar::start(config, Engine::new(&Bundle::local(environment, policies), limits)?)?;
        Ok(Self { sidecar, server, proxy, state })
    }

    /// Waits until a call is held for a person.
    pub async fn held(&self) -> anyhow::Result<Entry> {
        let folder = Folder::open(self.state.path())?;
        for _ in 0..3000 {
            let is_pending = |entry: &Entry| entry.phase(Timestamp::now()) == Phase::Pending;
            if let Some(entry) = folder.list()?.into_iter().find(is_pending) {
                return Ok(entry);
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        bail!("no call was held")
    }

    /// Makes an ordinary MCP call through the proxy. Gives the reply and the call's audit record.
    pub async fn call(&self, tool: &str, arguments: &Value) -> anyhow::Result<(Value, Value)> {
        let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(
            TcpStream::connect(self.proxy).await?,
        ))
        .await?;
        tokio::spawn(connection);
        let message = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool, "arguments": arguments}});
        let request = Request::post("/mcp")
            .header("host", self.server.address.to_string())
            .header("content-type", "application/json");
        let (head, body) =
            sender.send_request(request.body(message.to_string())?).await?.into_parts();
        let reply = serde_json::from_slice(&body.collect().await?.to_bytes())?;
        let id = head
            .headers
            .get("callward-decision-id")
            .context("the reply names no decision")?
            .to_str()?;
        let log = std::fs::read_to_string(self.state.path().join(AUDIT_FILE))?;
        let record =
            log.lines().find(|line| line.contains(id)).context("the decision was not recorded")?;
        Ok((reply, serde_json::from_str(record)?))
    }
}
