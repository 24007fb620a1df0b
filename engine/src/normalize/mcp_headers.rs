//! Routing headers repeat parts of an MCP message. A gateway may act on them, so they must agree.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use http::{HeaderMap, HeaderValue};

use super::Json;
use super::mcp::{Intent, Message, is_stateless};
use super::name::alike;
use crate::fault::{Fault, Reason};

/// How far into the arguments a mirrored parameter is looked for.
const DEEPEST_PARAMETER: usize = 8;

pub(super) fn check(headers: &HeaderMap, message: &Message) -> Result<(), Fault> {
    let (name, arguments) = match &message.intent {
        Ok(Intent::CallTool { name, arguments }) => (Some(name), Some(arguments)),
        Ok(Intent::Read { name, .. }) => (Some(name), None),
        _ => (None, None),
    };
    let mut parameters = Vec::new();
    let are_required = message.id.is_some() && is_stateless(headers);
    let mut agree = !are_required
        || headers.contains_key("mcp-method")
            && (name.is_none() || headers.contains_key("mcp-name"));
    for (header, value) in headers.iter().filter(|(name, _)| name.as_str().starts_with("mcp")) {
        match header.as_str().replace('_', "-").as_str() {
            "mcp-method" => {
                let method = message.method.as_ref().and_then(Json::as_str);
                agree &= method.is_some_and(|method| method.as_bytes() == value);
            }
            "mcp-name" => agree &= name.is_none_or(|name| *decoded(value) == *name.as_bytes()),
            header => parameters.extend(header.strip_prefix("mcp-param-").map(|name| Parameter {
                name: name.to_owned(),
                value: decoded(value),
                equals_namesake: None,
                equals_any: false,
            })),
        }
    }
    if let Some(arguments) = arguments.filter(|_| !parameters.is_empty()) {
        compare(arguments, &mut parameters, DEEPEST_PARAMETER);
        agree &=
            parameters.iter().all(|header| header.equals_namesake.unwrap_or(header.equals_any));
    }
    if agree {
        return Ok(());
    }
    Err(Fault::new(Reason::HeaderMismatch, "An Mcp- header does not match the request's body."))
}

/// Only the tool's schema says which argument a header mirrors: its namesake, or else any.
struct Parameter<'a> {
    name: String,
    value: Cow<'a, [u8]>,
    equals_namesake: Option<bool>,
    equals_any: bool,
}

fn compare(object: &Json, parameters: &mut [Parameter], depth: usize) {
    for (key, value) in object.members() {
        if value.is_object() {
            if depth > 0 {
                compare(&value, parameters, depth - 1);
            }
            continue;
        }
        let text = value.as_str().unwrap_or_else(|| value.text().trim_end_matches(".0").into());
        for parameter in parameters.iter_mut() {
            let equal = *parameter.value == *text.as_bytes();
            parameter.equals_any |= equal;
            if alike(&parameter.name, &key) {
                *parameter.equals_namesake.get_or_insert(false) |= equal;
            }
        }
    }
}

fn decoded(value: &HeaderValue) -> Cow<'_, [u8]> {
    let wrapped =
        value.as_bytes().strip_prefix(b"=?base64?").and_then(|rest| rest.strip_suffix(b"?="));
    let unwrapped = wrapped.and_then(|encoded| BASE64_STANDARD.decode(encoded).ok());
    unwrapped.map_or(value.as_bytes().into(), Cow::Owned)
}
