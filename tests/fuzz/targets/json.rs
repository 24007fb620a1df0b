//! Canonical JSON means what serde_json says the input means, and masking keeps it JSON.
#![no_main]

use callward_engine::audit::mask;
use callward_engine::normalize::{Json, JsonError};
use serde_json::Value;

const DEPTH: usize = 100;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let unmarked = bytes.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(bytes);
    match (Json::parse(bytes, DEPTH), serde_json::from_slice::<Value>(unmarked)) {
        (Ok(ours), Ok(theirs)) => check(&ours, &theirs),
        // Numbers stay as written, so we take those that no float can hold.
        (Ok(_), Err(error)) => assert!(error.to_string().contains("out of range"), "{error}"),
        (Err(error), Ok(_)) => assert_ne!(error, JsonError::Syntax),
        (Err(_), Err(_)) => {}
    }
});

fn check(ours: &Json, theirs: &Value) {
    assert_eq!(rebuilt(ours), *theirs);
    assert_eq!(Json::parse(ours.text().as_bytes(), DEPTH).unwrap().text(), ours.text());

    let mut masked = Vec::new();
    mask::write_json(ours, &mut masked).unwrap();
    serde_json::from_slice::<Value>(&masked).unwrap();
    let masked = String::from_utf8(masked).unwrap();
    assert!(masked == ours.text() || masked.contains(mask::MASK));
}

fn rebuilt(json: &Json) -> Value {
    if json.is_object() {
        json.members().map(|(key, value)| (key, rebuilt(&value))).collect()
    } else if json.is_array() {
        json.items().map(|item| rebuilt(&item)).collect()
    } else {
        json.as_str().map_or_else(|| serde_json::from_str(json.text()).unwrap(), Value::from)
    }
}
