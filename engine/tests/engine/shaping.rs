//! Result shaping, on generated values.

use std::sync::Arc;

use callward_engine::contract::Shape;
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::support::*;

fn shape(result: &str) -> Arc<Shape> {
    let tool = format!("{{name: read, method: GET, path: /a, result: {result}}}");
    let server = format!(
        "{{name: crm, protocol: http, url: 'http://crm.test', dataClass: public, tools: [{tool}]}}"
    );
    let pod = Pod::staging(&[policy(&format!("servers: [{server}]"))]);
    pod.judge("GET http://crm.test/a").effects.unwrap().shapes.remove(0)
}

fn shaped(shape: &Shape, text: &str) -> String {
    String::from_utf8(shape.body(text.as_bytes(), false, Default::default()).unwrap()).unwrap()
}

fn values() -> impl Strategy<Value = Value> {
    let keys = || prop::sample::select(&["id", "owner", "name", "password", "email", "é\"\\"][..]);
    let texts = prop::sample::select(
        &["plain", "ann@example.com", "a\n\"b\"", "ghp_0123456789abcdefghij", ""][..],
    );
    let leaves = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        texts.prop_map(Value::from)
    ];
    leaves.prop_recursive(4, 48, 5, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..5).prop_map(Value::from),
            prop::collection::btree_map(keys(), inner, 0..5).prop_map(Value::from_iter),
        ]
    })
}

fn outline(value: &Value) -> Value {
    match value {
        Value::Array(items) => items.iter().map(outline).collect(),
        Value::Object(members) => {
            members.iter().map(|(key, value)| (key.clone(), outline(value))).collect()
        }
        Value::String(_) => "".into(),
        Value::Number(_) => 0.into(),
        other => other.clone(),
    }
}

fn has_only(value: &Value, path: &[&str]) -> bool {
    match (value, path) {
        (_, []) | (Value::Null, _) => true,
        (Value::Array(items), _) => items.iter().all(|item| has_only(item, path)),
        (Value::Object(members), [first, rest @ ..]) => {
            members.iter().all(|(key, it)| key == first && has_only(it, rest))
        }
        _ => false,
    }
}

proptest! {
    #![proptest_config(crate::properties::config())]

    #[test]
    fn redaction_keeps_the_structure_and_no_secret(value in values()) {
        let value = json!([value]);
        let text = shaped(&shape("{redact: [secrets, pii]}"), &format!("{value:#}").replace('@', "\\u0040"));
        prop_assert!(!text.contains("example.com") && !text.contains("ghp_"), "{}", text);
        prop_assert_eq!(outline(&serde_json::from_str(&text).unwrap()), outline(&value));
    }

    #[test]
    fn nothing_but_the_named_fields_is_left(value in values()) {
        let text = shaped(&shape("{fields: [owner.name]}"), &json!([value]).to_string());
        prop_assert!(has_only(&serde_json::from_str(&text).unwrap(), &["owner", "name"]), "{}", text);
    }
}

#[test]
fn personal_data_is_told_from_ids_and_times() {
    let pii = shape("{redact: [pii]}");
    for personal in [
        "4242 4242 4242 4242",
        "378282246310005",
        "DE89 3704 0044 0532 0130 00",
        "+49 30 1234567",
        "(415) 555-0132",
        "078-05-1120",
        "zoë@example.co.uk",
    ] {
        assert_eq!(shaped(&pii, &format!("see {personal}.")), "see [masked].");
    }
    for ordinary in [
        "1735992000000",
        "4242424242424241",
        "2027-01-04 12:00:00+01:00",
        "550e8400-e29b-41d4-a716-446655440000",
        "10.20.30.40",
        "left-pad@1.3.0",
    ] {
        assert_eq!(shaped(&pii, &format!("see {ordinary}.")), format!("see {ordinary}."));
    }
}

#[test]
fn a_value_is_masked_by_the_name_beside_it() {
    let pairs = r#"[{"Name":"DB_PASSWORD","Value":"x"},{"value":["x"],"name":"DB_PASSWORD"},{"value":"y","key":"team"}]"#;
    assert_eq!(shaped(&shape("{redact: [secrets]}"), pairs), pairs.replace('x', "[masked]"));
    let only_values = shaped(&shape("{redact: [secrets], fields: [Value]}"), pairs);
    assert_eq!(only_values, r#"[{"Value":"[masked]"},{},{}]"#);
}

#[test]
fn what_cannot_be_read_is_not_passed_on() {
    let utf16: Vec<_> = "ann@example.com".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let deep = "[".repeat(200) + &"]".repeat(200);
    for (result, body) in [
        ("{redact: [pii]}", &utf16[..]),
        ("{redact: [pii]}", b"\xff\xd8"),
        ("{redact: [pii]}", br#"[{"dateOfBirth":"1990","cut":"\ud83d"}]"#),
        ("{fields: [id]}", b"prose"),
        ("{fields: [id]}", br#"{"id":1} tail"#),
        ("{fields: [id]}", deep.as_bytes()),
    ] {
        assert!(shape(result).body(body, false, Default::default()).is_err(), "{result} {body:?}");
    }
}
