//! Patterns and GraphQL, where two policies meet or an agent steers.

use callward_engine::Rehearsal;
use callward_engine::normalize::Json;
use serde_json::json;

use crate::support::*;

fn server(protocol: &str, url: &str, tools: &str) -> String {
    format!(
        "servers: [{{name: it, protocol: {protocol}, url: '{url}', dataClass: public, tools: [{tools}]}}]\n"
    )
}

fn graphql(query: &str) -> String {
    post("/graphql", JSON, &json!({"query": query}).to_string())
}

const GRANTS: &str = "deny grants_access";

#[test]
fn a_pattern_lets_in_no_near_miss_of_a_guardrails_tool() {
    let anything = policy(&server("mcp", "http://ops.tools/mcp", "{name: '*', action: read}"));
    let known =
        guardrail(&server("mcp", "http://ops.tools/mcp", "{name: add_admin, action: grant}"));
    let banned = guardrail("rules: [{name: no, match: {tools: [wipe]}, decision: deny}]")
        .replace("test", "other");
    Pod::staging(&[anything, known, banned]).expect(&[
        (call("search"), ALLOW),
        (call("add_admin"), GRANTS),
        (call("Add_Admin"), UNKNOWN_TOOL),
        (call("add_аdmin"), UNKNOWN_TOOL),
        (call("wipe"), RULE),
        (call(&"a".repeat(257)), UNKNOWN_TOOL),
    ]);
}

#[test]
fn of_two_tools_on_one_route_the_riskier_counts() {
    let [mild, risky] = ["a, path: '/{id}'", "b, action: grant, path: '/{name}'"]
        .map(|it| format!("{{method: GET, name: {it}}}"));
    for tools in [format!("{mild}, {risky}"), format!("{risky}, {mild}")] {
        let pod = Pod::staging(&[policy(&server("http", "http://crm.test", &tools))]);
        assert_eq!(pod.outcome("GET http://crm.test/7"), GRANTS);
    }
}

#[test]
fn a_guardrails_wildcard_labels_the_hosts_under_it() {
    let own =
        policy(&server("http", "http://a.b.crm.test", "{name: it, method: GET, path: '/{*rest}'}"));
    let wide = guardrail(&server(
        "http",
        "https://*.crm.test",
        "{name: it, method: GET, path: /admin, action: grant}",
    ));
    Pod::staging(&[own, wide]).expect(&[
        ("GET http://a.b.crm.test/", ALLOW),
        ("GET http://a.b.crm.test/admin", GRANTS),
        ("GET http://a.b.crm.test/Admin", MALFORMED),
        ("GET http://c.crm.test/", "deny unknown_destination"),
    ]);
}

#[test]
fn a_guardrail_sees_graphql_that_a_namespace_calls_rest() {
    let own = policy(&server(
        "http",
        "http://crm.test",
        "{name: any, method: POST, path: /graphql, action: read}",
    ));
    let knows =
        guardrail(&server("graphql", "http://crm.test/graphql", "{name: addAdmin, action: grant}"));
    Pod::staging(&[own, knows]).expect(&[
        (graphql("{ me { id } }"), ALLOW),
        (graphql("mutation { a: addAdmin }"), GRANTS),
    ]);
}

#[test]
fn an_alias_cannot_rename_what_is_hidden() {
    let pod = Pod::staging(&[policy(&server(
        "graphql",
        "http://crm.test/graphql",
        "{name: me, result: {redact: [pii]}}",
    ))]);
    pod.expect(&[
        (graphql("{ me { dateOfBirth } }"), ALLOW),
        (graphql("{ me { id: dateOfBirth } }"), MALFORMED),
    ]);
}

#[test]
fn graphql_that_grows_as_it_is_resolved_is_bounded() {
    let pod = Pod::staging(&[policy(&server("graphql", "http://crm.test/graphql", "{name: me}"))]);
    let chain: String =
        (0..1500).map(|n| format!("fragment F{n} on Q {{ ...F{0} ...F{0} }} ", n + 1)).collect();
    let copies = json!({"query": format!("{{ me(a: [{}]) }}", "$v ".repeat(100)), "variables": {"v": "x".repeat(100_000)}});
    pod.expect(&[
        (graphql(&format!("{{ ...F0 }} {chain} fragment F1500 on Q {{ me ...F0 }}")), ALLOW),
        (post("/graphql", JSON, &copies.to_string()), "deny too_large"),
        (graphql(&format!("{{ me(a: {}) }}", "[".repeat(5000))), "deny too_large"),
        (graphql(&format!("{{ {} }}", "me ".repeat(101))), "deny too_large"),
        (graphql("{ me(a: {b: 1, b: 2}) }"), MALFORMED),
    ]);
}

#[test]
fn a_rehearsal_decides_as_the_real_request_does() {
    let pod = Pod::production(&[usual(
        "rules: [{name: big, match: {tools: [refund]}, when: args.amount > 500, decision: deny}]",
    )]);
    let arguments = Json::of(&json!({"id": "a/b", "amount": 501}));
    for (tool, request) in [
        ("refund", refund(arguments.text())),
        ("erase_customer", "DELETE http://crm.test/customers/a%2Fb?amount=501".into()),
        ("deploy", call_with("deploy", arguments.text())),
    ] {
        let rehearsal = Rehearsal { tool, arguments: Some(&arguments), ..Rehearsal::default() };
        let (rehearsed, real) = (pod.0.rehearse(&rehearsal, now()).unwrap(), pod.judge(&request));
        assert_eq!(
            (outcome(&rehearsed), rehearsed.decided[0].digest),
            (outcome(&real), real.decided[0].digest)
        );
    }
}
