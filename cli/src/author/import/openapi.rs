//! One tool for each operation of an OpenAPI document.

use std::collections::HashSet;
use std::path::PathBuf;

use anyhow::{Context, bail, ensure};
use callward_engine::limits::Limits;
use callward_engine::policy::Protocol;
use http::{Method, Uri};
use serde_json::{Map, Value, json};

use super::Labels;
use super::schema::Schemas;
use crate::author::draft::{Server, Tool, guess};
use crate::author::source::Source;
use crate::author::values::{has_flag, items};

const MORE_HELP: &str = "\
Examples:
  callward import openapi stripe.yaml --data-class customer_pii --only /v1/refunds > policy.yaml
  kubectl get --raw /openapi/v2 | callward import openapi - --url https://kubernetes.default.svc";

const METHODS: [&str; 7] = ["get", "head", "options", "post", "put", "patch", "delete"];
/// How many levels of fields a schema may describe: the most for which all of them fit.
const DEPTHS: [usize; 4] = [6, 3, 2, 1];
/// A cluster stores no object over 1.5 MiB, and names and paths need room too.
const SCHEMA_BYTES: usize = 512 * 1024;

#[derive(clap::Args)]
#[command(after_help = MORE_HELP)]
pub struct Options {
    /// The document, in YAML or JSON, or - for standard input
    file: PathBuf,
    /// Where the agent reaches the API [default: the document's first server]
    #[arg(long)]
    url: Option<String>,
    /// Take only this path and those below it. Can be repeated
    #[arg(long, value_name = "PATH")]
    only: Vec<String>,
    #[command(flatten)]
    pub(super) labels: Labels,
}

struct Operation<'a> {
    method: Method,
    path: &'a str,
    /// What the path's operations have in common.
    shared: &'a Value,
    own: &'a Value,
}

pub fn draft(options: &Options) -> anyhow::Result<Server> {
    let source = Source::read(&options.file)?;
    // These documents run to many megabytes, for which the JSON reader is far quicker.
    let document: Value = serde_json::from_str(&source.text).or_else(|_| source.parse())?;
    let version = document.get("openapi").or(document.get("swagger")).map(Value::to_string);
    ensure!(
        version.is_some_and(|version| version.trim_matches('"').starts_with(['2', '3'])),
        "{} is not OpenAPI 3 or Swagger 2: it has no such `openapi` or `swagger` field",
        source.name
    );
    let mut server = Server::at(&base_url(&document, options.url.as_deref())?, Protocol::Http)?;
    let mut operations = Vec::new();
    for (path, item) in document.get("paths").and_then(Value::as_object).into_iter().flatten() {
        let is_under = |base: &String| {
            format!("{path}/").starts_with(&format!("{}/", base.trim_end_matches('/')))
        };
        if path.starts_with("x-") || !options.only.is_empty() && !options.only.iter().any(is_under)
        {
            continue;
        }
        let Some(shared) = Schemas(&document).resolve(item) else {
            server.leave_out(path, "it is described in another file");
            continue;
        };
        for (method, own) in METHODS.iter().filter_map(|it| Some((it, shared.get(it)?))) {
            let method: Method = method.to_uppercase().parse()?;
            let servers = own.get("servers").or(shared.get("servers"));
            if servers.is_some_and(|it| it.get(0).is_some() && Some(it) != document.get("servers"))
            {
                server.leave_out(&format!("{method} {path}"), "it is on another server");
            } else {
                operations.push(Operation { method, path, shared, own });
            }
        }
    }
    let (count, limit) = (operations.len(), Limits::default().tools);
    ensure!(
        count > 0,
        "{} describes no operation{}",
        source.name,
        if options.only.is_empty() { "" } else { " under those paths" }
    );
    ensure!(
        count <= limit,
        "{count} operations are more than the limit of {limit}, so choose some with --only"
    );
    let schemas = DEPTHS.into_iter().find_map(|depth| all_arguments(&document, &operations, depth));
    if schemas.is_none() {
        server
            .notes
            .push("its schemas are too large for a cluster, so import less with --only".into());
    }
    let (mut schemas, mut names) = (schemas.into_iter().flatten(), HashSet::new());
    for operation in &operations {
        let mut tool =
            Tool::route(operation.name(&mut names), &operation.method, &route(operation.path));
        tool.describe(text(operation.own, "summary").or(text(operation.own, "description")));
        tool.set("arguments", schemas.next().flatten());
        server.tools.push(tool);
    }
    Ok(server)
}

fn all_arguments(document: &Value, all: &[Operation], depth: usize) -> Option<Vec<Option<Value>>> {
    let mut room = SCHEMA_BYTES;
    let schemas = all.iter().map(|operation| {
        let schema = operation.arguments(Schemas(document), depth, &mut room);
        (room > 0).then_some(schema)
    });
    schemas.collect()
}

fn text<'a>(object: &'a Value, field: &str) -> Option<&'a str> {
    object.get(field).and_then(Value::as_str).filter(|text| !text.trim().is_empty())
}

/// A given URL without a path takes the document's.
fn base_url(document: &Value, given: Option<&str>) -> anyhow::Result<String> {
    let base_path = text(document, "basePath").unwrap_or_default();
    let stated = match (items(document, "servers").next(), text(document, "host")) {
        (Some(server), _) => {
            let variables =
                server.get("variables").and_then(Value::as_object).into_iter().flatten();
            variables.fold(text(server, "url").unwrap_or_default().to_owned(), |url, (name, it)| {
                let default = it.get("default").map(Value::to_string).unwrap_or_default();
                url.replace(&format!("{{{name}}}"), default.trim_matches('"'))
            })
        }
        (None, Some(host)) => {
            let is_plain = items(document, "schemes").eq([&json!("http")]);
            format!("{}://{host}{base_path}", if is_plain { "http" } else { "https" })
        }
        (None, None) => base_path.to_owned(),
    };
    let parsed = stated.parse::<Uri>().unwrap_or_default();
    let url = match given {
        Some(url) if url.parse::<Uri>().context("--url")?.path() != "/" => url.to_owned(),
        Some(url) => format!("{}{}", url.trim_end_matches('/'), parsed.path()),
        None if parsed.scheme().is_some() => stated,
        None => bail!("the document does not say where the API is, so give --url https://HOST"),
    };
    Ok(url.trim_end_matches('/').to_owned())
}

/// The path as a policy writes it. Some documents tell operations apart by a query or a fragment.
fn route(path: &str) -> String {
    let path = path.split(['?', '#']).next().unwrap_or(path);
    match path.strip_suffix("+}").and_then(|path| path.rsplit_once('{')) {
        Some((before, name)) => format!("{before}{{*{name}}}"),
        None => path.to_owned(),
    }
}

impl Operation<'_> {
    fn name(&self, taken: &mut HashSet<String>) -> String {
        let made = || guess::route_name(self.method.as_str(), self.path);
        let name = text(self.own, "operationId").map_or_else(made, |id| id.trim().to_owned());
        let letters = name.chars().take(120);
        let name: String = letters
            .map(|it| if it.is_ascii_graphic() && !"*?".contains(it) { it } else { '_' })
            .collect();
        guess::unique(&name, taken)
    }

    /// The body's fields and the query's, as one object. Absent if the body is anything else.
    fn arguments(&self, schemas: Schemas, depth: usize, room: &mut usize) -> Option<Value> {
        let parameters = items(self.shared, "parameters").chain(items(self.own, "parameters"));
        let parameters: Vec<_> = parameters.map(|it| schemas.resolve(it)).collect::<Option<_>>()?;
        let is_required = |it: &Value| has_flag(it, "required", true);
        let old_body = parameters.iter().copied().find(|it| text(it, "in") == Some("body"));
        let mut whole = Map::new();
        if let Some(body) = self.own.get("requestBody").or(old_body) {
            let body = schemas.resolve(body)?;
            whole = schemas.convert(self.body_schema(body, schemas.0)?, depth, room);
            if whole.get("type").map_or(!whole.contains_key("properties"), |it| it != "object") {
                return None;
            }
            // Alternatives were written for the body alone, and would turn the query's fields away.
            whole.retain(|key, _| match key.as_str() {
                "required" => is_required(body),
                other => ["properties", "additionalProperties"].contains(&other),
            });
        }
        let mut properties =
            whole.get("properties").and_then(Value::as_object).cloned().unwrap_or_default();
        let mut required: Vec<_> =
            whole.get("required").and_then(Value::as_array).cloned().unwrap_or_default();
        for parameter in
            parameters.iter().filter(|it| matches!(text(it, "in"), Some("query" | "formData")))
        {
            if text(parameter, "in") == Some("formData") && !self.takes(schemas.0).any(is_readable)
            {
                return None;
            }
            let name = text(parameter, "name")?;
            let schema = schemas.convert(parameter.get("schema").unwrap_or(parameter), 1, room);
            // A list or an object can be spelled in many ways, and under other names.
            let kind = schema.get("type").and_then(Value::as_str);
            let is_scalar = matches!(kind, Some("string" | "integer" | "number" | "boolean"));
            let field = name.split('[').next().unwrap_or(name);
            *room = room.saturating_sub(name.len());
            if is_scalar && field == name {
                required.extend(is_required(parameter).then(|| name.into()));
                properties.insert(name.into(), schema.into());
            } else {
                properties.entry(field).or_insert(json!({}));
            }
        }
        required.sort_by_key(Value::to_string);
        required.dedup();
        whole.insert("type".into(), "object".into());
        whole.extend((!required.is_empty()).then(|| ("required".into(), required.into())));
        whole.insert("properties".into(), Some(properties).filter(|it| !it.is_empty())?.into());
        Some(whole.into())
    }

    /// Swagger 2's media types.
    fn takes<'a>(&'a self, document: &'a Value) -> impl Iterator<Item = &'a str> {
        let stated = [self.own, document].into_iter().find(|it| it.get("consumes").is_some());
        let types =
            stated.into_iter().flat_map(|it| items(it, "consumes")).filter_map(Value::as_str);
        types.chain(stated.is_none().then_some("*/*"))
    }

    fn body_schema<'a>(&'a self, body: &'a Value, document: &'a Value) -> Option<&'a Value> {
        let choices: Vec<_> = match body.get("content").and_then(Value::as_object) {
            Some(content) => content.iter().map(|(media, it)| (media.as_str(), it)).collect(),
            None => self.takes(document).map(|media| (media, body)).collect(),
        };
        // A JSON patch is a list, and an upload has no fields that a schema could check.
        if choices
            .iter()
            .any(|(media, _)| media.contains("json-patch") || media.starts_with("multipart"))
        {
            return None;
        }
        choices.iter().find(|(media, _)| is_readable(media))?.1.get("schema")
    }
}

fn is_readable(media: &str) -> bool {
    media.contains("json") || media.contains("x-www-form-urlencoded") || media == "*/*"
}
