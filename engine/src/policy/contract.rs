//! The fields of tool contracts. Their doc comments are what `kubectl explain` prints.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::time::Duration;

use jiff::SignedDuration;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use super::FieldError;
use crate::labels::vocabulary;

vocabulary!(Redaction {
    Secrets = "secrets",
    Pii = "pii",
});

/// CEL. YAML reads a bare `5` or `true` as a value, which is the same thing in CEL.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged, expecting = "a CEL expression, in quotes if it has braces or brackets")]
pub enum Expression {
    Text(String),
    Number(serde_json::Number),
    Flag(bool),
}

impl Expression {
    pub(crate) fn source(&self) -> Cow<'_, str> {
        match self {
            Self::Text(text) => text.into(),
            Self::Number(number) => number.to_string().into(),
            Self::Flag(flag) => flag.to_string().into(),
        }
    }
}

impl JsonSchema for Expression {
    fn schema_name() -> Cow<'static, str> {
        "Expression".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"x-kubernetes-preserve-unknown-fields": true})
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct User {
    /// What the token's iss must be.
    pub issuer: String,
    /// What the token's aud must hold.
    pub audience: String,
    /// The issuer's JSON Web Key Set, as text. Give this or keysUrl.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keys: Option<String>,
    /// Where the issuer publishes its JSON Web Key Set. Give this or keys.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keys_url: Option<String>,
    /// The header that holds the token. Callward-User-Token by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub header: Option<String>,
    /// Deny this policy's tools to calls without a token.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub required: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Credentials {
    /// A Secret in the policy's namespace. It is mounted in the sidecar alone.
    pub secret: String,
    /// The key in that Secret.
    pub key: String,
    /// The header to set. Authorization by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub header: Option<String>,
    /// What goes before the value: "Bearer " for Authorization, and otherwise nothing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prefix: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Precondition {
    /// Its name in records and previews. Bindings read its result as results.NAME.
    pub name: String,
    /// The read tool to call, on the same server.
    pub tool: String,
    /// That tool's arguments, each as CEL.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arguments: Option<BTreeMap<String, Expression>>,
    /// A CEL condition over result. Unless it holds, the call is denied.
    pub test: Expression,
    /// What the agent is told when the test does not hold.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Idempotency {
    /// CEL for what makes two calls the same. The call's digest by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<Expression>,
    /// How long a repeat gets the first result, such as 10m.
    pub window: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Shaping {
    /// The only fields to keep, such as id or owner.name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fields: Option<Vec<String>>,
    /// What to mask: secrets, pii or both.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub redact: Option<Vec<Redaction>>,
    /// Mark the result as data, and then escalate the pod's calls other than reads.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub untrusted: bool,
    /// How long an untrusted result taints the pod. 15m by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub taint_for: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Compensation {
    /// The tool that undoes this one, on the same server.
    pub tool: String,
    /// That tool's arguments, each as CEL over the call and its result.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arguments: Option<BTreeMap<String, Expression>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Budget {
    /// Its name in records and metrics.
    pub name: String,
    /// The time that the limits are for, such as 1h.
    pub window: String,
    /// The tools that it counts; * stands for any text. All by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tools: Option<Vec<String>>,
    /// The most calls.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub calls: Option<u32>,
    /// The most calls of any one tool.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub calls_per_tool: Option<u32>,
    /// The most calls in one claimed session. It needs calls, since an agent can claim a new session.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub calls_per_session: Option<u32>,
    /// The most that the calls' costs may add up to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost: Option<serde_json::Number>,
    /// The most identical calls.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repeats: Option<u32>,
    /// After this many denials in a row, every call is denied until the window ends.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub denials: Option<u32>,
}

pub(crate) fn duration(
    field: &str,
    text: &str,
    least: Duration,
    most: Duration,
) -> Result<Duration, FieldError> {
    let duration =
        text.parse::<SignedDuration>().ok().and_then(|duration| Duration::try_from(duration).ok());
    duration.filter(|duration| (least..=most).contains(duration)).ok_or_else(|| {
        let most = most.as_secs() / 3600;
        let cause = format!("{text:?} is not a time from {least:?} to {most}h, such as 30s or 15m");
        FieldError::new(field, cause.replace("0ns", "0s"))
    })
}
