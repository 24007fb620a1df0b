//! The root fields of a GraphQL request, each with its arguments as JSON.

use std::collections::{HashMap, HashSet};

use apollo_parser::cst::{self, CstNode, Definition, Selection, Value};
use apollo_parser::{Parser, SyntaxKind};
use http::Method;
use http::request::Parts;

use super::mcp::{Fields, fields};
use super::{Json, MediaType, alike, form, media, rest};
use crate::audit::Digest;
use crate::fault::Fault;
use crate::limits::Limits;
use crate::policy::Operation;

const ENVELOPE: [&str; 4] = ["query", "variables", "operationName", "extensions"];
/// The parser keeps a node for each, and recurses.
const MOST_TOKENS: usize = 50_000;
const DEEPEST: usize = 64;

pub(super) struct RootField {
    pub operation: Operation,
    pub name: String,
    pub arguments: Json,
    /// Its request renames some field, at any depth.
    pub has_aliases: bool,
}

fn invalid(what: &str) -> Fault {
    Fault::malformed(format!("The GraphQL request {what}."))
}

pub(super) fn root_fields(
    head: &Parts,
    body: &[u8],
    limits: &Limits,
) -> Result<Vec<RootField>, Fault> {
    let query = form::parse(head.uri.query().unwrap_or_default().as_bytes())?;
    let is_get = head.method == Method::GET && body.is_empty();
    let is_in_query = query.members().any(|(key, _)| ENVELOPE.iter().any(|it| alike(it, &key)));
    let envelope = if is_get {
        from_query(query, limits)?
    } else if head.method != Method::POST || is_in_query {
        return Err(invalid(
            "must be in the body of a POST or in the query of a GET, and not in both",
        ));
    } else {
        from_body(head, body, limits)?
    };
    let mut found = Found { fields: Vec::new(), room: limits.body_bytes, limits };
    if envelope.is_array() {
        envelope.items().try_for_each(|request| found.add_request(&request))?;
    } else {
        found.add_request(&envelope)?;
    }
    if found.fields.is_empty() {
        return Err(invalid("selects no field"));
    }
    if is_get && found.fields.iter().any(|field| field.operation == Operation::Mutation) {
        return Err(invalid("must use POST for a mutation"));
    }
    Ok(found.fields)
}

fn from_query(mut query: Json, limits: &Limits) -> Result<Json, Fault> {
    for key in ["variables", "extensions"] {
        let Some(value) = query.get(key) else { continue };
        let text = value.as_str().ok_or_else(|| invalid("gives a parameter twice"))?;
        let text = if text.is_empty() { "null" } else { &text };
        query = query.with(key, &Json::parse(text.as_bytes(), limits.json_depth)?);
    }
    Ok(query)
}

fn from_body(head: &Parts, body: &[u8], limits: &Limits) -> Result<Json, Fault> {
    media::check_charset(&head.headers, body)?;
    match MediaType::of(&head.headers) {
        MediaType::Graphql => {
            let text = str::from_utf8(body).map_err(|_| invalid("is not UTF-8"))?;
            Ok(Json::of(&serde_json::json!({"query": text})))
        }
        declared if rest::could_also_be_fields(declared, body) => {
            Err(invalid("must be sent as application/json"))
        }
        _ => Ok(Json::parse(body, limits.json_depth)?),
    }
}

struct Found<'a> {
    fields: Vec<RootField>,
    /// One variable can be used many times over, so the arguments' size has its own bound.
    room: usize,
    limits: &'a Limits,
}

/// One operation's variables and the fragments that it has not used yet.
struct Document {
    has_aliases: bool,
    operation: Operation,
    variables: HashMap<String, Json>,
    fragments: HashMap<String, Option<cst::SelectionSet>>,
}

fn name_of(name: Option<cst::Name>) -> String {
    name.map(|name| name.text().to_string()).unwrap_or_default()
}

/// The text and its variables, and the name of the operation to run.
fn open_envelope(request: &Json) -> Result<(String, Json, Option<String>), Fault> {
    let Fields { found, spelling, has_others } = fields(request, ENVELOPE);
    spelling?;
    let [text, variables, name, extensions] = found.map(|it| it.filter(|it| !it.is_null()));
    let text = text.as_ref().and_then(Json::as_str).filter(|_| !has_others);
    let text = text.ok_or_else(|| {
        invalid("must have its text as query, and nothing else but variables, operationName and extensions")
    })?;
    // A server that knows the hash runs what it has stored under it.
    if let Some(persisted) = extensions.and_then(|extensions| extensions.get("persistedQuery")) {
        let hash = persisted.get("sha256Hash");
        if hash.as_ref().and_then(Json::as_str)
            != Some(Digest::of(text.as_bytes()).to_string().into())
        {
            return Err(invalid("names a persisted query that is not its text"));
        }
    }
    let variables = variables.unwrap_or_else(Json::empty_object);
    let name = name.map(|name| name.as_str().map(String::from));
    if !variables.is_object() || name == Some(None) {
        return Err(invalid("must have an object as variables and a string as operationName"));
    }
    Ok((text.into(), variables, name.flatten().filter(|name| !name.is_empty())))
}

impl Found<'_> {
    fn add_request(&mut self, request: &Json) -> Result<(), Fault> {
        let (text, given, wanted) = open_envelope(request)?;
        let tree = Parser::new(&text).recursion_limit(DEEPEST).token_limit(MOST_TOKENS).parse();
        match tree.errors().next() {
            Some(error) if error.is_limit() => {
                let unit = format!("tokens or {DEEPEST} levels");
                return Err(Fault::too_large("The GraphQL text", MOST_TOKENS, &unit));
            }
            Some(error) => {
                return Err(invalid(&format!("has a syntax error at byte {}", error.index())));
            }
            None => {}
        }
        let (mut operations, mut fragments) = (Vec::new(), HashMap::new());
        for definition in tree.document().definitions() {
            match definition {
                Definition::OperationDefinition(operation) => operations.push(operation),
                Definition::FragmentDefinition(fragment) => {
                    let name = name_of(fragment.fragment_name().and_then(|it| it.name()));
                    if fragments.insert(name, fragment.selection_set()).is_some() {
                        return Err(invalid("defines a fragment twice"));
                    }
                }
                _ => return Err(invalid("may hold only operations and fragments")),
            }
        }
        operations.retain(|it| wanted.as_ref().is_none_or(|name| *name == name_of(it.name())));
        let [chosen] = operations.as_slice() else {
            return Err(invalid("must have exactly one operation, or name one as operationName"));
        };
        let operation = match chosen.operation_type() {
            Some(kind) if kind.mutation_token().is_some() => Operation::Mutation,
            Some(kind) if kind.subscription_token().is_some() => Operation::Subscription,
            _ => Operation::Query,
        };
        let variables = self.variables(chosen, &given)?;
        let has_aliases =
            tree.document().syntax().descendants().any(|it| it.kind() == SyntaxKind::ALIAS);
        let mut document = Document { has_aliases, operation, variables, fragments };
        self.add_selections(chosen.selection_set(), &mut document)
    }

    fn variables(
        &mut self,
        operation: &cst::OperationDefinition,
        given: &Json,
    ) -> Result<HashMap<String, Json>, Fault> {
        let mut variables: HashMap<_, _> =
            given.members().map(|(name, value)| (name.into_owned(), value)).collect();
        let mut declared = HashSet::new();
        for variable in
            operation.variable_definitions().iter().flat_map(|it| it.variable_definitions())
        {
            let name = name_of(variable.variable().and_then(|it| it.name()));
            if !declared.insert(name.clone()) {
                return Err(invalid("declares a variable twice"));
            }
            let default = variable.default_value().and_then(|it| it.value());
            if let Some(text) = self.value(default, &HashMap::new())? {
                variables
                    .entry(name)
                    .or_insert(Json::parse(text.as_bytes(), self.limits.json_depth)?);
            }
        }
        Ok(variables)
    }

    fn add_selections(
        &mut self,
        root: Option<cst::SelectionSet>,
        document: &mut Document,
    ) -> Result<(), Fault> {
        // A stack, since a chain of fragments is as long as the text allows.
        let mut open = Vec::from_iter(root.map(|set| set.selections()));
        while let Some(selections) = open.last_mut() {
            let inner = match selections.next() {
                None => open.pop().and(None),
                Some(Selection::Field(field)) => self.add_field(&field, document).map(|()| None)?,
                Some(Selection::InlineFragment(fragment)) => fragment.selection_set(),
                Some(Selection::FragmentSpread(spread)) => {
                    let name = name_of(spread.fragment_name().and_then(|it| it.name()));
                    let fragment = document.fragments.get_mut(&name);
                    fragment
                        .ok_or_else(|| invalid("uses a fragment that it does not define"))?
                        .take()
                }
            };
            open.extend(inner.map(|set| set.selections()));
        }
        Ok(())
    }

    fn add_field(&mut self, field: &cst::Field, document: &Document) -> Result<(), Fault> {
        if self.fields.len() == self.limits.batch {
            return Err(Fault::too_large("The GraphQL request", self.limits.batch, "root fields"));
        }
        let arguments = field.arguments().into_iter().flat_map(|it| it.arguments());
        let text = self.object(arguments.map(|it| (it.name(), it.value())), &document.variables)?;
        let arguments = Json::parse(text.as_bytes(), self.limits.json_depth)?;
        let (operation, name) = (document.operation, name_of(field.name()));
        self.fields.push(RootField {
            operation,
            name,
            arguments,
            has_aliases: document.has_aliases,
        });
        Ok(())
    }

    fn object(
        &mut self,
        members: impl Iterator<Item = (Option<cst::Name>, Option<Value>)>,
        variables: &HashMap<String, Json>,
    ) -> Result<String, Fault> {
        let mut texts = Vec::new();
        for (name, value) in members {
            texts.extend(
                self.value(value, variables)?.map(|it| format!("\"{}\":{it}", name_of(name))),
            );
        }
        Ok(format!("{{{}}}", texts.join(",")))
    }

    /// As JSON text. Absent for a variable that has no value, which leaves its argument out.
    fn value(
        &mut self,
        value: Option<Value>,
        variables: &HashMap<String, Json>,
    ) -> Result<Option<String>, Fault> {
        let Some(value) = value else { return Ok(None) };
        Ok(Some(match value {
            Value::Variable(variable) => {
                let Some(json) = variables.get(&name_of(variable.name())) else { return Ok(None) };
                self.room = self.room.checked_sub(json.text().len()).ok_or_else(|| {
                    Fault::too_large(
                        "The request with its variables filled in",
                        self.limits.body_bytes,
                        "bytes",
                    )
                })?;
                json.text().into()
            }
            Value::StringValue(text) => serde_json::Value::from(String::from(text)).to_string(),
            Value::EnumValue(word) => format!("\"{}\"", name_of(word.name())),
            Value::ListValue(list) => {
                let items = list.values().map(|item| {
                    Ok(self.value(Some(item), variables)?.unwrap_or_else(|| "null".into()))
                });
                format!("[{}]", items.collect::<Result<Vec<_>, Fault>>()?.join(","))
            }
            Value::ObjectValue(object) => {
                self.object(object.object_fields().map(|it| (it.name(), it.value())), variables)?
            }
            literal => {
                literal.syntax().first_token().map(|it| it.text().into()).unwrap_or_default()
            }
        }))
    }
}
