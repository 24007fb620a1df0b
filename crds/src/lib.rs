//! Callward's custom resources, and the definitions generated from them.
//!
//! A spec is held as plain JSON and parsed by the engine, so that one stored object which no longer
//! parses cannot break a list or a watch.

mod approval;
mod schema;
mod status;

use kube::CustomResource;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::approval::{ApprovalStatus, ToolApproval, ToolApprovalSpec};
pub use self::schema::definitions;
pub use self::status::{PolicyStatus, Problem, ProblemReason};

/// Enrols a namespace. Its value is the namespace's environment.
pub const ENVIRONMENT_LABEL: &str = "callward.dev/environment";
/// With the value `true` on a pod or its namespace, injects the sidecar before any policy selects it.
pub const INJECT_LABEL: &str = "callward.dev/inject";

#[derive(CustomResource, Clone, Debug, Serialize, Deserialize)]
#[kube(group = "callward.dev", version = "v1alpha1", kind = "ToolPolicy", namespaced)]
#[kube(status = "PolicyStatus", schema = "disabled", shortname = "tp", category = "callward")]
pub struct ToolPolicySpec(pub Value);

#[derive(CustomResource, Clone, Debug, Serialize, Deserialize)]
#[kube(group = "callward.dev", version = "v1alpha1", kind = "ClusterToolPolicy")]
#[kube(status = "PolicyStatus", schema = "disabled", shortname = "ctp", category = "callward")]
pub struct ClusterToolPolicySpec(pub Value);
