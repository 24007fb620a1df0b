//! Takes the tools that an agent could never call out of a `tools/list` result.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::value::{RawValue, to_raw_value};

/// Values stay as the server wrote them: the order of a schema's properties matters to a model.
type Object<'a> = BTreeMap<String, &'a RawValue>;

#[derive(Debug)]
pub struct Unreadable;

impl From<serde_json::Error> for Unreadable {
    fn from(_: serde_json::Error) -> Self {
        Self
    }
}

/// Whether the key `tools` occurs, plainly or with an escaped letter.
pub fn may_hold_list(reply: &[u8]) -> bool {
    [&br#""tools""#[..], br"\u006", br"\u007"]
        .iter()
        .any(|sign| memchr::memmem::find(reply, sign).is_some())
}

/// Absent if the reply, one message or a batch, holds no tool list.
pub fn filter(reply: &str, offers: impl Fn(&str) -> bool) -> Result<Option<String>, Unreadable> {
    if !may_hold_list(reply.as_bytes()) {
        return Ok(None);
    }
    let reply = reply.trim_start_matches('\u{feff}').trim_start();
    if !reply.starts_with('[') {
        return filter_message(reply, &offers);
    }
    let messages = serde_json::from_str::<Vec<&RawValue>>(reply)?.into_iter().map(|message| {
        Ok(filter_message(message.get(), &offers)?.unwrap_or_else(|| message.get().to_owned()))
    });
    Ok(Some(format!("[{}]", messages.collect::<Result<Vec<_>, Unreadable>>()?.join(","))))
}

fn filter_message(
    message: &str,
    offers: &impl Fn(&str) -> bool,
) -> Result<Option<String>, Unreadable> {
    #[derive(Deserialize)]
    struct Tool {
        name: String,
    }
    let mut message: Object = serde_json::from_str(message)?;
    let result =
        message.get("result").and_then(|result| serde_json::from_str::<Object>(result.get()).ok());
    let Some(mut result) = result else { return Ok(None) };
    let Some(tools) = result.get("tools") else { return Ok(None) };
    let mut tools: Vec<&RawValue> = serde_json::from_str(tools.get())?;
    tools.retain(|tool| {
        serde_json::from_str::<Tool>(tool.get()).is_ok_and(|tool| offers(&tool.name))
    });

    let (tools, private) = (to_raw_value(&tools)?, to_raw_value("private")?);
    result.insert("tools".into(), &tools);
    // The list now depends on who asked, so no shared cache may keep it.
    if result.contains_key("cacheScope") || result.contains_key("ttlMs") {
        result.insert("cacheScope".into(), &private);
    }
    let result = to_raw_value(&result)?;
    message.insert("result".into(), &result);
    Ok(Some(serde_json::to_string(&message)?))
}
