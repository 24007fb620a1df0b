//! A REST call's arguments: its JSON or form body.

use std::collections::HashSet;

use http::request::Parts;

use super::json::JsonError;
use super::{Arguments, FormWatch, Json, MediaType, form, media, overrides};
use crate::fault::Fault;
use crate::limits::Limits;

/// A body that is neither JSON nor a form is opaque, which matters only to a condition that reads it.
pub(super) fn arguments(head: &Parts, body: &[u8], limits: &Limits) -> Result<Arguments, Fault> {
    if body.is_empty() {
        return Ok(Arguments::None);
    }
    let declared = MediaType::of(&head.headers);
    if let Some(mut watch) = FormWatch::of(head) {
        watch.check(body)?;
    }
    // Many servers read JSON whatever the declared type or charset, and `curl -d` declares a form.
    let parsed = Json::parse(body, limits.json_depth);
    match parsed {
        Ok(ref json) => overrides::check_json(head, json)?,
        Err(error) if error != JsonError::Syntax && declared == MediaType::Json => {
            return Err(error.into());
        }
        Err(_) => {}
    }
    if let Err(fault) = media::check_charset(&head.headers, body) {
        return Ok(Arguments::Opaque(fault));
    }
    Ok(match parsed {
        Ok(json) if could_also_be_fields(declared, body) => Arguments::Ambiguous(json),
        Ok(json) => Arguments::Json(json),
        Err(JsonError::Syntax) if declared == MediaType::Form && !starts_like_json(body) => {
            form::parse(body).map_or_else(Arguments::Opaque, Arguments::Form)
        }
        Err(error) => Arguments::Opaque(error.into()),
    })
}

/// Many servers merge the query with the body, and they differ on which one wins.
pub(super) fn check_distinct(head: &Parts, arguments: &Arguments) -> Result<(), Fault> {
    let Some((query, body)) = head.uri.query().zip(arguments.json()) else { return Ok(()) };
    let root = |name: &str| name.split('[').next().unwrap_or_default().to_owned();
    let names: HashSet<_> =
        form_urlencoded::parse(query.as_bytes()).map(|(name, _)| root(&name)).collect();
    if body.members().any(|(name, _)| names.contains(&*name)) {
        return Err(Fault::malformed(
            "A field is in both the query and the body, so send it once.",
        ));
    }
    Ok(())
}

/// A JSON string can hold `&amount=9`, or a whole multipart section.
pub(super) fn could_also_be_fields(declared: MediaType, body: &[u8]) -> bool {
    match declared {
        MediaType::Form | MediaType::Absent => {
            body.iter().any(|byte| b"&;".contains(byte)) && body.contains(&b'=')
        }
        MediaType::Multipart => true,
        _ => false,
    }
}

/// Go's decoder reads one JSON value and ignores what follows, and Python detects UTF-16.
fn starts_like_json(body: &[u8]) -> bool {
    body.trim_ascii_start().first().is_some_and(|byte| b"{[\0\xEF\xFE\xFF".contains(byte))
}
