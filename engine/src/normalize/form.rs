//! Forms, queries and headers as JSON objects, so that conditions and records treat all alike.

use std::borrow::Cow;
use std::collections::BTreeMap;

use http::{HeaderName, HeaderValue};
use serde::Serialize;
use serde_json::{Map, Value};

use super::Json;
use crate::fault::Fault;

/// Far more than the thousand that common servers read.
const MOST_FIELDS: usize = 10_000;
const DEEPEST: usize = 32;

#[derive(Serialize)]
#[serde(untagged)]
enum Values<'a> {
    One(&'a str),
    Many(&'a [Cow<'a, str>]),
}

/// Values are text, and a name that is given more than once has a list.
pub(crate) fn to_json<'a>(
    fields: impl Iterator<Item = (Cow<'a, str>, Cow<'a, str>)>,
) -> Result<Json, Fault> {
    let mut by_name: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (count, (name, value)) in fields.enumerate() {
        if count == MOST_FIELDS {
            return Err(Fault::too_large("The form or query", MOST_FIELDS, "fields"));
        }
        by_name.entry(name).or_default().push(value);
    }
    let object: BTreeMap<_, _> = (by_name.iter())
        .map(|(name, values)| match values.as_slice() {
            [one] => (name, Values::One(one)),
            many => (name, Values::Many(many)),
        })
        .collect();
    serde_json::to_string(&object).map(Json::from_canonical).map_err(|_| Fault::internal())
}

/// Absent if there are none.
pub(crate) fn of_headers<'a>(
    headers: impl Iterator<Item = (&'a HeaderName, &'a HeaderValue)>,
) -> Option<Json> {
    let mut pairs = headers
        .map(|(name, value)| (name.as_str().into(), String::from_utf8_lossy(value.as_bytes())))
        .peekable();
    pairs.peek()?;
    to_json(pairs).ok()
}

/// With `card[number]` as a field inside `card`, and `tag[]` or `tag[0]` as an item of a list.
///
/// Some servers also split at `;`. What only they would see gets a name ending in `[;]`, which is
/// another spelling of the name to any condition that reads it.
pub(crate) fn parse(encoded: &[u8]) -> Result<Json, Fault> {
    let after_semicolons = (encoded.split(|&byte| byte == b';').skip(1))
        .filter(|rest| rest.contains(&b'='))
        .filter_map(|rest| form_urlencoded::parse(rest).next())
        .map(|(name, _)| (format!("{name}[;]").into(), "".into()));
    let mut form = Value::Object(Map::new());
    let mut steps = 0;
    for (name, value) in form_urlencoded::parse(encoded).chain(after_semicolons) {
        let path = bracketed(&name).unwrap_or_else(|| vec![&name]);
        steps += path.len();
        if steps > MOST_FIELDS {
            return Err(Fault::too_large("The form or query", MOST_FIELDS, "fields"));
        }
        insert(&mut form, &path, &value).ok_or_else(|| {
            Fault::malformed(
                "A field of the form or query is given both with and without fields of its own.",
            )
        })?;
    }
    if let Value::Object(fields) = &mut form {
        fields.values_mut().for_each(numbered_to_lists);
    }
    Ok(Json::of(&form))
}

/// Absent for a name that servers split in different ways, which then stays whole.
fn bracketed(name: &str) -> Option<Vec<&str>> {
    let (first, rest) = name.strip_suffix(']')?.split_once('[')?;
    let path: Vec<_> = [first].into_iter().chain(rest.split("][").take(DEEPEST)).collect();
    let is_plain = !path.iter().any(|part| part.contains(['[', ']', ';']))
        && !path.iter().rev().skip(1).any(|part| part.is_empty());
    (is_plain && path.len() <= DEEPEST).then_some(path)
}

fn insert(place: &mut Value, path: &[&str], text: &str) -> Option<()> {
    match (path, &mut *place) {
        ([], Value::Null) => *place = text.into(),
        ([], Value::String(first)) => *place = vec![first.as_str(), text].into(),
        ([] | [""], Value::Array(items)) => items.push(text.into()),
        ([""], Value::Null) => *place = vec![text].into(),
        ([name, more @ ..], Value::Object(fields)) => {
            insert(fields.entry(*name).or_insert(Value::Null), more, text)?;
        }
        ([_, ..], Value::Null) => {
            *place = Map::new().into();
            insert(place, path, text)?;
        }
        _ => return None,
    }
    Some(())
}

fn numbered_to_lists(value: &mut Value) {
    let Value::Object(fields) = value else { return };
    fields.values_mut().for_each(numbered_to_lists);
    let numbers = (0..fields.len()).map(|index| index.to_string());
    if numbers.clone().all(|number| fields.contains_key(&number)) {
        *value = numbers.filter_map(|number| fields.remove(&number)).collect();
    }
}

/// A value as fields of a form or a query, the way [`parse`] reads them.
pub(crate) fn encode(name: &str, value: &Json, out: &mut String) {
    if value.is_object() {
        value.members().for_each(|(key, value)| encode(&format!("{name}[{key}]"), &value, out));
    } else if value.is_array() {
        value.items().for_each(|item| encode(name, &item, out));
    } else {
        form_urlencoded::Serializer::for_suffix(out, 0).append_pair(name, &value.as_field());
    }
}
