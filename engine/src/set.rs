//! The policies that judge a call together, and the part that each plays.

use std::sync::Arc;

use crate::compile::{Compiled, Site};
use crate::labels::{AgentClass, Environment, Mode};
use crate::normalize::{Cluster, Destination, Origin};
use crate::policy::Kind;
use crate::score::Factors;

#[derive(Debug)]
pub(crate) struct PolicySet {
    pub mode: Mode,
    pub members: Vec<Member>,
    pub cluster: Cluster,
    /// The labels that every call from this pod has at least.
    pub baseline: Factors,
    /// All ToolPolicies are in shadow mode, so whatever no guardrail stops goes through.
    pub open: bool,
}

#[derive(Debug)]
pub(crate) struct Member {
    pub policy: Arc<Compiled>,
    /// False for a shadow policy that is here only to label calls for the guardrails.
    pub judges: bool,
}

impl PolicySet {
    /// What does happen.
    pub fn enforced(
        policies: &[Arc<Compiled>],
        environment: Environment,
        cluster: &Cluster,
    ) -> Self {
        let mut granting = policies.iter().filter(|policy| policy.grants()).peekable();
        let open = granting.peek().is_some() && granting.all(|policy| policy.mode == Mode::Shadow);
        let members = policies.iter().filter_map(|policy| {
            let judges = policy.mode == Mode::Enforce;
            (judges || open && policy.grants()).then(|| Member { policy: policy.clone(), judges })
        });
        Self { open, ..Self::new(Mode::Enforce, members.collect(), environment, cluster) }
    }

    /// What would happen if every policy were enforced, where that is not so already.
    pub fn shadow(
        policies: &[Arc<Compiled>],
        environment: Environment,
        cluster: &Cluster,
    ) -> Option<Self> {
        let members = policies.iter().map(|policy| Member { policy: policy.clone(), judges: true });
        (policies.iter().any(|policy| policy.mode == Mode::Shadow))
            .then(|| Self::new(Mode::Shadow, members.collect(), environment, cluster))
    }

    fn new(mode: Mode, members: Vec<Member>, environment: Environment, cluster: &Cluster) -> Self {
        let stated = members.iter().filter_map(|member| member.policy.agent_class).max();
        let baseline = Factors {
            environment,
            agent_class: stated.unwrap_or(AgentClass::CiBot),
            ..Factors::MILDEST
        };
        Self { mode, members, cluster: cluster.clone(), baseline, open: false }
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

    /// What this policy declares at a canonical origin. A guardrail on a host's usual port covers
    /// both HTTP and HTTPS, so that a namespace cannot step aside by declaring the other.
    pub(crate) fn site(&self, origin: &Origin) -> Option<&Site> {
        self.sites.get(origin).or_else(|| {
            let Origin { tls, destination: Destination { host, port } } = origin;
            if self.grants() || *port != Origin::default_port(*tls) {
                return None;
            }
            let destination = Destination { host: host.clone(), port: Origin::default_port(!tls) };
            self.sites.get(&Origin { tls: !tls, destination })
        })
    }
}
