//! Shadow mode records what would have happened, and blocks nothing.

use serde_json::json;

use crate::support::*;

fn shadow(limits: &'static str) -> Rig {
    Rig::with(Options { limits, ..Options::default() }, |spec| spec["mode"] = json!("shadow"))
}

#[test]
fn what_would_be_denied_is_recorded_and_passes_unchanged() {
    let rig = shadow("bodyBytes=100000");
    let large = " ".repeat(300_000);
    let cases = [
        ("DELETE /api/items/1", String::new(), "deletes"),
        ("GET /elsewhere", String::new(), "unknown_tool"),
        ("GET /api/../x", String::new(), "malformed_request"),
        ("POST /api/search", "_method=DELETE".into(), "malformed_request"),
        ("POST /mcp", tool_call(1, "drop").to_string(), "deletes"),
        ("POST /mcp", "{".into(), "malformed_request"),
        ("POST /mcp", large, "too_large"),
    ];
    for (index, (line, body, reason)) in cases.into_iter().enumerate() {
        let seen = rig.passes(&rig.request(line, &[], &body));
        assert!(seen.line.starts_with(line) && seen.text() == body, "{line}");
        let record = rig.sidecar.decision(index);
        assert_eq!(
            [&record["mode"], &record["decision"], &record["reason"]],
            ["shadow", "deny", reason]
        );
        assert_eq!(rig.sidecar.outcome(index)["id"], record["id"]);
    }
    let denials =
        r#"callward_decisions_total{decision="deny",environment="production",mode="shadow"}"#;
    assert_eq!(rig.sidecar.metric(denials), Some(7));
}

#[test]
fn tool_lists_stay_whole_at_any_size() {
    let rig = shadow("eventBytes=10");
    let list = r#"{"id":1,"result":{"tools":[{"name":"drop"}]}}"#;
    let ask = rig.mcp(json!({"id": 1, "method": "tools/list"}));
    assert_eq!(rig.exchange(&ask, format!("HTTP/1.0 200 OK\r\n\r\n{list}")).1.text(), list);
    let (mut agent, mut server) = rig.open(&rig.head("GET /mcp", &[]), EVENTS);
    let event = format!("data: {list}\n\n");
    server.send(chunk(&event));
    assert_eq!(agent.chunk().unwrap(), event.as_bytes());
}

#[test]
fn an_undeclared_host_is_reached_and_recorded() {
    let (rig, other) = (shadow(""), Server::new());
    let mut agent = rig.send(head(&other.address, "DELETE /", &[]));
    let mut server = other.accept();
    server.message();
    server.send(OK);
    assert_eq!(agent.message().text(), "ok");
    assert_eq!(rig.sidecar.decision(0)["reason"], "unknown_destination");
}

#[test]
fn tls_to_an_undeclared_host_is_relayed_undecrypted_until_the_policy_is_enforced() {
    let (mut rig, other) = (shadow(""), Server::new());
    let (name, hello) =
        (format!("localhost:{}", other.port), tls::hello(&rig.sidecar, "localhost"));
    let mut agent = rig.sidecar.tunnel(&name);
    agent.send(&hello);
    let mut server = other.accept_speaking();
    server.expect(&hello);
    let record = rig.sidecar.decision(0);
    assert_eq!([&record["mode"], &record["destination"]], ["shadow", &name]);

    rig.change(|spec| spec["mode"] = json!("enforce"));
    assert_eq!((agent.rest(), server.rest()), Default::default());
    assert_eq!(rig.sidecar.decision(1)["mode"], "enforce");
}

#[test]
fn a_guardrails_rule_about_an_undeclared_host_stops_only_the_calls_that_it_matches() {
    let (rig, other) = (shadow(""), Server::new());
    let rule = json!({"name": "keep", "match": {"hosts": ["127.0.0.1"], "methods": ["DELETE"]}, "decision": "deny"});
    let guardrail = json!({
        "apiVersion": "callward.dev/v1alpha1",
        "kind": "ClusterToolPolicy",
        "metadata": {"name": "guardrail"},
        "spec": {"rules": [rule]},
    });
    let file = rig.sidecar.path("policy.json");
    let policy = std::fs::read_to_string(&file).unwrap();
    std::fs::write(file, format!("{policy}\n---\n{guardrail}")).unwrap();
    let applied = r#"callward_policy_updates_total{result="applied"}"#;
    wait_for("the reload", || rig.sidecar.metric(applied).filter(|&count| count == 2));

    let mut agent = rig.sidecar.tunnel(&other.address);
    agent.send(head(&other.address, "DELETE /", &[]));
    assert_eq!(agent.message().json()["reason"], "rule");
    other.assert_untouched();

    agent.send(head(&other.address, "GET /", &[]));
    let mut server = other.accept();
    server.message();
    server.send(OK);
    assert_eq!(agent.message().text(), "ok");
}
