//! Calls that Callward writes itself: a precondition's read, a compensation, or a rehearsal.

use std::collections::BTreeMap;

use http::Method;
use serde_json::json;

use crate::compile::{Server, Tool};
use crate::condition::{Condition, Scope};
use crate::limits::Limits;
use crate::normalize::{Json, form, local};
use crate::policy::{Expression, FieldError, Operation, Protocol};

/// A tool, and how to work out its arguments.
#[derive(Debug)]
pub(super) struct Draft {
    pub tool: String,
    pub arguments: Vec<(String, Condition)>,
}

impl Draft {
    pub fn compile(
        tool: &str,
        arguments: &Option<BTreeMap<String, Expression>>,
        scope: Scope,
        limits: &Limits,
    ) -> Result<Self, FieldError> {
        let arguments = arguments.iter().flatten().map(|(name, value)| {
            let value = super::cel(name, value, scope, limits);
            Ok((name.clone(), value.map_err(|error| error.within("arguments"))?))
        });
        Ok(Self { tool: tool.to_owned(), arguments: arguments.collect::<Result<_, FieldError>>()? })
    }

    /// Its arguments, and those that the tool's own contract binds, which its path may need.
    pub fn fill<E>(
        &self,
        tool: &Tool,
        value: impl Fn(&Condition) -> Result<Json, E>,
    ) -> Result<Json, E> {
        let bindings = tool.contract.iter().flat_map(|contract| &contract.bindings);
        let bound =
            bindings.filter(|it| it.value.is_about_caller()).map(|it| (&it.name, &it.value));
        let mut all = bound.chain(self.arguments.iter().map(|(name, value)| (name, value)));
        all.try_fold(
            Json::empty_object(),
            |all, (name, source)| Ok(all.with(name, &value(source)?)),
        )
    }
}

pub(super) fn check_arguments(
    tool: &Tool,
    given: &Option<BTreeMap<String, Expression>>,
) -> Result<(), FieldError> {
    let bound = tool.contract.iter().flat_map(|contract| &contract.bindings).map(|it| &it.name);
    let known: Vec<_> = given.iter().flat_map(BTreeMap::keys).chain(bound).collect();
    let mut parameters = tool.template().into_iter().flat_map(|template| template.names());
    match parameters.find(|parameter| known.iter().all(|name| name != parameter)) {
        Some(name) => Err(FieldError::new(
            "arguments",
            format!("must give {name}, which the tool's path needs"),
        )),
        None => Ok(()),
    }
}

pub(crate) struct Outgoing {
    pub method: Method,
    /// The path and the query.
    pub target: String,
    /// JSON, if there is a body.
    pub body: Option<Json>,
}

impl Outgoing {
    /// The error names a parameter of the path that has no usable value.
    pub fn new<'t>(
        server: &Server,
        tool: &'t Tool,
        name: &str,
        arguments: &Json,
    ) -> Result<Self, &'t str> {
        let Some((method, template)) = &tool.route else {
            let body = Some(message(server, tool.operation, name, arguments));
            let target =
                if server.protocol == Protocol::Local { local::PATH } else { server.url.path() };
            return Ok(Self { method: Method::POST, target: target.into(), body });
        };
        let scalar = |json: Json| {
            (!json.is_object() && !json.is_array() && !json.is_null())
                .then(|| json.as_field().into())
        };
        let mut target = template.fill(|name| arguments.get(name).and_then(scalar))?;
        let others = arguments.members().filter(|(name, _)| template.names().all(|it| it != name));
        if [Method::POST, Method::PUT, Method::PATCH].contains(method) {
            let object =
                || others.fold(Json::empty_object(), |all, (name, it)| all.with(&name, &it));
            let is_whole = template.names().all(|name| arguments.get(name).is_none());
            let body = if is_whole { arguments.clone() } else { object() };
            return Ok(Self { method: method.clone(), target, body: Some(body) });
        }
        let mut query = String::new();
        others.for_each(|(name, value)| form::encode(&name, &value, &mut query));
        if !query.is_empty() {
            target = format!("{target}?{query}");
        }
        Ok(Self { method: method.clone(), target, body: None })
    }
}

fn message(server: &Server, operation: Option<Operation>, name: &str, arguments: &Json) -> Json {
    match (server.protocol, operation) {
        (Protocol::Local, _) => {
            Json::of(&json!({"server": server.name, "tool": name})).with("arguments", arguments)
        }
        (_, Some(operation)) => {
            let names: String =
                arguments.members().map(|(name, _)| format!("{name}: ${name} ")).collect();
            let list = if names.is_empty() { names } else { format!("({names})") };
            Json::of(&json!({"query": format!("{operation} {{ {name}{list} }}")}))
                .with("variables", arguments)
        }
        _ => {
            let params = Json::of(&json!({"name": name})).with("arguments", arguments);
            Json::of(&json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call"}))
                .with("params", &params)
        }
    }
}
