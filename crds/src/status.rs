//! What the operator reports about a policy. The doc comments are what `kubectl explain` prints.

use callward_engine::labels::{Environment, Mode};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Whether the policy is enforced, where, and at which version.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct PolicyStatus {
    /// Ready is True when every selected pod has a sidecar that holds this version.
    pub conditions: Vec<Condition>,
    /// The generation of the spec that this status describes.
    pub observed_generation: i64,
    /// A digest of the spec. Audit records give it as policy_version.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// The mode in force.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mode: Option<Mode>,
    /// The environment of the policy's namespace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub environment: Option<Environment>,
    /// Selected pods whose traffic all goes through a sidecar.
    pub protected_pods: u32,
    /// Selected pods with interception: proxy, whose agent can ignore the sidecar.
    pub advisory_pods: u32,
    /// Selected pods that must be restarted before the policy binds them.
    pub unprotected_pods: u32,
    /// Protected and advisory pods whose sidecar has acknowledged the latest policies.
    pub up_to_date_pods: u32,
    /// What is wrong or surprising, the most serious first.
    pub problems: Vec<Problem>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Problem {
    /// A stable name for the kind of problem.
    #[schemars(with = "String")]
    pub reason: ProblemReason,
    /// What is wrong.
    pub message: String,
    /// What to do about it.
    pub fix: String,
}

/// From the most serious down.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum ProblemReason {
    Bypassed,
    Invalid,
    NotEnrolled,
    Blocked,
    CannotRestart,
    Restarting,
    OutOfDate,
    NoPods,
    Advisory,
    ExceptionOverridden,
    UnknownEnvironment,
    /// Written by a later release.
    #[serde(other)]
    Other,
}

impl ProblemReason {
    /// Whether the policy is not `Ready` while this holds.
    pub fn is_serious(self) -> bool {
        self <= Self::OutOfDate
    }
}

impl PolicyStatus {
    pub const READY: &str = "Ready";

    pub fn ready(&self) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.type_ == Self::READY)
    }
}
