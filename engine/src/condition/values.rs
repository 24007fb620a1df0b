//! Turns the parts of a JSON value that a condition reads into CEL values.

use std::collections::HashMap;

use cel::common::types::{
    CelBool, CelDouble, CelInt, CelList, CelMap, CelMapKey, CelNull, CelString, CelUInt,
};
use cel::common::value::Val;
use cel::objects::{Key, Value};
use jiff::Timestamp;

use super::reads::Fields;
use super::{ConditionError, failed};
use crate::normalize::{Json, alike};

type Converted = Result<Box<dyn Val>, ConditionError>;

pub(super) struct Converter {
    remaining: usize,
    /// Each byte of text costs as much as a value, since it may become one.
    counts_bytes: bool,
}

impl Converter {
    pub fn new(cost: usize, counts_bytes: bool) -> Self {
        Self { remaining: cost, counts_bytes }
    }

    pub fn remaining(&self) -> usize {
        self.remaining
    }

    /// Converts the fields that are read. A key that is another spelling of one of `names` is an
    /// error, since the server may read it where the condition does not.
    pub fn project(&mut self, document: &Json, fields: &Fields, names: &[String]) -> Converted {
        if fields.whole || !document.is_object() {
            return self.value(document, names);
        }
        self.object(document, Some(&fields.named), names)
    }

    fn object(&mut self, object: &Json, only: Option<&[String]>, names: &[String]) -> Converted {
        let watched = only.filter(|_| !names.is_empty()).unwrap_or(names);
        let mut map = HashMap::new();
        for (key, value) in object.members() {
            let is_named = |names: &[String]| names.iter().any(|name| *name == key);
            if let Some(name) =
                watched.iter().find(|name| alike(name, &key)).filter(|_| !is_named(watched))
            {
                return Err(failed(format!("the field {name} is spelled another way")));
            }
            if only.is_none_or(is_named) {
                map.insert(CelMapKey::String(key.into_owned().into()), self.value(&value, names)?);
            }
        }
        Ok(Box::new(CelMap::from(map)))
    }

    fn value(&mut self, json: &Json, names: &[String]) -> Converted {
        let is_text = json.text().starts_with('"');
        let cost = if self.counts_bytes && is_text { json.text().len() } else { 1 };
        self.remaining = self
            .remaining
            .checked_sub(cost)
            .ok_or_else(|| failed("it costs more than the limit"))?;
        if json.is_object() {
            return self.object(json, None, names);
        }
        if json.is_array() {
            let items = json.items().map(|item| self.value(&item, names));
            return Ok(Box::new(CelList::from(items.collect::<Result<Vec<_>, _>>()?)));
        }
        if let Some(text) = json.as_str() {
            return Ok(Box::new(CelString::from(text.into_owned())));
        }
        Ok(match json.text() {
            "null" => Box::new(CelNull),
            word @ ("true" | "false") => Box::new(CelBool::from(word == "true")),
            number => match (number.parse::<i64>(), number.parse::<u64>()) {
                (Ok(signed), _) => Box::new(CelInt::from(signed)),
                (_, Ok(unsigned)) => Box::new(CelUInt::from(unsigned)),
                _ => Box::new(CelDouble::from(number.parse::<f64>().map_err(failed)?)),
            },
        })
    }
}

pub(super) fn to_json(value: &Value) -> Option<serde_json::Value> {
    Some(match value {
        Value::Null => serde_json::Value::Null,
        Value::Bool(flag) => (*flag).into(),
        Value::Int(number) => (*number).into(),
        Value::UInt(number) => (*number).into(),
        Value::Float(number) => serde_json::Number::from_f64(*number)?.into(),
        Value::String(text) => text.as_str().into(),
        Value::Timestamp(time) => {
            Timestamp::from_microsecond(time.timestamp_micros()).ok()?.to_string().into()
        }
        Value::List(items) => items.iter().map(to_json).collect::<Option<_>>()?,
        Value::Map(map) => {
            let member = |(key, value): (&Key, &Value)| match key {
                Key::String(key) => Some((key.as_str().to_owned(), to_json(value)?)),
                _ => None,
            };
            map.map.iter().map(member).collect::<Option<_>>()?
        }
        _ => return None,
    })
}
