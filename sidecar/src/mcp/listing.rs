//! Turns a `tools/list` result into the catalogue that an agent may see.

use std::collections::BTreeMap;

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

/// Absent if the message holds no tool list. `present` gives a tool's definition as the agent gets it.
pub fn filter(
    message: &str,
    present: impl Fn(&str) -> Option<String>,
) -> Result<Option<String>, Unreadable> {
    let mut message: Object = serde_json::from_str(message)?;
    let result =
        message.get("result").and_then(|result| serde_json::from_str::<Object>(result.get()).ok());
    let Some(mut result) = result else { return Ok(None) };
    let Some(tools) = result.get("tools") else { return Ok(None) };
    let tools: Vec<&RawValue> = serde_json::from_str(tools.get())?;
    let tools = tools.iter().filter_map(|tool| present(tool.get())).map(RawValue::from_string);
    let tools = tools.collect::<Result<Vec<_>, _>>()?;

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
