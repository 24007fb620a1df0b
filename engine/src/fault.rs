//! Why a call could not be judged on its merits. Every fault is a denial.

use std::borrow::Cow;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::labels::vocabulary;

vocabulary!(
    /// The stable code that records, metrics and replies give for a decision.
    Reason {
        LowRisk = "low_risk",
        RiskScore = "risk_score",
        SensitiveData = "sensitive_data",
        ChangesState = "changes_state",
        Irreversible = "irreversible",
        Deletes = "deletes",
        GrantsAccess = "grants_access",
        Rule = "rule",
        Exception = "exception",
        NoPolicy = "no_policy",
        InvalidPolicy = "invalid_policy",
        UnknownDestination = "unknown_destination",
        UnknownTool = "unknown_tool",
        UnknownMethod = "unknown_method",
        UpgradeNotAllowed = "upgrade_not_allowed",
        PassthroughCoversServer = "passthrough_covers_server",
        CertificateRefused = "certificate_refused",
        MalformedRequest = "malformed_request",
        HeaderMismatch = "header_mismatch",
        TooLarge = "too_large",
        TooSlow = "too_slow",
        Overloaded = "overloaded",
        ConditionError = "condition_error",
        BatchRefused = "batch_refused",
        ApprovalRejected = "approval_rejected",
        ApprovalUsed = "approval_used",
        ApprovalUnavailable = "approval_unavailable",
        TooManyApprovals = "too_many_approvals",
        AuditUnavailable = "audit_unavailable",
        InternalError = "internal_error",
    }
);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{detail}")]
pub struct Fault {
    pub reason: Reason,
    /// One sentence for the agent. It never quotes the request or the policy.
    pub detail: Cow<'static, str>,
}

impl Fault {
    pub fn new(reason: Reason, detail: impl Into<Cow<'static, str>>) -> Self {
        Self { reason, detail: detail.into() }
    }

    pub fn malformed(detail: impl Into<Cow<'static, str>>) -> Self {
        Self::new(Reason::MalformedRequest, detail)
    }

    /// `what` is past `limit` of `unit`.
    pub fn too_large(what: &str, limit: usize, unit: &str) -> Self {
        let detail = format!("{what} is over the limit of {limit} {unit}, so send less at a time.");
        Self::new(Reason::TooLarge, detail)
    }

    pub fn unknown_destination() -> Self {
        Self::new(
            Reason::UnknownDestination,
            "This agent may not reach that address, so use one of the tools you were given.",
        )
    }

    pub fn unknown_tool() -> Self {
        Self::new(
            Reason::UnknownTool,
            "This agent has no such tool, so use one of the tools you were given, exactly as it is named.",
        )
    }

    pub fn internal() -> Self {
        Self::new(Reason::InternalError, "The call could not be checked, so it did not run.")
    }
}
