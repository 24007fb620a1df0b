//! Nothing runs unrecorded, and every call that runs gets an outcome.

use callward_engine::audit::Digest;
use serde_json::{Value, json};

use crate::support::*;

#[test]
fn the_record_is_written_before_the_server_sees_the_call() {
    let rig = Rig::new();
    let mut agents: Vec<_> =
        (0..20).map(|id| rig.send(rig.head(&format!("GET /api/items/{id}"), &[]))).collect();
    for _ in 0..agents.len() {
        let mut server = rig.server.accept();
        let line = server.message().line;
        let path = line.split(' ').nth(1).unwrap();
        assert!(rig.sidecar.decisions().iter().any(|record| record["path"] == path), "{path}");
        server.send(OK);
    }
    assert!(agents.iter_mut().all(|agent| agent.message().status() == 200));
}

#[test]
fn a_call_that_cannot_be_recorded_is_denied() {
    let rig = Rig::with(Options { audit_file: Some("/dev/full"), ..Options::default() }, |_| {});
    let reply = rig.send(rig.head("GET /api/items/1", &[])).message();
    assert_eq!((reply.status(), &reply.json()["reason"]), (403, &json!("audit_unavailable")));
    assert!(rig.sidecar.log().contains(reply.json()["id"].as_str().unwrap()));
    let answer = rig.send(rig.mcp(tool_call(1, "query"))).message().json();
    assert_eq!(answer["result"]["_meta"]["callward.dev/decision"]["reason"], "audit_unavailable");
    assert_eq!(rig.sidecar.metric("callward_audit_failures_total"), Some(2));
    rig.server.assert_untouched();
}

#[test]
fn the_chain_continues_across_a_restart() {
    for audit_file in [Some("audit"), None] {
        let mut rig = Rig::with(Options { audit_file, ..Options::default() }, |_| {});
        for _ in 0..3 {
            rig.refuses(&rig.mcp(tool_call(1, "drop")), "deletes");
            rig.sidecar.restart();
        }
        let mut previous = json!("0".repeat(64));
        for (index, line) in rig.sidecar.lines().iter().enumerate() {
            let record: Value = serde_json::from_str(line).unwrap();
            assert_eq!((&record["seq"], &record["prev"]), (&json!(index + 1), &previous));
            previous = record["hash"].clone();
            let (hashed, _) = line.rsplit_once(r#","hash""#).unwrap();
            assert_eq!(
                previous.as_str().unwrap().parse().ok(),
                Some(Digest::of(hashed.as_bytes()))
            );
        }
    }
}

#[test]
fn a_line_that_a_crash_cut_short_does_not_spoil_the_next() {
    let mut rig = Rig::new();
    let denied = rig.mcp(tool_call(1, "drop"));
    rig.refuses(&denied, "deletes");
    let first = rig.sidecar.decision(0);
    std::fs::write(rig.sidecar.path("audit"), rig.sidecar.lines().concat() + r#"{"type":"de"#)
        .unwrap();
    rig.sidecar.restart();
    rig.send(&denied).message();
    let next: Value = serde_json::from_str(&rig.sidecar.lines()[2]).unwrap();
    assert_eq!(next["prev"], first["hash"]);
}

#[test]
fn each_way_of_ending_has_an_outcome() {
    let rig = Rig::new();
    let request = rig.head("GET /api/items/1", &[]);
    let ended = |index| {
        let outcome = rig.sidecar.outcome(index);
        assert_eq!(outcome["id"], rig.sidecar.decision(index)["id"]);
        (outcome["status"].as_u64(), outcome["error"].is_string())
    };
    rig.passes(&request);
    assert_eq!(ended(0), (Some(200), false));

    assert_eq!(rig.exchange(&request, "").1.status(), 502);
    assert_eq!(ended(1), (None, true));

    let (mut agent, server) = rig.open(&request, EVENTS);
    drop(server);
    assert_eq!(agent.rest(), "", "a reply that broke off must not look whole");
    assert_eq!(ended(2), (Some(200), true));

    let (agent, mut server) = rig.open(&request, EVENTS);
    drop(agent);
    assert_eq!((server.rest(), ended(3)), (String::new(), (Some(200), true)));

    let agent = rig.send(&request);
    let mut server = rig.server.accept();
    server.message();
    drop(agent);
    assert_eq!((server.rest(), ended(4)), (String::new(), (None, true)));
}

#[test]
fn a_caller_that_hangs_up_at_once_is_counted_and_gets_an_outcome_if_it_is_recorded() {
    let mut rig = Rig::new();
    for _ in 0..50 {
        rig.send(rig.mcp(tool_call(1, "query")));
    }
    rig.send(rig.mcp(tool_call(1, "drop"))).message();
    wait_for("quiet", || rig.sidecar.metric("callward_open_connections").filter(|&open| open == 0));
    let allowed =
        r#"callward_decisions_total{decision="allow",environment="production",mode="enforce"}"#;
    let counted = rig.sidecar.metric(allowed).unwrap() as usize;
    rig.sidecar.terminate();
    rig.sidecar.exit_status();
    assert_eq!(rig.sidecar.decisions().len(), counted + 1);
    assert_eq!(rig.sidecar.lines().len(), 2 * counted + 1);
}
