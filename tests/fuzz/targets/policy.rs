//! What a sidecar reads from disk: a policy file with its conditions, and the audit log's end.
#![no_main]

use callward_engine::Engine;
use callward_engine::audit::Chain;
use callward_engine::bundle::Bundle;
use callward_engine::fault::Reason;
use callward_engine::labels::Environment;
use callward_engine::limits::Limits;
use callward_engine::normalize::{Body, Request, origin_of};
use callward_engine::policy::{Kind, Policy, read_file};
use jiff::Timestamp;
use serde_json::json;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    check_chain_tail(bytes);
    // Few mutations of a file reach a condition, so the input is also tried as one.
    check_policies(read_file(bytes).unwrap_or_else(|_| vec![with_condition(bytes)]));
});

/// Whatever a crash left in the log, the chain goes on from the last whole line.
fn check_chain_tail(debris: &[u8]) {
    let mut chain = Chain::after(debris).unwrap_or_default();
    let mut log = [debris, b"\n"].concat();
    chain.append(&mut log, |out| serde_json::to_writer(out, debris)).unwrap();
    assert_eq!(Chain::after(&log[log.len().saturating_sub(Chain::TAIL_BYTES)..]), Some(chain));
}

fn with_condition(source: &[u8]) -> Policy {
    let spec = json!({
        "servers": [{
            "name": "crm", "protocol": "http", "url": "http://crm.test", "dataClass": "public",
            "tools": [{"name": "refund", "method": "POST", "path": "/refunds/{id}"}],
        }],
        "rules": [{"name": "any", "when": String::from_utf8_lossy(source), "decision": "deny"}],
    });
    Policy::parse(Kind::ToolPolicy, "condition", &spec).unwrap()
}

fn check_policies(policies: Vec<Policy>) {
    let bundle = Bundle::local(Environment::Staging, policies);
    let Ok(engine) = Engine::new(&bundle, Limits::default()) else { return };
    let sent = serde_json::to_vec(&bundle).unwrap();
    assert_eq!(serde_json::from_slice::<Bundle>(&sent).unwrap(), bundle);

    let (head, ()) =
        http::Request::post("http://crm.test/refunds/7?page=2").body(()).unwrap().into_parts();
    let origin = origin_of(&head, false, None).unwrap();
    let body = Body::Whole(r#"{"amount":600,"to":["é@b.test"],"note":{"urgent":true}}"#.as_bytes());
    let request = Request { head: &head, origin: &origin, announced_by: None, body };
    for decided in engine.judge(&request, Timestamp::UNIX_EPOCH).unwrap().decided {
        assert_ne!(decided.verdict.reason(), Reason::InternalError);
    }
}
