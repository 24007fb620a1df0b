//! Shutting down.

use crate::support::*;

#[test]
fn a_call_in_flight_finishes_and_is_recorded() {
    let mut rig = Rig::new();
    let mut idle = rig.send("");
    let mut agent = rig.send(rig.mcp(tool_call(1, "query")));
    let mut server = rig.server.accept();
    server.message();

    rig.sidecar.terminate();
    assert_eq!(idle.rest(), "");
    assert_eq!(rig.sidecar.admin("/ready").status(), 503);
    server.send(OK);
    assert_eq!(agent.message().text(), "ok");
    assert!(rig.sidecar.exit_status().success());
    assert_eq!(rig.sidecar.outcome(0)["status"], 200);
}

#[test]
fn an_endless_stream_is_closed_without_waiting() {
    let mut rig = Rig::new();
    let _open = rig.open(&rig.head("GET /api/watch", &[]), EVENTS);
    rig.sidecar.terminate();
    assert!(rig.sidecar.exit_status().success());
    assert_eq!(rig.sidecar.outcome(0)["error"], "the sidecar stopped");
}
