use serde_json::Value;

use crate::support::{Desk, assert_has};

fn changes(report: &Value) -> Vec<String> {
    let changes = report["changes"].as_array().unwrap().iter().map(|change| {
        let parts = ["direction", "subject", "old", "new", "calls"].map(|field| &change[field]);
        let parts =
            parts.iter().filter(|it| !it.is_null()).map(|it| it.to_string().replace('"', ""));
        parts.collect::<Vec<_>>().join(" ")
    });
    changes.collect()
}

#[test]
fn loosened_decisions_come_first() {
    let desk = Desk::new();
    let edits = [
        ("drop_table, action: delete", "drop_table, action: write"),
        ("name: get_order,", "name: get_order, dataClass: restricted,"),
    ];
    desk.edit("new.yaml", &edits);
    let expected = "\
Loosened
  ops/drop_table: audit -> allow in development, staging, pre_prod
  ops/drop_table: deny -> escalate in production
Tightened
  crm/get_order: allow -> audit in every environment
2 loosened, 1 tightened.
";
    assert_eq!(desk.run("diff policy.yaml new.yaml", 0), expected);
    desk.run("diff policy.yaml new.yaml --fail-on loosened", 1);
    desk.edit("new.yaml", &edits[1..]);
    desk.run("diff policy.yaml new.yaml --fail-on loosened", 0);
    desk.run("diff policy.yaml new.yaml --fail-on any", 1);
    desk.edit("new.yaml", &[("big-refunds", "renamed"), ("# our own", "")]);
    desk.run("diff policy.yaml new.yaml --fail-on any", 0);
}

#[test]
fn a_change_that_no_plain_decision_shows_is_listed_too() {
    let desk = Desk::new();
    let exception = "  exceptions: [{match: {tools: [drop_table]}, when: has(args.x), decision: allow, reason: r}]\n  rules:";
    let guardrail = "      decision: deny\n---\n{apiVersion: callward.dev/v1alpha1, kind: ClusterToolPolicy, metadata: {name: g}, spec: {rules: [{name: r, match: {tools: [other]}, decision: deny}]}}";
    for (old, new, forward, backward) in [
        ("> 500", "> 5000", "loosened crm/refund", "loosened"),
        ("  rules:", exception, "loosened ops/drop_table", "tightened"),
        ("  rules:", "  mode: shadow\n  rules:", "loosened mode", "tightened"),
        (
            "  rules:",
            "  passthrough: [{host: a.example, port: 443}]\n  rules:",
            "loosened passthrough",
            "tightened",
        ),
        ("/orders/{id}", "/{*rest}", "loosened crm/get_order", "loosened"),
        (
            "action: read}",
            "action: read, arguments: {required: [a]}}",
            "tightened ops/list_tables",
            "loosened",
        ),
        (
            "action: read}",
            "action: read}\n        - {name: new, action: read}",
            "loosened ops/new deny allow",
            "tightened",
        ),
        ("      decision: deny\n", guardrail, "tightened rules", "loosened"),
    ] {
        desk.edit("new.yaml", &[(old, new)]);
        assert_eq!(changes(&desk.json("diff policy.yaml new.yaml -e prod", 0)), [forward]);
        assert_eq!(
            desk.json("diff new.yaml policy.yaml -e prod", 0)["changes"][0]["direction"],
            backward,
            "{new}"
        );
    }
}

#[test]
fn a_replay_finds_calls_by_their_requests_and_tries_their_arguments() {
    let desk = Desk::new();
    let agent = desk.agent("-p policy.yaml");
    for (path, status) in [
        ("/api/orders/1", 200),
        ("/api/orders/2", 200),
        ("/api/orders/all", 200),
        ("/api/users/7", 403),
    ] {
        assert_eq!(agent.send("GET", path, ""), status);
    }
    [5, 900, 901, 9000].into_iter().for_each(|amount| assert_eq!(agent.refund(amount), 403));
    ["list_tables", "vacuum"].into_iter().for_each(|tool| agent.call(tool));
    drop(agent);
    let routes = "name: all, method: GET, path: /orders/all, dataClass: restricted}
        - {name: get_user, method: GET, path: '/users/{id}'}
        - {name: renamed,";
    desk.edit(
        "new.yaml",
        &[("> 500", "> 5000"), ("name: get_order,", routes), ("list_tables", "vacuum")],
    );
    let report = desk.json("diff policy.yaml new.yaml --records audit.jsonl", 0);
    let expected = [
        "loosened crm/get_user deny allow 1",
        "loosened crm/refund deny escalate 2",
        "loosened ops/vacuum deny allow 1",
        "tightened crm/all allow audit 1",
        "tightened ops/list_tables allow deny 1",
    ];
    assert_eq!(changes(&report), expected);
    assert_eq!(report["calls"], 10);
}

#[test]
fn a_replay_names_the_records_that_it_cannot_judge() {
    let desk = Desk::new();
    let agent = desk.agent("-p policy.yaml -e staging");
    assert_eq!(agent.refund(200), 200);
    assert_eq!(
        agent.send("POST", "/api/refunds", r#"{"amount": 900, "password": "hunter2"}"#),
        403
    );
    drop(agent);
    let replay = "diff policy.yaml new.yaml --records audit.jsonl --fail-on loosened";
    desk.edit("new.yaml", &[("> 500", "> 100")]);
    assert_has(
        &desk.run(replay, 1),
        &[
            "allowed call does not keep",
            "masked",
            "Of 2 calls: 0 loosened, 0 tightened, 2 not judged.",
        ],
    );
    desk.edit("new.yaml", &[("args.amount > 500", "headers['x'] == 'y'")]);
    assert_has(&desk.run(replay, 1), &["reads headers", "2 not judged"]);
    desk.edit("new.yaml", &[("path: /refunds", "path: /refunds, when: has(args.x)")]);
    assert_has(&desk.run(replay, 1), &["a tool's `when`", "2 not judged"]);
    desk.edit("new.yaml", &[("list_tables", "other")]);
    assert_has(&desk.run(replay, 0), &["0 not judged"]);
}
