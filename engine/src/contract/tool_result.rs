//! Shapes the answer to an MCP tool call.

use std::collections::BTreeMap;

use serde_json::value::{RawValue, to_raw_value};
use uuid::Uuid;

use super::shape::{Fields, Shape, Unshapeable};

/// Values stay as the server wrote them.
type Object = BTreeMap<String, Box<RawValue>>;

const STRUCTURED: &str = "structuredContent";

fn object(json: &RawValue) -> Result<Object, Unshapeable> {
    Ok(serde_json::from_str(json.get())?)
}

fn text_at(object: &Object, key: &str) -> Option<String> {
    serde_json::from_str(object.get(key)?.get()).ok()
}

impl Shape {
    /// A whole JSON-RPC response. `mark` is an id that its writer cannot know.
    pub fn answer(&self, message: &str, mark: Uuid) -> Result<String, Unshapeable> {
        let mut message: Object = serde_json::from_str(message)?;
        for (key, value) in &mut message {
            match key.as_str() {
                "id" | "jsonrpc" => {}
                "result" => *value = to_raw_value(&self.result(object(value)?, mark)?)?,
                _ => *value = self.unpicked(value)?,
            }
        }
        Ok(serde_json::to_string(&message)?)
    }

    fn unpicked(&self, json: &RawValue) -> Result<Box<RawValue>, Unshapeable> {
        Ok(RawValue::from_string(self.json(json.get(), None, false)?)?)
    }

    fn result(&self, mut result: Object, mark: Uuid) -> Result<Object, Unshapeable> {
        let is_error = result.get("isError").is_some_and(|it| it.get() == "true");
        let fields = self.fields.as_ref().filter(|_| !is_error);
        let (content, structured) = (result.remove("content"), result.remove(STRUCTURED));
        let known = ["isError", "resultType", "inputRequests", "requestState"];
        result.retain(|key, _| fields.is_none() || known.contains(&key.as_str()));
        // The client has to send this one back as it is.
        for (_, value) in result.iter_mut().filter(|(key, _)| *key != "requestState") {
            *value = self.unpicked(value)?;
        }
        let structured = structured.map(|it| self.structured(&it, fields, mark)).transpose()?;
        if let Some(content) = content {
            let blocks = serde_json::from_str::<Vec<Object>>(content.get())?.into_iter();
            let blocks: Result<Vec<_>, _> =
                blocks.map(|block| self.block(block, fields, mark)).collect();
            let blocks = match (blocks, &structured) {
                // Prose has no fields to pick, but it only repeats the structured result.
                (Err(_), Some(structured)) if fields.is_some() => {
                    to_raw_value(&[serde_json::json!({"type": "text", "text": structured.get()})])?
                }
                (blocks, _) => to_raw_value(&blocks?)?,
            };
            result.insert("content".into(), blocks);
        }
        result.extend(structured.map(|structured| (STRUCTURED.into(), structured)));
        Ok(result)
    }

    fn structured(
        &self,
        json: &RawValue,
        fields: Option<&Fields>,
        mark: Uuid,
    ) -> Result<Box<RawValue>, Unshapeable> {
        // The SDKs wrap a result that is not an object as {"result": …}, and clients unwrap that.
        let is_wrapper =
            |it: &Object| it.len() == 1 && fields.is_none_or(|fields| !fields.has("result"));
        let wrapper = json
            .get()
            .trim_start_matches(['{', ' ', '\n'])
            .starts_with(r#""result""#)
            .then(|| object(json).ok());
        let Some(mut wrapper) = wrapper.flatten().filter(is_wrapper) else {
            return Ok(RawValue::from_string(self.json(json.get(), fields, true)?)?);
        };
        for inner in wrapper.values_mut() {
            *inner = match serde_json::from_str::<String>(inner.get()) {
                Ok(text) => to_raw_value(&self.text(&text, fields, mark, true)?)?,
                Err(_) => RawValue::from_string(self.json(inner.get(), fields, true)?)?,
            };
        }
        Ok(to_raw_value(&wrapper)?)
    }

    /// A block of content, or the resource embedded in one.
    fn block(
        &self,
        mut block: Object,
        fields: Option<&Fields>,
        mark: Uuid,
    ) -> Result<Object, Unshapeable> {
        let is_binary = block.contains_key("data") || block.contains_key("blob");
        let has_text = block.contains_key("text") || block.contains_key("resource");
        if is_binary && self.hides() || !has_text && fields.is_some() {
            return Err(Unshapeable);
        }
        let text = text_at(&block, "text");
        for (key, value) in &mut block {
            *value = match (key.as_str(), &text) {
                ("text", Some(text)) => to_raw_value(&self.text(text, fields, mark, true)?)?,
                ("resource", _) if !object(value)?.contains_key("resource") => {
                    to_raw_value(&self.block(object(value)?, fields, mark)?)?
                }
                ("text" | "resource", _) => return Err(Unshapeable),
                _ => self.unpicked(value)?,
            };
        }
        Ok(block)
    }
}
