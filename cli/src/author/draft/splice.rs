//! Adds items to the lists of a YAML file, and leaves its comments and layout as they are.

use callward_engine::policy::documents;
use serde_json::Value;

use super::yaml::{flow, indented};
use crate::author::outline::Outline;

/// Items, in YAML, for the list `field` of the object at a path such as `[0].spec`.
pub struct Addition {
    pub object: String,
    pub field: &'static str,
    pub items: String,
}

/// The new text. A file that cannot be added to line by line, such as JSON, is laid out anew.
pub fn add(text: &str, additions: &[Addition]) -> anyhow::Result<String> {
    let before = Value::Array(documents(text)?);
    let mut wanted = before.clone();
    for Addition { object, field, items } in additions {
        let pointer = object.replace(['[', '.'], "/").replace(']', "");
        let fields = wanted.pointer_mut(&pointer).and_then(Value::as_object_mut);
        let list = fields.map(|fields| fields.entry(*field).or_insert(Value::Null));
        let items = documents::<Vec<Value>>(items)?.concat();
        match list {
            Some(Value::Array(list)) => list.extend(items),
            Some(empty) if !items.is_empty() => *empty = items.into(),
            _ => {}
        }
    }
    let spliced = |text: &str| {
        let text = additions.iter().try_fold(text.to_owned(), |text, it| insert(&text, it))?;
        let found = Value::Array(documents(&text).ok()?);
        (without_nulls(&found) == without_nulls(&wanted)).then_some(text)
    };
    let anew = || {
        eprintln!("callward: the policy is laid out anew, without its comments.");
        let all = before.as_array().into_iter().flatten().map(block);
        spliced(&all.collect::<Vec<_>>().join("---\n"))
    };
    spliced(text).or_else(anew).ok_or_else(|| anyhow::anyhow!("the policy cannot be extended"))
}

/// A list with only comments in it reads as null.
fn without_nulls(value: &Value) -> Value {
    match value {
        Value::Array(items) => items.iter().map(without_nulls).collect(),
        Value::Object(fields) => (fields.iter().filter(|(_, value)| !value.is_null()))
            .map(|(key, value)| (key.clone(), without_nulls(value)))
            .collect(),
        other => other.clone(),
    }
}

fn insert(text: &str, Addition { object, field, items }: &Addition) -> Option<String> {
    let (outline, lines) = (Outline::of(text), text.lines().collect::<Vec<_>>());
    let indent_of = |line: &str| line.len() - line.trim_start().len();
    let fields = outline.places(object)?;
    let list = fields.iter().find(|(step, _)| step.strip_prefix('.') == Some(field));
    let (_, (line, column)) = *list.or(fields.last())?;
    let margin = column.checked_sub(1)?;
    // The field's value is all that is further in, and any items that are level with it.
    let is_inside = |line: &str| {
        indent_of(line) > margin || indent_of(line) == margin && line.trim_start().starts_with("- ")
    };
    let later = lines.iter().enumerate().skip(line);
    let later = later.filter(|(_, line)| !line.trim().is_empty() && !line.trim().starts_with('#'));
    let inside: Vec<_> = later.take_while(|(_, line)| is_inside(line)).collect();
    let new = match (list, inside.first()) {
        (None, _) => indented(&format!("{field}:\n{}", indented(items, 2)), margin),
        (_, first) => indented(items, first.map_or(margin + 2, |(_, line)| indent_of(line))),
    };
    let (before, after) = lines.split_at_checked(inside.last().map_or(line, |(at, _)| at + 1))?;
    let mut before: Vec<_> = before.iter().map(|line| (*line).to_owned()).collect();
    if list.is_some()
        && let Some(own) = before.get_mut(line.checked_sub(1)?)
    {
        *own = own.replacen(&format!("{field}: []"), &format!("{field}:"), 1);
    }
    let ending = if text.contains("\r\n") { "\r\n" } else { "\n" };
    let all = before.iter().map(String::as_str).chain(new.lines()).chain(after.iter().copied());
    Some(all.flat_map(|line| [line, ending]).collect())
}

/// One field or item to a line.
fn block(value: &Value) -> String {
    let is_nested = |value: &Value| {
        value.as_array().is_some_and(|it| !it.is_empty())
            || value.as_object().is_some_and(|it| !it.is_empty())
    };
    match value {
        Value::Array(items) if is_nested(value) => items
            .iter()
            .map(|item| format!("- {}", indented(&block(item), 2).trim_start()))
            .collect(),
        Value::Object(fields) if is_nested(value) => (fields.iter())
            .map(|(key, value)| match (flow(&key.as_str().into()), is_nested(value)) {
                (key, true) => format!("{key}:\n{}", indented(&block(value), 2)),
                (key, false) => format!("{key}: {}\n", flow(value)),
            })
            .collect(),
        other => flow(other) + "\n",
    }
}
