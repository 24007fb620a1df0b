use std::process::Command;

#[test]
fn the_demo_shows_each_decision_and_what_reached_the_servers() {
    let output =
        Command::new(env!("CARGO_BIN_EXE_callward")).arg("demo").env_clear().output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let text = String::from_utf8(output.stdout).unwrap();

    let calls = text.lines().filter(|line| line.ends_with('}'));
    let calls: Vec<_> =
        calls.map(|line| line.split_whitespace().take(2).collect::<Vec<_>>().join(" ")).collect();
    let expected = [
        "allow list_tables",
        "audit read_customer",
        "escalate deploy_service",
        "deny drop_table",
        "deny email_customers",
        "deny drop_table",
        "allow report_table_size",
        "audit drop_table",
    ];
    assert_eq!(calls, expected);
    for line in [
        "In production, the balanced posture denies a call that deletes something.",
        "ran list_tables, read_customer, deploy_service, report_table_size; tables left: customers, old_events\n",
        "ran drop_table; tables left: customers\n",
        r#"callward_decisions_total{decision="deny",environment="production",mode="enforce"} 3"#,
        "held until on-call approved it\n            agent sees: deployed checkout\n",
        "agent sees: A person rejected this call, so do not retry it. Their reason: Write only to the affected customers.",
    ] {
        assert!(text.contains(line), "{line} is missing from:\n{text}");
    }
    assert!(!text.contains('\x1b'), "a pipe gets no colour");
}
