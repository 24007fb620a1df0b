//! Forms, queries and headers as JSON objects, so that conditions and records treat all alike.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::Serialize;

use super::Json;
use crate::fault::Fault;

/// Far more than the thousand that common servers read.
const MOST_FIELDS: usize = 10_000;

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

/// Some servers also split at `;`. What only they would see gets a name ending in `[;]`, which is
/// another spelling of the name to any condition that reads it.
pub(crate) fn parse(encoded: &[u8]) -> Result<Json, Fault> {
    let after_semicolons = (encoded.split(|&byte| byte == b';').skip(1))
        .filter(|rest| rest.contains(&b'='))
        .filter_map(|rest| form_urlencoded::parse(rest).next())
        .map(|(name, _)| (format!("{name}[;]").into(), "".into()));
    to_json(form_urlencoded::parse(encoded).chain(after_semicolons))
}
