//! Input past a limit is refused whole and recorded, and input within it passes.

use serde_json::{Value, json};

use crate::support::*;

fn call_of_size(size: usize) -> String {
    let call = tool_call(1, "query").to_string();
    " ".repeat(size - call.len()) + &call
}

#[test]
fn body_bytes() {
    let rig = Rig::limited("bodyBytes=100000");
    let framings = |body: String| {
        [
            rig.mcp(&body),
            [rig.head("POST /mcp", &[JSON, CHUNKED]), chunk(&body), chunk("")].concat(),
            rig.request("POST /mcp", &[JSON, "Content-Encoding: gzip"], gzip(&body)),
        ]
    };
    for request in framings(call_of_size(100_000)) {
        rig.passes(&request);
    }
    for request in framings(call_of_size(100_001)) {
        assert_eq!(rig.refuses(&request, "too_large").status(), 413);
    }
}

#[test]
fn a_body_past_the_limit_streams_unless_a_rule_reads_it() {
    let mut rig = Rig::limited("bodyBytes=100000");
    let body = json!({"rows": 1, "padding": "x".repeat(300_000)}).to_string();
    let chunked =
        [rig.head("POST /api/search", &[JSON, CHUNKED]), chunk(&body), chunk("")].concat();
    let requests = [rig.request("POST /api/search", &[JSON], &body), chunked];
    for request in &requests {
        assert!(rig.passes(request).text() == body);
    }
    let rule = json!({"name": "few", "match": {"tools": ["search"]}, "when": "args.rows > 9", "decision": "deny"});
    rig.change(|spec| spec["rules"] = json!([rule]));
    for request in &requests {
        assert_eq!(rig.refuses(request, "too_large").status(), 413);
    }
}

#[test]
fn header_bytes() {
    let rig = Rig::limited("headerBytes=10000");
    let padded = |size| rig.head("GET /api/items/1", &[&format!("Padding: {}", "x".repeat(size))]);
    rig.passes(&padded(9_900));
    let long_line = rig.head(&format!("GET /api/items/{}", "1".repeat(10_000)), &[]);
    for request in [padded(10_000), long_line, rig.head("GET /api/items/1", &["A: b"; 101])] {
        assert_eq!(rig.refuses(&request, "too_large").status(), 431);
    }
}

#[test]
fn json_depth_and_batch() {
    let rig = Rig::limited("jsonDepth=8,batch=2");
    let nested = |depth| {
        let mut call = tool_call(1, "query");
        call["params"]["arguments"]["a"] = (3..depth).fold(json!(0), |inner, _| json!([inner]));
        rig.mcp(call)
    };
    let batch = |count| rig.mcp(Value::from_iter((0..count).map(|id| tool_call(id, "query"))));
    for (within, past) in [(nested(8), nested(9)), (batch(2), batch(3))] {
        rig.passes(&within);
        assert_eq!(rig.refuses(&past, "too_large").status(), 413);
    }
}

#[test]
fn read_seconds() {
    let rig = Rig::limited("readSeconds=1");
    let request = rig.mcp(tool_call(1, "query"));
    let mut silent = rig.send("");
    let mut idle = rig.send(rig.mcp(tool_call(1, "drop")));
    idle.message();
    let slow_heads = [rig.send(&request[..6]), rig.send(&request[..30])];
    let mut slow_body = rig.send(&request[..request.len() - 1]);

    assert_eq!(slow_body.message().status(), 408);
    for mut agent in slow_heads {
        assert_eq!(agent.rest(), "");
    }
    assert_eq!((silent.rest(), idle.rest()), Default::default());
    rig.sidecar.decision(3);
    let reasons =
        Value::from_iter(rig.sidecar.decisions().iter().map(|record| record["reason"].clone()));
    assert_eq!(reasons, json!(["deletes", "too_slow", "too_slow", "too_slow"]));
    rig.server.assert_untouched();
}

#[test]
fn connections() {
    let rig = Rig::limited("connections=2");
    let held = [rig.send(""), rig.send("")];
    let request = rig.head("GET /api/items/1", &[]);
    let reply = rig.refuses(&request, "overloaded");
    assert_eq!((reply.status(), reply.header("retry-after")), (503, Some("1")));
    drop(held);
    wait_for("room", || rig.sidecar.metric("callward_open_connections").filter(|&open| open == 0));
    rig.passes(&request);
}

#[test]
fn buffered_bytes_make_large_bodies_take_turns_and_let_small_ones_by() {
    let rig = Rig::limited("bodyBytes=100000,eventBytes=100000,bufferedBytes=100000");
    let body = call_of_size(90_000);
    let head = rig.head("POST /mcp", &[JSON, "Content-Length: 90000", "Expect: 100-continue"]);
    let mut first = rig.send(&head);
    assert_eq!(first.head().status(), 100);
    let mut second = rig.send([&head, body.as_bytes()].concat());
    assert_eq!(rig.passes(&rig.mcp(tool_call(2, "query"))).json()["id"], 2);
    rig.server.assert_untouched();

    first.send(&body);
    for _ in 0..2 {
        let mut server = rig.server.accept();
        assert_eq!(server.message().body.len(), 90_000);
        server.send(OK);
    }
    assert_eq!(first.message().status(), 200);
    let statuses = std::iter::repeat_with(|| second.head().status());
    assert_eq!(statuses.take(2).find(|&status| status != 100), Some(200));
}

#[test]
fn memory_bytes() {
    let rig = Rig::limited("memoryBytes=8000000");
    assert_eq!(rig.refuses(&rig.mcp(call_of_size(2_000_000)), "overloaded").status(), 503);
    rig.passes(&rig.mcp(call_of_size(500_000)));
}
