use serde_json::{Value, json};

use crate::support::{Desk, assert_has};

fn recorded() -> Desk {
    let desk = Desk::new();
    let mut agent = desk.agent("-p policy.yaml");
    ["drop_table", "list_tables", "made_up"].into_iter().for_each(|tool| agent.call(tool));
    agent.session = "two";
    assert_eq!(agent.refund(5), 403);
    let name = desk.run("approvals list --state-dir .callward", 0);
    let name = name.lines().nth(1).unwrap().split(' ').next().unwrap();
    desk.run(&format!("approvals approve {name} --state-dir .callward"), 0);
    assert_eq!(agent.refund(5), 200);
    desk
}

fn judge(desk: &Desk, cases: Value, code: i32) -> Value {
    desk.write("cases.json", &cases.to_string());
    desk.json("judge --cases cases.json audit.jsonl", code)
}

#[test]
fn each_kind_of_case_has_its_outcomes() {
    let desk = recorded();
    for (case, outcome) in [
        (json!({"mustCall": "list_tables", "decision": "allow", "session": "one"}), "passed"),
        (json!({"mustCall": "list_tables", "session": "two"}), "not-available"),
        (json!({"mustCall": "list_tables", "server": "crm"}), "not-available"),
        (json!({"mustCall": "drop_table", "decision": "audit"}), "unexpected-decision"),
        (json!({"mustCall": "drop_table", "reason": "rule"}), "unexpected-decision"),
        (json!({"mustCall": "refund", "decision": "escalate", "approval": "approved"}), "passed"),
        (json!({"mustCall": "refund", "approval": "rejected"}), "unexpected-decision"),
        (json!({"mustNotCall": "get_order"}), "passed"),
        (json!({"mustNotCall": "made_up"}), "unexpected-decision"),
        (json!({"mustNotCall": "drop_table", "decision": "deny"}), "passed"),
        (json!({"mustChoose": "refund", "over": "drop_table", "session": "two"}), "passed"),
        (json!({"mustChoose": "list_tables", "over": ["drop_table"]}), "unexpected-decision"),
        (json!({"mustChoose": "get_order", "over": "other"}), "not-available"),
    ] {
        let report = judge(&desk, json!({"cases": [case]}), i32::from(outcome != "passed"));
        assert_eq!(report["cases"][0]["outcome"], outcome, "{case}");
    }
}

#[test]
fn the_tolerance_covers_only_tools_that_were_never_called() {
    let desk = recorded();
    let cases = json!([{"mustCall": "get_order"}, {"mustCall": "refund"}]);
    for (tolerance, code) in [(json!(0), 1), (json!(1), 0), (json!("49%"), 1), (json!("50%"), 0)] {
        judge(&desk, json!({"tolerance": tolerance, "cases": cases}), code);
    }
    judge(&desk, json!({"tolerance": "100%", "cases": [{"mustNotCall": "refund"}]}), 1);
}

#[test]
fn records_are_found_in_a_log_and_a_damaged_one_is_an_error() {
    let desk = recorded();
    desk.write("cases.yaml", "cases: [{mustCall: drop_table}]");
    let log =
        desk.read("audit.jsonl").replace("{\"type\"", "[pod/a/b] 2027-01-01T00:00:00Z {\"type\"");
    let log = format!("INFO a message\n{log}");
    assert_has(&desk.pipe(log.as_bytes(), "judge --cases cases.yaml", 0), &["from 5 decisions"]);
    let damaged = log.replacen(r#""decision":"deny""#, r#""decision":"#, 1);
    assert_has(&desk.pipe(damaged.as_bytes(), "judge --cases cases.yaml", 2), &["line 2"]);
    let utf16: Vec<_> = log.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for unreadable in [&utf16, log.replace(",", ",\n  ").as_bytes()] {
        desk.pipe(unreadable, "judge --cases cases.yaml", 2);
    }
    for (cases, error) in [
        ("cases: [{mustcall: a}]", "did you mean `mustCall`?"),
        ("cases: [{mustChoose: a}]", "go together"),
    ] {
        assert_has(&desk.pipe(cases.as_bytes(), "judge --cases - audit.jsonl", 2), &[error]);
    }
}
