//! Reads and edits JSON values of any shape.

use serde_json::Value;

/// The items of one of an object's lists.
pub fn items<'a>(object: &'a Value, list: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    object.get(list).and_then(Value::as_array).into_iter().flatten()
}

pub fn items_mut<'a>(
    object: &'a mut Value,
    list: &str,
) -> impl Iterator<Item = &'a mut Value> + use<'a> {
    object.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten()
}

pub fn set(object: &mut Value, field: &str, value: impl Into<Value>) {
    object.as_object_mut().map(|fields| fields.insert(field.into(), value.into()));
}

pub fn has_flag(object: &Value, field: &str, flag: bool) -> bool {
    object.get(field) == Some(&Value::Bool(flag))
}

/// A string without its quotes, and anything else as JSON.
pub fn unquoted(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), Into::into)
}
