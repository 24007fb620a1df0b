use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};

use serde_json::Value;
use tempfile::TempDir;

/// SERVER stands for a server's address.
pub const POLICY: &str = r#"apiVersion: callward.dev/v1alpha1
kind: ToolPolicy
metadata: {name: shop}
spec:
  podSelector: {matchLabels: {app: shop}}
  approval: {hold: 0s}
  servers:
    - name: ops # our own
      protocol: mcp
      url: http://SERVER/mcp
      dataClass: internal
      tools:
        - {name: list_tables, action: read}
        - {name: drop_table, action: delete}
    - name: crm
      protocol: http
      url: http://SERVER/api
      dataClass: internal
      tools:
        - {name: get_order, method: GET, path: "/orders/{id}"}
        - {name: refund, method: POST, path: /refunds}
  rules:
    - name: big-refunds
      match: {tools: [refund]}
      when: args.amount > 500
      decision: deny
"#;

/// A folder to work in, with `policy.yaml` for a server that answers anything.
pub struct Desk {
    pub folder: TempDir,
    pub server: String,
}

impl Desk {
    pub fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let desk = Self {
            folder: TempDir::new().unwrap(),
            server: listener.local_addr().unwrap().to_string(),
        };
        std::thread::spawn(move || {
            listener
                .incoming()
                .flatten()
                .for_each(|stream| drop(std::thread::spawn(|| answer(stream))));
        });
        desk.write("policy.yaml", POLICY);
        desk
    }

    pub fn write(&self, name: &str, text: &str) {
        let path = self.folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text.replace("SERVER", &self.server)).unwrap();
    }

    /// Writes the usual policy with some text replaced.
    pub fn edit(&self, name: &str, edits: &[(&str, &str)]) {
        let edited = edits.iter().fold(POLICY.to_owned(), |text, (old, new)| {
            assert!(text.contains(old), "{old}");
            text.replace(old, new)
        });
        self.write(name, &edited);
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.folder.path().join(name)).unwrap()
    }

    /// The arguments are split at spaces.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_callward"));
        command.env_clear().current_dir(&self.folder).args(arguments.split(' '));
        command
    }

    /// Its standard output, or its errors if it exited with 2.
    #[track_caller]
    pub fn pipe(&self, input: &[u8], arguments: &str, code: i32) -> String {
        let path = self.folder.path().join(".input");
        std::fs::write(&path, input).unwrap();
        let output =
            self.command(arguments).stdin(std::fs::File::open(path).unwrap()).output().unwrap();
        let [out, errors] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
        assert_eq!(output.status.code(), Some(code), "{out}{errors}");
        assert!(!out.contains('\x1b') && !errors.contains('\x1b'), "a pipe gets no escapes");
        if code == 2 { errors } else { out }
    }

    #[track_caller]
    pub fn run(&self, arguments: &str, code: i32) -> String {
        self.pipe(b"", arguments, code)
    }

    #[track_caller]
    pub fn json(&self, arguments: &str, code: i32) -> Value {
        serde_json::from_str(&self.run(&format!("{arguments} -o json"), code)).unwrap()
    }

    /// The test plays the agent, through `callward run`. Records go to `audit.jsonl`.
    pub fn agent(&self, options: &str) -> Agent {
        let mut command =
            self.command(&format!("run {options} --audit-file audit.jsonl -- /bin/sh -c"));
        command
            .arg("echo $http_proxy; read -r end; exit 0")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let (mut process, mut proxy) =
            (command.stderr(Stdio::null()).spawn().unwrap(), String::new());
        BufReader::new(process.stdout.take().unwrap()).read_line(&mut proxy).unwrap();
        Agent {
            process,
            proxy: proxy.trim().replace("http://", ""),
            server: self.server.clone(),
            session: "one",
        }
    }
}

fn answer(stream: TcpStream) -> std::io::Result<()> {
    (&stream).read_exact(&mut [0])?;
    (&stream).write_all(b"HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-type: application/json\r\ncontent-length: 2\r\n\r\n{}")?;
    std::io::copy(&mut &stream, &mut std::io::sink()).map(drop)
}

pub struct Agent {
    process: Child,
    pub proxy: String,
    server: String,
    pub session: &'static str,
}

impl Agent {
    /// The reply's status.
    pub fn send(&self, method: &str, path: &str, body: &str) -> u16 {
        let Self { server, session, .. } = self;
        let request = format!(
            "{method} http://{server}{path} HTTP/1.1\r\nhost: {server}\r\ncallward-session: {session}\r\n\
             content-type: application/json\r\ncontent-length: {}\r\nconnection: close\r\n\r\n{body}",
            body.len()
        );
        let (mut stream, mut reply) = (TcpStream::connect(&self.proxy).unwrap(), String::new());
        stream.write_all(request.as_bytes()).unwrap();
        stream.read_to_string(&mut reply).unwrap();
        reply.split(' ').nth(1).unwrap().parse().unwrap()
    }

    pub fn call(&self, tool: &str) {
        let message = serde_json::json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool}});
        self.send("POST", "/mcp", &message.to_string());
    }

    pub fn refund(&self, amount: u32) -> u16 {
        self.send("POST", "/api/refunds", &format!(r#"{{"amount": {amount}}}"#))
    }
}

impl Drop for Agent {
    /// Waiting closes the command's input, which ends it.
    fn drop(&mut self) {
        self.process.wait().unwrap();
    }
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(text.contains(part), "{part:?} is missing from:\n{text}"));
}

/// The spec of the one policy in a file.
pub fn spec(text: &str) -> Value {
    let policies = callward_engine::policy::read_file(text.as_bytes()).unwrap();
    serde_json::to_value(&policies[0].spec).unwrap()
}
