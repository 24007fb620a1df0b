use serde_json::{Value, json};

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
    desk.edit("new.yaml", &[("args.amount > 500", "session.tainted")]);
    assert_has(&desk.run(replay, 1), &["the session", "2 not judged"]);
    desk.edit("new.yaml", &[("path: /refunds", "path: /refunds, when: has(args.x)")]);
    assert_has(&desk.run(replay, 1), &["a tool's `when`", "2 not judged"]);
    desk.edit("new.yaml", &[("list_tables", "other")]);
    assert_has(&desk.run(replay, 0), &["0 not judged"]);
}

#[test]
fn a_record_without_a_whole_call_counts_only_if_a_tool_at_its_host_changes() {
    let desk = Desk::new();
    assert_ne!(desk.agent("-p policy.yaml").send("POST", "/api/Refunds", "{}"), 200);
    let apart = ("http://SERVER/mcp", "http://ops.test/mcp");
    desk.edit("old.yaml", &[apart]);
    let replay = "diff old.yaml new.yaml --records audit.jsonl --fail-on any";
    for (edit, code, told) in [
        (("# our own", ""), 0, "0 not judged"),
        (("list_tables", "other"), 0, "0 not judged"),
        (("> 500", "> 5000"), 1, "1 not judged"),
    ] {
        desk.edit("new.yaml", &[apart, edit]);
        assert_has(&desk.run(replay, code), &[told]);
    }
}

#[test]
fn a_replay_does_not_judge_by_arguments_that_were_abridged() {
    let desk = Desk::new();
    let body = json!({"amount": 900, "note": "long ".repeat(1000)}).to_string();
    assert_eq!(desk.agent("-p policy.yaml").send("POST", "/api/refunds", &body), 403);
    let short = callward_engine::audit::abridge(desk.read("audit.jsonl").as_bytes()).unwrap();
    desk.edit("new.yaml", &[("args.amount > 500", "has(args.amount)")]);
    let told = desk.pipe(&short, "diff policy.yaml new.yaml --records -", 0);
    assert_has(&told, &["abridged", "0 loosened, 0 tightened, 1 not judged"]);
}

#[test]
fn one_policys_setting_does_not_hide_anothers() {
    let desk = Desk::new();
    // Each policy's name, its one tool, and its settings.
    let write = |file, policies: &[(&str, &str, &str)]| {
        let documents = policies.iter().map(|(name, tool, settings)| {
            let selector = if settings.contains("podSelector") { "" } else { "podSelector: {}," };
            format!(
                "---\n{{apiVersion: callward.dev/v1alpha1, kind: ToolPolicy, metadata: {{name: {name}}}, \
                 spec: {{{selector} {settings}, servers: [{{name: {tool}, protocol: mcp, dataClass: internal, \
                 url: 'http://{tool}.test/mcp', tools: [{{name: {tool}, action: read}}]}}]}}}}\n"
            )
        });
        desk.write(file, &documents.collect::<String>());
    };
    let diff = |old: &[_], new: &[_]| {
        write("old.yaml", old);
        write("new.yaml", new);
        changes(&desk.json("diff old.yaml new.yaml", 0))
    };
    let (shadow, enforce) = ("mode: shadow", "mode: enforce");
    let old = [("a", "x", shadow), ("b", "y", enforce)];
    assert_eq!(diff(&old, &[("a", "x", shadow), ("b", "y", shadow)]), ["loosened mode"]);
    let told = desk.run("diff old.yaml new.yaml", 0);
    assert_has(&told, &["  mode\n      + shadow in ToolPolicy/b\n1 loosened"]);
    assert_eq!(diff(&old, &[("c", "x", shadow), ("d", "y", shadow)]), ["loosened mode"]);
    assert_eq!(diff(&old, &[("a", "y", shadow), ("b", "x", enforce)]), ["loosened mode"]);
    let on_trial = [("a", "x", shadow), ("b", "x", enforce)];
    assert_eq!(diff(&on_trial, &on_trial[..1]), ["loosened mode"]);
    for (one, other, expected) in [
        (shadow, enforce, "loosened mode"),
        ("approval: {hold: 0s}", "approval: {hold: 9s}", "loosened approval"),
        ("podSelector: {matchLabels: {app: a}}", "podSelector: {}", "loosened podSelector"),
    ] {
        let old = [("a", "x", one), ("b", "y", other)];
        assert_eq!(diff(&old, &[("a", "x", other), ("b", "y", one)]), [expected]);
        assert_eq!(diff(&old, &[("d", "y", other), ("c", "x", one)]), [""; 0]);
    }
}

#[test]
fn each_method_and_operation_is_compared() {
    let desk = Desk::new();
    let diff = |options: &str| desk.run(&format!("diff old.yaml new.yaml -e prod{options}"), 0);
    let both = ("method: GET,", "methods: [GET, DELETE],");
    let exception = |matches, decision| {
        format!("  exceptions: [{{match: {matches}, decision: {decision}, reason: r}}]\n  rules:")
    };
    let (no_get, no_delete) = (
        exception("{tools: [get_order], methods: [GET]}", "deny"),
        exception("{tools: [get_order], methods: [DELETE]}", "deny"),
    );
    desk.edit("old.yaml", &[both, ("  rules:", &no_get)]);
    desk.edit("new.yaml", &[both]);
    assert_has(
        &diff(""),
        &["Loosened\n  crm/get_order: deny -> allow in production\n      for GET\n1 loosened, 0"],
    );

    let reads = ("name: get_order,", "name: get_order, action: read,");
    desk.edit("old.yaml", &[both, reads, ("  rules:", &no_delete)]);
    desk.edit("new.yaml", &[both, reads]);
    assert_has(&diff(""), &["deny -> allow in production\n      for DELETE\n1 loosened, 0"]);

    // Where a condition chooses among tools, a record is found by its name and its method.
    let chosen = ("path: /refunds", "path: /refunds, when: has(args.x)");
    desk.edit("old.yaml", &[both, reads, chosen, ("  rules:", &no_delete)]);
    desk.edit("new.yaml", &[both, reads, chosen]);
    let agent = desk.agent("-p old.yaml");
    assert_eq!(["GET", "DELETE"].map(|method| agent.send(method, "/api/orders/1", "")), [200, 403]);
    drop(agent);
    assert_has(&diff(" --records audit.jsonl"), &["Of 2 calls: 1 loosened, 0 tightened, 0 not"]);

    let graphql = [("protocol: mcp", "protocol: graphql"), ("list_tables, action: read", "tables")];
    let no_reads = exception("{tools: [tables], actions: [read]}", "deny");
    desk.edit("old.yaml", &[graphql[0], graphql[1], ("  rules:", &no_reads)]);
    desk.edit("new.yaml", &graphql);
    assert_has(
        &diff(""),
        &["ops/tables: deny -> allow in production\n      for query, subscription\n"],
    );
}

#[test]
fn rego_that_reads_only_the_name_counts_under_a_pattern() {
    let desk = Desk::new();
    for (file, tool) in [("old.yaml", "wipe"), ("new.yaml", "other")] {
        let rego = format!(
            "  rego: |\n    package tooltrust\n    decision := {{\"decision\": \"deny\"}} if input.tool == \"{tool}\"\n  rules:"
        );
        desk.edit(file, &[("list_tables", "'*'"), ("  rules:", &rego)]);
    }
    assert_eq!(changes(&desk.json("diff old.yaml new.yaml", 0)), ["loosened ops/*"]);
    desk.run("diff old.yaml old.yaml --fail-on any", 0);
}
