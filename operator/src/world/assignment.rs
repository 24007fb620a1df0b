//! What one pod's sidecar should be enforcing.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::Arc;

use callward_engine::audit::Digest;
use callward_engine::bundle::{Agent, Bundle};
use callward_engine::labels::Mode;
use callward_engine::policy::{Kind, Policy, Spec};

use super::{Key, Namespace, Selection, Tracked, World};

pub struct Assignment {
    pub selection: Selection,
    /// Changes whenever the bundle does, and is the same on every replica.
    pub tag: String,
    /// Why the sidecar has to deny everything, if it has.
    pub broken: Vec<String>,
    backends: BTreeSet<SocketAddr>,
    /// The Services that `backends` depends on.
    pub(super) services: Vec<Key>,
}

impl World {
    pub fn assignment<'a>(
        &self,
        name: &str,
        namespace: &Namespace,
        tracked: &'a Tracked,
    ) -> &'a Arc<Assignment> {
        tracked.assignment.get_or_init(|| {
            let pod = &tracked.pod;
            let selection = self.select(name, &namespace.labels, &pod.labels);
            let (services, backends) = self.backends(name, &selection);
            let broken = self.broken(&selection);
            let policies: Vec<_> = selection
                .checked()
                .map(|checked| (checked.policy.to_string(), &checked.version))
                .collect();
            let about_pod =
                (&pod.uid, &pod.labels, pod.owner.to_string(), self.environment(namespace));
            let settings = &self.settings;
            let about_operator =
                (&*self.trust, settings.bypass, &settings.cluster_domain, settings.store());
            let digest =
                Digest::of_json(&(about_pod, about_operator, policies, &broken, &backends));
            Arc::new(Assignment {
                tag: format!("\"{}\"", digest.short()),
                selection,
                broken,
                backends,
                services,
            })
        })
    }

    fn broken(&self, selection: &Selection) -> Vec<String> {
        let invalid = selection.policies.iter().filter(|policy| policy.checked.is_err());
        let mut broken: Vec<_> =
            invalid.map(|policy| format!("{} is invalid", policy.title())).collect();
        let limit = self.settings.limits.limits.tools;
        if selection.specs().map(Spec::tool_count).sum::<usize>() > limit {
            broken.push(format!("their policies have more than {limit} tools together"));
        }
        broken
    }

    /// The pods behind enforced servers, where a passthrough entry or shadow mode could reach them.
    fn backends(&self, namespace: &str, selection: &Selection) -> (Vec<Key>, BTreeSet<SocketAddr>) {
        let is_shadow = |spec: &Spec| spec.mode == Some(Mode::Shadow);
        let ports: Vec<_> = selection
            .specs()
            .flat_map(|spec| spec.passthrough.iter().flatten())
            .map(|entry| entry.port)
            .collect();
        let any_port = selection.specs().any(is_shadow);
        let (mut services, mut backends) = (Vec::new(), BTreeSet::new());
        if self.settings.bypass || ports.is_empty() && !any_port {
            return (services, backends);
        }
        let cluster = self.settings.cluster(namespace);
        for server in selection
            .checked()
            .filter(|checked| !is_shadow(&checked.policy.spec))
            .flat_map(|checked| &checked.servers)
        {
            let host = server.host.canonical(&cluster);
            let Some((name, namespace)) = host.service() else { continue };
            let service = Key { namespace: namespace.into(), name: name.into() };
            let reachable = |backend: &SocketAddr| any_port || ports.contains(&backend.port());
            backends.extend(self.services.backends(&service, server.port).filter(reachable));
            services.push(service);
        }
        (services, backends)
    }

    /// The bundle and its tag.
    pub fn bundle(&self, key: &Key) -> Option<(String, Bundle)> {
        let (namespace, tracked) = self.pod(key)?;
        let (pod, assignment) = (&tracked.pod, self.assignment(&key.namespace, namespace, tracked));
        let mut bundle = Bundle {
            environment: self.environment(namespace),
            agent: Agent {
                namespace: key.namespace.clone(),
                pod: key.name.clone(),
                service_account: pod.service_account.clone(),
                workload: pod.owner.to_string(),
                labels: pod.labels.clone(),
            },
            cluster_domain: self.settings.cluster_domain.clone(),
            policies: assignment
                .selection
                .checked()
                .map(|checked| checked.policy.clone())
                .collect(),
            broken: assignment.broken.clone(),
            backends: assignment.backends.iter().copied().collect(),
            operator_ca: self.trust.to_string(),
            store: self.settings.store(),
        };
        if self.settings.bypass {
            bypass(&mut bundle);
        }
        Some((assignment.tag.clone(), bundle))
    }
}

/// Blocks nothing and still records, also for a pod with no usable policy of its own.
fn bypass(bundle: &mut Bundle) {
    if !std::mem::take(&mut bundle.broken).is_empty() {
        bundle.policies.clear();
    }
    if !bundle.policies.iter().any(|policy| policy.kind == Kind::ToolPolicy) {
        bundle.policies.push(Arc::new(Policy {
            kind: Kind::ToolPolicy,
            name: "emergency-bypass".into(),
            spec: Spec::default(),
        }));
    }
    for policy in &mut bundle.policies {
        Arc::make_mut(policy).spec.mode = Some(Mode::Shadow);
    }
}
