//! What a person is asked, on which terms, and which call their answer is good for.

use callward_engine::approval::Escalation;
use callward_engine::needs::Needs;
use callward_engine::normalize::Body;
use serde_json::{Value, json};

use crate::support::*;

fn asked(manifests: &[String], request: &str) -> Escalation {
    Pod::production(manifests).escalation(request).unwrap().0
}

fn shown(request: &str) -> Escalation {
    asked(&[usual("")], request)
}

fn terms(manifests: &[String]) -> Value {
    let (Escalation { terms, .. }, hold) =
        Pod::production(manifests).escalation(&call("deploy")).unwrap();
    json!([hold.as_secs(), terms.lifetime_seconds, terms.quorum, terms.groups])
}

#[test]
fn the_strictest_terms_count_in_any_order() {
    assert_eq!(terms(&[usual("")]), json!([25, 3600, 1, []]));
    assert_eq!(terms(&[usual("approval: {expiresAfter: 5s}")]), json!([5, 5, 1, []]));
    let mut all = [
        usual("approval: {hold: 40s, expiresAfter: 10m, groups: [ops, oncall], quorum: 1}"),
        usual("approval: {hold: 30s}"),
        guardrail("approval: {expiresAfter: 2h, groups: [security], quorum: 2}"),
    ];
    for _ in 0..all.len() {
        assert_eq!(terms(&all), json!([30, 600, 2, [["ops", "oncall"], ["security"]]]));
        all.rotate_left(1);
    }
}

#[test]
fn a_policy_sets_terms_only_for_calls_that_it_enforces_something_on() {
    let quorum = |other: String| terms(&[usual(""), other])[2].clone();
    let rule =
        |tool| format!("rules: [{{name: ask, match: {{tools: [{tool}]}}, decision: escalate}}]");
    assert_eq!(quorum(policy("approval: {quorum: 3}")), 1);
    assert_eq!(quorum(usual("mode: shadow\napproval: {quorum: 3}")), 1);
    assert_eq!(quorum(usual("approval: {quorum: 3}")), 3);
    assert_eq!(quorum(policy(&format!("approval: {{quorum: 3}}\n{}", rule("'dep*'")))), 3);
    assert_eq!(quorum(policy(&format!("approval: {{quorum: 3}}\n{}", rule("'sea*'")))), 1);
}

#[test]
fn nobody_is_asked_about_anything_but_one_enforced_escalation() {
    let pod = Pod::production(&[usual("")]);
    let batch =
        mcp(&format!("[{},{}]", call_message("deploy", "{}"), call_message("search", "{}")));
    for request in [call("search"), call("drop_database"), batch] {
        assert_eq!(pod.escalation(&request), None, "{request}");
    }
    assert_eq!(Pod::production(&[usual("mode: shadow")]).escalation(&call("deploy")), None);
    assert!(matches!(pod.judge_body(&refund("{}"), Body::Unread), Err(Needs::Body)));
}

#[test]
fn a_person_sees_the_call_with_its_secrets_masked() {
    let body = r#"{"password": "hunter2", "amount": 9007199254740993}"#;
    let call = shown(&post("/refunds?api_key=hunter2&dry=no", JSON, body));
    assert_eq!(
        [call.server, call.tool, call.request],
        ["crm", "refund", "POST crm.test:80/refunds"]
    );
    assert_eq!(call.query, r#"{"api_key":"[masked]","dry":"no"}"#);
    assert_eq!(call.arguments, r#"{"amount":9007199254740993,"password":"[masked]"}"#);
    assert_eq!(call.factors.iter().map(|factor| factor.points).sum::<u16>(), call.score);
    assert_eq!((call.score, call.cut), (55, false));
    let text = shown(&post("/refunds", "text/plain", "log in with password: hunter2"));
    assert_eq!(text.arguments, "log in with password: [masked]");
}

#[test]
fn what_cannot_be_seen_is_spelled_out_and_means_the_same() {
    let arguments = json!({"note": "é☃ \u{1b}[2J\u{9b}\u{202e}\u{e0041}"});
    let call = shown(&call_with("deploy", &arguments.to_string()));
    assert_eq!(call.arguments, r#"{"note":"é☃ \u001b[2J\u009b\u202e\udb40\udc41"}"#);
    assert_eq!(serde_json::from_str::<Value>(&call.arguments).unwrap(), arguments);
    let text = shown(&post("/refunds?a=%E2%80%AE", "text/plain", "a\r\x1b[2J\n"));
    assert_eq!([text.query, text.arguments], [r#"{"a":"\u202e"}"#, "a\\u000d\\u001b[2J\n"]);
}

#[test]
fn whatever_is_cut_says_so() {
    let call = shown(&post("/refunds", "text/plain", &"é".repeat(10_000)));
    assert_eq!(call.arguments, format!("{}… [cut: 3616 more bytes]", "é".repeat(8192)));
    assert!(call.cut);
    for query in [format!("a={}", "b".repeat(3000)), "a&".repeat(10_001)] {
        let call = shown(&post(&format!("/refunds?{query}"), JSON, "{}"));
        assert!(call.cut && call.query.ends_with("more bytes]") && call.query.len() < 2100);
    }
}

#[test]
fn the_binding_follows_what_is_asked_and_not_how_it_is_written() {
    let binding = |request: &str| shown(request).binding(&"workload");
    let original = binding(&call_with("deploy", r#"{"a":1,"b":2}"#));
    let respelled = call_with("deploy", r#"{ "b": 2, "a": 1 }"#).replace(r#""id":1"#, r#""id":7"#);
    assert_eq!(binding(&respelled), original);
    assert_ne!(shown(&respelled).binding(&"another"), original);

    let long = "x".repeat(20_000);
    let all = [
        refund(r#"{"id":9007199254740992}"#),
        refund(r#"{"id":9007199254740993}"#),
        post("/refunds?all=1", JSON, r#"{"id":9007199254740992}"#),
        // These differ only where a person cannot see.
        refund(r#"{"password":"one"}"#),
        refund(r#"{"password":"two"}"#),
        refund(&format!(r#"["{long}",1]"#)),
        refund(&format!(r#"["{long}",2]"#)),
    ];
    let distinct: std::collections::HashSet<_> = all.iter().map(|it| binding(it)).collect();
    assert_eq!(distinct.len(), all.len());
}

#[test]
fn the_binding_follows_the_labels_and_terms_and_no_other_edit() {
    let binding = |manifest: String| asked(&[manifest], &call("deploy")).binding(&"workload");
    let edited = |from, to| usual("").replace(from, to);
    let original = binding(usual(""));
    for same in
        [usual("approval: {hold: 3s}"), edited("search, action: read", "search, action: write")]
    {
        assert_eq!(binding(same), original);
    }
    for changed in [
        edited("deploy, action: write", "deploy, action: external"),
        edited("deploy, action: write", "deploy, action: write, irreversible: true"),
        edited("dataClass: internal", "dataClass: restricted"),
        usual("approval: {quorum: 2}"),
        usual("approval: {groups: [ops]}"),
        usual("approval: {expiresAfter: 5m}"),
    ] {
        assert_ne!(binding(changed.clone()), original, "{changed}");
    }
}
