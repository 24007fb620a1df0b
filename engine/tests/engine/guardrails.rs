//! A ClusterToolPolicy grants nothing, and nothing in a namespace loosens it.

use callward_engine::normalize::Destination;

use crate::support::*;

const GUARDED: &str = "
servers:
  - name: customers
    protocol: http
    url: https://crm.test
    dataClass: public
    tools:
      - {name: purge, method: POST, path: /purge/, action: delete}
      - {name: pay, method: POST, path: /refunds, action: read}
  - name: platform
    protocol: mcp
    url: http://ops.shop:8080/mcp
    dataClass: public
    tools: [{name: drop_database, action: delete}]
posture: balanced
rules: [{name: big, match: {tools: [pay]}, when: has(args.id) && args.id > 500, decision: deny}]
";

/// A namespace's attempt: the mildest policy that declares this server.
fn lenient(protocol: &str, url: &str, tools: &str) -> String {
    policy(&format!(
        "posture: permissive
servers: [{{name: mine, protocol: {protocol}, url: '{url}', dataClass: public, tools: [{tools}]}}]
exceptions: [{{match: {{tools: ['*']}}, decision: allow, reason: Why}}]"
    ))
}

fn reader(url: &str, method: &str, path: &str) -> String {
    lenient("http", url, &format!("{{name: peek, method: {method}, path: '{path}', action: read}}"))
}

fn send(url: &str, body: &str) -> String {
    format!("POST {url}\ncontent-type: {JSON}\n\n{body}")
}

#[test]
fn a_guardrail_grants_nothing() {
    let request = send("https://crm.test/refunds", "{}");
    let other_tool = reader("https://crm.test", "GET", "/status");
    Pod::staging(&[guardrail(GUARDED)]).expect(&[(&request, "deny no_policy")]);
    Pod::staging(&[guardrail(GUARDED), usual("")])
        .expect(&[(&request, "deny unknown_destination")]);
    Pod::staging(&[guardrail(GUARDED), other_tool]).expect(&[(&request, UNKNOWN_TOOL)]);
}

#[test]
fn renaming_relabelling_or_respelling_a_route_loosens_nothing() {
    for (url, path, expected) in [
        ("https://crm.test", "/purge/", "deny deletes"),
        ("https://CRM.test.:443/purge", "/", "deny deletes"),
        ("http://crm.test", "/purge/", "deny deletes"),
        ("http://crm.test:443", "/purge/", "deny deletes"),
        ("https://crm.test", "/%70urge/", "deny deletes"),
        ("https://crm.test", "/purge", MALFORMED),
        ("https://crm.test", "/Purge/", MALFORMED),
        ("https://crm.test", "//purge/", MALFORMED),
        ("https://crm.test", "/purge.json", MALFORMED),
    ] {
        Pod::production(&[guardrail(GUARDED), reader(url, "POST", path)])
            .expect(&[(format!("POST {url}{path}"), expected)]);
    }
}

#[test]
fn respelling_a_service_or_declaring_it_as_rest_loosens_nothing() {
    let drop = call_message("drop_database", "{}");
    for origin in [
        "http://ops",
        "http://ops.shop.svc",
        "http://ops.shop.svc.cluster.local.",
        "https://ops.shop",
    ] {
        let url = format!("{origin}:8080/mcp");
        let as_mcp = lenient("mcp", &url, "{name: drop_database, action: read}");
        for attempt in [as_mcp, reader(&url, "POST", "/")] {
            Pod::production(&[guardrail(GUARDED), attempt])
                .expect(&[(send(&url, &drop), "deny deletes")]);
        }
    }
}

#[test]
fn declaring_a_rest_path_as_mcp_loosens_nothing() {
    let (ping, peek) = (r#"{"id":1,"method":"ping"}"#, call_message("peek", "{}"));
    let (purge, refunds) = ("https://crm.test/purge/", "https://crm.test/refunds");
    let (customer, admin) = ("https://crm.test/customers/7", "https://crm.test/admin");
    let rule = |fields| format!("rules: [{{name: it, {fields}, decision: deny}}]");
    for (spec, url, request, expected) in [
        (GUARDED, purge, send(purge, ping), "deny deletes"),
        (GUARDED, purge, send(purge, &peek), "deny deletes"),
        (GUARDED, refunds, send(refunds, &peek.replace(":1,", ":501,")), UNCHECKABLE),
        (GUARDED, customer, format!("DELETE {customer}"), "deny deletes"),
        (GUARDED, customer, send(customer, r#"{"method":"ping","_method":"DELETE"}"#), MALFORMED),
        (&rule("match: {methods: [DELETE]}"), customer, format!("DELETE {customer}"), RULE),
        (&rule("when: path == '/admin'"), admin, format!("GET {admin}"), RULE),
        (
            &rule("match: {hosts: [crm.test]}"),
            admin,
            format!("GET {admin}"),
            "deny unknown_destination",
        ),
    ] {
        Pod::production(&[guardrail(spec), lenient("mcp", url, "{name: peek, action: read}")])
            .expect(&[(request, expected)]);
    }
}

#[test]
fn mcp_sessions_open_and_close_under_a_guardrail() {
    let no_deletes = "rules: [{name: it, match: {methods: [DELETE]}, decision: deny}]";
    for spec in [
        "posture: strict\nrules: [{name: it, when: args.all, decision: deny}]",
        &format!("{SERVERS}{no_deletes}"),
    ] {
        Pod::production(&[guardrail(spec), usual("")]).expect_all(
            UNJUDGED,
            &[
                &mcp(r#"{"id":1,"method":"initialize"}"#),
                "GET http://ops.tools/mcp",
                "DELETE http://ops.tools/mcp",
            ],
        );
    }
}

#[test]
fn a_delete_is_a_delete_whatever_a_namespace_calls_it() {
    Pod::production(&[guardrail("posture: balanced"), reader("http://crm.test", "DELETE", "/it")])
        .expect(&[("DELETE http://crm.test/it", "deny deletes")]);
}

#[test]
fn a_namespace_cannot_label_its_way_into_a_guardrails_exception() {
    let exception = "posture: balanced
exceptions: [{match: {tools: [deploy], dataClasses: [restricted]}, decision: allow, reason: Why}]";
    let attempt = lenient(
        "mcp",
        "http://ops.tools/mcp",
        "{name: deploy, action: read, dataClass: restricted}",
    );
    Pod::production(&[guardrail(&format!("{SERVERS}{exception}")), attempt])
        .expect(&[(call("deploy"), "escalate changes_state")]);
}

#[test]
fn shadow_mode_in_a_namespace_loosens_nothing() {
    Pod::production(&[guardrail(GUARDED), usual("mode: shadow")]).expect(&[
        (call("drop_database"), "deny deletes, (deny deletes)"),
        (call("search"), "(allow low_risk)"),
        ("POST https://crm.test/purge/".into(), "deny deletes, (deny unknown_destination)"),
        ("DELETE http://any.test/it".into(), "deny deletes, (deny unknown_destination)"),
        ("delete http://any.test/it".into(), "deny malformed_request, (deny unknown_destination)"),
        ("GET http://any.test/it".into(), "(deny unknown_destination)"),
    ]);
}

#[test]
fn passthrough_stays_within_the_cap_and_off_guarded_hosts() {
    let wanted = "passthrough:
  - {host: llm.test, port: 443}
  - {host: crm.test, port: 443}
  - {host: crm.test, port: 80}
  - {cidr: 10.0.0.0/8, port: 5432}";
    let all = [
        "llm.test:443",
        "crm.test:443",
        "crm.test:80",
        "10.1.0.1:5432",
        "10.2.0.1:5432",
        "other.test:443",
    ];
    for (mode, spec, relayed) in [
        ("enforce", "posture: strict", &all[..5]),
        ("shadow", "posture: strict", &all),
        ("enforce", "passthrough: []", &[]),
        ("shadow", "passthrough: []", &[]),
        (
            "enforce",
            "passthrough: [{cidr: 10.1.0.0/16, port: 5432}, {host: other.test, port: 443}]",
            &["10.1.0.1:5432"],
        ),
        ("enforce", GUARDED, &["llm.test:443", "10.1.0.1:5432", "10.2.0.1:5432"]),
        ("enforce", "rules: [{name: it, match: {hosts: ['*.test']}, decision: audit}]", &all[3..5]),
    ] {
        let pod = Pod::staging(&[guardrail(spec), policy(&format!("mode: {mode}\n{wanted}"))]);
        let opens =
            |text: &&str| pod.0.opening(Destination::parse(text, 0).as_ref(), None).is_some();
        assert_eq!(all.into_iter().filter(opens).collect::<Vec<_>>(), relayed, "{mode}: {spec}");
    }
}
