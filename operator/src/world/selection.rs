//! The policies that select a pod, and the sidecar that they call for.

use std::collections::BTreeSet;
use std::sync::Arc;

use callward_crds::INJECT_LABEL;
use callward_engine::policy::{Interception, Kind, Spec};

use super::policy::Checked;
use super::{Labels, StoredPolicy, World};

/// What a pod's sidecar is set up for. It is fixed when the pod is created.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Capture {
    /// The loopback ports that the redirect covers beside all else. Absent in proxy mode.
    pub redirect: Option<BTreeSet<u16>>,
    /// The Secrets that are mounted in it.
    pub secrets: BTreeSet<String>,
    /// Kubernetes clients in the pod trust the sidecar, and the sidecar trusts the cluster.
    pub covers_api: bool,
}

impl Capture {
    pub fn is_transparent(&self) -> bool {
        self.redirect.is_some()
    }

    /// Whether no call can get round it. One that lacks a mount denies the calls that need that.
    pub fn confines(&self, needed: &Self) -> bool {
        (needed.redirect.as_ref())
            .is_none_or(|needs| self.redirect.as_ref().is_some_and(|has| has.is_superset(needs)))
    }

    pub fn satisfies(&self, needed: &Self) -> bool {
        self.confines(needed)
            && self.secrets.is_superset(&needed.secrets)
            && self.covers_api >= needed.covers_api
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
        let is_proxy = self.policies.iter().any(|policy| policy.requires_sidecar)
            && self.policies.iter().all(agrees);
        Capture {
            redirect: (!is_proxy).then(|| self.loopback_ports()),
            secrets: self.checked().flat_map(|checked| checked.secrets.iter().cloned()).collect(),
            covers_api: self.checked().any(|checked| checked.grants_api),
        }
    }
}
