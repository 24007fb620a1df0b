//! Rules and exceptions. Both say: for these calls, if this holds, that decision.

use std::sync::Arc;

use foldhash::HashMap;
use http::Method;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use wildmatch::WildMatch;

use super::{Server, http_method};
use crate::condition::{Condition, Scope};
use crate::labels::{Action, DataClass, Decision, Environment};
use crate::limits::Limits;
use crate::normalize::{Cluster, Host};
use crate::policy::{self, FieldError};
use crate::score::Factors;

#[derive(Debug)]
pub struct Clause {
    /// Such as `rules/big-refunds` or `exceptions/0`.
    pub name: String,
    pub decision: Decision,
    /// A rule's message or an exception's reason.
    pub text: Option<String>,
    pub(crate) when: Option<Condition>,
    pub(crate) expires: Option<Timestamp>,
    matcher: Matcher,
}

/// An empty list matches everything.
#[derive(Debug, Default)]
struct Matcher {
    tools: Vec<WildMatch>,
    servers: Vec<WildMatch>,
    hosts: Vec<WildMatch>,
    methods: Vec<Method>,
    actions: Vec<Action>,
    environments: Vec<Environment>,
    data_classes: Vec<DataClass>,
}

/// What a `match` looks at.
pub(crate) struct Subject<'a> {
    pub tool: Option<&'a str>,
    /// The tool's real name, where the policy has a pattern or nothing.
    pub requested: Option<&'a str>,
    pub server: Option<&'a str>,
    pub host: &'a Host,
    pub method: &'a Method,
    pub factors: Factors,
}

impl Clause {
    /// Stands in records for a check that is no rule: a precondition, or Rego's answer.
    pub(crate) fn standing_for(name: String, decision: Decision, text: Option<String>) -> Self {
        Self { name, decision, text, when: None, expires: None, matcher: Matcher::default() }
    }

    pub(super) fn rule(
        rule: &policy::Rule,
        scope: Scope,
        limits: &Limits,
    ) -> Result<Self, FieldError> {
        if rule.decision == Decision::Allow {
            let cause =
                "a rule can only tighten: use audit, escalate or deny, or write an exception";
            return Err(FieldError::new("decision", cause));
        }
        Ok(Self {
            name: format!("rules/{}", rule.name),
            decision: rule.decision,
            text: rule
                .message
                .as_deref()
                .map(str::trim)
                .filter(|it| !it.is_empty())
                .map(Into::into),
            when: condition(rule.when.as_deref(), scope, limits)?,
            expires: None,
            matcher: Matcher::compile(&rule.matches)?,
        })
    }

    pub(super) fn exception(
        index: usize,
        exception: &policy::Exception,
        servers: &[Arc<Server>],
        scope: Scope,
        limits: &Limits,
    ) -> Result<Self, FieldError> {
        let matcher = Matcher::compile(&exception.matches)?;
        if matcher.tools.is_empty() {
            return Err(FieldError::new("match.tools", "an exception must name its tools"));
        }
        if exception.reason.trim().is_empty() {
            return Err(FieldError::new("reason", "must say why the exception is acceptable"));
        }
        let clause = Self {
            name: format!("exceptions/{index}"),
            decision: exception.decision,
            text: Some(exception.reason.trim().to_owned()),
            when: condition(exception.when.as_deref(), scope, limits)?,
            expires: exception.expires.as_deref().map(parse_expiry).transpose()?,
            matcher,
        };
        clause.stray_name(servers).map_or(Ok(()), Err).map(|()| clause)
    }

    pub(crate) fn matches(&self, call: &Subject, cluster: &Cluster) -> bool {
        let matcher = &self.matcher;
        let named = |patterns: &[WildMatch], name: Option<&str>| {
            patterns.is_empty() || name.is_some_and(|name| patterns.iter().any(|p| p.matches(name)))
        };
        (named(&matcher.tools, call.tool) || named(&matcher.tools, call.requested))
            && named(&matcher.servers, call.server)
            && listed(&matcher.actions, &call.factors.action)
            && listed(&matcher.environments, &call.factors.environment)
            && listed(&matcher.data_classes, &call.factors.data_class)
            && listed(&matcher.methods, call.method)
            && (matcher.hosts.is_empty() || self.names_host(call.host, cluster))
    }

    pub(crate) fn names_host(&self, host: &Host, cluster: &Cluster) -> bool {
        let matches = |spelling: &String| self.matcher.hosts.iter().any(|p| p.matches(spelling));
        !self.matcher.hosts.is_empty() && host.spellings(cluster).iter().any(matches)
    }

    /// Whether this looks at the request's method, path or query.
    pub(crate) fn is_about_http(&self) -> bool {
        !self.matcher.methods.is_empty() || self.when.as_ref().is_some_and(Condition::reads_address)
    }

    pub(crate) fn has_hosts(&self) -> bool {
        !self.matcher.hosts.is_empty()
    }

    /// The first of its tool and server names that none of `servers` has.
    pub(super) fn stray_name(&self, servers: &[Arc<Server>]) -> Option<FieldError> {
        let is_tool = |pattern: &WildMatch| {
            let name = pattern.to_string();
            servers.iter().any(|server| {
                server.tools.named(&name).next().is_some()
                    || server.all_tools().any(|tool| pattern.matches(&tool.name))
            })
        };
        let is_server =
            |pattern: &WildMatch| servers.iter().any(|server| pattern.matches(&server.name));
        let tool = self.matcher.tools.iter().find(|pattern| !is_tool(pattern));
        let server = self.matcher.servers.iter().find(|pattern| !is_server(pattern));
        let stray = |kind, name| {
            FieldError::new(
                format!("match.{kind}s"),
                format!("this policy lists no {kind} \"{name}\""),
            )
        };
        tool.map(|name| stray("tool", name)).or(server.map(|name| stray("server", name)))
    }

    /// Whether this denies every call to the hosts that it names, in this environment.
    pub(crate) fn bans_hosts(&self, environment: Environment) -> bool {
        let Matcher { tools, servers, hosts: _, methods, actions, environments, data_classes } =
            &self.matcher;
        let narrowed =
            tools.len() + servers.len() + methods.len() + actions.len() + data_classes.len();
        self.decision == Decision::Deny
            && self.when.is_none()
            && narrowed == 0
            && listed(environments, &environment)
    }
}

fn listed<T: PartialEq>(list: &[T], value: &T) -> bool {
    list.is_empty() || list.contains(value)
}

pub(super) fn condition(
    source: Option<&str>,
    scope: Scope,
    limits: &Limits,
) -> Result<Option<Condition>, FieldError> {
    let compiled = source.map(|source| Condition::compile(source, scope, limits));
    compiled.transpose().map_err(|cause| FieldError::new("when", cause))
}

/// An exception's `expires`.
pub fn parse_expiry(text: &str) -> Result<Timestamp, FieldError> {
    let start_of_day = || {
        let date = jiff::civil::Date::strptime("%Y-%m-%d", text)?;
        date.to_zoned(TimeZone::UTC).map(|start| start.timestamp())
    };
    text.parse().or_else(|_| start_of_day()).map_err(|_| {
        let cause = format!(
            "{text:?} is neither a date like 2027-03-01 nor a time like 2027-03-01T12:00:00Z"
        );
        FieldError::new("expires", cause)
    })
}

impl Matcher {
    fn compile(written: &policy::Match) -> Result<Self, FieldError> {
        let mut methods = list("methods", &written.methods, |method| http_method(method))?;
        if methods.contains(&Method::GET) {
            methods.push(Method::HEAD);
        }
        Ok(Self {
            tools: list("tools", &written.tools, |name| name_pattern(name))?,
            servers: list("servers", &written.servers, |name| name_pattern(name))?,
            hosts: list("hosts", &written.hosts, |host| host_pattern(host))?,
            methods,
            actions: list("actions", &written.actions, |label| Ok(*label))?,
            environments: list("environments", &written.environments, |label| Ok(*label))?,
            data_classes: list("dataClasses", &written.data_classes, |label| Ok(*label))?,
        })
    }
}

/// No name is blank or padded, so a rule with such a pattern would silently never apply.
pub(crate) fn name_pattern(text: &str) -> Result<WildMatch, String> {
    if text.is_empty() || text.trim() != text {
        return Err(format!("{text:?} is blank or has a space at one end; names match exactly"));
    }
    Ok(WildMatch::new(text))
}

fn host_pattern(text: &str) -> Result<WildMatch, String> {
    match Host::parse(text) {
        Some(host) => Ok(WildMatch::new(&host.to_string())),
        None if Host::parse(&text.replace('*', "x")).is_some() => {
            Ok(WildMatch::new(text.to_ascii_lowercase().trim_end_matches('.')))
        }
        None => Err(format!("{text:?} is not a host name; leave out any scheme or port")),
    }
}

fn list<T, U>(
    field: &str,
    items: &Option<Vec<T>>,
    compile: impl Fn(&T) -> Result<U, String>,
) -> Result<Vec<U>, FieldError> {
    let compiled = match items.as_deref() {
        Some([]) => Err("is empty, which could mean all or none; leave it out to match all".into()),
        items => items.unwrap_or_default().iter().map(compile).collect(),
    };
    compiled.map_err(|cause| FieldError::new(format!("match.{field}"), cause))
}

/// A policy's rules or its exceptions, indexed so that a call meets only those that can match it.
#[derive(Debug)]
pub(crate) struct Clauses {
    /// In order of their names, so that the order in the policy never shows.
    pub all: Vec<Arc<Clause>>,
    by_tool: HashMap<String, Vec<usize>>,
    for_any_tool: Vec<usize>,
}

impl Clauses {
    pub(super) fn new(mut clauses: Vec<Clause>) -> Self {
        clauses.sort_by(|a, b| a.name.cmp(&b.name));
        let (mut by_tool, mut for_any_tool) = (HashMap::<_, Vec<_>>::default(), Vec::new());
        for (index, clause) in clauses.iter().enumerate() {
            let names: Vec<_> = clause.matcher.tools.iter().map(ToString::to_string).collect();
            if names.is_empty() || names.iter().any(|name| name.contains(['*', '?'])) {
                for_any_tool.push(index);
            } else {
                names.into_iter().for_each(|name| by_tool.entry(name).or_default().push(index));
            }
        }
        Self { all: clauses.into_iter().map(Arc::new).collect(), by_tool, for_any_tool }
    }

    pub fn about<'a>(
        &self,
        tools: impl Iterator<Item = &'a str>,
    ) -> impl Iterator<Item = &Arc<Clause>> {
        let mut indexes = self.for_any_tool.clone();
        indexes.extend(tools.filter_map(|tool| self.by_tool.get(tool)).flatten());
        indexes.sort_unstable();
        indexes.dedup();
        indexes.into_iter().filter_map(|index| self.all.get(index))
    }
}
