//! A server's tools, and which of them a name means.

use std::cmp::Ordering;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use http::{HeaderName, Method};
use wildmatch::WildMatchPattern;

use super::clause::condition;
use super::template::Template;
use super::{each, header_name, http_method};
use crate::condition::{Condition, Scope};
use crate::contract::Contract;
use crate::labels::Action;
use crate::limits::Limits;
use crate::normalize::Outline;
use crate::policy::{self, FieldError, Operation, Protocol};
use crate::score::Factors;

/// Only `*` is special: no name has a NUL.
type Glob = WildMatchPattern<'*', '\0'>;

/// One of a tool's meanings. A tool with several methods or operations has one for each.
#[derive(Clone, Debug)]
pub struct Tool {
    pub name: String,
    pub(crate) factors: Factors,
    pub(crate) upgrade: bool,
    pub(crate) outline: Outline,
    pub(crate) route: Option<(Method, Template)>,
    pub(crate) operation: Option<Operation>,
    pub(crate) when: Option<Arc<Condition>>,
    /// The headers that are part of what a call asks.
    pub(crate) headers: Vec<HeaderName>,
    pub(crate) contract: Option<Arc<Contract>>,
    glob: Option<Glob>,
}

/// What a tool takes from its server.
pub(super) struct Setting<'a> {
    pub written: &'a policy::Server,
    pub path: &'a str,
    pub factors: Factors,
    pub scope: Scope,
    pub limits: &'a Limits,
}

impl Tool {
    pub(super) fn plain(name: &str, factors: Factors) -> Self {
        Self {
            name: name.to_owned(),
            factors,
            upgrade: false,
            outline: Outline::of(name),
            route: None,
            operation: None,
            when: None,
            headers: Vec::new(),
            contract: None,
            glob: name.contains('*').then(|| Glob::new(name)),
        }
    }

    pub(super) fn compile(tool: &policy::Tool, server: &Setting) -> Result<Vec<Self>, FieldError> {
        let protocol = server.written.protocol;
        check_fields(tool, protocol)?;
        let when = condition(tool.when.as_deref(), Scope::REQUEST, server.limits)?.map(Arc::new);
        let named = when.iter().flat_map(|when| when.header_names());
        let headers = tool.headers.iter().flatten().chain(named).map(|name| header_name(name));
        let factors = Factors {
            data_class: tool.data_class.unwrap_or(server.factors.data_class),
            domain: tool.domain,
            irreversible: tool.irreversible,
            ..server.factors
        };
        let common = Self {
            upgrade: tool.upgrade,
            headers: (headers.collect::<Result<_, _>>())
                .map_err(|cause| FieldError::new("headers", cause))?,
            when,
            contract: Contract::compile(tool, server.written, server.scope, server.limits)?,
            ..Self::plain(&tool.name, factors)
        };
        let acting = |usual| Self {
            factors: Factors { action: tool.action.unwrap_or(usual), ..factors },
            ..common.clone()
        };
        Ok(match protocol {
            Protocol::Http => {
                let methods = methods(tool)?;
                let path = tool.path.as_deref().ok_or_else(|| REQUIRED_FOR_HTTP.into());
                let template = (path.and_then(|path| Template::compile(server.path, path)))
                    .map_err(|cause| FieldError::new("path", cause))?;
                let routed = |method: Method| Self {
                    route: Some((method.clone(), template.clone())),
                    ..acting(Action::of_method(&method))
                };
                methods.into_iter().map(routed).collect()
            }
            Protocol::Graphql => {
                let covers = |operation: &&Operation| match tool.operation {
                    Some(only) => only == **operation,
                    None => **operation != Operation::Mutation || tool.action != Some(Action::Read),
                };
                let of_kind = |&kind: &Operation| {
                    let usual =
                        if kind == Operation::Mutation { Action::Write } else { Action::Read };
                    Self { operation: Some(kind), ..acting(usual) }
                };
                Operation::ALL.iter().filter(covers).map(of_kind).collect()
            }
            Protocol::Mcp | Protocol::Local => {
                let cause = "is required for an MCP or local tool: read, create, write, external, delete or grant";
                vec![acting(tool.action.ok_or_else(|| FieldError::new("action", cause))?)]
            }
        })
    }

    pub(crate) fn template(&self) -> Option<&Template> {
        self.route.as_ref().map(|(_, template)| template)
    }

    pub(crate) fn is_pattern(&self) -> bool {
        self.glob.is_some()
    }

    /// The most specific first, and among equals the riskiest.
    pub(super) fn by_precedence(a: &Arc<Self>, b: &Arc<Self>) -> Ordering {
        let rank = |tool: &Self| {
            let literal = tool.glob.as_ref().map(|_| tool.name.replace('*', "").len());
            let Factors { action, irreversible, .. } = tool.factors;
            (literal, tool.when.is_some(), tool.factors.score(), irreversible, action)
        };
        rank(b).cmp(&rank(a)).then_with(|| a.name.cmp(&b.name))
    }
}

const REQUIRED_FOR_HTTP: &str = "is required for a tool on an http server";

fn methods(tool: &policy::Tool) -> Result<Vec<Method>, FieldError> {
    let parse = |field, text: &String| http_method(text).map_err(|it| FieldError::new(field, it));
    match (&tool.method, tool.methods.as_deref()) {
        (Some(method), None) => Ok(vec![parse("method", method)?]),
        (None, Some(all @ [_, ..])) => all.iter().map(|it| parse("methods", it)).collect(),
        (Some(_), Some(_)) => Err(FieldError::new("methods", "give either method or methods")),
        (None, _) => Err(FieldError::new("method", REQUIRED_FOR_HTTP)),
    }
}

fn check_fields(tool: &policy::Tool, protocol: Protocol) -> Result<(), FieldError> {
    let only = [
        ("method", tool.method.is_some(), Protocol::Http),
        ("methods", tool.methods.is_some(), Protocol::Http),
        ("path", tool.path.is_some(), Protocol::Http),
        ("upgrade", tool.upgrade, Protocol::Http),
        ("operation", tool.operation.is_some(), Protocol::Graphql),
        ("pin", tool.pin.is_some(), Protocol::Mcp),
    ];
    if let Some((field, _, own)) =
        only.into_iter().find(|&(_, is_set, own)| is_set && own != protocol)
    {
        let article = if own == Protocol::Graphql { "a" } else { "an" };
        return Err(FieldError::new(
            field,
            format!("only a tool on {article} {own} server has this field"),
        ));
    }
    match (tool.name.contains('*'), protocol, &tool.pin) {
        (true, Protocol::Http, _) => {
            Err(FieldError::new("name", "has a *, but on an http server the path is what matches"))
        }
        (true, _, Some(_)) => Err(FieldError::new("pin", "is for one tool, not for a pattern")),
        _ => Ok(()),
    }
}

#[derive(Debug, Default)]
pub(crate) struct Catalogue {
    pub all: Vec<Arc<Tool>>,
    /// The `when` of each that has one.
    pub choices: Vec<Arc<Condition>>,
    by_name: HashMap<String, Vec<Arc<Tool>>>,
    patterns: Vec<Arc<Tool>>,
    outlines: HashSet<Outline>,
}

impl Catalogue {
    pub(super) fn compile(server: &Setting) -> Result<Self, FieldError> {
        let tools = each("tools", &server.written.tools, |_, tool| Tool::compile(tool, server))?;
        let all: Vec<_> = tools.into_iter().flatten().map(Arc::new).collect();
        let mut ranked = all.clone();
        ranked.sort_by(Tool::by_precedence);
        let choices = all.iter().filter_map(|tool| tool.when.clone()).collect();
        let mut catalogue = Self { all, choices, ..Self::default() };
        for tool in ranked {
            if tool.is_pattern() {
                catalogue.patterns.push(tool);
            } else {
                catalogue.outlines.insert(tool.outline.clone());
                catalogue.by_name.entry(tool.name.clone()).or_default().push(tool);
            }
        }
        Ok(catalogue)
    }

    /// The tools that a name can mean, in order of precedence.
    pub fn named(&self, name: &str) -> impl Iterator<Item = &Arc<Tool>> {
        let patterns = (self.patterns.iter())
            .filter(move |tool| tool.glob.as_ref().is_some_and(|glob| glob.matches(name)));
        self.exactly(name).iter().chain(patterns)
    }

    pub fn exactly(&self, name: &str) -> &[Arc<Tool>] {
        self.by_name.get(name).map_or(&[], Vec::as_slice)
    }

    /// Whether a lenient server could take the name for that of another, listed tool.
    pub fn is_near_miss(&self, name: &str) -> bool {
        self.exactly(name).is_empty() && self.outlines.contains(&Outline::of(name))
    }
}
