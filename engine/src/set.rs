//! The policies that judge a call together, and the part that each plays.

use std::sync::Arc;

use serde_json::json;

use crate::bundle::Bundle;
use crate::compile::{Compiled, Server, Site};
use crate::condition::Condition;
use crate::contract::Contract;
use crate::labels::{AgentClass, Mode};
use crate::normalize::{Cluster, Destination, Json, Origin};
use crate::policy::Kind;
use crate::score::Factors;

#[derive(Debug)]
pub(crate) struct PolicySet {
    pub mode: Mode,
    pub members: Vec<Member>,
    pub cluster: Cluster,
    /// The labels that every call from this pod has at least.
    pub baseline: Factors,
    /// The agent, as conditions see it.
    pub agent: Json,
    /// All ToolPolicies are in shadow mode, so whatever no guardrail stops goes through.
    pub open: bool,
    /// Some policy has a contract, a user or a budget. Otherwise calls skip all of that.
    pub has_terms: bool,
    /// Calls are counted, for a budget or for a condition that reads `session`.
    pub keeps_count: bool,
    pub reads_session: bool,
    /// The namespace and the workload.
    pub workload: String,
}

#[derive(Debug)]
pub(crate) struct Member {
    pub policy: Arc<Compiled>,
    /// False for a shadow policy that is here only to label calls for the guardrails.
    pub judges: bool,
}

impl PolicySet {
    /// What does happen.
    pub fn enforced(policies: &[Arc<Compiled>], bundle: &Bundle) -> Self {
        let mut granting = policies.iter().filter(|policy| policy.grants()).peekable();
        let open = granting.peek().is_some() && granting.all(|policy| policy.mode == Mode::Shadow);
        let members = policies.iter().filter_map(|policy| {
            let judges = policy.mode == Mode::Enforce;
            (judges || open && policy.grants()).then(|| Member { policy: policy.clone(), judges })
        });
        Self { open, ..Self::new(Mode::Enforce, members.collect(), bundle) }
    }

    /// What would happen if every policy were enforced, where that is not so already.
    pub fn shadow(policies: &[Arc<Compiled>], bundle: &Bundle) -> Option<Self> {
        let members = policies.iter().map(|policy| Member { policy: policy.clone(), judges: true });
        (policies.iter().any(|policy| policy.mode == Mode::Shadow))
            .then(|| Self::new(Mode::Shadow, members.collect(), bundle))
    }

    fn new(mode: Mode, members: Vec<Member>, bundle: &Bundle) -> Self {
        let stated = members.iter().filter_map(|member| member.policy.agent_class).max();
        let baseline = Factors {
            environment: bundle.environment,
            agent_class: stated.unwrap_or(AgentClass::CiBot),
            ..Factors::MILDEST
        };
        let by_default = (members.iter())
            .any(|member| member.policy.grants() && member.policy.agent_class.is_none());
        let class = stated.max(by_default.then_some(AgentClass::General));
        let mut agent = json!(bundle.agent);
        agent.as_object_mut().map(|agent| agent.insert("class".into(), json!(class)));
        let agent = Json::of(&agent);
        let policies = || members.iter().map(|member| &member.policy);
        let judges = || members.iter().filter(|member| member.judges).map(|member| &member.policy);
        let reads_session = judges().any(|policy| policy.reads_session());
        let keeps_count = reads_session || judges().any(|policy| !policy.budgets.is_empty());
        let workload = format!("{}/{}", bundle.agent.namespace, bundle.agent.workload);
        let has_terms = keeps_count
            || policies().any(|it| it.user.is_some() || it.contracts().next().is_some());
        let cluster = bundle.cluster();
        Self {
            mode,
            members,
            cluster,
            baseline,
            agent,
            open: false,
            has_terms,
            keeps_count,
            reads_session,
            workload,
        }
    }

    /// Whether every call goes through, as no guardrail has anything to judge by.
    pub fn stops_nothing(&self) -> bool {
        let is_silent = |policy: &Arc<Compiled>| {
            policy.posture.is_none()
                && policy.rules.all.is_empty()
                && policy.rego.is_none()
                && policy.user.is_none()
                && policy.budgets.is_empty()
                && policy.contracts().next().is_none()
        };
        self.open && self.judges().all(is_silent)
    }

    /// Whether requests for this origin can go on unread. Even a shadow policy adds credentials,
    /// binds values and shapes results.
    pub fn ignores(&self, origin: &Origin) -> bool {
        let alters_calls = |policy: &Arc<Compiled>| {
            let site = policy.site(&origin.canonical(&self.cluster));
            site.is_some_and(|site| site.servers.iter().any(|server| server.alters_calls))
        };
        self.stops_nothing() && !(self.has_terms && self.policies().any(alters_calls))
    }

    pub fn is_judge(&self, policy: &Compiled) -> bool {
        self.judges().any(|judge| std::ptr::eq(&**judge, policy))
    }

    pub fn policies(&self) -> impl Iterator<Item = &Arc<Compiled>> {
        self.members.iter().map(|member| &member.policy)
    }

    pub fn judges(&self) -> impl Iterator<Item = &Arc<Compiled>> {
        self.members.iter().filter(|member| member.judges).map(|member| &member.policy)
    }

    pub fn guardrails(&self) -> impl Iterator<Item = &Arc<Compiled>> {
        self.policies().filter(|policy| !policy.grants())
    }
}

impl Compiled {
    pub(crate) fn grants(&self) -> bool {
        self.kind == Kind::ToolPolicy
    }

    fn contracts(&self) -> impl Iterator<Item = &Arc<Contract>> {
        self.servers
            .iter()
            .flat_map(|server| server.all_tools())
            .filter_map(|tool| tool.contract.as_ref())
    }

    /// The `when` of each tool that has one.
    fn choices(&self) -> impl Iterator<Item = &Condition> {
        self.servers.iter().flat_map(|server| &server.tools.choices).map(Arc::as_ref)
    }

    fn clause_conditions(&self) -> impl Iterator<Item = &Condition> {
        self.rules.all.iter().chain(&self.exceptions.all).filter_map(|clause| clause.when.as_ref())
    }

    fn reads_session(&self) -> bool {
        let of_contracts = self.contracts().flat_map(|contract| contract.conditions());
        self.clause_conditions().chain(of_contracts).any(|it| it.reads("session"))
    }

    pub(crate) fn chooses_by_argument(&self, name: &str) -> bool {
        self.choices().any(|when| when.may_read_argument(name))
    }

    pub(crate) fn reads_header(&self, name: &str) -> bool {
        self.choices().chain(self.clause_conditions()).any(|it| it.may_read_header(name))
    }

    /// What this policy declares at a canonical origin. A guardrail covers both HTTP and HTTPS, on
    /// both usual ports, so that a namespace cannot step aside by declaring the other.
    pub(crate) fn site(&self, origin: &Origin) -> Option<&Site> {
        let exact = self.sites.get(origin);
        if exact.is_some() || self.grants() && !self.has_wildcards {
            return exact;
        }
        let Destination { host, port } = &origin.destination;
        let ports = [*port].into_iter().chain(other_usual_port(*port)).filter(|_| !self.grants());
        let ways = ports.flat_map(|port| [(true, port), (false, port)]);
        let mut hosts =
            [host.clone()].into_iter().chain(host.wildcards().filter(|_| self.has_wildcards));
        hosts.find_map(|host| {
            [(origin.tls, *port)].into_iter().chain(ways.clone()).find_map(|(tls, port)| {
                self.sites
                    .get(&Origin { tls, destination: Destination { host: host.clone(), port } })
            })
        })
    }

    /// The servers that [`Self::site`] finds on a port.
    pub(crate) fn servers_on(&self, port: u16) -> impl Iterator<Item = &Server> {
        let ports = [Some(port), other_usual_port(port).filter(|_| !self.grants())];
        let servers = self.servers.iter().map(AsRef::as_ref);
        servers
            .filter(move |server: &&Server| ports.contains(&Some(server.origin.destination.port)))
    }
}

fn other_usual_port(port: u16) -> Option<u16> {
    match port {
        80 => Some(443),
        443 => Some(80),
        _ => None,
    }
}
