//! The policies that select a pod, and the sidecar that they call for.

use std::collections::BTreeSet;
use std::sync::Arc;

use callward_crds::INJECT_LABEL;
use callward_engine::policy::{Interception, Kind, Spec};

use super::policy::Checked;
use super::{Labels, StoredPolicy, World};

/// How a pod's traffic reaches its sidecar. It is fixed when the pod is created.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Capture {
    Transparent { loopback_ports: BTreeSet<u16> },
    Proxy,
}

impl Capture {
    pub fn satisfies(&self, needed: &Self) -> bool {
        match (self, needed) {
            (_, Self::Proxy) => true,
            (
                Self::Transparent { loopback_ports: has },
                Self::Transparent { loopback_ports: needs },
            ) => has.is_superset(needs),
            (Self::Proxy, Self::Transparent { .. }) => false,
        }
    }
}

pub struct Selection {
    pub policies: Vec<Arc<StoredPolicy>>,
    is_labelled: bool,
}

impl World {
    /// `namespace_labels` may be newer than the watch's.
    pub fn select(&self, namespace: &str, namespace_labels: &Labels, pod: &Labels) -> Selection {
        let own = self
            .namespaces
            .get(namespace)
            .into_iter()
            .flat_map(|namespace| namespace.policies.values());
        let policies = own
            .chain(self.guardrails.values())
            .filter(|policy| policy.selects(namespace_labels, pod));
        let asks = |labels: &Labels| {
            labels.get(INJECT_LABEL).is_some_and(|value| value.eq_ignore_ascii_case("true"))
        };
        Selection {
            policies: policies.cloned().collect(),
            is_labelled: asks(namespace_labels) || asks(pod),
        }
    }
}

impl Selection {
    pub fn needs_sidecar(&self) -> bool {
        self.is_labelled || self.policies.iter().any(|policy| policy.requires_sidecar)
    }

    pub fn has_guardrail(&self) -> bool {
        self.policies
            .iter()
            .any(|policy| policy.kind == Kind::ClusterToolPolicy && !policy.is_trial)
    }

    pub fn checked(&self) -> impl Iterator<Item = &Checked> {
        self.policies.iter().filter_map(|policy| policy.checked.as_ref().ok())
    }

    pub fn specs(&self) -> impl Iterator<Item = &Spec> {
        self.checked().map(|checked| &checked.policy.spec)
    }

    pub fn loopback_ports(&self) -> BTreeSet<u16> {
        let servers = self.checked().flat_map(|checked| &checked.servers);
        servers.filter(|server| server.host.is_loopback()).map(|server| server.port).collect()
    }

    /// Proxy mode is weaker, so a ToolPolicy has to ask for it and every other policy has to agree.
    pub fn capture(&self) -> Capture {
        let agrees = |policy: &Arc<StoredPolicy>| {
            policy.is_trial
                || policy.spec().is_some_and(|spec| spec.interception == Some(Interception::Proxy))
        };
        if self.policies.iter().any(|policy| policy.requires_sidecar)
            && self.policies.iter().all(agrees)
        {
            return Capture::Proxy;
        }
        Capture::Transparent { loopback_ports: self.loopback_ports() }
    }
}
