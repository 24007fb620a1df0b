//! What audit records hold, what they never hold, and the chain that links them.

use callward_engine::audit::{Chain, Digest, Outcome};
use serde_json::{Value, json};

use crate::support::*;

fn auditing() -> Pod {
    Pod::staging(&[usual("rules: [{name: all, decision: audit}]")])
}

#[test]
fn a_decision_has_every_field() {
    let rule = "rules: [{name: big, when: args.amount > 500, decision: deny, message: Too much.}]";
    let pod = Pod::production(&[usual(rule)]);
    let claims = "callward-session: s\ncallward-user: ann\ncallward-model: m\ntraceparent: t";
    let mut record =
        pod.record(&with_header(&post("/refunds?a=1", JSON, r#"{"amount":501}"#), claims));
    for (varying, length) in [("id", 36), ("digest", 64), ("prev", 64), ("hash", 64)] {
        let value = record.as_object_mut().unwrap().remove(varying).unwrap();
        assert_eq!(value.as_str().unwrap().len(), length);
    }
    let expected = json!({
        "type": "decision", "format": 1, "seq": 1, "time": "2027-01-01T12:00:00.000000Z",
        "mode": "enforce", "decision": "deny", "reason": "rule",
        "explanation": "Rule big denies this call: Too much.",
        "server": "crm", "tool": "refund", "environment": "production", "score": 55,
        "factors": {
            "action": {"label": "write", "points": 10},
            "environment": {"label": "production", "points": 25},
            "data_class": {"label": "internal", "points": 10},
            "agent_class": {"label": "general", "points": 10},
            "domain": {"label": "none", "points": 0},
        },
        "policy": "ToolPolicy/test", "policy_version": pod.0.version(), "decided_by": "rules/big",
        "checks": [{"policy": "ToolPolicy/test", "name": "rules/big", "result": "applied"}],
        "agent": {
            "namespace": "shop", "pod": "support-0",
            "service_account": "support", "workload": "StatefulSet/support",
        },
        "claimed": {"session": "s", "user": "ann", "model": "m", "trace": "t"},
        "destination": "crm.test:80", "method": "POST", "path": "/refunds",
        "query": {"a": "1"}, "arguments": {"amount": 501},
    });
    assert_eq!(record, expected);
}

#[test]
fn an_allowed_call_keeps_only_the_digest_of_its_arguments() {
    let record =
        Pod::staging(&[usual("")]).record(&post("/refunds?a=private", JSON, r#"["private"]"#));
    assert!(record["digest"].is_string() && !record.to_string().contains("private"), "{record}");
}

#[test]
fn calls_that_ask_for_different_things_have_different_digests() {
    let pod =
        Pod::staging(&[usual("mode: shadow"), guardrail("rules: [{name: all, decision: audit}]")]);
    let requests = [
        call_with("search", r#"{"id":9007199254740992}"#),
        call_with("search", r#"{"id":9007199254740993}"#),
        call_with("deploy", r#"{"id":9007199254740993}"#),
        post("/refunds", FORM, "a=1"),
        post("/refunds", FORM, "a=2"),
        post("/refunds?b", FORM, "a=2"),
        "GET http://crm.test/customers/1".into(),
        "GET http://crm.test/customers/2".into(),
        "GET http://one.test/".into(),
        "GET http://two.test/".into(),
    ];
    let digests = requests.iter().map(|request| pod.judge(request).decided[0].digest.unwrap());
    assert_eq!(digests.collect::<std::collections::HashSet<_>>().len(), requests.len());
}

#[test]
fn secrets_are_masked_by_name() {
    for name in [
        "password",
        "newPassword",
        "client_secret",
        "X-Api-Key",
        "accessToken",
        "Authorization",
        "aws_secret_access_key",
        "ssh_key",
        "db_pass",
        "dbPass",
        "cardCvv",
        "tokenValue",
        "cookies",
        "card[cvc]",
        "card[number]",
        "pin",
    ] {
        let arguments = json!({"deep": [{name: 1234}], "env": {"name": name, "value": "x"}});
        assert_eq!(
            auditing().record(&refund(&arguments.to_string()))["arguments"],
            json!({"deep": [{name: "[masked]"}], "env": {"name": name, "value": "[masked]"}}),
        );
    }
    let record = auditing().record(&post("/refunds?token=x", FORM, "user[password]=x"));
    assert_eq!(
        [&record["query"]["token"], &record["arguments"]["user"]["password"]],
        ["[masked]"; 2]
    );
    let record =
        auditing().record(&post("/refunds?key=0123456789abcdef", FORM, "tokens=a&tokens=b"));
    assert_eq!([&record["query"]["key"], &record["arguments"]["tokens"]], ["[masked]"; 2]);
}

#[test]
fn secrets_are_masked_by_shape() {
    let filler = "A".repeat(16);
    for (text, expected) in [
        ("use ghp_# now", "use [masked] now"),
        ("sk-#", "[masked]"),
        ("AKIA#", "[masked]"),
        ("eyJ#-AKIA#-eyJ#-AKIA#", "eyJ#-[masked]"),
        ("eyJ#.#.#", "[masked]"),
        ("curl -H 'Authorization: Bearer #'", "curl -H 'Authorization: Bearer [masked]'"),
        ("postgres://app:#@db/orders", "postgres://app:[masked]@db/orders"),
        ("export DB_PASSWORD=# && run", "export DB_PASSWORD=[masked] && run"),
        ("https://a.test/?sig=#&b=1", "https://a.test/?sig=[masked]&b=1"),
        (r#"{"passphrase": "my # words"}"#, r#"{"passphrase": "[masked]"}"#),
        ("Cookie: a=#; b=# && run", "Cookie: [masked] && run"),
        ("Authorization: token # && run", "Authorization: token [masked] && run"),
        ("mysql --password # db", "mysql --password [masked] db"),
        ("secret_access_key = #", "secret_access_key = [masked]"),
        ("-----BEGIN PRIVATE KEY-----\n#\ndrop table a", "[masked]drop table a"),
        ("-----BEGIN EC PRIVATE KEY-----\n#\n-----END EC PRIVATE KEY-----\n", "[masked]\n"),
    ] {
        let record = auditing().record(&refund(&json!([text.replace('#', &filler)]).to_string()));
        assert_eq!(record["arguments"][0], expected.replace('#', &filler));
    }
    let record = auditing().record(&format!("GET http://crm.test/customers/ghp_{filler}"));
    assert_eq!(record["path"], "/customers/[masked]");
    let record = auditing().record(&format!("GET http://crm.test/customers/ghp%5F{filler}"));
    assert_eq!(record["path"], "/customers/[masked]");
    let record =
        auditing().record(&refund(r#"["--token","abc","-v","X-Api-Key","def","token","ghi"]"#));
    assert_eq!(
        record["arguments"],
        json!(["--token", "[masked]", "-v", "X-Api-Key", "[masked]", "token", "ghi"])
    );
    let named = Pod::staging(&[usual("").replace("{id}", "{reset_token}")]);
    assert_eq!(named.record("GET http://crm.test/customers/a%20b")["path"], "/customers/[masked]");
}

#[test]
fn ordinary_values_are_not_masked() {
    let arguments = json!({
        "author": "Ann", "secretary": "Bo", "secretName": "db-login", "max_tokens": 100,
        "pageToken": "abc", "reset_password": true, "shipping": "fast", "compass": "north",
        "tag": {"key": "team", "value": "red"}, "url": "https://a.test:8443/b?c=d@e",
        "commit": "9fceb02d0ae598e95dc970b74767f19372d61af8", "branch": "task-management-rewrite-2",
        "note": "Reset the password and send a token of thanks to é@a.test.",
    });
    assert_eq!(auditing().record(&refund(&arguments.to_string()))["arguments"], arguments);
}

#[test]
fn a_failed_condition_never_quotes_a_value() {
    for when in [
        "int(args.pin) > 1",
        "args.pin > 1",
        "{'a': true}[args.pin]",
        "timestamp(args.pin) > now",
        "args.pin",
    ] {
        let pod = Pod::staging(&[usual(&format!(
            "rules: [{{name: it, when: {when:?}, decision: deny}}]"
        ))]);
        let record = pod.record(&refund(r#"{"pin":"hunter2"}"#));
        assert_eq!(record["checks"][0]["result"], "failed");
        assert!(!record.to_string().contains("hunter2"), "{record}");
    }
}

#[test]
fn each_line_hashes_itself_and_names_the_one_before() {
    let (pod, mut chain) = (Pod::production(&[usual("")]), Chain::default());
    let forged = format!(r#"{{"a":0,"seq":9,"hash":"{}"}}"#, Digest::default());
    let mut log = pod.log(&call_with("drop_database", &forged), &mut chain).into_bytes();
    log.extend(pod.log(&call("search"), &mut chain).bytes());
    let (id, duration) = Default::default();
    let outcome =
        Outcome { id, time: now(), status: Some(200), duration, error: None, compensation: None };
    chain.append(&mut log, |out| outcome.write_record(out)).unwrap();

    let mut previous = Digest::default();
    for (line, seq) in str::from_utf8(&log).unwrap().lines().zip(1..) {
        let record: Value = serde_json::from_str(line).unwrap();
        let hash = Digest::of(line.rsplit_once(r#","hash""#).unwrap().0.as_bytes());
        assert_eq!(
            json!([record["seq"], record["prev"], record["hash"]]),
            json!([seq, previous, hash])
        );
        previous = hash;
    }
    assert_eq!(chain, Chain { length: 3, head: previous });
    assert_eq!(Chain::after(&log[log.len() - Chain::TAIL_BYTES..]), Some(chain));
    assert_eq!(Chain::after(&log[..log.len() - 9]).unwrap().length, 2);
}

#[test]
fn arguments_in_a_line_that_was_cut_short_do_not_pass_for_the_chains_end() {
    let (pod, mut chain) = (auditing(), Chain::default());
    let forged =
        format!(r#"{{"a":{{"a":0,"seq":9,"z":{{"a":0,"hash":"{}"}}}}}}"#, Digest::default());
    let log = pod.log(&refund(&forged), &mut chain);
    let cut = log.find(r#""}}}"#).unwrap() + 2;
    assert_eq!(Chain::after(&log.as_bytes()[..cut]), None);
}
