//! A stored policy, checked once with the sidecar's own compiler.

use std::collections::BTreeSet;
use std::sync::Arc;

use callward_crds::PolicyStatus;
use callward_engine::compile::compile;
use callward_engine::normalize::Destination;
use callward_engine::policy::{FieldError, Kind, Policy, Selector, Spec};
use kube::api::ObjectMeta;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;

use super::{Key, Labels};
use crate::Settings;

pub struct StoredPolicy {
    pub kind: Kind,
    pub key: Key,
    pub uid: String,
    pub generation: i64,
    pod_selector: Selector,
    namespace_selector: Selector,
    pub requires_sidecar: bool,
    /// A guardrail in shadow mode, which has no say in how pods are admitted.
    pub is_trial: bool,
    pub checked: Result<Checked, FieldError>,
    /// As last seen in the API server. It changes without the policy changing.
    pub status: Mutex<Option<PolicyStatus>>,
}

pub struct Checked {
    pub secrets: BTreeSet<String>,
    /// It declares the cluster's own API as a tool server.
    pub grants_api: bool,
    pub policy: Arc<Policy>,
    pub version: String,
    pub warnings: Vec<FieldError>,
    /// Where its servers are, as it spells them.
    pub servers: Vec<Destination>,
}

impl StoredPolicy {
    pub fn new(kind: Kind, metadata: &ObjectMeta, spec: &Value, settings: &Settings) -> Self {
        let key = Key::of(metadata);
        // Even a broken policy has to find its pods. If its selector is what broke, any pod may be one.
        let selector = |field| {
            spec.get(field)
                .and_then(|selector| Selector::deserialize(selector).ok())
                .unwrap_or_default()
        };
        let is_trial = kind == Kind::ClusterToolPolicy
            && spec.get("mode").is_some_and(|mode| mode == "shadow");
        Self {
            kind,
            checked: check(kind, &key, spec, settings),
            key,
            uid: metadata.uid.clone().unwrap_or_default(),
            generation: metadata.generation.unwrap_or_default(),
            pod_selector: selector("podSelector"),
            namespace_selector: selector("namespaceSelector"),
            requires_sidecar: kind == Kind::ToolPolicy
                || !is_trial && spec.get("requireSidecar") == Some(&Value::Bool(true)),
            is_trial,
            status: Mutex::default(),
        }
    }

    pub fn is_version_of(&self, metadata: &ObjectMeta) -> bool {
        metadata.uid.as_ref() == Some(&self.uid) && metadata.generation <= Some(self.generation)
    }

    pub fn selects(&self, namespace: &Labels, pod: &Labels) -> bool {
        self.pod_selector.selects(pod)
            && (self.kind == Kind::ToolPolicy || self.namespace_selector.selects(namespace))
    }

    pub fn spec(&self) -> Option<&Spec> {
        self.checked.as_ref().ok().map(|checked| &checked.policy.spec)
    }

    /// As records name it, also if its spec does not parse.
    pub fn title(&self) -> String {
        Policy { kind: self.kind, name: self.key.name.clone(), spec: Spec::default() }.to_string()
    }
}

fn check(kind: Kind, key: &Key, spec: &Value, settings: &Settings) -> Result<Checked, FieldError> {
    let policy = Policy::parse(kind, &key.name, spec)?;
    let compiled = compile(&policy, &settings.cluster(&key.namespace), &settings.limits.limits)?;
    let on_network = compiled.servers.iter().filter(|server| !server.declared.is_local());
    let servers = on_network.map(|server| server.declared.destination.clone()).collect();
    Ok(Checked {
        secrets: policy.spec.secrets().map(Into::into).collect(),
        grants_api: kind == Kind::ToolPolicy
            && compiled.servers.iter().any(|it| it.is_kubernetes()),
        policy: Arc::new(policy),
        version: compiled.version,
        warnings: compiled.warnings,
        servers,
    })
}
