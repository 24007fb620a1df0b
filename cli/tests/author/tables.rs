use crate::support::{Desk, assert_has};

#[test]
fn a_table_finds_its_policy_beside_it() {
    let desk = Desk::new();
    let table = "
policy: ../policy.yaml
environment: stage
cases:
  - {tool: drop_table, decision: audit, mode: enforce}
  - {tool: drop_table, decision: {dev: audit, production: deny}}
  - {tool: refund, args: {amount: 501}, decision: deny, reason: rule}
  - {tool: drop_all, decision: deny, reason: unknown_tool}";
    desk.write("tests/table.yaml", table);
    assert_eq!(desk.run("test tests/table.yaml", 0), "5 passed, 0 failed\n");
    desk.edit("shadow.yaml", &[("  servers:", "  mode: shadow\n  servers:")]);
    assert_has(
        &desk.run("test tests/table.yaml -p shadow.yaml", 1),
        &["expected mode enforce", "4 passed, 1 failed"],
    );
}

#[test]
fn failures_are_explained_and_reported_as_junit() {
    let desk = Desk::new();
    let table = "
cases:
  - {name: '<reads> & more', tool: list_tables, decision: allow}
  - {tool: drop_table, decision: allow}
  - {tool: drop_table, decision: deny, reason: rule}
  - {tool: drop_tabel, decision: deny}
  - {tool: refund, args: {amout: 900}, decision: deny}";
    let printed = desk.pipe(table.as_bytes(), "test - -p policy.yaml --junit report.xml", 1);
    let failures = [
        "expected allow, got deny (deletes)",
        "expected deny (rule), got deny (deletes)",
        "did you mean `drop_table`?",
        "reason: condition_error",
    ];
    assert_has(&printed, &failures);
    let report = desk.read("report.xml");
    assert_has(&report, &failures);
    assert_has(
        &report,
        &[r#"tests="5""#, r#"failures="4""#, "&lt;reads&gt; &amp; more in production"],
    );
}

#[test]
fn a_slip_in_a_table_is_an_error() {
    let desk = Desk::new();
    for (table, error) in [
        ("cases: []", "nothing would be tested"),
        ("cases: [{tool: a, decison: deny}]", "1:19: error: cases[0].decison"),
        ("cases: [{tool: a, decision: denied}]", "cases[0].decision: unknown value"),
        ("cases: [{tool: a, decision: {prdo: deny}}]", "unknown environment `prdo`"),
        ("cases: [{tool: a, decision: {}}]", "must be one decision"),
    ] {
        assert_has(&desk.pipe(table.as_bytes(), "test - -p policy.yaml", 2), &[error]);
    }
}
