//! The little that the operator keeps of each pod in the cluster.

use std::fmt::{self, Display};
use std::net::IpAddr;

use k8s_openapi::api::core::v1 as core;
use kube::api::ObjectMeta;
use serde::Deserialize;

use super::{Capture, Labels};
use crate::admission::capture_of;

/// Set on a workload's pod template to restart it.
pub const RESTART_ANNOTATION: &str = "callward.dev/restarted-for";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pod {
    pub uid: String,
    pub labels: Labels,
    pub service_account: String,
    pub owner: Owner,
    /// What its sidecar captures, if it has one.
    pub capture: Option<Capture>,
    pub restarted_for: Option<String>,
    /// It has finished or is being deleted.
    pub is_over: bool,
    pub address: Option<IpAddr>,
}

/// The workload that a pod belongs to, or the pod itself.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Owner {
    pub kind: String,
    pub name: String,
    pub api_version: String,
    /// Unknown for a Deployment, which pods name only through their ReplicaSet.
    pub uid: Option<String>,
}

impl Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.kind, self.name)
    }
}

/// A pod as the watch reads it, without the bulk of its spec and status.
#[derive(kube::Resource, Clone, Debug, Deserialize)]
#[resource(inherit = core::Pod)]
pub(super) struct Watched {
    metadata: ObjectMeta,
    #[serde(default)]
    spec: Spec,
    #[serde(default)]
    status: Status,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Spec {
    service_account_name: String,
    init_containers: Vec<Container>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Container {
    name: String,
    args: Vec<String>,
    volume_mounts: Vec<Mount>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Mount {
    mount_path: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Status {
    phase: String,
    #[serde(rename = "podIP")]
    pod_ip: Option<String>,
}

impl Pod {
    /// For the store, which watches nothing and must name a pod's workload as its bundle does.
    pub fn from_json(json: serde_json::Value) -> serde_json::Result<Self> {
        serde_json::from_value::<Watched>(json).map(Self::from)
    }
}

impl From<Watched> for Pod {
    fn from(Watched { metadata, spec, status }: Watched) -> Self {
        let containers = spec.init_containers.iter();
        Self {
            owner: owner(&metadata),
            capture: capture_of(containers.map(|container| {
                let mounts = container.volume_mounts.iter().map(|mount| &mount.mount_path);
                (container.name.as_str(), container.args.iter().chain(mounts).map(String::as_str))
            })),
            restarted_for: metadata
                .annotations
                .and_then(|mut annotations| annotations.remove(RESTART_ANNOTATION)),
            is_over: metadata.deletion_timestamp.is_some()
                || matches!(status.phase.as_str(), "Succeeded" | "Failed"),
            uid: metadata.uid.unwrap_or_default(),
            labels: metadata.labels.unwrap_or_default(),
            service_account: spec.service_account_name,
            address: status.pod_ip.and_then(|address| address.parse().ok()),
        }
    }
}

fn owner(pod: &ObjectMeta) -> Owner {
    let Some(controller) =
        pod.owner_references.iter().flatten().find(|owner| owner.controller == Some(true))
    else {
        return Owner {
            kind: "Pod".into(),
            name: pod.name.clone().unwrap_or_default(),
            api_version: "v1".into(),
            uid: pod.uid.clone(),
        };
    };
    // A Deployment names its ReplicaSets after itself and this label, which saves watching them.
    let hash = pod.labels.as_ref().and_then(|labels| labels.get("pod-template-hash"));
    let deployment = hash.and_then(|hash| controller.name.strip_suffix(hash)?.strip_suffix('-'));
    let (kind, name, uid) = match deployment.filter(|_| controller.kind == "ReplicaSet") {
        Some(deployment) => ("Deployment", deployment, None),
        None => (controller.kind.as_str(), controller.name.as_str(), Some(controller.uid.clone())),
    };
    Owner { kind: kind.into(), name: name.into(), api_version: controller.api_version.clone(), uid }
}
