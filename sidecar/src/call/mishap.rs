//! What the agent is told when a call was let through and has no result for it.

use std::fmt::{self, Display};

use callward_engine::fault::Reason;
use http::{Response, StatusCode};
use serde_json::json;
use uuid::Uuid;

use super::ReplyBody;
use super::refusal::{bad_gateway, problem, tool_error};
use super::trip::Failure;

pub(crate) enum Mishap {
    Timeout,
    Withheld,
    Failed(String),
}

impl From<Failure> for Mishap {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Withheld => Self::Withheld,
            Failure::Unsent(cause) | Failure::Broken(cause) => Self::Failed(cause),
        }
    }
}

/// Completes the sentence "The call was let through, but".
impl Display for Mishap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Timeout => "it timed out",
            Self::Withheld => "its result could not be checked and was withheld",
            Self::Failed(cause) => cause,
        })
    }
}

impl Mishap {
    fn fields(&self, decision: Option<Uuid>) -> (String, serde_json::Value) {
        let (reason, advice) = match self {
            Self::Timeout => (
                Some(Reason::Timeout),
                " It may have taken effect, so check whether it did before you send it again.",
            ),
            Self::Withheld => {
                (Some(Reason::ResultWithheld), " It has run, so do not send it again.")
            }
            Self::Failed(_) => (None, ""),
        };
        let detail = format!("The call was let through, but {self}.{advice}");
        (detail.clone(), json!({"reason": reason, "detail": detail, "id": decision}))
    }

    pub fn problem(&self, decision: Uuid) -> Response<ReplyBody> {
        let status = match self {
            Self::Timeout => StatusCode::GATEWAY_TIMEOUT,
            Self::Withheld => StatusCode::BAD_GATEWAY,
            Self::Failed(cause) => return bad_gateway(cause),
        };
        problem(status, self.fields(Some(decision)).1)
    }

    /// A tool's error result, under the JSON-RPC id `id`.
    pub fn answer(&self, id: &str, decision: Option<Uuid>) -> String {
        let (text, fields) = self.fields(decision);
        tool_error(id, &text, fields)
    }
}
