//! A sidecar between an agent and one server, which has an MCP endpoint and a REST API.

mod approver;
mod program;
pub mod tls;
mod wire;

use std::io::Write;
use std::time::{Duration, Instant};

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value, json};

pub use self::program::{Options, Program};
pub use self::wire::{Message, Server, Wire};

/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(20);

pub const OK: &str = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\nConnection: close\r\n\r\nok";
pub const EVENTS: &str =
    "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n";
pub const JSON: &str = "Content-Type: application/json";
pub const FORM: &str = "Content-Type: application/x-www-form-urlencoded";
pub const CHUNKED: &str = "Transfer-Encoding: chunked";

pub struct Rig {
    pub sidecar: Program,
    pub server: Server,
    pub spec: Value,
}

/// In production: reads are allowed, personal data is audited, writes escalate, deletes are denied.
pub fn spec(origin: &str) -> Value {
    json!({"podSelector": {}, "approval": {"hold": "0s"}, "servers": [
        {"name": "ops", "protocol": "mcp", "url": format!("{origin}/mcp"), "dataClass": "internal", "tools": [
            {"name": "query", "action": "read"},
            {"name": "deploy", "action": "write"},
            {"name": "drop", "action": "delete"},
        ]},
        {"name": "crm", "protocol": "http", "url": format!("{origin}/api"), "dataClass": "internal", "tools": [
            {"name": "get_item", "method": "GET", "path": "/items/{id}"},
            {"name": "has_item", "method": "HEAD", "path": "/items/{id}"},
            {"name": "put_item", "method": "PUT", "path": "/items/{id}"},
            {"name": "delete_item", "method": "DELETE", "path": "/items/{id}"},
            {"name": "get_customer", "method": "GET", "path": "/customer", "dataClass": "customer_pii"},
            {"name": "search", "method": "POST", "path": "/search", "action": "read"},
            {"name": "watch", "method": "GET", "path": "/watch", "upgrade": true},
        ]},
    ]})
}

impl Rig {
    pub fn new() -> Self {
        Self::with(Options::default(), |_| {})
    }

    pub fn limited(limits: &'static str) -> Self {
        Self::with(Options { limits, ..Options::default() }, |_| {})
    }

    pub fn changed(change: impl FnOnce(&mut Value)) -> Self {
        Self::with(Options::default(), change)
    }

    pub fn with(options: Options, change: impl FnOnce(&mut Value)) -> Self {
        let server = Server::new();
        let mut spec = spec(&format!("http://{}", server.address));
        change(&mut spec);
        Self { sidecar: Program::start(&spec, options), server, spec }
    }

    /// Returns once the changed policy is in force.
    pub fn change(&mut self, change: impl FnOnce(&mut Value)) {
        change(&mut self.spec);
        self.sidecar.reload(&self.spec, "applied");
    }

    /// `line` is a method and a path.
    pub fn head(&self, line: &str, headers: &[&str]) -> Vec<u8> {
        head(&self.server.address, line, headers)
    }

    pub fn request(&self, line: &str, headers: &[&str], body: impl AsRef<[u8]>) -> Vec<u8> {
        let length = format!("Content-Length: {}", body.as_ref().len());
        [&self.head(line, &[headers, &[&length]].concat()), body.as_ref()].concat()
    }

    pub fn mcp(&self, body: impl ToString) -> Vec<u8> {
        self.request("POST /mcp", &[JSON], body.to_string())
    }

    pub fn send(&self, request: impl AsRef<[u8]>) -> Wire {
        let mut agent = Wire::connect(&self.sidecar.proxy);
        agent.send(request);
        agent
    }

    /// What the server got, and what the agent got of the server's `reply`.
    pub fn exchange(&self, request: &[u8], reply: impl AsRef<[u8]> + Send) -> (Message, Message) {
        std::thread::scope(|scope| {
            let serving = scope.spawn(move || {
                let mut server = self.server.accept();
                let seen = server.message();
                server.send(reply);
                seen
            });
            let reply = self.send(request).message();
            (serving.join().unwrap(), reply)
        })
    }

    /// What the server got of a request that must go through.
    #[track_caller]
    pub fn passes(&self, request: &[u8]) -> Message {
        let (seen, reply) = self.exchange(request, OK);
        assert_eq!((reply.status(), reply.text()), (200, "ok"));
        seen
    }

    /// The reply to a request that must be recorded with this reason and reach no server.
    #[track_caller]
    pub fn refuses(&self, request: &[u8], reason: &str) -> Message {
        let before = self.sidecar.decisions().len();
        let reply = self.send(request).message();
        let shown = String::from_utf8_lossy(&request[..request.len().min(300)]);
        assert_eq!(self.sidecar.decision(before)["reason"], reason, "{shown}");
        self.server.assert_untouched();
        reply
    }

    /// The agent's and the server's end of a reply whose `head` has arrived.
    pub fn open(&self, request: &[u8], head: &str) -> (Wire, Wire) {
        let mut agent = self.send(request);
        let mut server = self.server.accept();
        server.message();
        server.send(head);
        assert_eq!(agent.head().status().to_string(), head[9..12]);
        (agent, server)
    }
}

pub fn head(host: &str, line: &str, headers: &[&str]) -> Vec<u8> {
    let headers: String = headers.iter().map(|header| format!("{header}\r\n")).collect();
    format!("{line} HTTP/1.1\r\nHost: {host}\r\n{headers}\r\n").into()
}

pub fn chunk(data: impl AsRef<[u8]>) -> Vec<u8> {
    [format!("{:x}\r\n", data.as_ref().len()).as_bytes(), data.as_ref(), b"\r\n"].concat()
}

pub fn gzip(data: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(data.as_ref()).unwrap();
    encoder.finish().unwrap()
}

pub fn tool_call(id: u32, name: &str) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": {"name": name, "arguments": {}}})
}

/// A call that is escalated, from a client that wants progress.
pub fn call_with_progress() -> Value {
    let mut call = tool_call(1, "deploy");
    call["params"]["_meta"] = json!({"progressToken": "p"});
    call
}

#[track_caller]
pub fn wait_for<T>(what: &str, mut find: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match find() {
            Some(found) => return found,
            None if Instant::now() > deadline => panic!("gave up waiting for {what}"),
            None => std::thread::sleep(Duration::from_millis(5)),
        }
    }
}
