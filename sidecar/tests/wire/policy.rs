//! Loading a policy, and what a new one does to connections that are open.

use serde_json::json;

use crate::support::*;

const SWITCH: &str =
    "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: x\r\n\r\n";

#[test]
fn a_bad_policy_stops_the_start_and_names_field_and_cause() {
    let mut spec = spec("http://127.0.0.1:1");
    spec["servers"][0]["tools"][2]["action"] = json!("erase");
    let mut sidecar = Program::spawn(&spec, Options::default());
    assert_eq!(sidecar.exit_status().code(), Some(1));
    for part in ["policy.json", "ToolPolicy/agent", "spec.servers[0].tools[2].action", "erase"] {
        assert!(sidecar.log().contains(part), "{}", sidecar.log());
    }
}

#[test]
fn a_policy_past_a_limit_stops_the_start() {
    let mut spec = spec("http://127.0.0.1:1");
    spec["rules"] =
        json!([{"name": "long", "match": {}, "when": "args.rows > 9", "decision": "deny"}]);
    for (limits, field) in
        [("tools=9", "spec.servers"), ("conditionLength=5", "spec.rules[0].when")]
    {
        let mut sidecar = Program::spawn(&spec, Options { limits, ..Options::default() });
        assert_eq!(sidecar.exit_status().code(), Some(1));
        assert!(sidecar.log().contains(field), "{}", sidecar.log());
    }
}

#[test]
fn a_bad_reload_keeps_the_last_good_policy() {
    let mut rig = Rig::new();
    let read = rig.head("GET /api/items/1", &[]);
    rig.sidecar.reload(&json!({"posture": "lax"}), "rejected");
    assert!(rig.sidecar.log().contains("spec.posture"));
    assert_eq!(rig.sidecar.metric("callward_policy_synced"), Some(0));
    rig.passes(&read);
    rig.change(|spec| spec["servers"] = json!([]));
    assert_eq!(rig.sidecar.metric("callward_policy_synced"), Some(1));
    rig.refuses(&read, "unknown_destination");
}

#[test]
fn a_slow_request_is_judged_by_the_policy_in_force_when_it_has_arrived() {
    let mut rig = Rig::new();
    let request = rig.mcp(tool_call(1, "query"));
    let (start, end) = request.split_at(request.len() - 1);
    let mut agent = rig.send(start);
    rig.change(|spec| spec["servers"][0]["tools"][0]["action"] = json!("delete"));
    agent.send(end);
    assert_eq!(agent.message().header("callward-decision"), Some("deny"));
    rig.server.assert_untouched();
}

#[test]
fn a_change_closes_the_connections_that_it_forbids_and_no_others() {
    let other = Server::new();
    let mut rig = Rig::changed(|spec| {
        spec["passthrough"] = json!([{"host": "localhost", "port": other.port}])
    });
    let mut connections = vec![
        (rig.sidecar.tunnel(&format!("localhost:{}", other.port)), other.accept()),
        rig.open(&rig.head("GET /api/watch", &["Connection: Upgrade", "Upgrade: x"]), SWITCH),
        rig.open(&rig.head("GET /api/items/1", &[]), EVENTS),
        rig.open(&rig.request("POST /api/search", &[], "abc"), EVENTS),
        rig.open(&rig.mcp(tool_call(1, "query")), EVENTS),
        rig.open(&rig.head("GET /mcp", &[]), EVENTS),
    ];
    let assert_open = |connections: &mut [(Wire, Wire)]| {
        for (agent, server) in connections {
            server.send(chunk(":\n\n"));
            agent.expect(chunk(":\n\n"));
        }
    };
    assert_open(&mut connections);
    rig.change(|spec| spec["servers"][0]["tools"][1]["action"] = json!("read"));

    let forbid = |tool| json!([{"name": "no", "match": {"tools": [tool]}, "decision": "deny"}]);
    for (pointer, value) in [
        ("passthrough", json!([])),
        ("rules", forbid("watch")),
        ("rules", forbid("get_item")),
        ("rules", forbid("search")),
        ("rules", forbid("query")),
        ("servers", json!([rig.spec["servers"][1]])),
    ] {
        assert_open(&mut connections);
        rig.change(|spec| spec[pointer] = value);
        let (mut agent, mut server) = connections.remove(0);
        assert_eq!((agent.rest(), server.rest()), Default::default());
    }
    assert_eq!(rig.sidecar.outcome(0)["error"], "a policy change closed it");
}

#[test]
fn a_rule_that_names_no_listed_tool_is_warned_of() {
    let rule = json!({"name": "no", "match": {"tools": ["qeury"]}, "decision": "deny"});
    let rig = Rig::changed(|spec| spec["rules"] = json!([rule]));
    let warning = r#"spec.rules[0].match.tools: this policy lists no tool "qeury""#;
    wait_for("the warning", || rig.sidecar.log().contains(warning).then_some(()));
}
