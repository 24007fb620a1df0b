//! A line's fields. Each is parsed only when it is wanted, as arguments can be very deep.

use std::collections::BTreeMap;

use callward_engine::audit::trail::Filed;
use serde_json::Value;
use serde_json::value::RawValue;

pub struct Fields<'a>(BTreeMap<&'a str, &'a RawValue>);

impl<'a> Fields<'a> {
    pub fn of(filed: &'a Filed) -> Self {
        Self::within(filed.line.get())
    }

    pub fn within(json: &'a str) -> Self {
        Self(serde_json::from_str(json).unwrap_or_default())
    }

    pub fn raw(&self, name: &str) -> Option<&'a RawValue> {
        self.0.get(name).copied().filter(|raw| raw.get() != "null")
    }

    /// As it was written, and nothing for null.
    pub fn json(&self, name: &str) -> &'a str {
        self.raw(name).map_or("", RawValue::get)
    }

    pub fn object(&self, name: &str) -> Self {
        Self::within(self.json(name))
    }

    pub fn value(&self, name: &str) -> Value {
        self.raw(name).and_then(|raw| serde_json::from_str(raw.get()).ok()).unwrap_or_default()
    }

    /// A string without its quotes, anything else as JSON, and nothing for null.
    pub fn text(&self, name: &str) -> String {
        let json = self.json(name);
        serde_json::from_str(json).unwrap_or_else(|_| json.into())
    }
}
