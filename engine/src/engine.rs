//! One pod's compiled policies.

use std::net::SocketAddr;
use std::sync::Arc;

use serde_json::json;
use serde_json::value::RawValue;

use crate::Decided;
use crate::audit::Digest;
use crate::bundle::Bundle;
use crate::compile::{Compiled, Server, compile};
use crate::contract::Verifier;
use crate::fault::{Fault, Reason};
use crate::labels::Environment;
use crate::limits::Limits;
use crate::policy::{FieldError, FileError};
use crate::set::PolicySet;

#[derive(Debug)]
pub struct Engine {
    pub(crate) enforced: PolicySet,
    pub(crate) shadow: Option<PolicySet>,
    /// Set while a policy that may apply does not compile.
    pub(crate) broken: Option<Fault>,
    pub(crate) backends: Vec<SocketAddr>,
    /// The agent, as records show it.
    pub(crate) identity: Box<RawValue>,
    version: String,
    pub(crate) limits: Limits,
}

impl Engine {
    pub fn new(bundle: &Bundle, limits: Limits) -> Result<Self, FileError> {
        let policies = compile_all(bundle, &limits)?;
        let versions: Vec<_> = policies.iter().map(|policy| policy.version.as_str()).collect();
        let version = match versions.as_slice() {
            [only] => (*only).to_owned(),
            all => Digest::of_json(&all).short(),
        };
        let agent = &bundle.agent;
        let identity = json!({
            "namespace": agent.namespace,
            "pod": agent.pod,
            "service_account": agent.service_account,
            "workload": agent.workload,
        });
        let detail = "This agent's policy has an error, so no tool is available until it is fixed.";
        Ok(Self {
            enforced: PolicySet::enforced(&policies, bundle),
            shadow: PolicySet::shadow(&policies, bundle),
            broken: (!bundle.broken.is_empty()).then(|| Fault::new(Reason::InvalidPolicy, detail)),
            backends: bundle.backends.clone(),
            identity: serde_json::value::to_raw_value(&identity).unwrap_or_default(),
            version,
            limits,
        })
    }

    /// The one policy's version, or a digest of all their versions.
    pub fn version(&self) -> &str {
        &self.version
    }

    /// Every policy, shadow or not.
    pub(crate) fn all(&self) -> &PolicySet {
        self.shadow.as_ref().unwrap_or(&self.enforced)
    }

    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let policies = self.all().policies();
        policies.flat_map(|policy| {
            policy.warnings.iter().map(|warning| format!("{}: {warning}", policy.name))
        })
    }

    pub fn environment(&self) -> Environment {
        self.enforced.baseline.environment
    }

    /// A server's own environment can be riskier than the pod's.
    pub fn environment_of(&self, decided: &Decided) -> Environment {
        decided.verdict.factors.map_or(self.environment(), |factors| factors.environment)
    }

    /// Every environment that a decision can be made in.
    pub fn environments(&self) -> impl Iterator<Item = Environment> {
        let servers = self.all().policies().flat_map(|policy| &policy.servers);
        servers
            .map(|server| server.factors.environment.max(self.environment()))
            .chain([self.environment()])
    }

    /// Whether all ToolPolicies are in shadow mode, so that undeclared calls go through.
    pub fn is_open(&self) -> bool {
        self.enforced.open
    }

    /// The policies' ways of verifying users.
    pub fn verifiers(&self) -> impl Iterator<Item = &Verifier> {
        self.all().policies().filter_map(|it| it.user.as_ref())
    }

    /// Whether calls are counted, for a budget or a condition.
    pub fn keeps_count(&self) -> bool {
        self.enforced.keeps_count || self.shadow.as_ref().is_some_and(|set| set.keeps_count)
    }

    /// Whether some policy now shapes the result of a tool at this server's origin.
    pub fn shapes_results(&self, server: &Server) -> bool {
        let sites = self
            .enforced
            .policies()
            .filter(|_| self.enforced.has_terms)
            .filter_map(|it| it.site(&server.origin));
        sites
            .flat_map(|site| site.endpoints())
            .any(|other| other.shapes_results && other.path == server.path)
    }

    /// Whether tool lists need a look.
    pub fn reads_lists(&self) -> bool {
        self.enforces() || self.enforced.has_terms
    }

    /// Whether any policy is enforced.
    pub fn enforces(&self) -> bool {
        !self.enforced.stops_nothing()
    }
}

/// In one fixed order, ToolPolicies first, so that the order in the bundle never shows.
fn compile_all(bundle: &Bundle, limits: &Limits) -> Result<Vec<Arc<Compiled>>, FileError> {
    let cluster = bundle.cluster();
    let mut sorted: Vec<_> = bundle.policies.iter().collect();
    sorted.sort_by_cached_key(|policy| (policy.kind, policy.name.clone(), policy.version()));
    let mut tools = 0;
    let policies = sorted.into_iter().map(|policy| {
        let failure = |error| FileError::Policy { policy: policy.to_string(), error };
        let compiled = compile(policy, &cluster, limits).map_err(failure)?;
        tools += policy.spec.tool_count();
        if tools > limits.tools {
            let cause =
                format!("the pod's policies have more than the limit of {} tools", limits.tools);
            return Err(failure(FieldError::new("spec.servers", cause)));
        }
        Ok(Arc::new(compiled))
    });
    policies.collect()
}
