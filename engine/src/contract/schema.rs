//! The JSON Schema of a tool's arguments. It checks them, and gives types to those that came as text.

use std::sync::OnceLock;

use jsonschema::json::JsonText;
use jsonschema::{PatternOptions, Validator};
use serde_json::{Map, Value};

use crate::audit::mask;
use crate::fault::{Fault, Reason};
use crate::limits::Limits;
use crate::normalize::Json;
use crate::policy::FieldError;

/// How far references and alternatives are followed in search of a type.
const DEEPEST_REFERENCE: usize = 8;
const LONGEST_MESSAGE: usize = 300;

type Built = (Value, Validator<JsonText>);

/// Kept as text until its tool is called: most of a large catalogue never is.
pub(super) struct Schema {
    text: Box<str>,
    built: OnceLock<Option<Box<Built>>>,
}

impl std::fmt::Debug for Schema {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.text)
    }
}

fn build(schema: &Value) -> Result<Validator<JsonText>, String> {
    // This regex engine takes linear time, whatever an agent sends.
    let options = jsonschema::options_for::<JsonText>().offline().should_validate_formats(true);
    options.with_pattern_options(PatternOptions::regex()).build(schema).map_err(|error| match error
        .instance_path()
        .as_str()
    {
        "" => error.to_string(),
        place => format!("at {place}: {error}"),
    })
}

impl Schema {
    pub fn compile(written: &Map<String, Value>) -> Result<Self, FieldError> {
        let schema = Value::Object(written.clone());
        build(&schema).map_err(|cause| FieldError::new("arguments", cause))?;
        Ok(Self { text: schema.to_string().into(), built: OnceLock::new() })
    }

    fn built(&self) -> Result<&Built, Fault> {
        let built = self.built.get_or_init(|| {
            let schema = serde_json::from_str(&self.text).ok()?;
            build(&schema).ok().map(|validator| Box::new((schema, validator)))
        });
        built.as_deref().ok_or_else(Fault::internal)
    }

    pub fn check(&self, arguments: &Json, limits: &Limits) -> Result<(), Fault> {
        limits.check_values(arguments)?;
        let (_, validator) = self.built()?;
        let document = JsonText::parse(arguments.text().as_bytes())
            .map_err(|_| invalid("a number is out of range, or the nesting is too deep"))?;
        validator.validate(document.root()).map_err(|error| {
            let field = error.instance_path().as_str().trim_start_matches('/').replace('/', ".");
            let subject = if field.is_empty() { "the arguments" } else { &field };
            let message = error.masked_with(subject).to_string();
            let place = if field.is_empty() || message.contains(&field) { "" } else { " in " };
            invalid(&format!("{message}{place}{}", if place.is_empty() { "" } else { &field }))
        })
    }

    pub fn names(&self, property: &str) -> Result<bool, Fault> {
        let (root, _) = self.built()?;
        Ok(keyword(root, root, &|it| it.get("properties")?.get(property), 0).is_some())
    }

    /// Fields whose values are all text, with the types that the schema gives them.
    pub fn typed(&self, fields: &Json) -> Result<Json, Fault> {
        let (root, _) = self.built()?;
        let mut value = serde_json::from_str(fields.text()).map_err(|_| Fault::internal())?;
        give_types(&mut value, root, root);
        Ok(Json::of(&value))
    }
}

pub(super) fn invalid(why: &str) -> Fault {
    let why: String = mask::text(why).chars().take(LONGEST_MESSAGE).collect();
    Fault::new(
        Reason::InvalidArguments,
        format!("The arguments are not valid, so correct them: {why}."),
    )
}

/// What `read` finds in a schema, or in one that it refers to or offers.
fn keyword<'s>(
    schema: &'s Value,
    root: &'s Value,
    read: &dyn Fn(&'s Value) -> Option<&'s Value>,
    depth: usize,
) -> Option<&'s Value> {
    read(schema).or_else(|| {
        let referred =
            schema.get("$ref").and_then(|it| root.pointer(it.as_str()?.strip_prefix('#')?));
        let offered =
            ["allOf", "anyOf", "oneOf"].into_iter().filter_map(|it| schema.get(it)?.as_array());
        (referred.into_iter().chain(offered.flatten()).filter(|_| depth < DEEPEST_REFERENCE))
            .find_map(|other| keyword(other, root, read, depth + 1))
    })
}

fn give_types(value: &mut Value, schema: &Value, root: &Value) {
    let allows = |kind: &str| {
        let is_kind = |it: &&Value| {
            *it == kind || it.as_array().is_some_and(|all| all.contains(&kind.into()))
        };
        keyword(schema, root, &|it| it.get("type").filter(is_kind), 0).is_some()
    };
    match value {
        Value::String(text) => match serde_json::from_str(text) {
            // Only the plainest spelling, as servers differ on `1e3`, `010` and ` 1`.
            Ok(Value::Number(number))
                if (allows("number") || allows("integer") && !number.is_f64())
                    && text.bytes().all(|byte| byte.is_ascii_digit() || b"-.".contains(&byte)) =>
            {
                *value = number.into();
            }
            Ok(Value::Bool(flag)) if allows("boolean") && text.trim() == text => {
                *value = flag.into()
            }
            _ if allows("array") && !allows("string") => {
                *value = vec![value.take()].into();
                if let (Some(item), Some(schema)) =
                    (value.get_mut(0), keyword(schema, root, &|it| it.get("items"), 0))
                    && keyword(schema, root, &|it| it.get("items"), 0).is_none()
                {
                    give_types(item, schema, root);
                }
            }
            _ => {}
        },
        Value::Array(items) => {
            if let Some(schema) = keyword(schema, root, &|it| it.get("items"), 0) {
                items.iter_mut().for_each(|item| give_types(item, schema, root));
            }
        }
        Value::Object(fields) => {
            for (name, field) in fields {
                let own = keyword(schema, root, &|it| it.get("properties")?.get(name), 0);
                let schema =
                    own.or_else(|| keyword(schema, root, &|it| it.get("additionalProperties"), 0));
                schema.into_iter().for_each(|schema| give_types(field, schema, root));
            }
        }
        _ => {}
    }
}
