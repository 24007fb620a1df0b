//! Several policies on one pod, none at all, and shadow mode.

use callward_engine::Engine;
use callward_engine::bundle::Bundle;
use callward_engine::fault::Fault;
use callward_engine::labels::Environment;
use callward_engine::limits::Limits;
use callward_engine::normalize::Body;

use crate::support::*;

fn second(fields: &str, tools: &str) -> String {
    let server = "name: other, protocol: mcp, url: 'http://ops.tools.svc/mcp', dataClass: public";
    policy(&format!("{fields}\nservers: [{{{server}, tools: [{tools}]}}]"))
}

#[test]
fn what_no_policy_lists_is_denied() {
    Pod::staging(&[usual("")]).expect(&[
        ("GET http://elsewhere.test/", "deny unknown_destination"),
        ("GET http://crm.test:8080/customers/7", "deny unknown_destination"),
        ("GET https://crm.test/customers/7", "deny unknown_destination"),
        ("GET http://crm.test/admin", UNKNOWN_TOOL),
        ("PUT http://crm.test/customers/7", UNKNOWN_TOOL),
    ]);
}

#[test]
fn all_is_denied_without_a_policy_or_beside_a_broken_one() {
    let none = Bundle::local(Environment::Staging, Vec::new());
    let broken = vec!["ToolPolicy/other".into()];
    let broken = Bundle { broken, ..bundle(Environment::Staging, &[usual("")]).unwrap() };
    for (bundle, expected) in [(none, "deny no_policy"), (broken, "deny invalid_policy")] {
        Pod(Engine::new(&bundle, Limits::default()).unwrap()).expect(&[(call("search"), expected)]);
    }
}

#[test]
fn a_posture_judges_its_own_tools_and_a_rule_judges_all() {
    let fields = "posture: strict\nrules: [{name: it, match: {tools: [search]}, decision: audit}]";
    Pod::staging(&[usual(""), second(fields, "{name: restart, action: write}")]).expect(&[
        (call("deploy"), ALLOW),
        (call("restart"), "escalate changes_state"),
        (call("search"), "audit rule"),
    ]);
}

#[test]
fn each_factor_takes_the_riskier_label() {
    let other =
        second("", "{name: search, action: delete}, {name: deploy, action: read, domain: db}");
    let pod = Pod::production(&[usual(""), other]);
    pod.expect(&[(call("search"), "deny deletes")]);
    assert_eq!(pod.record(&call("deploy"))["score"], 10 + 25 + 10 + 10 + 20);
}

#[test]
fn an_exception_lifts_only_its_own_policys_posture() {
    let exception = "exceptions: [{match: {tools: [deploy]}, decision: allow, reason: Why}]";
    Pod::production(&[usual(exception), second("", "{name: deploy, action: read}")])
        .expect(&[(call("deploy"), "escalate changes_state")]);
}

#[test]
fn shadow_policies_alone_block_nothing() {
    let cap = guardrail("requireSidecar: true");
    for manifests in [&[usual("mode: shadow")][..], &[usual("mode: shadow"), cap]] {
        let pod = Pod::production(manifests);
        pod.expect(&[
            (call("search"), "(allow low_risk)"),
            (call("drop_database"), "(deny deletes)"),
            (call("invented"), "(deny unknown_tool)"),
            (mcp("{"), "(deny malformed_request)"),
            ("GET http://elsewhere.test/".into(), "(deny unknown_destination)"),
        ]);
        assert!(pod.judge(&call("drop_database")).passes());
    }
}

#[test]
fn a_shadow_policy_beside_an_enforced_one_neither_grants_nor_blocks() {
    let tools = "{name: restart, action: read}, {name: search, action: grant}";
    Pod::production(&[usual(""), second("mode: shadow", tools)]).expect(&[
        (call("restart"), "deny unknown_tool, (allow low_risk)"),
        (call("search"), "allow low_risk, (deny grants_access)"),
    ]);
}

#[test]
fn a_shadow_rule_sees_the_class_that_its_policy_states() {
    let fields = "mode: shadow\nagentClass: analyst
rules: [{name: it, when: agent.class == 'analyst', decision: deny}]";
    Pod::staging(&[usual(fields)]).expect(&[(call("search"), "(deny rule)")]);
}

#[test]
fn an_upload_that_only_a_shadow_rule_reads_passes_at_any_size() {
    let rule = "rules: [{name: it, when: args.amount > 5, decision: deny}]";
    let fault = Fault::too_large("The body", 8, "bytes");
    for (mode, expected) in
        [("shadow", "allow low_risk, (deny too_large)"), ("enforce", "deny too_large")]
    {
        let pod = Pod::staging(&[usual(""), policy(&format!("mode: {mode}\n{rule}"))]);
        assert!(pod.judge_body(&refund(""), Body::Unread).is_err());
        assert_eq!(outcome(&pod.judge_body(&refund(""), Body::Failed(&fault)).unwrap()), expected);
    }
}
