//! An escalated call that waits for a person.

use callward_engine::approval::{Approval, Entry, Phase, Spent};
use kube::CustomResource;
use kube::api::ObjectMeta;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(CustomResource, Clone, Debug, Serialize, Deserialize)]
#[kube(group = "callward.dev", version = "v1alpha1", kind = "ToolApproval", namespaced)]
#[kube(status = "ApprovalStatus", schema = "disabled", shortname = "ta", category = "callward")]
pub struct ToolApprovalSpec(pub Value);

/// What has become of the approval. Only the operator writes it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ApprovalStatus {
    /// Pending, then Approved or Rejected, then Spent or Expired.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub phase: Option<Phase>,
    /// The one call that it let through.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spent: Option<Spent>,
    /// The notification channels that have been told.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notified: Vec<String>,
}

impl ToolApproval {
    pub fn of(entry: &Entry) -> Self {
        let (name, namespace) = (Some(entry.name.clone()), Some(entry.namespace.clone()));
        let metadata = ObjectMeta { name, namespace, ..ObjectMeta::default() };
        Self { metadata, spec: ToolApprovalSpec(serde_json::json!(entry.spec)), status: None }
    }

    pub fn entry(&self) -> serde_json::Result<Entry> {
        Ok(Entry {
            name: self.metadata.name.clone().unwrap_or_default(),
            namespace: self.metadata.namespace.clone().unwrap_or_default(),
            spec: Approval::deserialize(&self.spec.0)?,
            spent: self.status.as_ref().and_then(|status| status.spent.clone()),
        })
    }
}
