//! What a REST caller is told.

use serde_json::json;

use crate::support::*;

#[test]
fn a_reply_that_passes_names_its_decision() {
    let rig = Rig::new();
    for (index, (path, decision)) in
        [("items/1", "allow"), ("customer", "audit")].into_iter().enumerate()
    {
        let forged =
            "HTTP/1.1 204 No Content\r\nCallward-Decision: forged\r\nConnection: close\r\n\r\n";
        let (_, reply) = rig.exchange(&rig.head(&format!("GET /api/{path}"), &[]), forged);
        let record = rig.sidecar.decision(index);
        assert_eq!(record["decision"], decision);
        assert_eq!(reply.header("callward-decision"), Some(decision));
        assert_eq!(reply.header("callward-decision-id"), record["id"].as_str());
    }
}

#[test]
fn a_refusal_is_a_problem_document_with_nothing_of_the_policy() {
    let rig = Rig::new();
    let cases = [
        (rig.head("DELETE /api/items/1", &[]), "deny", "deletes"),
        (rig.head("PUT /api/items/1", &[]), "escalate", "changes_state"),
        (rig.head("GET /api/secrets", &[]), "deny", "unknown_tool"),
        (head("localhost:1", "GET /", &[]), "deny", "unknown_destination"),
        (head("localhost:1", "CONNECT localhost:1", &[]), "deny", "unknown_destination"),
    ];
    for (index, (request, decision, reason)) in cases.into_iter().enumerate() {
        let reply = rig.refuses(&request, reason);
        assert_eq!(reply.status(), 403);
        assert_eq!(reply.header("content-type"), Some("application/problem+json"));
        assert_eq!(reply.header("callward-decision"), Some(decision));
        let (mut problem, record) = (reply.json(), rig.sidecar.decision(index));
        assert!(problem["detail"].take().as_str().unwrap().ends_with('.'));
        let mut expected = json!({"title": "Forbidden", "status": 403, "decision": decision, "reason": reason, "detail": null, "id": record["id"]});
        if decision == "escalate" {
            expected["approval"] = record["approval"]["name"].clone();
        }
        assert_eq!(problem, expected);
    }
}

#[test]
fn a_refused_upload_is_answered_and_its_connection_stays_usable() {
    let rig = Rig::new();
    let mut agent = rig.send(rig.request("DELETE /api/items/1", &[], vec![0; 12 << 20]));
    assert_eq!(agent.message().status(), 403);
    agent.send(rig.head("DELETE /api/items/1", &[]));
    assert_eq!(agent.message().json()["reason"], "deletes");
    rig.server.assert_untouched();
}

#[test]
fn an_upload_that_waits_for_leave_is_refused_unsent() {
    let rig = Rig::new();
    let headers = ["Expect: 100-continue", "Content-Length: 99999999"];
    assert_eq!(rig.refuses(&rig.head("DELETE /api/items/1", &headers), "deletes").status(), 403);
    // A person can approve only a body that has been read whole.
    assert_eq!(rig.refuses(&rig.head("PUT /api/items/1", &headers), "too_large").status(), 413);
}
