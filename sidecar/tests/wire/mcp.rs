//! MCP messages, and what their sender is told.

use serde_json::{Value, json};

use crate::support::*;

const STATELESS: &str = "MCP-Protocol-Version: 2026-07-28";

fn method(name: &str) -> Value {
    json!({"jsonrpc": "2.0", "id": 1, "method": name})
}

#[test]
fn a_refused_tool_call_is_a_result_that_says_what_happened() {
    let rig = Rig::new();
    let cases = [
        ("drop", "deny", "deletes"),
        ("deploy", "escalate", "changes_state"),
        ("Query", "deny", "unknown_tool"),
    ];
    for (index, (tool, decision, reason)) in cases.into_iter().enumerate() {
        let reply = rig.refuses(&rig.mcp(tool_call(7, tool)), reason);
        assert_eq!((reply.status(), reply.header("callward-decision")), (200, Some(decision)));
        let (answer, record) = (reply.json(), rig.sidecar.decision(index));
        let (result, fields) =
            (&answer["result"], &answer["result"]["_meta"]["callward.dev/decision"]);
        assert_eq!((&answer["id"], &result["isError"]), (&json!(7), &json!(true)));
        let detail = fields["detail"].as_str().unwrap();
        let mut expected =
            json!({"decision": decision, "reason": reason, "detail": detail, "id": record["id"]});
        if decision == "escalate" {
            expected["approval"] = record["approval"]["name"].clone();
        }
        assert_eq!(*fields, expected);
        assert!(result["content"][0]["text"].as_str().unwrap().starts_with(detail));
    }
}

#[test]
fn a_refusal_repeats_the_id_exactly() {
    let rig = Rig::new();
    for id in ["9007199254740993123456", r#""a\"b""#] {
        let call = format!(r#"{{"id":{id},"method":"tools/call","params":{{"name":"drop"}}}}"#);
        assert!(rig.refuses(&rig.mcp(call), "deletes").text().contains(&format!(r#""id":{id},"#)));
    }
}

#[test]
fn a_call_without_an_id_is_refused_as_rest() {
    let rig = Rig::new();
    let call = json!({"jsonrpc": "2.0", "method": "tools/call", "params": {"name": "drop"}});
    assert_eq!(rig.refuses(&rig.mcp(call), "deletes").status(), 403);
    assert_eq!(rig.refuses(&rig.mcp("{"), "malformed_request").status(), 400);
}

#[test]
fn a_call_is_judged_whatever_type_it_declares() {
    let rig = Rig::new();
    for headers in [&["Content-Type: text/plain"][..], &[FORM], &["Content-Type: image/png"], &[]] {
        let head = rig.head("POST /mcp", &[headers, &[CHUNKED]].concat());
        let request = [head, chunk(tool_call(1, "drop").to_string()), chunk("")].concat();
        assert_eq!(rig.refuses(&request, "deletes").json()["result"]["isError"], true);
    }
}

#[test]
fn a_key_with_two_readings_is_refused() {
    let rig = Rig::new();
    for second in ["name", "Name", r"n\u0061me"] {
        let params = format!(r#"{{"name":"query","{second}":"drop"}}"#);
        let call = format!(r#"{{"id":1,"method":"tools/call","params":{params}}}"#);
        let reply = rig.refuses(&rig.mcp(call), "malformed_request");
        assert_eq!(reply.header("callward-decision"), Some("deny"));
    }
}

#[test]
fn a_batch_passes_whole_or_not_at_all() {
    let rig = Rig::new();
    let batch = json!([tool_call(1, "query"), tool_call(2, "drop"), method("ping")]);
    let answers = rig.refuses(&rig.mcp(batch), "batch_refused").json();
    assert_eq!(answers[0]["result"]["_meta"]["callward.dev/decision"]["reason"], "batch_refused");
    assert_eq!(answers[1]["result"]["_meta"]["callward.dev/decision"]["reason"], "deletes");
    assert_eq!(answers[2]["error"]["code"], 40300);
    assert_eq!(rig.sidecar.decisions().len(), 3);

    let batch = json!([tool_call(1, "query"), tool_call(2, "query")]);
    assert_eq!(rig.passes(&rig.mcp(&batch)).json(), batch);
    for index in 0..2 {
        assert_eq!(rig.sidecar.outcome(index)["id"], rig.sidecar.decision(3 + index)["id"]);
    }
}

#[test]
fn the_protocols_own_messages_pass_unrecorded() {
    let rig = Rig::new();
    for request in [
        rig.mcp(method("initialize")),
        rig.mcp(json!({"jsonrpc": "2.0", "method": "notifications/initialized"})),
        rig.mcp(json!({"jsonrpc": "2.0", "id": 1, "result": {}})),
        rig.head("DELETE /mcp", &[]),
        rig.head("GET /.well-known/oauth-protected-resource/mcp", &[]),
    ] {
        rig.passes(&request);
    }
    assert_eq!(rig.sidecar.lines(), [""; 0]);
}

#[test]
fn an_unknown_method_is_denied_as_its_revision_says() {
    let rig = Rig::new();
    for (revision, status, code) in
        [("MCP-Protocol-Version: 2025-11-25", 200, 40300), (STATELESS, 404, -32601)]
    {
        let headers = [JSON, revision, "Mcp-Method: tools/run"];
        let request = rig.request("POST /mcp", &headers, method("tools/run").to_string());
        let reply = rig.refuses(&request, "unknown_method");
        assert_eq!((reply.status(), &reply.json()["error"]["code"]), (status, &json!(code)));
    }
}

#[test]
fn routing_headers_are_checked_before_the_tool() {
    let rig = Rig::new();
    for routing in [
        &["Mcp-Method: tools/call", "Mcp-Name: query"][..],
        &["Mcp-Method: ping", "Mcp-Name: invented"],
        &["Mcp-Method: tools/call"],
        &["Mcp-Name: invented"],
    ] {
        let headers = [&[JSON, STATELESS], routing].concat();
        let request = rig.request("POST /mcp", &headers, tool_call(1, "invented").to_string());
        let reply = rig.refuses(&request, "header_mismatch");
        assert_eq!((reply.status(), &reply.json()["error"]["code"]), (400, &json!(-32020)));
    }
}
