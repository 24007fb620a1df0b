use serde_json::{Value, json};

use crate::support::{Desk, assert_has};

fn alternatives(record: &Value) -> Vec<String> {
    let all = record["alternatives"].as_array().unwrap().iter();
    all.map(|it| {
        format!("{} {}", it["decision"].as_str().unwrap_or("-"), it["change"].as_str().unwrap())
    })
    .collect()
}

#[test]
fn it_says_what_the_sidecar_records() {
    let desk = Desk::new();
    assert_eq!(desk.agent("-p policy.yaml -e staging").refund(900), 403);
    let recorded: Value = serde_json::from_str(&desk.read("audit.jsonl")).unwrap();
    let checked =
        desk.json(r#"check -p policy.yaml -e staging -t refund --args {"amount":900}"#, 0);
    for (field, value) in recorded.as_object().unwrap() {
        if !["id", "time", "claimed", "digest", "seq", "prev", "hash"].contains(&field.as_str()) {
            assert_eq!(&checked[field], value, "{field}");
        }
    }
    assert_eq!(alternatives(&checked), ["allow unless args.amount > 500 (rules/big-refunds)"]);
}

#[test]
fn it_says_what_would_change_the_decision() {
    let desk = Desk::new();
    let expected = [
        "deny if args.amount > 500 (rules/big-refunds)",
        "allow in development",
        "allow in staging",
        "allow in pre_prod",
        "audit with posture: permissive",
        "deny with posture: strict",
        "audit with an exception for refund in ToolPolicy/shop",
    ];
    let small = r#"check -p policy.yaml -t refund --args {"amount":5}"#;
    assert_eq!(alternatives(&desk.json(small, 0)), expected);
    assert_has(
        &desk.run(&format!("{small} --exit-code"), 1),
        &["escalate: In production, the balanced posture"],
    );
    desk.run(&format!("{small} --exit-code -e dev"), 0);
    assert_has(
        &desk.run("check -p policy.yaml -t drop_tabel", 0),
        &["deny: ", "did you mean `drop_table`?"],
    );
    assert_has(&desk.run("check -p policy.yaml -t refund -e prdo", 2), &["unknown environment"]);
}

#[test]
fn it_offers_nothing_that_a_guardrail_would_overrule() {
    let desk = Desk::new();
    let spec =
        json!({"rules": [{"name": "keep", "match": {"actions": ["delete"]}, "decision": "deny"}]});
    let guardrail = json!({"apiVersion": "callward.dev/v1alpha1", "kind": "ClusterToolPolicy", "metadata": {"name": "g"}, "spec": spec});
    desk.write("guardrail.json", &guardrail.to_string());
    let record = desk.json("check -p policy.yaml -p guardrail.json -t drop_table -e staging", 0);
    assert_eq!(alternatives(&record), ["audit without rules/keep"]);
}

#[test]
fn shadow_mode_shows_what_would_happen() {
    let desk = Desk::new();
    desk.edit("shadow.yaml", &[("  servers:", "  mode: shadow\n  servers:")]);
    assert_has(&desk.run("check -p shadow.yaml -t drop_table", 0), &["deny: ", "The call runs."]);
}

#[test]
fn the_overview_has_every_tool_in_every_environment() {
    let expected = "\
TOOL             DEVELOPMENT  STAGING      PRE_PROD     PRODUCTION
ops/list_tables  allow        allow        allow        allow
ops/drop_table   audit        audit        audit        deny
crm/get_order    allow        allow        allow        allow
crm/refund       allow*       allow*       allow*       escalate*    rules/big-refunds
";
    let desk = Desk::new();
    assert_has(&desk.run("check -p policy.yaml", 0), &[expected]);
    let rows = desk.json("check -p policy.yaml --server ops -e prod", 0);
    assert_eq!(
        rows[1]["environments"],
        json!({"production": {"decision": "deny", "reason": "deletes", "terms": []}})
    );
}

#[test]
fn the_overview_shows_patterns_and_the_names_that_rules_pick_out_of_them() {
    let desk = Desk::new();
    for protocol in ["protocol: mcp", "protocol: graphql"] {
        let rule = "  rules:\n    - {name: r, match: {tools: [list_keys]}, decision: deny}";
        desk.edit(
            "new.yaml",
            &[("protocol: mcp", protocol), ("list_tables", "'list_*'"), ("  rules:", rule)],
        );
        assert_has(
            &desk.run("check -p new.yaml -e dev", 0),
            &["ops/list_*      allow\n", "ops/list_keys   deny\n"],
        );
    }
}

#[test]
fn the_overview_names_the_methods_that_fare_otherwise() {
    let desk = Desk::new();
    desk.edit("new.yaml", &[("method: GET,", "methods: [GET, DELETE],")]);
    assert_has(&desk.run("check -p new.yaml -e prod", 0), &["crm/get_order    deny*        GET\n"]);
    let rows = desk.json("check -p new.yaml --server crm -e prod", 0);
    assert_eq!(rows[0]["environments"]["production"]["terms"][0], "GET: allow");
}
