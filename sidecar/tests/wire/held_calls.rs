//! A call that waits for a person, and each way in which its wait can end.

use callward_engine::approval::Choice;
use serde_json::{Value, json};

use crate::support::*;

fn put(rig: &Rig) -> Vec<u8> {
    rig.request("PUT /api/items/1", &[JSON], "{}")
}

fn serve(rig: &Rig, reply: &str) -> Message {
    let mut server = rig.server.accept();
    let seen = server.message();
    server.send(reply);
    seen
}

/// The agent's end of a held MCP call whose first progress notice has arrived.
fn hold_with_progress(rig: &Rig) -> Wire {
    let headers = [JSON, "Accept: application/json, text/event-stream"];
    let mut agent = rig.send(rig.request("POST /mcp", &headers, call_with_progress().to_string()));
    assert_eq!(agent.head().header("content-type"), Some("text/event-stream"));
    let notice = String::from_utf8(agent.chunk().unwrap()).unwrap();
    assert!(notice.contains(r#""progressToken":"p""#), "{notice}");
    agent
}

fn last_event(mut agent: Wire) -> Value {
    let rest = String::from_utf8(std::iter::from_fn(|| agent.chunk()).flatten().collect()).unwrap();
    serde_json::from_str(rest.rsplit_once("data: ").unwrap().1).unwrap()
}

#[test]
fn approved_in_time_it_completes_with_one_record() {
    let rig = Rig::holding("");
    let mut agent = rig.hold(&put(&rig));
    rig.await_held(1);
    rig.passes(&rig.mcp(tool_call(1, "query")));
    rig.vote(0, Choice::Approve, "Fine.");
    assert_eq!(serve(&rig, OK).text(), "{}");
    let (reply, record, entry) = (agent.message(), rig.sidecar.decision(1), rig.await_approval(0));
    assert_eq!((reply.text(), reply.header("callward-decision")), ("ok", Some("escalate")));
    assert_eq!(
        record["approval"],
        json!({"name": entry.name, "state": "approved", "approvers": ["approver-1"], "reason": "Fine."})
    );
    assert_eq!(record["id"], entry.spent.unwrap().decision);
    assert_eq!(rig.sidecar.outcome(1)["id"], record["id"]);
    assert_eq!(rig.sidecar.decisions().len(), 2);
    let escalations =
        r#"callward_decisions_total{decision="escalate",environment="production",mode="enforce"}"#;
    assert_eq!(rig.sidecar.metric(escalations), Some(1));
    rig.await_held(0);
}

#[test]
fn the_hold_runs_out() {
    let rig = Rig::changed(|spec| spec["approval"] = json!({"hold": "50ms"}));
    assert_eq!(rig.refuses(&put(&rig), "changes_state").status(), 403);
    assert_eq!(rig.sidecar.decision(0)["approval"]["state"], "pending");
}

#[test]
fn the_approval_expires_meanwhile() {
    let rig = Rig::holding("");
    let mut agent = hold_with_progress(&rig);
    rig.expire(0, 0);
    assert_eq!(rig.sidecar.decision(0)["approval"]["state"], "expired");
    assert!(agent.chunk().is_some());
    rig.assert_nothing_spent();
}

#[test]
fn exactly_one_of_many_racers_runs() {
    let rig = Rig::holding("");
    let mut racers: Vec<_> = (0..20).map(|_| rig.send(put(&rig))).collect();
    rig.await_held(20);
    // Questions are taken in turn, so once a later one has its approval, the racers have asked.
    let _later: Vec<_> =
        (2..6).map(|id| rig.hold(&rig.head(&format!("PUT /api/items/{id}"), &[]))).collect();
    rig.approve(0);
    serve(&rig, OK);
    let replies: Vec<_> = racers.iter_mut().map(Wire::message).collect();
    let (ran, refused): (Vec<_>, Vec<_>) = replies.iter().partition(|reply| reply.status() == 200);
    assert_eq!(ran.len(), 1);
    assert!(refused.iter().all(|reply| reply.json()["reason"] == "approval_used"));
    assert_eq!(rig.sidecar.decisions().len(), 20);
    rig.server.assert_untouched();
}

#[test]
fn a_policy_that_denies_by_then_wins() {
    let mut rig = Rig::holding("");
    let mut agent = rig.hold(&put(&rig));
    rig.change(|spec| spec["rules"] = json!([{"name": "no", "match": {}, "decision": "deny"}]));
    rig.approve(0);
    assert_eq!(agent.message().json()["reason"], "rule");
    assert_eq!(rig.sidecar.decision(0)["approval"]["state"], "unused");
    rig.assert_nothing_spent();
}

#[test]
fn a_contract_that_changed_meanwhile_is_asked_about_anew() {
    let mut rig = Rig::holding("");
    let mut agent = rig.hold(&put(&rig));
    rig.change(|spec| spec["servers"][1]["tools"][2]["dataClass"] = json!("restricted"));
    rig.approve(0);
    rig.await_approval(1);
    rig.server.assert_untouched();
    rig.approve(1);
    serve(&rig, OK);
    assert_eq!(agent.message().text(), "ok");
    assert_eq!(rig.await_approval(0).spent, None);
}

#[test]
fn a_caller_that_hung_up_is_recorded_and_spends_nothing() {
    let rig = Rig::holding("");
    drop(rig.hold(&put(&rig)));
    assert_eq!(rig.sidecar.decision(0)["decision"], "escalate");
    drop(hold_with_progress(&rig));
    assert_eq!(rig.sidecar.decision(1)["approval"]["state"], "abandoned");
    rig.approve(0);
    rig.approve(1);
    rig.assert_nothing_spent();
    rig.passes(&put(&rig));
}

#[test]
fn a_cancelled_call_spends_nothing() {
    let rig = Rig::holding("");
    let agent = hold_with_progress(&rig);
    let cancel = |id: u32, headers: &[&str]| {
        let message = json!({"method": "notifications/cancelled", "params": {"requestId": id}});
        rig.passes(&rig.request("POST /mcp", headers, message.to_string()));
    };
    cancel(2, &[JSON]);
    cancel(1, &[JSON, "Mcp-Session-Id: another"]);
    assert_eq!(rig.sidecar.metric("callward_held_calls"), Some(1));
    cancel(1, &[JSON]);
    assert_eq!(last_event(agent)["result"]["isError"], true);
    assert_eq!(rig.sidecar.decision(0)["approval"]["state"], "abandoned");
    rig.approve(0);
    rig.assert_nothing_spent();
}

#[test]
fn a_cancellation_counts_in_a_batch_too() {
    let rig = Rig::holding("");
    let agent = hold_with_progress(&rig);
    let batch = json!([
        {"method": "notifications/roots/list_changed"},
        {"method": "notifications/cancelled", "params": {"requestId": 1}},
    ]);
    rig.passes(&rig.request("POST /mcp", &[JSON], batch.to_string()));
    assert_eq!(last_event(agent)["result"]["isError"], true);
    assert_eq!(rig.sidecar.decision(0)["approval"]["state"], "abandoned");
}

#[test]
fn a_call_whose_event_stream_closed_spends_nothing() {
    let rig = Rig::holding("");
    let (mut stream, mut server) = rig.open(&rig.head("GET /mcp", &[]), EVENTS);
    server.send(chunk("event: endpoint\ndata: /messages?session=1\n\n"));
    stream.chunk();
    let call = call_with_progress().to_string();
    let _still_open = rig.send(rig.request("POST /messages?session=1", &[JSON], call));
    assert!(String::from_utf8(stream.chunk().unwrap()).unwrap().contains("notifications/progress"));
    drop(stream);
    assert_eq!(rig.sidecar.decision(0)["approval"]["state"], "abandoned");
    rig.approve(0);
    rig.assert_nothing_spent();
}

#[test]
fn after_progress_any_ending_arrives_as_an_event() {
    let rig = Rig::holding("");
    let agent = hold_with_progress(&rig);
    rig.approve(0);
    let result = "{\"id\":1,\r\n\r\n\"result\":{}}";
    let length = result.len();
    serve(
        &rig,
        &format!(
            "HTTP/1.1 200 OK\r\n{JSON}\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n{result}"
        ),
    );
    assert_eq!(last_event(agent), json!({"id": 1, "result": {}}));

    let agent = hold_with_progress(&rig);
    rig.approve(1);
    serve(&rig, &OK.replace("200 OK", "500 Internal Server Error"));
    assert!(last_event(agent)["error"]["message"].as_str().unwrap().contains("status 500"));

    let agent = hold_with_progress(&rig);
    rig.vote(2, Choice::Reject, "Not\ntoday.");
    let fields = &last_event(agent)["result"]["_meta"]["callward.dev/decision"];
    assert_eq!([&fields["decision"], &fields["reason"]], ["deny", "approval_rejected"]);
    assert!(fields["detail"].as_str().unwrap().ends_with("Not\ntoday."));
}

#[test]
fn a_shutdown_answers_it_as_pending() {
    let mut rig = Rig::holding("");
    let (mut plain, with_progress) = (rig.hold(&put(&rig)), hold_with_progress(&rig));
    rig.sidecar.terminate();
    assert_eq!(plain.message().json()["approval"], rig.await_approval(0).name);
    assert_eq!(last_event(with_progress)["result"]["isError"], true);
    assert!(rig.sidecar.exit_status().success());
    for index in 0..2 {
        assert_eq!(rig.sidecar.decision(index)["approval"]["state"], "pending");
    }
}

#[test]
fn held_calls_are_capped() {
    let rig = Rig::holding("heldCalls=2");
    let _held = [rig.hold(&put(&rig)), rig.send(put(&rig))];
    rig.await_held(2);
    assert_eq!(rig.refuses(&put(&rig), "too_many_approvals").status(), 429);
    rig.passes(&rig.head("GET /api/items/1", &[]));
}

#[test]
fn calls_are_held_only_while_memory_is_left_for_allowed_ones() {
    let rig = Rig::holding("memoryBytes=5000000");
    let mut crowd = Vec::new();
    while rig.sidecar.decisions().is_empty() && crowd.len() < 200 {
        crowd.push(rig.send(put(&rig)));
        wait_for("the call to be held or answered", || {
            let held = rig.sidecar.metric("callward_held_calls")? as usize;
            (held + rig.sidecar.decisions().len() >= crowd.len()).then_some(())
        });
    }
    assert_eq!(rig.sidecar.decision(0)["approval"]["state"], "pending");
    rig.passes(&rig.request("POST /api/search", &[JSON], json!("x".repeat(50_000)).to_string()));
}

#[test]
fn a_body_that_would_crowd_out_others_is_not_held() {
    let rig = Rig::holding("bodyBytes=200000,eventBytes=200000,bufferedBytes=300000");
    let sized = |line, size| rig.request(line, &[JSON], json!("x".repeat(size)).to_string());
    let mut held = rig.hold(&sized("PUT /api/items/1", 90_000));
    rig.passes(&sized("POST /api/search", 190_000));
    rig.approve(0);
    serve(&rig, OK);
    assert_eq!(held.message().text(), "ok");

    let large = sized("PUT /api/items/2", 190_000);
    assert_eq!(rig.refuses(&large, "changes_state").status(), 403);
    rig.approve(1);
    rig.passes(&large);
}

#[test]
fn an_approved_stream_lasts_until_a_policy_denies_it() {
    let mut rig = Rig::holding("");
    let rule =
        |decision| json!([{"name": "ask", "match": {"tools": ["watch"]}, "decision": decision}]);
    rig.change(|spec| spec["rules"] = rule("escalate"));
    let mut agent = rig.hold(&rig.head("GET /api/watch", &[]));
    rig.approve(0);
    let mut server = rig.server.accept();
    server.message();
    server.send(EVENTS);
    assert_eq!(agent.head().status(), 200);

    rig.change(|spec| spec["servers"][0]["tools"][1]["action"] = json!("read"));
    server.send(chunk(":\n\n"));
    agent.expect(chunk(":\n\n"));
    rig.change(|spec| spec["rules"] = rule("deny"));
    assert_eq!(agent.rest(), "");
}
