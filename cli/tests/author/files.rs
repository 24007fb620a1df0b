//! Reading policies as people keep them, and `validate`.

use serde_json::json;

use crate::support::{Desk, POLICY, assert_has, spec};

const SERVICE: &str = "apiVersion: v1\nkind: Service\nmetadata: {name: shop}\n";

fn exported(namespace: &str, spec: serde_json::Value) -> serde_json::Value {
    json!({
        "apiVersion": "callward.dev/v1alpha1", "kind": "ToolPolicy", "spec": spec,
        "metadata": {"name": "shop", "namespace": namespace, "uid": "1", "managedFields": [{}]},
        "status": {"conditions": []},
    })
}

#[test]
fn every_way_of_keeping_a_policy_gives_the_same_decisions() {
    let desk = Desk::new();
    let expected = desk.run("check -p policy.yaml", 0);
    let approval =
        json!({"apiVersion": "callward.dev/v1alpha1", "kind": "ToolApproval", "spec": {}});
    let list = json!({"apiVersion": "v1", "kind": "List", "items": [approval, exported("a", spec(POLICY))]});
    let windows = format!("\u{feff}{}", POLICY.replace('\n', "\r\n"));
    for bytes in [
        format!("---\n# empty\n---\n{SERVICE}---\n{POLICY}---\n").into_bytes(),
        list.to_string().into_bytes(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.into_bytes(),
        [b"# caf\xe9\n", POLICY.as_bytes()].concat(),
    ] {
        assert_eq!(desk.pipe(&bytes, "check -p -", 0), expected);
    }
    desk.write("all/a.yml", SERVICE);
    desk.write("all/b.YAML", POLICY);
    desk.write("all/.b.yaml", "[");
    desk.write("all/README.md", "[");
    assert_eq!(desk.run("check -p all", 0), expected);
}

#[test]
fn a_value_in_an_unknown_encoding_is_refused() {
    let policy = [POLICY.as_bytes(), b"      message: caf\xe9\n"].concat();
    assert_has(&Desk::new().pipe(&policy, "validate -", 2), &["save the file as UTF-8"]);
}

#[test]
fn a_namespace_and_labels_choose_among_policies() {
    let desk = Desk::new();
    let other =
        spec(&POLICY.replace("app: shop", "app: other").replace("list_tables", "list_users"));
    let items = [exported("a", spec(POLICY)), exported("b", spec(POLICY)), exported("b", other)];
    desk.write("all.json", &json!({"kind": "List", "items": items}).to_string());
    assert_has(&desk.run("check -p all.json", 2), &["choose with --namespace"]);
    for (options, has_users) in [("-n a", false), ("-n b", true), ("-n b -l app=shop", false)] {
        assert_eq!(
            desk.run(&format!("check -p all.json {options}"), 0).contains("list_users"),
            has_users
        );
    }
    assert_has(&desk.run("check -p all.json -l app=none", 2), &["no policy selects"]);
}

#[test]
fn an_error_has_its_line_its_column_and_a_hint() {
    let desk = Desk::new();
    for (old, new, line, column, hint) in [
        ("dataClass: internal", "dataclass: internal", 15, 7, "did you mean `dataClass`?"),
        ("  rules:", "  rule:", 26, 3, "did you mean `rules`?"),
        ("action: delete", "acton: delete", 18, 30, "did you mean `action`?"),
        ("action: delete", "action: Delete", 18, 30, "did you mean `delete`?"),
        (
            "decision: deny",
            "decision: block",
            30,
            7,
            "expected one of `allow`, `audit`, `escalate`, `deny`",
        ),
        (
            "metadata: {name: shop}\nspec",
            "metadata: {name: shop}\nsepc",
            8,
            1,
            "did you mean `spec`?",
        ),
        ("{tools: [refund]}", "{tools: []}", 28, 15, "leave it out to match all"),
    ] {
        desk.write("bad.yaml", &format!("{SERVICE}---\n{}", POLICY.replace(old, new)));
        let problem = &desk.json("validate bad.yaml", 1)["problems"][0];
        assert_eq!(
            json!([problem["line"], problem["column"], problem["hint"]]),
            json!([line, column, hint]),
            "{problem}"
        );
    }
    assert_has(
        &desk.run("check -p bad.yaml", 2),
        &["bad.yaml:28:15: error: spec.rules[0].match.tools", "match: {tools: []}"],
    );
    assert_has(&desk.pipe(b"a: 1\nb: [\x1b\n", "validate -", 1), &["<stdin>:2:"]);
    assert_has(
        &desk.pipe("a:\u{a0}1\nb: 2".as_bytes(), "validate -", 1),
        &["line 1 has a no-break space"],
    );
    assert_has(&desk.pipe(SERVICE.as_bytes(), "validate -", 2), &["no ToolPolicy"]);
}

#[test]
fn likely_slips_are_warnings_that_fail_only_a_strict_run() {
    let desk = Desk::new();
    assert_eq!(
        desk.run("validate --strict policy.yaml", 0),
        "The policy is valid: 4 tools, 0 warnings.\n"
    );
    let exception = "  exceptions: [{match: {tools: [refund]}, decision: audit, reason: r, expires: 2020-01-01}]\n  rules:";
    for (old, new, warning) in [
        ("[refund]", "[refnud]", "lists no tool"),
        ("[refund]", "[refund], methods: [GET]", "can never match"),
        ("[refund]", "[refund], servers: [ops]", "can never match"),
        ("[refund]", "[refund], hosts: [example.com]", "can never match"),
        ("[refund]", "[drop_table], actions: [read]", "can never match"),
        ("  rules:", exception, "can never match"),
        ("  rules:", "  passthrough: [{cidr: 0.0.0.0/0, port: 443}]\n  rules:", "is broad"),
        ("  rules:", "  passthrough: [{cidr: '2000::/3', port: 443}]\n  rules:", "is broad"),
        ("  rules:", "  passthrough: [{host: 169.254.169.254, port: 80}]\n  rules:", "metadata"),
        ("# our own", "# REVIEW: this", "1 mark to review"),
        ("  podSelector: {matchLabels: {app: shop}}\n", "", "podSelector"),
    ] {
        desk.edit("slip.yaml", &[(old, new)]);
        assert_has(&desk.run("validate slip.yaml", 0), &[warning, ", 1 warning."]);
        desk.run("validate --strict slip.yaml", 1);
    }
    for (old, new) in [
        ("[refund]", "['re*'], methods: [POST], environments: [staging], actions: [write]"),
        ("tools: [refund]", "actions: [grant]"),
        ("  rules:", "  passthrough: [{cidr: 10.20.0.0/24, port: 5432}]\n  rules:"),
    ] {
        desk.edit("sound.yaml", &[(old, new)]);
        desk.run("validate --strict sound.yaml", 0);
    }
}

#[test]
fn the_starting_policy_works_under_each_posture() {
    let desk = Desk::new();
    for (posture, decision) in
        [("permissive", "audit"), ("balanced", "escalate"), ("strict", "deny")]
    {
        desk.write("new.yaml", &desk.run(&format!("init --posture {posture} --name no"), 0));
        desk.run("validate --strict new.yaml", 0);
        assert_eq!(
            desk.json("check -p new.yaml -l app=no -t deploy_service", 0)["decision"],
            decision
        );
    }
}

#[test]
fn every_command_has_examples_and_completions() {
    let desk = Desk::new();
    for command in [
        "init",
        "import openapi",
        "import mcp",
        "learn",
        "validate",
        "check",
        "test",
        "diff",
        "run",
        "judge",
    ] {
        assert_has(
            &desk.run(&format!("{command} --help"), 0),
            &["Examples:", &format!("callward {command} ")],
        );
    }
    for shell in ["bash", "zsh", "fish"] {
        assert_has(&desk.run(&format!("completions {shell}"), 0), &["fail-on", "permissive"]);
    }
}
