//! One HTTP request, written as on the wire, from its origin to its record.
#![no_main]

use std::sync::LazyLock;

use callward_engine::audit::Chain;
use callward_engine::bundle::Bundle;
use callward_engine::fault::Reason;
use callward_engine::labels::Environment;
use callward_engine::limits::Limits;
use callward_engine::normalize::{Body, FormWatch, Request, origin_of};
use callward_engine::policy::read_file;
use callward_engine::{Engine, Judgement};
use http::request::Parts;
use jiff::Timestamp;
use serde_json::Value;

static ENGINE: LazyLock<Engine> = LazyLock::new(|| {
    let policies = read_file(include_bytes!("request.yaml")).unwrap();
    Engine::new(&Bundle::local(Environment::Staging, policies), Limits::default()).unwrap()
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((head, body)) = parse(bytes) else { return };
    check_form_watch(&head, body);
    let Ok(origin) = origin_of(&head, false, None) else { return };
    let request =
        Request { head: &head, origin: &origin, announced_by: None, body: Body::Whole(body) };
    let judgement = ENGINE.judge(&request, Timestamp::UNIX_EPOCH).unwrap();
    check_records(&judgement);
    if judgement.passes() {
        check_may_pass(&head, body, &judgement);
    }
});

fn parse(bytes: &[u8]) -> Option<(Parts, &[u8])> {
    let end = bytes.windows(2).position(|pair| pair == b"\n\n")?;
    let mut lines = str::from_utf8(&bytes[..end]).ok()?.lines();
    let (method, uri) = lines.next()?.split_once(' ')?;
    let request = (lines.filter_map(|line| line.split_once(": ")))
        .fold(http::Request::builder(), |request, (name, value)| request.header(name, value));
    Some((request.method(method).uri(uri).body(()).ok()?.into_parts().0, &bytes[end + 2..]))
}

fn check_form_watch(head: &Parts, body: &[u8]) {
    let in_pieces = |size: usize| {
        FormWatch::of(head)
            .map(|mut watch| body.chunks(size).try_for_each(|piece| watch.check(piece)))
    };
    for size in [7, 150] {
        assert_eq!(in_pieces(size), in_pieces(usize::MAX));
    }
}

fn check_records(judgement: &Judgement) {
    for decided in &judgement.decided {
        assert_ne!(decided.verdict.reason(), Reason::InternalError);
        let mut line = Vec::new();
        Chain::default()
            .append(&mut line, |out| ENGINE.write_record(judgement, decided, out))
            .unwrap();
        serde_json::from_slice::<serde::de::IgnoredAny>(&line).unwrap();
        assert_eq!(line.iter().filter(|&&byte| byte == b'\n').count(), 1);
    }
}

/// A plain server's reading of the request is nothing that the policy forbids.
fn check_may_pass(head: &Parts, body: &[u8], judgement: &Judgement) {
    let path = head.uri.path().to_lowercase();
    assert!(!path.split('/').any(|segment| segment == ".."));
    assert!(!["/files/admin", "/items/root"].contains(&head.uri.path()));
    let Ok(body) = serde_json::from_slice::<Value>(body) else { return };
    if path == "/refunds" {
        assert!(body["amount"].as_f64().is_none_or(|amount| amount < 501.0));
    }
    let messages = body.as_array().map_or(std::slice::from_ref(&body), Vec::as_slice);
    for message in messages.iter().filter(|_| judgement.is_mcp) {
        assert!(message["method"] != "tools/call" || message["params"]["name"] == "search");
    }
}
