//! One approval's life, and whose answers count.

use callward_engine::approval::Choice::{Approve, Reject};
use callward_engine::approval::{
    Answer, Caller, Choice, Entry, Phase, Placement, Redemption, Spent, Ticket, Voter, place,
};
use callward_engine::fault::Reason;
use jiff::{SignedDuration, Timestamp};

use crate::support::*;

fn expiry() -> Timestamp {
    now() + SignedDuration::from_hours(1)
}

fn entry(manifests: &[String]) -> Entry {
    let (call, _) = Pod::production(manifests).escalation(&call("deploy")).unwrap();
    let request = (Caller::default(), call, "0123456789abcdef".into());
    match place([].iter(), request, 1, now()).unwrap() {
        Placement::Create(entry) => *entry,
        Placement::Join(entry) => entry.clone(),
    }
}

fn pending() -> Entry {
    entry(&[usual("")])
}

/// `who` is a user's name and then their groups.
fn vote(entry: &mut Entry, who: &str, decision: Choice) -> Result<Phase, String> {
    let mut words = who.split(' ').map(String::from);
    let voter = Voter { username: words.next().unwrap(), groups: words.collect() };
    entry.vote(&voter, Answer { decision, reason: format!("{decision} it") }, now())?;
    Ok(entry.phase(now()))
}

fn voted(decision: Choice) -> Entry {
    let mut entry = pending();
    vote(&mut entry, "approver-1", decision).unwrap();
    entry
}

fn spend(entry: &mut Entry, decision: &str, time: Timestamp) -> Ticket {
    let (name, call) = (entry.name.clone(), entry.spec.call.clone());
    let redemption = Redemption { name, call, decision: decision.into() };
    entry.spend("0123456789abcdef", &redemption, time)
}

/// What becomes of asking again about the call of `like`, with two pending approvals allowed.
fn ask(own: &[Entry], like: &Entry, time: Timestamp) -> Result<String, Reason> {
    let request = (Caller::default(), like.spec.call.clone(), like.spec.binding.clone());
    match place(own.iter(), request, 2, time).map_err(|fault| fault.reason)? {
        Placement::Join(entry) => Ok(format!("join {}", entry.name)),
        Placement::Create(entry) => Ok(format!("create {}", entry.name)),
    }
}

#[test]
fn the_first_decision_to_spend_it_keeps_it() {
    let mut entry = voted(Approve);
    for decision in ["first", "second", "first"] {
        let ticket = spend(&mut entry, decision, now());
        assert_eq!((ticket.phase, ticket.spent_by.as_deref()), (Phase::Spent, Some("first")));
    }
    assert_eq!(entry.phase(expiry()), Phase::Spent);
    assert!(vote(&mut entry, "approver-2", Reject).unwrap_err().ends_with("already spent"));
}

#[test]
fn nothing_else_is_spent() {
    let mut other = voted(Approve);
    other.spec.binding = "another".into();
    for (mut entry, time, phase) in [
        (pending(), now(), Phase::Pending),
        (voted(Reject), now(), Phase::Rejected),
        (voted(Approve), expiry(), Phase::Expired),
        (other, now(), Phase::Expired),
    ] {
        assert_eq!((spend(&mut entry, "first", time).phase, entry.spent), (phase, None));
    }
}

#[test]
fn a_call_passes_only_if_it_spent_the_approval_and_is_not_denied() {
    let passes = |tool, ticket: fn(&str) -> Ticket| {
        let mut judgement = Pod::production(&[usual("")]).judge(&call(tool));
        let ticket = ticket(&judgement.decided[0].id.to_string());
        judgement.decided[0].settle(&ticket);
        (judgement.passes(), outcome(&judgement))
    };
    let own = |id: &str| spend(&mut voted(Approve), id, now());
    assert_eq!(passes("deploy", own), (true, "escalate changes_state".into()));
    assert_eq!(passes("drop_database", own), (false, "deny deletes".into()));
    assert!(!passes("deploy", |_| voted(Approve).ticket(now())).0);
    let anothers = |_: &str| spend(&mut voted(Approve), "another", now());
    assert_eq!(passes("deploy", anothers), (false, "deny approval_used".into()));
}

#[test]
fn a_quorum_takes_different_people() {
    let mut entry = entry(&[usual("approval: {quorum: 2}")]);
    assert_eq!(vote(&mut entry, "approver-1", Approve), Ok(Phase::Pending));
    assert!(vote(&mut entry, "approver-1", Approve).unwrap_err().contains("another person"));
    assert_eq!(vote(&mut entry, "approver-2", Approve), Ok(Phase::Approved));
    assert_eq!(entry.ticket(now()).approvers, ["approver-1", "approver-2"]);
}

#[test]
fn a_voter_must_be_in_a_group_of_every_policy() {
    let mut entry = entry(&[
        usual("approval: {groups: [ops, oncall]}"),
        guardrail("approval: {groups: [security]}"),
    ]);
    for who in ["outsider", "outsider ops oncall", "outsider security"] {
        for decision in [Approve, Reject] {
            assert!(vote(&mut entry, who, decision).unwrap_err().contains("approver groups"));
        }
    }
    assert_eq!(vote(&mut entry, "approver-1 oncall security", Approve), Ok(Phase::Approved));
}

#[test]
fn a_rejection_beats_an_approval_and_stands_until_it_expires() {
    let mut entry = voted(Approve);
    assert_eq!(vote(&mut entry, "approver-2", Reject), Ok(Phase::Rejected));
    assert!(vote(&mut entry, "approver-3", Approve).unwrap_err().ends_with("already rejected"));
    let ticket = entry.ticket(now());
    assert_eq!((ticket.approvers, &*ticket.reason), (vec!["approver-2".into()], "reject it"));
    let own = [entry];
    assert_eq!(ask(&own, &own[0], now()).unwrap(), "join deploy-0123456789-1");
    assert_eq!(ask(&own, &own[0], expiry()).unwrap(), "create deploy-0123456789-2");
}

#[test]
fn a_late_or_overlong_answer_is_refused() {
    let answer = |length| Answer { decision: Approve, reason: "é".repeat(length) };
    let mut entry = pending();
    assert!(entry.vote(&Voter::default(), answer(0), expiry()).unwrap_err().ends_with("expired"));
    assert!(entry.vote(&Voter::default(), answer(501), now()).unwrap_err().contains("longer"));
    assert_eq!(entry.vote(&Voter::default(), answer(500), now()), Ok(()));
}

#[test]
fn any_tool_gives_a_name_that_kubernetes_takes() {
    let mut like = pending();
    for (tool, start) in [
        ("Get_Customer", "get-customer-"),
        ("../resources/read", "resources-read-"),
        ("☃", ""),
        (&"a_".repeat(40), &"a-".repeat(16)),
    ] {
        like.spec.call.tool = tool.into();
        assert_eq!(ask(&[], &like, now()).unwrap(), format!("create {start}0123456789-1"));
    }
}

#[test]
fn pending_and_finished_approvals_are_capped_but_can_still_be_joined() {
    let like = pending();
    let mut other = like.clone();
    other.spec.binding = "another".into();
    let mut spent = other.clone();
    spent.spent = Some(Spent { time: now(), decision: "first".into() });

    let full = [other.clone(), other.clone()];
    assert_eq!(ask(&full, &like, now()), Err(Reason::TooManyApprovals));
    assert!(ask(&full, &other, now()).unwrap().starts_with("join"));
    assert!(ask(&full, &like, expiry()).unwrap().starts_with("create"));
    assert!(ask(&vec![spent.clone(); 11], &like, now()).unwrap().starts_with("create"));
    assert_eq!(ask(&vec![spent; 12], &like, now()), Err(Reason::TooManyApprovals));
}
