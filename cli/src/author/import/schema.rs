//! OpenAPI's dialects as plain JSON Schema. Whatever is not carried over only loosens the result.

use percent_encoding::percent_decode_str;
use serde_json::{Map, Value, json};

use crate::author::values::{has_flag, items};

const KEPT: [&str; 12] = [
    "enum",
    "const",
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "minLength",
    "maxLength",
    "pattern",
    "minItems",
    "maxItems",
    "required",
];
const TYPES: [&str; 7] = ["object", "array", "string", "integer", "number", "boolean", "null"];
/// Bounds references and combinations that lead back to themselves.
const LONGEST_CHAIN: usize = 16;
/// About what a schema takes beside its names and values.
const OVERHEAD: usize = 20;

type Schema = Map<String, Value>;

/// The schemas of one document.
#[derive(Clone, Copy)]
pub struct Schemas<'a>(pub &'a Value);

impl<'a> Schemas<'a> {
    /// Follows references. Absent for one that leaves the document.
    pub fn resolve(self, mut value: &'a Value) -> Option<&'a Value> {
        for _ in 0..LONGEST_CHAIN {
            let Some(reference) = value.get("$ref") else { return Some(value) };
            let pointer = reference.as_str()?.strip_prefix('#')?;
            value = self.0.pointer(&percent_decode_str(pointer).decode_utf8().ok()?)?;
        }
        None
    }

    /// Describes `depth` levels of fields, and takes their size from `room`.
    pub fn convert(self, schema: &'a Value, depth: usize, room: &mut usize) -> Schema {
        self.nested(schema, depth, LONGEST_CHAIN, room)
    }

    fn nested(self, schema: &'a Value, depth: usize, chain: usize, room: &mut usize) -> Schema {
        *room = room.saturating_sub(OVERHEAD);
        let (Some(schema), Some(chain), 1..) = (self.resolve(schema), chain.checked_sub(1), *room)
        else {
            return Schema::new();
        };
        let mut out = constraints(schema);
        *room = room.saturating_sub(out.values().map(|value| value.to_string().len()).sum());
        if let (Some(depth), Some(fields)) =
            (depth.checked_sub(1), schema.get("properties").and_then(Value::as_object))
        {
            *room = room.saturating_sub(fields.keys().map(String::len).sum());
            let fields = fields
                .iter()
                .map(|(name, it)| (name.clone(), self.nested(it, depth, chain, room).into()));
            out.insert("properties".into(), Value::Object(fields.collect()));
            let is_whole = ["allOf", "anyOf", "oneOf", "patternProperties"]
                .iter()
                .all(|it| schema.get(it).is_none());
            if is_whole && has_flag(schema, "additionalProperties", false) {
                out.insert("additionalProperties".into(), false.into());
            }
        }
        if let Some(item) =
            schema.get("items").filter(|_| depth > 0 && schema.get("prefixItems").is_none())
        {
            out.insert("items".into(), self.nested(item, depth, chain, room).into());
        }
        // What is left out can make two alternatives fit at once, so `oneOf` becomes `anyOf`.
        let choices = items(schema, "anyOf")
            .chain(items(schema, "oneOf"))
            .map(|it| self.nested(it, depth, chain, room));
        let choices: Vec<_> = choices.collect();
        if !choices.is_empty() && !choices.iter().any(Schema::is_empty) {
            out.insert("anyOf".into(), json!(choices));
        }
        for part in items(schema, "allOf") {
            merge(&mut out, self.nested(part, depth, chain, room));
        }
        // A field that only replies have cannot be required of a request.
        let parts = self.parts(schema);
        keep_required(&mut out, &|name| {
            let fields = parts.iter().filter_map(|it| it.get("properties")?.get(name.as_str()?));
            !fields.flat_map(|it| self.parts(it)).any(|it| has_flag(it, "readOnly", true))
        });
        if has_flag(schema, "nullable", true) || has_flag(schema, "x-nullable", true) {
            allow_null(&mut out);
        }
        out
    }

    /// A schema and all that it takes in by reference or `allOf`, once each.
    fn parts(self, schema: &'a Value) -> Vec<&'a Value> {
        let (mut parts, mut waiting) = (Vec::<&Value>::new(), vec![schema]);
        while let Some(part) = waiting.pop() {
            if !parts.iter().any(|it| std::ptr::eq(*it, part)) {
                parts.push(part);
                waiting.extend(items(part, "allOf").chain(self.resolve(part)));
            }
        }
        parts
    }
}

fn keep_required(schema: &mut Schema, is_kept: &impl Fn(&Value) -> bool) {
    if let Some(Value::Array(required)) = schema.get_mut("required") {
        required.retain(is_kept);
    }
    let choices = schema.get_mut("anyOf").and_then(Value::as_array_mut).into_iter().flatten();
    choices.filter_map(Value::as_object_mut).for_each(|it| keep_required(it, is_kept));
}

/// What a schema says of a value, apart from its parts.
fn constraints(schema: &Value) -> Schema {
    // As flags, `required` and the exclusive bounds mean something else.
    let kept = KEPT.iter().filter_map(|&key| {
        Some((
            key.to_owned(),
            schema.get(key).filter(|it| key == "const" || !it.is_boolean())?.clone(),
        ))
    });
    let mut out: Schema = kept.collect();
    for (flag, bound) in [("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")] {
        if has_flag(schema, flag, true)
            && let Some(bound) = out.remove(bound)
        {
            out.insert(flag.into(), bound);
        }
    }
    let is_known = |kind: &&Value| kind.is_array() || TYPES.iter().any(|known| *kind == known);
    let is_either = schema.get("format").is_some_and(|format| format == "int-or-string");
    let kind = schema.get("type").filter(is_known).filter(|_| !is_either);
    out.extend(kind.map(|kind| ("type".to_owned(), kind.clone())));
    out
}

fn merge(out: &mut Schema, part: Schema) {
    for (key, value) in part.into_iter().filter(|(key, _)| key != "additionalProperties") {
        match (out.get_mut(&key), value) {
            (Some(Value::Object(fields)), Value::Object(more)) if key == "properties" => {
                fields.extend(more)
            }
            (Some(Value::Array(names)), Value::Array(mut more)) if key == "required" => {
                more.retain(|name| !names.contains(name));
                names.extend(more);
            }
            (None, value) => drop(out.insert(key, value)),
            _ => {}
        }
    }
}

fn allow_null(schema: &mut Schema) {
    for (key, value) in schema {
        match (key.as_str(), value) {
            ("type", kind @ Value::String(_)) => *kind = json!([kind, "null"]),
            ("enum", Value::Array(values)) if !values.contains(&Value::Null) => {
                values.push(Value::Null)
            }
            ("anyOf", Value::Array(choices)) => choices.push(json!({"type": "null"})),
            _ => {}
        }
    }
}
