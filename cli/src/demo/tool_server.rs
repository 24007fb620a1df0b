//! A small MCP server that runs whatever reaches it, and remembers what did.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpListener;

pub struct ToolServer {
    pub address: SocketAddr,
    pub tables: Mutex<BTreeSet<String>>,
    pub calls: Mutex<Vec<String>>,
}

impl ToolServer {
    pub async fn start() -> std::io::Result<Arc<Self>> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let tables = Mutex::new(["customers", "old_events"].map(String::from).into());
        let server =
            Arc::new(Self { address: listener.local_addr()?, tables, calls: Mutex::default() });
        let serving = server.clone();
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                let server = serving.clone();
                let service = service_fn(move |request| server.clone().answer(request));
                tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
            }
        });
        Ok(server)
    }

    async fn answer(
        self: Arc<Self>,
        request: Request<Incoming>,
    ) -> anyhow::Result<Response<String>> {
        let call: Value = serde_json::from_slice(&request.into_body().collect().await?.to_bytes())?;
        let text = |pointer| call.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
        let content = [
            json!({"type": "text", "text": self.run(text("/params/name"), text("/params/arguments/name"))}),
        ];
        let reply = json!({"jsonrpc": "2.0", "id": call.get("id"), "result": {"content": content}});
        Ok(Response::builder()
            .header("content-type", "application/json")
            .body(reply.to_string())?)
    }

    fn run(&self, tool: &str, name: &str) -> String {
        self.calls.lock().push(tool.into());
        match tool {
            "list_tables" => self.table_names(),
            "read_customer" => format!("{name} is on the Pro plan"),
            "deploy_service" => format!("deployed {name}"),
            "report_table_size" => format!("{name} holds 41 GB"),
            "drop_table" if self.tables.lock().remove(name) => format!("dropped {name}"),
            _ => "done".into(),
        }
    }

    pub fn table_names(&self) -> String {
        self.tables.lock().iter().cloned().collect::<Vec<_>>().join(", ")
    }
}
