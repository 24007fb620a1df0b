//! What the operator knows of the cluster, and what follows from it for each pod. It does no I/O.

mod assignment;
mod pod;
mod policy;
mod selection;
mod services;
#[cfg(test)]
pub mod tests;
mod watch;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, OnceLock};

use callward_crds::ENVIRONMENT_LABEL;
use callward_engine::labels::Environment;
use kube::api::ObjectMeta;

pub use self::assignment::Assignment;
pub use self::pod::{Owner, Pod, RESTART_ANNOTATION};
pub use self::policy::StoredPolicy;
pub use self::selection::{Capture, Selection};
use self::services::Services;
pub use self::watch::{catch_up, watch};
use crate::Settings;

pub type Labels = BTreeMap<String, String>;
type Policies = BTreeMap<String, Arc<StoredPolicy>>;

/// An object's namespace, which is empty for a cluster-wide one, and its name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub namespace: String,
    pub name: String,
}

impl Key {
    pub fn of(metadata: &ObjectMeta) -> Self {
        Self {
            namespace: metadata.namespace.clone().unwrap_or_default(),
            name: metadata.name.clone().unwrap_or_default(),
        }
    }
}

pub struct World {
    pub settings: Arc<Settings>,
    pub namespaces: HashMap<String, Namespace>,
    guardrails: Policies,
    services: Services,
    /// The authorities that sign the operator's certificates, in PEM.
    pub trust: Arc<str>,
    /// Identifies the injecting webhook's configuration, while there is one.
    pub injector: Option<String>,
}

#[derive(Default)]
pub struct Namespace {
    pub labels: Labels,
    pub policies: Policies,
    pub pods: HashMap<String, Tracked>,
}

pub struct Tracked {
    pub pod: Pod,
    /// The tag of the bundle that the pod's sidecar last told this replica it enforces.
    pub enforcing: Option<String>,
    assignment: OnceLock<Arc<Assignment>>,
    /// Wakes the sidecar's waiting request. Most pods never have one.
    news: OnceLock<tokio::sync::watch::Sender<()>>,
}

impl Tracked {
    fn invalidate(&mut self) {
        self.assignment.take();
        // A sidecar that is still here says it again. One that has left may have moved on, and its
        // old word would count once more if the policy were changed back.
        self.enforcing = None;
        if let Some(news) = self.news.get() {
            news.send_replace(());
        }
    }

    pub fn news(&self) -> tokio::sync::watch::Receiver<()> {
        self.news.get_or_init(Default::default).subscribe()
    }
}

impl Namespace {
    pub fn environment_label(&self) -> Option<&str> {
        self.labels.get(ENVIRONMENT_LABEL).map(String::as_str)
    }

    /// Invalidates the pods that one of two versions of a policy selects.
    fn invalidate_selected(&mut self, versions: &[Option<Arc<StoredPolicy>>; 2]) {
        for tracked in self.pods.values_mut() {
            if versions
                .iter()
                .flatten()
                .any(|policy| policy.selects(&self.labels, &tracked.pod.labels))
            {
                tracked.invalidate();
            }
        }
    }
}

impl World {
    pub fn new(settings: Arc<Settings>) -> Self {
        let (namespaces, guardrails, services, trust) = Default::default();
        Self { settings, namespaces, guardrails, services, trust, injector: None }
    }

    pub fn is_enrolled(&self, name: &str) -> bool {
        let is_labelled = self
            .namespaces
            .get(name)
            .is_some_and(|namespace| namespace.environment_label().is_some());
        is_labelled && !self.settings.is_exempt(name)
    }

    pub fn environment(&self, namespace: &Namespace) -> Environment {
        let known =
            namespace.environment_label().and_then(|label| self.settings.environment(label));
        known.unwrap_or(Environment::Production)
    }

    pub fn pod(&self, key: &Key) -> Option<(&Namespace, &Tracked)> {
        let namespace = self.namespaces.get(&key.namespace)?;
        Some((namespace, namespace.pods.get(&key.name)?))
    }

    pub fn policy(&self, key: &Key) -> Option<&Arc<StoredPolicy>> {
        let policies = if key.namespace.is_empty() {
            &self.guardrails
        } else {
            &self.namespaces.get(&key.namespace)?.policies
        };
        policies.get(&key.name)
    }

    pub fn policies(&self) -> impl Iterator<Item = &Arc<StoredPolicy>> {
        let own = self.namespaces.values().flat_map(|namespace| namespace.policies.values());
        own.chain(self.guardrails.values())
    }

    pub fn labels_of(&self, namespace: &str) -> Labels {
        self.namespaces.get(namespace).map(|known| known.labels.clone()).unwrap_or_default()
    }

    pub fn set_namespace(&mut self, name: &str, labels: Option<Labels>) {
        let namespace = self.namespaces.entry(name.to_owned()).or_default();
        if labels.as_ref() != Some(&namespace.labels) {
            namespace.labels = labels.unwrap_or_default();
            namespace.pods.values_mut().for_each(Tracked::invalidate);
        }
        self.forget_if_empty(name);
    }

    pub fn set_policy(&mut self, key: &Key, policy: Option<Arc<StoredPolicy>>) {
        let store = |policies: &mut Policies| match policy.clone() {
            Some(policy) => policies.insert(key.name.clone(), policy),
            None => policies.remove(&key.name),
        };
        if key.namespace.is_empty() {
            let versions = [store(&mut self.guardrails), policy];
            self.namespaces
                .values_mut()
                .for_each(|namespace| namespace.invalidate_selected(&versions));
        } else {
            let namespace = self.namespaces.entry(key.namespace.clone()).or_default();
            let versions = [store(&mut namespace.policies), policy];
            namespace.invalidate_selected(&versions);
            self.forget_if_empty(&key.namespace);
        }
    }

    pub fn set_pod(&mut self, key: &Key, pod: Option<Pod>) {
        let pods = &mut self.namespaces.entry(key.namespace.clone()).or_default().pods;
        match (pods.get_mut(&key.name), pod) {
            (Some(tracked), Some(pod)) if tracked.pod.uid == pod.uid => {
                if (&tracked.pod.labels, &tracked.pod.owner) != (&pod.labels, &pod.owner) {
                    tracked.invalidate();
                }
                tracked.pod = pod;
            }
            (_, Some(pod)) => {
                let tracked = Tracked {
                    pod,
                    enforcing: None,
                    assignment: OnceLock::new(),
                    news: OnceLock::new(),
                };
                pods.insert(key.name.clone(), tracked);
            }
            (_, None) => drop(pods.remove(&key.name)),
        }
        self.forget_if_empty(&key.namespace);
    }

    pub fn set_trust(&mut self, trust: &str) {
        if *self.trust != *trust {
            self.trust = trust.into();
            self.all_pods().for_each(Tracked::invalidate);
        }
    }

    pub fn acknowledge(&mut self, key: &Key, tag: &str) {
        if let Some(tracked) = self
            .namespaces
            .get_mut(&key.namespace)
            .and_then(|namespace| namespace.pods.get_mut(&key.name))
        {
            tracked.enforcing = Some(tag.to_owned());
        }
    }

    fn invalidate_callers_of(&mut self, service: &Key) {
        let calls = |tracked: &&mut Tracked| {
            tracked.assignment.get().is_some_and(|assignment| assignment.services.contains(service))
        };
        self.all_pods().filter(calls).for_each(Tracked::invalidate);
    }

    fn all_pods(&mut self) -> impl Iterator<Item = &mut Tracked> {
        self.namespaces.values_mut().flat_map(|namespace| namespace.pods.values_mut())
    }

    /// The watches are not in step, so a namespace goes only when nothing is left of it.
    fn forget_if_empty(&mut self, name: &str) {
        let is_empty = |namespace: &Namespace| {
            namespace.labels.is_empty()
                && namespace.policies.is_empty()
                && namespace.pods.is_empty()
        };
        if self.namespaces.get(name).is_some_and(is_empty) {
            self.namespaces.remove(name);
        }
    }
}
