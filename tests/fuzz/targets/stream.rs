//! The sidecar's stream parsers give the same result however the bytes are split.
#![no_main]

use callward_engine::events::{Piece, Splitter};
use callward_sidecar::parsers::{Greeting, Sniffer, listing};
use serde_json::Value;

const EVENT_LIMIT: usize = 300;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let whole = bytes.len().max(1);
    for size in [1, 2 + bytes.len() % 13] {
        assert_eq!(events(bytes, size), events(bytes, whole));
        assert_eq!(greeting(bytes, size), greeting(bytes, whole));
    }
    check_listing(&String::from_utf8_lossy(bytes));
});

/// Each event's name and data. Nothing is lost or added on the way, and new data reads back.
fn events(bytes: &[u8], size: usize) -> Vec<(String, String)> {
    let mut splitter = Splitter::new(EVENT_LIMIT);
    let (mut events, mut passed) = (Vec::new(), Vec::new());
    for piece in bytes.chunks(size).flat_map(|chunk| splitter.push(chunk)) {
        passed.extend(match piece {
            Piece::Oversized(bytes) | Piece::Rest(bytes) => bytes,
            Piece::Event(event) => {
                let rewritten = Splitter::new(usize::MAX).push(&event.with_data("a\nb"));
                assert!(matches!(&rewritten[..], [Piece::Event(new)] if new.data() == "a\nb"));
                events.push((event.name().into(), event.data().into()));
                event.into_bytes()
            }
        });
    }
    assert!(bytes.starts_with(&passed) && bytes.len() - passed.len() <= EVENT_LIMIT);
    events
}

/// The inner value is absent for a fault.
fn greeting(bytes: &[u8], size: usize) -> Option<Option<Greeting>> {
    let mut sniffer = Sniffer::default();
    let mut ends = (size..bytes.len()).step_by(size).chain([bytes.len()]);
    ends.find_map(|end| sniffer.classify(&bytes[..end])).map(Result::ok)
}

/// A client finds no hidden tool in what is passed on.
fn check_listing(reply: &str) {
    let present = |tool: &str| {
        let is_shown = serde_json::from_str::<Value>(tool).is_ok_and(|tool| tool["name"] != "drop");
        is_shown.then(|| tool.to_owned())
    };
    let Ok(filtered) = listing::filter(reply, present) else { return };
    let Ok(reply) = serde_json::from_str::<Value>(filtered.as_deref().unwrap_or(reply)) else {
        return;
    };
    for message in reply.as_array().map_or(std::slice::from_ref(&reply), Vec::as_slice) {
        let mut tools = message["result"]["tools"].as_array().into_iter().flatten();
        assert!(tools.all(|tool| tool["name"] != "drop"));
    }
}
