//! Why a call could not be judged on its merits. Nearly every fault is a denial.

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
        Rego = "rego",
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
        InvalidArguments = "invalid_arguments",
        BindingMismatch = "binding_mismatch",
        InvalidUser = "invalid_user",
        UserRequired = "user_required",
        CredentialUnavailable = "credential_unavailable",
        PreconditionFailed = "precondition_failed",
        PreconditionUnavailable = "precondition_unavailable",
        Repeat = "repeat",
        Duplicate = "duplicate",
        OutcomeUnknown = "outcome_unknown",
        Timeout = "timeout",
        ResultWithheld = "result_withheld",
        Tainted = "tainted",
        VersionMismatch = "version_mismatch",
        DefinitionChanged = "definition_changed",
        BudgetSpent = "budget_spent",
        LoopDetected = "loop_detected",
        TooManyDenials = "too_many_denials",
        AuditUnavailable = "audit_unavailable",
        InternalError = "internal_error",
    }
);

pub(crate) const UNCHECKABLE: &str = "The arguments could not be checked, so send each field once, under its exact name and with its documented type.";

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{detail}")]
pub struct Fault {
    pub reason: Reason,
    /// One sentence for the agent. It never quotes the request's values.
    pub detail: Cow<'static, str>,
    /// What people are told instead, where they need to know more.
    pub note: Option<Box<str>>,
    /// In how many seconds the call could pass.
    pub retry_after: Option<u32>,
}

impl Fault {
    pub fn new(reason: Reason, detail: impl Into<Cow<'static, str>>) -> Self {
        Self { reason, detail: detail.into(), note: None, retry_after: None }
    }

    pub fn noting(self, note: impl Into<Box<str>>) -> Self {
        Self { note: Some(note.into()), ..self }
    }

    /// The CEL of `what` failed.
    pub(crate) fn unchecked(what: &str, why: &str) -> Self {
        Self::new(Reason::ConditionError, UNCHECKABLE)
            .noting(format!("The CEL of {what} failed: {}.", why.trim_end_matches('.')))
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
