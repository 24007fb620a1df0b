//! Rules tighten, exceptions loosen, and the agent learns no more than it needs.

use crate::support::*;

#[test]
fn a_rule_applies_where_every_list_of_its_match_does() {
    for (matches, applies) in [
        ("{}", true),
        ("{tools: [get_customer]}", true),
        ("{tools: ['get_*', other]}", true),
        ("{tools: [get]}", false),
        ("{servers: [crm], methods: [get]}", true),
        ("{servers: [crm], methods: [POST]}", false),
        ("{servers: [ops]}", false),
        ("{hosts: ['*.TEST']}", true),
        ("{hosts: [test]}", false),
        ("{actions: [read], environments: [staging], dataClasses: [internal]}", true),
        ("{actions: [write]}", false),
        ("{environments: [production]}", false),
        ("{dataClasses: [public]}", false),
    ] {
        let rules = format!("rules: [{{name: it, match: {matches}, decision: deny}}]");
        Pod::staging(&[usual(&rules)]).expect_all(
            if applies { RULE } else { ALLOW },
            &["GET http://crm.test/customers/7", "HEAD http://crm.test/customers/7"],
        );
    }
}

#[test]
fn the_strictest_of_posture_and_rules_decides() {
    let rules = "rules:
  - {name: watch, decision: audit}
  - {name: ask, match: {servers: [crm]}, decision: escalate}";
    Pod::production(&[usual(rules)]).expect(&[
        (call("search"), "audit rule"),
        (call("drop_database"), "deny deletes"),
        ("GET http://crm.test/customers/7".into(), "escalate rule"),
    ]);
}

#[test]
fn an_exception_replaces_the_posture_while_it_holds() {
    let (lifted, stands) = ("allow exception", "deny deletes");
    for (exceptions, expected) in [
        (&["decision: allow"][..], lifted),
        (&["decision: allow", "decision: escalate", "decision: audit"], "escalate exception"),
        (&["decision: allow, expires: 2027-01-02"], lifted),
        (&["decision: allow, expires: 2027-01-01"], stands),
        (&["decision: allow, expires: '2027-01-01T13:00:00+01:00'"], stands),
        (&["decision: allow, when: args.name == 'scratch'"], lifted),
        (&["decision: allow, when: args.name == 'orders'"], stands),
        (&["decision: allow, when: args.missing == 1"], stands),
        (&["decision: allow, when: args.name != 1"], stands),
    ] {
        let exception = |it| format!("\n  - {{match: {{tools: ['drop_*']}}, reason: Why, {it}}}");
        let exceptions: String = exceptions.iter().map(exception).collect();
        Pod::production(&[usual(&format!("exceptions:{exceptions}"))]).expect(&[
            (call_with("drop_database", r#"{"name":"scratch"}"#), expected),
            (call("deploy"), "escalate changes_state"),
        ]);
    }
}

#[test]
fn an_exception_never_beats_a_rule() {
    let fields = "exceptions: [{match: {tools: [deploy]}, decision: allow, reason: Why}]
rules: [{name: freeze, decision: deny}]";
    Pod::production(&[usual(fields)]).expect(&[(call("deploy"), RULE)]);
}

#[test]
fn the_agent_is_told_no_score_rule_text_or_catalogue() {
    let fields = "agentClass: sensitive
exceptions: [{match: {tools: [deploy]}, decision: deny, reason: hidden}]
rules:
  - {name: hidden, match: {tools: [refund]}, when: args.hidden > 500, decision: deny, message: ''}
  - {name: told, match: {tools: [search]}, decision: deny, message: Ask the data team.}";
    let pod = Pod::production(&[usual(fields)]);
    let told = |request: &str| pod.judge(request).decided[0].verdict.detail().into_owned();
    assert_eq!(told(&call("search")), "Ask the data team.");
    for request in [
        call("deploy"),
        call("drop_database"),
        call("Drop_database"),
        refund(r#"{"hidden":501}"#),
        refund("{}"),
        "GET http://crm.test/customers/7/".into(),
    ] {
        let sentence = told(&request);
        assert!(sentence.contains(", so ") && sentence.ends_with('.'), "{sentence}");
        assert!(!sentence.contains(char::is_numeric), "{sentence}");
        for hidden in ["hidden", "balanced", "database", "customer"] {
            assert!(!sentence.contains(hidden), "{sentence}");
        }
    }
}

#[test]
fn a_list_offers_the_tools_that_some_call_could_use() {
    let exception = |it| format!("exceptions: [{{match: {{tools: ['d*']}}, reason: Why, {it}}}]");
    for (fields, expected) in [
        ("", "search deploy"),
        ("posture: strict", "search"),
        ("mode: shadow", "search deploy drop_database invented"),
        ("rules: [{name: it, match: {tools: [search]}, decision: deny}]", "deploy"),
        ("rules: [{name: it, when: args.all, decision: deny}]", "search deploy"),
        (&exception("decision: audit, when: args.dry"), "search deploy drop_database"),
        (&exception("decision: audit, expires: 2020-01-01"), "search deploy"),
        (&exception("decision: deny, when: args.all"), "search deploy"),
        (&exception("decision: deny"), "search"),
    ] {
        let pod = Pod::production(&[usual(fields)]);
        let server = pod.judge(&call("search")).server.unwrap();
        let mut tools = vec!["search", "deploy", "drop_database", "invented"];
        tools.retain(|tool| pod.0.offers(&server, tool, now()));
        assert_eq!(tools.join(" "), expected, "{fields}");
    }
}
