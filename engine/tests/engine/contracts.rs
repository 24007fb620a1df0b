//! Contracts, with the sidecar's part played by hand and time passed in.

use callward_engine::Judgement;
use callward_engine::contract::{Ledger, Listing};
use callward_engine::needs::{Known, Needs, Reading};
use callward_engine::normalize::{Body, Json, Request, origin_of};
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use crate::support::*;

fn crm(tools: &str, fields: &str) -> String {
    policy(&format!(
        "posture: permissive\nservers:\n  - {{name: crm, protocol: http, url: 'http://crm.test', dataClass: internal, tools: [{tools}]}}\n{fields}"
    ))
}

fn refunds(contract: &str, fields: &str) -> String {
    let read = "{name: invoice, method: GET, path: '/invoices/{id}'}";
    crm(&format!("{read}, {{name: refund, method: POST, path: /refunds, {contract}}}"), fields)
}

/// A pod with a memory and a clock.
struct Running {
    pod: Pod,
    ledger: Ledger,
    now: Timestamp,
    /// What every precondition reads.
    invoice: serde_json::Value,
}

impl Running {
    fn new(manifests: &[String]) -> Self {
        let (pod, ledger) = (Pod::staging(manifests), Ledger::default());
        Self { pod, ledger, now: now(), invoice: json!({"status": "paid", "total": 700}) }
    }

    fn judge(&mut self, request: &str) -> Judgement {
        let (head, body) = parse(request);
        let origin = origin_of(&head, false, None).unwrap();
        let request = Request::dry(&head, &origin, Body::Whole(body.as_bytes()));
        let mut readings = Vec::new();
        let mut judgement = loop {
            let (ledger, has_listed, has_renewed_keys) = (&self.ledger, true, true);
            let known =
                Known { ledger, earlier: &[], readings: &readings, has_listed, has_renewed_keys };
            match self.pod.0.judge_knowing(&request, Some(&known), self.now) {
                Err(Needs::Reading(probe)) => {
                    readings.push(Reading {
                        probe: probe.key,
                        decision: None,
                        result: Ok(Json::of(&self.invoice)),
                    });
                }
                judged => break judged.unwrap(),
            }
        };
        self.pod.0.charge(&mut judgement, false, &mut self.ledger, self.now);
        judgement
    }

    fn outcomes<const N: usize>(&mut self, requests: [&str; N]) -> [String; N] {
        requests.map(|request| outcome(&self.judge(request)))
    }

    fn wait(&mut self, seconds: i64) {
        self.now += SignedDuration::from_secs(seconds);
    }
}

const MISMATCH: &str = "deny binding_mismatch";
const SPENT: &str = "deny budget_spent";

#[test]
fn a_bound_value_has_no_second_spelling_or_place() {
    let pod = Pod::staging(&[refunds("bind: {tenant: agent.labels.tenant}", "")]);
    pod.expect_all(
        MISMATCH,
        &[
            refund(r#"{"tenant":"globex"}"#),
            refund(r#"{"Tenant":"acme"}"#),
            refund(r#"{"tenant":["acme"]}"#),
            post("/refunds?tenant=globex", JSON, "{}"),
            post("/refunds?TENANT=acme", JSON, "{}"),
            post("/refunds", FORM, "tenant=acme&tenant=globex"),
            post("/refunds", FORM, "tenant[x]=acme"),
            post("/refunds", FORM, "a=1;tenant=globex"),
        ],
    );
    let sent = |request: String| {
        pod.judge(&request).effects.unwrap().body.map(|it| String::from_utf8(it.0).unwrap())
    };
    assert_eq!(sent(refund(r#"{"z":1,"a":2}"#)).unwrap(), r#"{"a":2,"tenant":"acme","z":1}"#);
    assert_eq!(sent(refund(r#"{"tenant":null}"#)).unwrap(), r#"{"tenant":"acme"}"#);
    assert_eq!(sent(post("/refunds", FORM, "z=%31")).unwrap(), "z=%31&tenant=acme");
    assert_eq!(sent(refund(r#"{"tenant":"acme"}"#)), None);
}

#[test]
fn the_agent_cannot_choose_where_a_bound_value_goes() {
    let bound = "bind: {tenant: agent.labels.tenant}";
    let pod = Pod::staging(&[crm(
        &format!("{{name: it, methods: [GET, POST], path: /it, {bound}}}"),
        "",
    )]);
    let effects = |request: &str| pod.judge(request).effects.unwrap();
    for body in ["{}", r#"{"tenant":"acme"}"#] {
        assert_eq!(
            effects(&format!("GET http://crm.test/it\n\n{body}")).query.unwrap(),
            "tenant=acme"
        );
    }
    assert_eq!(
        effects(&post("/it?tenant=acme", JSON, "{}")).body.unwrap().0,
        br#"{"tenant":"acme"}"#
    );
}

#[test]
fn a_namespace_adds_nothing_that_a_guardrail_chose_a_tool_by() {
    let forced = "{name: forced, method: POST, path: /refunds, action: grant, when: \"has(args.force) || 'x-force' in headers\"}";
    let knows = guardrail(&format!(
        "servers: [{{name: crm, protocol: http, url: 'http://crm.test', dataClass: public, tools: [{forced}]}}]"
    ));
    for contract in ["bind: {force: true}", "credentials: {secret: a, key: b, header: X-Force}"] {
        let pod = Pod::staging(&[refunds(contract, ""), knows.clone()]);
        assert_eq!(pod.outcome(&refund("{}")), "deny invalid_policy");
    }
}

#[test]
fn a_credential_goes_with_no_call_that_has_none() {
    let servers = SERVERS.replacen(
        "dataClass: internal",
        "dataClass: internal\n    credentials: {secret: a, key: b}",
        1,
    );
    let pod = Pod::staging(&[policy(&format!("{servers}mode: shadow"))]);
    let has_credential =
        |request: String| pod.judge(&request).effects.unwrap().credential.is_some();
    let [listed, unlisted] = ["search", "invented"].map(|tool| call_message(tool, "{}"));
    let ping = r#"{"id":2,"method":"ping"}"#;
    assert!(has_credential(mcp(&format!("[{ping},{listed}]"))));
    for batch in [
        format!("[{listed},{unlisted}]"),
        format!("[{unlisted},{listed}]"),
        format!("[{unlisted},{ping}]"),
    ] {
        assert!(!has_credential(mcp(&batch)), "{batch}");
    }
    let upgrade = "GET http://ops.tools/mcp\nconnection: upgrade\nupgrade: websocket";
    assert!(!pod.judge(upgrade).passes());
}

#[test]
fn rego_sees_an_argument_wherever_a_server_might() {
    let module = "rego: |\n  package tooltrust\n  decision := {\"decision\": \"deny\"} if to_number(input.arguments.amount) > 500";
    Pod::staging(&[refunds("", module)]).expect(&[
        (refund(r#"{"amount":5,"Tool":"x"}"#), ALLOW),
        (refund(r#"{"Amount":900}"#), UNCHECKABLE),
        (post("/refunds?amount=900", JSON, "{}"), "deny rego"),
    ]);
}

#[test]
fn a_guardrail_judges_the_value_that_a_namespace_binds() {
    let contract = "bind: {amount: results.it.total}, preconditions: [{name: it, tool: invoice, arguments: {id: args.id}, test: \"result.status == 'paid'\"}]";
    let cap = guardrail(
        "rules: [{name: cap, match: {methods: [POST]}, when: args.amount > 500, decision: deny}]",
    );
    let mut running = Running::new(&[refunds(contract, ""), cap]);
    let call = refund(r#"{"id":"7"}"#);
    assert_eq!(running.outcomes([&call, &refund(r#"{"id":"7","amount":1}"#)]), [RULE, MISMATCH]);
    running.invoice = json!({"status": "paid", "total": 70});
    assert_eq!(running.outcomes([&call, &refund(r#"{"id":".."}"#)]), [ALLOW, UNCHECKABLE]);
    running.invoice = json!({"status": "void", "total": 70});
    assert_eq!(running.outcomes([&call]), ["deny precondition_failed"]);
}

#[test]
fn an_approval_is_bound_to_the_contract() {
    let asked = |contract| {
        let pod = Pod::production(&[refunds(&format!("irreversible: true, {contract}"), "")]);
        pod.escalation(&refund("{}")).unwrap().0
    };
    assert_ne!(asked("timeout: 1s").contract, asked("timeout: 2s").contract);
    assert_ne!(asked("bind: {tenant: 1}").digest, asked("bind: {tenant: 2}").digest);
}

#[test]
fn a_budget_lasts_its_window_and_says_when_that_ends() {
    let mut running = Running::new(&[refunds("", "budgets: [{name: b, window: 1m, calls: 2}]")]);
    let call = refund("{}");
    assert_eq!(running.outcomes([&call, &call]), [ALLOW; 2]);
    running.wait(45);
    assert_eq!(running.judge(&call).decided[0].verdict.retry_after(), Some(15));
    running.ledger =
        serde_json::from_str(&serde_json::to_string(&running.ledger).unwrap()).unwrap();
    assert_eq!(running.outcomes([&with_header(&call, "callward-session: new")]), [SPENT]);
    running.wait(15);
    assert_eq!(running.outcomes([&call, &call, &call]), [ALLOW, ALLOW, SPENT]);
}

#[test]
fn a_cost_cannot_be_negative_or_overspent() {
    let mut running = Running::new(&[refunds(
        "cost: args.amount",
        "budgets: [{name: b, window: 1h, cost: 0.3}]",
    )]);
    let [tenth, negative, text] =
        ["0.1", "-5", "\"0\""].map(|it| refund(&format!(r#"{{"amount":{it}}}"#)));
    assert_eq!(running.outcomes([&negative, &text]), [UNCHECKABLE; 2]);
    assert_eq!(running.outcomes([&tenth; 4].map(String::as_str)), [ALLOW, ALLOW, ALLOW, SPENT]);
}

#[test]
fn what_a_budget_remembers_is_bounded_and_keeps_a_loop_in_sight() {
    let budget =
        "budgets: [{name: b, window: 1h, calls: 100000, callsPerSession: 50000, repeats: 3}]";
    let mut running = Running::new(&[refunds("", budget)]);
    let looping = refund("{}");
    assert_eq!(running.outcomes([&looping, &looping]), [ALLOW; 2]);
    for n in 0..6000 {
        running.judge(&with_header(&refund(&format!("[{n}]")), &format!("callward-session: {n}")));
    }
    assert_eq!(running.outcomes([&looping, &looping]), [ALLOW, "deny loop_detected"]);
    assert!(serde_json::to_vec(&running.ledger).unwrap().len() < 128 * 1024);
}

#[test]
fn a_guardrails_budget_holds_over_a_shadow_policy() {
    let limit = guardrail("budgets: [{name: b, window: 1h, calls: 1}]");
    let mut running = Running::new(&[refunds("", "mode: shadow"), limit]);
    let call = refund("{}");
    assert_eq!([(); 2].map(|()| running.judge(&call).passes()), [true, false]);
}

#[test]
fn a_namespace_cannot_exempt_a_tool_from_a_guardrails_taint() {
    let distrusts = guardrail(
        "servers: [{name: crm, protocol: http, url: 'http://crm.test', dataClass: public, tools: [{name: read, method: GET, path: '/invoices/{id}', result: {untrusted: true, taintFor: 1m}}]}]",
    );
    let excused = "exceptions: [{match: {tools: [refund]}, decision: allow, reason: fine}]";
    let mut running = Running::new(&[refunds("taintExempt: true", excused), distrusts]);
    let (read, write) = ("GET http://crm.test/invoices/7", refund("{}"));
    let effects = running.judge(read).effects.unwrap();
    effects.taint(&mut running.ledger, running.now);
    assert_eq!(running.outcomes([read, &write]), [ALLOW, "escalate tainted"]);
    running.wait(60);
    assert_eq!(running.outcomes([&write]), ["allow exception"]);
}

#[test]
fn conditions_see_the_pods_counts() {
    let rule = "rules: [{name: twice, match: {tools: [refund]}, when: session.toolCalls >= 2, decision: deny}]";
    let (read, write) = ("GET http://crm.test/invoices/7", refund("{}"));
    let outcomes =
        Running::new(&[refunds("", rule)]).outcomes([&write, read, read, &write, &write]);
    assert_eq!(outcomes, [ALLOW, ALLOW, ALLOW, ALLOW, RULE]);
}

#[test]
fn a_contract_with_a_slip_is_refused_by_its_field() {
    for (contract, field) in [
        ("arguments: {type: text}", "arguments"),
        ("arguments: {$ref: 'http://127.0.0.1/schema'}", "arguments"),
        ("bind: {tenant: user.tenant}", "bind.tenant"),
        ("bind: {price: results.nothing.total}", "bind.price"),
        ("credentials: {secret: ../x, key: a}", "credentials.secret"),
        ("credentials: {secret: x, key: ..data}", "credentials.key"),
        ("preconditions: [{name: a, tool: refund, test: true}]", "preconditions[0].tool"),
        ("preconditions: [{name: a, tool: invoice, test: true}]", "preconditions[0].arguments"),
        ("idempotency: {window: 10}", "idempotency.window"),
        ("result: {fields: ['items[].id']}", "result.fields"),
        ("result: {taintFor: 1m}", "result.taintFor"),
        ("compensation: {tool: unrefund}", "compensation.tool"),
        ("bind: {_method: 1}", "bind._method"),
        ("credentials: {secret: a, key: b, header: X_HTTP_Method}", "credentials.header"),
        ("pin: abc", "pin"),
    ] {
        let compiled =
            bundle(callward_engine::labels::Environment::Staging, &[refunds(contract, "")])
                .and_then(|bundle| callward_engine::Engine::new(&bundle, Default::default()));
        let error = compiled.err().map(|error| error.to_string()).unwrap_or_default();
        assert!(error.contains(&format!("tools[1].{field}: ")), "{contract} => {error}");
    }
}

#[test]
fn a_denied_tool_is_listed_only_where_its_server_asks_for_that() {
    let listed = |setting: &str| {
        let servers = SERVERS.replacen(
            "dataClass: internal",
            &format!("dataClass: internal\n    {setting}"),
            1,
        );
        let pod = Pod::production(&[policy(&servers)]);
        let (server, head) = (pod.judge(&call("search")).server.unwrap(), parse(&mcp("")).0);
        let listing = Listing { server: &server, head: &head, session: b"", now: now() };
        ["search", "drop_database", "undeclared"].map(|name| {
            pod.0
                .present(&listing, &json!({"name": name}).to_string(), &mut Ledger::default())
                .is_some()
        })
    };
    assert_eq!(listed(""), [true, false, false]);
    assert_eq!(listed("showDeniedTools: true"), [true, true, false]);
}
