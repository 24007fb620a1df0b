//! An agent that is told that its call is pending, and what an approval lets it do later.

use callward_engine::approval::Choice;
use serde_json::json;

use crate::support::*;

const ESCALATED: &str = "changes_state";

fn put(rig: &Rig) -> Vec<u8> {
    rig.request("PUT /api/items/1?to=a", &[JSON], r#"{"id":9007199254740992}"#)
}

fn approved() -> Rig {
    let rig = Rig::new();
    rig.refuses(&put(&rig), ESCALATED);
    rig.approve(0);
    rig
}

#[test]
fn the_same_call_joins_its_approval_and_then_runs_once() {
    let rig = Rig::new();
    for index in 0..2 {
        let (reply, name) = (rig.refuses(&put(&rig), ESCALATED), rig.await_approval(0).name);
        assert_eq!((reply.status(), reply.header("retry-after")), (403, Some("30")));
        assert_eq!(reply.json()["approval"], name);
        let expected = json!({"name": name, "state": "pending", "approvers": []});
        assert_eq!(rig.sidecar.decision(index)["approval"], expected);
    }
    rig.approve(0);
    assert_eq!(rig.passes(&put(&rig)).text(), r#"{"id":9007199254740992}"#);
    assert_eq!(rig.sidecar.metric("callward_approvals_requested_total"), Some(1));

    let again = rig.refuses(&put(&rig), ESCALATED);
    assert_eq!(again.json()["approval"], rig.await_approval(1).name);
    assert_eq!(rig.sidecar.metric("callward_approvals_requested_total"), Some(2));
}

#[test]
fn a_changed_call_needs_its_own_approval() {
    let rig = approved();
    for (from, to) in [("items/1", "items/2"), ("to=a", "to=b"), ("740992", "740993")] {
        let changed = String::from_utf8(put(&rig)).unwrap().replace(from, to);
        rig.refuses(changed.as_bytes(), ESCALATED);
    }
    assert_eq!(rig.approvals().len(), 4);
    rig.passes(&put(&rig));
}

#[test]
fn an_expired_approval_runs_nothing() {
    let rig = approved();
    rig.expire(0, 0);
    assert_eq!(rig.refuses(&put(&rig), ESCALATED).json()["approval"], rig.await_approval(1).name);
}

#[test]
fn a_changed_contract_or_a_deny_beats_the_approval() {
    let mut rig = approved();
    rig.change(|spec| spec["servers"][1]["tools"][2]["dataClass"] = json!("restricted"));
    assert_eq!(rig.refuses(&put(&rig), ESCALATED).json()["approval"], rig.await_approval(1).name);
    rig.approve(1);
    rig.change(|spec| spec["rules"] = json!([{"name": "no", "match": {}, "decision": "deny"}]));
    rig.refuses(&put(&rig), "rule");
    rig.assert_nothing_spent();
}

#[test]
fn a_rejection_stands() {
    let rig = approved();
    rig.vote(0, Choice::Reject, "Not today.");
    for _ in 0..2 {
        let reply = rig.refuses(&put(&rig), "approval_rejected");
        assert_eq!((reply.status(), reply.header("retry-after")), (403, None));
        assert!(reply.json()["detail"].as_str().unwrap().ends_with("Not today."));
    }
    assert_eq!(rig.approvals().len(), 1);
}

#[test]
fn a_restart_loses_no_approval_and_doubles_none() {
    let mut rig = Rig::holding("");
    let _cut_off = rig.hold(&put(&rig));
    rig.sidecar.restart();
    rig.approve(0);
    rig.sidecar.restart();
    rig.passes(&put(&rig));
    rig.sidecar.restart();
    let _held_anew = rig.hold(&put(&rig));
    rig.server.assert_untouched();
}

#[test]
fn pending_approvals_are_capped() {
    let rig = Rig::limited("pendingApprovals=2");
    let item = |id| rig.head(&format!("PUT /api/items/{id}"), &[]);
    for id in [1, 2, 1] {
        rig.refuses(&item(id), ESCALATED);
    }
    let reply = rig.refuses(&item(3), "too_many_approvals");
    assert_eq!((reply.status(), reply.header("retry-after")), (429, Some("30")));
    assert_eq!(rig.approvals().len(), 2);
    rig.approve(0);
    rig.refuses(&item(3), ESCALATED);
}

#[test]
fn a_call_does_not_run_when_approvals_cannot_be_reached() {
    let rig = approved();
    std::fs::remove_dir_all(rig.sidecar.path("state/approvals")).unwrap();
    assert_eq!(rig.refuses(&put(&rig), "approval_unavailable").status(), 403);
}

#[test]
fn nobody_is_asked_about_a_batch_or_in_shadow_mode() {
    let mut rig = Rig::holding("");
    let batch = json!([tool_call(1, "deploy"), tool_call(2, "deploy")]);
    assert!(rig.refuses(&rig.mcp(batch), ESCALATED).text().contains("not in a batch"));
    rig.change(|spec| spec["mode"] = json!("shadow"));
    rig.passes(&put(&rig));
    let record = rig.sidecar.decision(2);
    assert_eq!([&record["mode"], &record["decision"]], ["shadow", "escalate"]);
    assert_eq!(rig.approvals(), []);
}

#[test]
fn an_approval_that_is_cleaned_up_stays_in_the_audit_log() {
    let mut rig = approved();
    rig.refuses(&rig.mcp(tool_call(1, "deploy")), ESCALATED);
    let (old, recent) = (rig.await_approval(0).name, rig.await_approval(1).name);
    rig.expire(0, 2);
    rig.expire(1, 0);
    rig.sidecar.restart();
    wait_for("the clean-up", || (rig.approvals().len() == 1).then_some(()));
    assert_eq!(rig.await_approval(0).name, recent);
    let lines = rig.sidecar.records("approval");
    assert_eq!(lines.len(), 1);
    assert_eq!(
        [&lines[0]["name"], &lines[0]["state"], &lines[0]["votes"][0]["user"]],
        [&old, "expired", "approver-1"]
    );
}
