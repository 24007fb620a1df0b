//! The one policy compiler. The webhook, the controller and the sidecar all call it.

mod clause;
mod lint;
mod passthrough;
mod routes;
mod server;
mod site;
mod template;
mod tool;

use std::hash::Hash;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use http::HeaderName;

pub use self::clause::{Clause, parse_expiry};
pub(crate) use self::clause::{Clauses, Subject, name_pattern};
pub(crate) use self::passthrough::Passthrough;
pub use self::server::Server;
pub(crate) use self::site::Site;
pub(crate) use self::tool::Catalogue;
pub use self::tool::Tool;
use crate::approval::Stated;
use crate::condition::Scope;
use crate::contract::{Budget, Verifier};
use crate::labels::{AgentClass, Mode, Posture};
use crate::limits::Limits;
use crate::normalize::{Cluster, Origin};
use crate::policy::{FieldError, Kind, Policy, Spec};
use crate::rego::Module;

#[derive(Debug)]
pub struct Compiled {
    pub kind: Kind,
    /// Such as `ToolPolicy/support-agent`.
    pub name: String,
    pub version: String,
    pub mode: Mode,
    pub servers: Vec<Arc<Server>>,
    /// Likely slips that are no errors, since a rule may name another policy's tool.
    pub warnings: Vec<FieldError>,
    pub(crate) posture: Option<Posture>,
    /// The class, where the policy states one.
    pub(crate) agent_class: Option<AgentClass>,
    pub(crate) sites: HashMap<Origin, Site>,
    pub(crate) passthrough: Option<Vec<Passthrough>>,
    pub(crate) rules: Clauses,
    pub(crate) exceptions: Clauses,
    pub(crate) approval: Stated,
    pub(crate) user: Option<Verifier>,
    pub(crate) budgets: Vec<Budget>,
    pub(crate) rego: Option<Module>,
    pub(crate) has_wildcards: bool,
}

pub fn compile(
    policy: &Policy,
    cluster: &Cluster,
    limits: &Limits,
) -> Result<Compiled, FieldError> {
    compile_spec(policy, cluster, limits).map_err(|error| error.within("spec"))
}

fn compile_spec(
    policy: &Policy,
    cluster: &Cluster,
    limits: &Limits,
) -> Result<Compiled, FieldError> {
    let spec = &policy.spec;
    check_scope(policy.kind, spec)?;
    let tools = spec.tool_count();
    if tools > limits.tools {
        let cause = format!("{tools} tools are more than the limit of {}", limits.tools);
        return Err(FieldError::new("servers", cause));
    }
    check_names("servers", spec.servers.iter().map(|server| (&server.name, ())), false)?;
    check_names("rules", spec.rules.iter().map(|rule| (&rule.name, ())), false)?;
    check_names("budgets", spec.budgets.iter().map(|budget| (&budget.name, ())), false)?;
    let scope = Scope::call(spec.user.is_some());

    let grants = policy.kind == Kind::ToolPolicy;
    let default_class = if grants { AgentClass::General } else { AgentClass::CiBot };
    let class = spec.agent_class.unwrap_or(default_class);
    let mut sites = HashMap::<Origin, Site>::default();
    let servers = each("servers", &spec.servers, |_, written| {
        let server = Arc::new(Server::compile(written, class, scope, cluster, limits)?);
        if !grants && !server.credentials.is_empty() {
            return Err(FieldError::new(
                "credentials",
                "a ClusterToolPolicy grants nothing, so it has none",
            ));
        }
        sites.entry(server.origin.clone()).or_default().add(&server)?;
        Ok(server)
    })?;
    let passthrough = spec.passthrough.as_ref().map(|entries| {
        each("passthrough", entries, |_, entry| Passthrough::compile(entry, cluster))
    });
    let posture = spec.posture.or(grants.then_some(Posture::Balanced));
    if posture == Some(Posture::None) && spec.rego.is_none() {
        return Err(FieldError::new(
            "posture",
            "can be none only beside rego, which then decides alone",
        ));
    }
    if posture.is_none_or(|posture| posture == Posture::None) && !spec.exceptions.is_empty() {
        return Err(FieldError::new("exceptions", "there is no posture to make an exception to"));
    }
    let rules = each("rules", &spec.rules, |_, rule| Clause::rule(rule, scope, limits))?;
    let exceptions = each("exceptions", &spec.exceptions, |index, exception| {
        Clause::exception(index, exception, &servers, scope, limits)
    })?;
    let approval = spec.approval.as_ref().map(Stated::compile).transpose();
    let passthrough = passthrough.transpose()?;
    let opened = passthrough.as_deref().unwrap_or_default();
    let warnings =
        grants.then(|| lint::warnings(spec, &servers, [&rules, &exceptions], opened, cluster));
    let name = policy.to_string();
    let user = spec.user.as_deref().map(Verifier::compile).transpose();
    let rego = spec.rego.as_deref().map(|source| Module::compile(source, limits)).transpose();
    Ok(Compiled {
        user: user.map_err(|error| error.within("user"))?,
        budgets: each("budgets", &spec.budgets, |_, budget| Budget::compile(&name, budget))?,
        rego: rego.map_err(|cause| FieldError::new("rego", cause))?,
        has_wildcards: servers.iter().any(|server| server.is_wildcard()),
        warnings: warnings.unwrap_or_default(),
        kind: policy.kind,
        name,
        version: policy.version(),
        mode: spec.mode.unwrap_or(Mode::Enforce),
        servers,
        posture,
        agent_class: spec.agent_class,
        sites,
        passthrough,
        rules: Clauses::new(rules),
        exceptions: Clauses::new(exceptions),
        approval: approval.map_err(|error| error.within("approval"))?.unwrap_or_default(),
    })
}

impl Spec {
    pub fn tool_count(&self) -> usize {
        self.servers.iter().map(|server| server.tools.len()).sum()
    }

    /// The Secrets that its credentials name.
    pub fn secrets(&self) -> impl Iterator<Item = &str> {
        let all = self.servers.iter().flat_map(|server| {
            let of_tools = server.tools.iter().filter_map(|tool| tool.credentials.as_deref());
            server.credentials.iter().chain(of_tools)
        });
        all.map(|credentials| credentials.secret.as_str())
    }
}

fn check_scope(kind: Kind, spec: &Spec) -> Result<(), FieldError> {
    let selectors =
        [("podSelector", &spec.pod_selector), ("namespaceSelector", &spec.namespace_selector)];
    for (field, selector) in selectors {
        selector
            .iter()
            .try_for_each(|selector| selector.check().map_err(|error| error.within(field)))?;
    }
    let guardrail_fields = [
        ("namespaceSelector", spec.namespace_selector.is_some()),
        ("requireSidecar", spec.require_sidecar),
    ];
    match guardrail_fields.into_iter().find(|&(_, is_set)| is_set && kind == Kind::ToolPolicy) {
        Some((field, _)) => Err(FieldError::new(field, "only a ClusterToolPolicy has this field")),
        None => Ok(()),
    }
}

/// Compiles a list's items, and places an error at the item that caused it.
pub(crate) fn each<T, U>(
    field: &str,
    items: &[T],
    mut compile: impl FnMut(usize, &T) -> Result<U, FieldError>,
) -> Result<Vec<U>, FieldError> {
    (items.iter().enumerate())
        .map(|(index, item)| {
            compile(index, item).map_err(|error| error.within(format!("{field}[{index}]")))
        })
        .collect()
}

/// Names become metric labels and are matched exactly, so each must be visible, and given once with
/// whatever tells namesakes apart.
pub(crate) fn check_names<'a>(
    field: &str,
    names: impl Iterator<Item = (&'a String, impl Hash + Eq)>,
    may_be_patterns: bool,
) -> Result<(), FieldError> {
    let mut seen = HashSet::default();
    for (index, (name, distinction)) in names.enumerate() {
        let cause = if name.is_empty() || name.len() > 128 {
            "must have from 1 to 128 characters".to_owned()
        } else if name.trim() != name
            || name
                .contains(|letter: char| letter.is_control() || letter == '*' && !may_be_patterns)
        {
            format!(
                "{name:?} has a *, a control character or a space at one end; names match exactly"
            )
        } else if !seen.insert((name, distinction)) {
            format!("{name:?} is given twice")
        } else {
            continue;
        };
        return Err(FieldError::new(format!("{field}[{index}].name"), cause));
    }
    Ok(())
}

fn http_method(text: &str) -> Result<http::Method, String> {
    let is_word = text.bytes().all(|byte| byte.is_ascii_alphabetic());
    (text.to_ascii_uppercase().parse().ok().filter(|_| is_word))
        .ok_or_else(|| format!("{text:?} is not an HTTP method, such as GET or POST"))
}

pub(crate) fn header_name(text: &str) -> Result<HeaderName, String> {
    text.parse().map_err(|_| format!("{text:?} is not the name of a header"))
}
