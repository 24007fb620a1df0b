//! However a tool list is wrapped, the tools that the agent could never call are not in it.

use serde_json::{Value, json};

use crate::support::*;

const ASK: &str = r#"{"jsonrpc":"2.0","id":1,"method":"tools/list"}"#;
const ALL: &str = r#"{"id":1,"result":{"tools":[{"name":"query"},{"name":"drop"},{"name":"deploy"},{"name":"new"}]}}"#;
const OFFERED: &str = r#"{"id":1,"result":{"tools":[{"name":"query"},{"name":"deploy"}]}}"#;
const STREAM: &str = "Content-Type: text/event-stream";
const GZIP: &str = "Content-Encoding: gzip";

fn reply(status: u16, headers: &[&str], body: impl AsRef<[u8]>) -> Vec<u8> {
    let head =
        format!("HTTP/1.1 {status} OK\r\nConnection: close\r\n{}\r\n\r\n", headers.join("\r\n"));
    [head.as_bytes(), body.as_ref()].concat()
}

#[test]
fn a_json_list_is_filtered_even_if_compressed() {
    let rig = Rig::new();
    let request = rig.request("POST /mcp", &[JSON, "Accept-Encoding: gzip"], ASK);
    for sent in [
        reply(200, &[JSON], ALL),
        reply(201, &[JSON], ALL),
        reply(200, &[JSON], ALL.replace("tools", r"\u0074ools")),
        reply(200, &[JSON, GZIP], gzip(ALL)),
    ] {
        let (seen, got) = rig.exchange(&request, sent);
        assert_eq!(seen.header("accept-encoding"), Some("identity"));
        assert_eq!((got.text(), got.header("content-encoding")), (OFFERED, None));
    }
}

#[test]
fn a_list_in_a_batch_is_filtered() {
    let rig = Rig::new();
    let (_, got) =
        rig.exchange(&rig.mcp(format!("[{ASK}]")), reply(200, &[JSON], format!("[{ALL}]")));
    assert_eq!(got.text(), format!("[{OFFERED}]"));
}

#[test]
fn a_filtered_list_is_private() {
    let rig = Rig::new();
    let list = json!({"id": 1, "result": {"tools": [], "ttlMs": 5, "cacheScope": "public"}});
    let (_, got) = rig.exchange(&rig.mcp(ASK), reply(200, &[JSON], list.to_string()));
    assert_eq!(got.json()["result"]["cacheScope"], "private");
}

#[test]
fn events_are_read_as_clients_read_them() {
    let rig = Rig::new();
    let (start, end) = ALL.split_at(8);
    for sent in [
        reply(200, &[STREAM], format!("id: 4\ndata: {ALL}\n\n")),
        reply(200, &[STREAM], format!("id: 4\r\ndata:{ALL}\r\n\r\n")),
        reply(200, &[STREAM], format!("id: 4\rdata: {ALL}\r\r")),
        reply(200, &[STREAM], format!("\u{feff}data: {start}\nid: 4\r\ndata: {end}\n\n")),
        reply(200, &[STREAM, GZIP], gzip(format!("id: 4\ndata: {ALL}\n\n"))),
    ] {
        let (_, got) = rig.exchange(&rig.mcp(ASK), sent);
        assert_eq!(
            got.text().replace("\r\n", "\n").replace('\r', "\n"),
            format!("id: 4\ndata: {OFFERED}\n\n")
        );
    }
}

#[test]
fn a_list_on_a_resumed_stream_is_filtered_however_it_is_cut() {
    let rig = Rig::new();
    let (mut agent, mut server) = rig.open(&rig.head("GET /mcp", &["Last-Event-ID: 3"]), EVENTS);
    for byte in format!("data: {ALL}\n\n").bytes() {
        server.send(chunk([byte]));
    }
    assert_eq!(agent.chunk().unwrap(), format!("data: {OFFERED}\n\n").as_bytes());
}

#[test]
fn a_list_that_cannot_be_filtered_is_withheld() {
    let rig = Rig::limited("eventBytes=1000");
    let padded = format!("{ALL}{}", " ".repeat(1000));
    let cases = [
        reply(200, &[JSON], &padded),
        reply(200, &[JSON, GZIP], gzip(&padded)),
        reply(200, &[JSON, "Content-Encoding: br"], ALL),
        reply(200, &[JSON], &ALL[..60]),
    ];
    for sent in cases {
        let (_, got) = rig.exchange(&rig.mcp(ASK), sent);
        assert_eq!(got.status(), 502);
        assert!(got.text().contains("withheld"), "{}", got.text());
    }
}

#[test]
fn an_oversized_event_passes_unless_it_may_be_a_list() {
    let rig = Rig::limited("eventBytes=1000");
    let (mut agent, mut server) = rig.open(&rig.head("GET /mcp", &[]), EVENTS);
    let large = format!("data: {}\n\n", Value::from("x".repeat(2000)));
    server.send(chunk(&large));
    assert_eq!(agent.chunk().unwrap(), large.as_bytes());
    server.send(chunk(format!("data: {ALL}{}\n\n", " ".repeat(1000))));
    assert_eq!(agent.rest(), "");
}
