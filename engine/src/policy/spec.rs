//! The fields of a policy. Their doc comments are what `kubectl explain` prints.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

use super::{
    Budget, Compensation, Credentials, Expression, Idempotency, Precondition, Selector, Shaping,
    User,
};
use crate::labels::{
    Action, AgentClass, DataClass, Decision, Domain, Environment, Mode, Posture, vocabulary,
};

vocabulary!(Protocol {
    Http = "http",
    Mcp = "mcp",
    Graphql = "graphql",
    Local = "local",
});

vocabulary!(Operation {
    Query = "query",
    Mutation = "mutation",
    Subscription = "subscription",
});

vocabulary!(Interception {
    Proxy = "proxy",
    Transparent = "transparent",
});

vocabulary!(Rollout {
    Automatic = "automatic",
    Manual = "manual",
});

/// A key with nothing under it, as when its items are commented out, reads as if it were absent.
fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    deserializer: D,
) -> Result<T, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

/// What the selected pods may call, and how each call is decided.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Spec {
    /// The pods that this policy governs. Write {} for all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod_selector: Option<Selector>,
    /// The enrolled namespaces that this guardrail covers. All of them by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace_selector: Option<Selector>,
    /// Inject the sidecar into every selected pod, whether or not a ToolPolicy selects it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub require_sidecar: bool,
    /// What kind of agent this is. It adds to the score of every call. A ToolPolicy's default is general.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent_class: Option<AgentClass>,
    /// How risk turns into decisions. A ToolPolicy's default is balanced; a ClusterToolPolicy has no default. none leaves it all to rego.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub posture: Option<Posture>,
    /// enforce (the default), or shadow to record what would happen and block nothing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mode: Option<Mode>,
    /// transparent (the default) redirects all of the pod's traffic. proxy only sets proxy variables, which an agent can ignore; it is for namespaces that forbid NET_ADMIN.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interception: Option<Interception>,
    /// automatic (the default) restarts workloads whose running pods lack a sidecar. manual leaves that to you.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollout: Option<Rollout>,
    /// The tool servers and their tools. A call to anything else is denied.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    pub servers: Vec<Server>,
    /// Destinations that are not tools, such as the model provider or a database: counted, never decrypted or judged. In a ClusterToolPolicy, the most that namespaces may open.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub passthrough: Option<Vec<Passthrough>>,
    /// Rules make decisions stricter. They apply to every call from the pod, in any order.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    pub rules: Vec<Rule>,
    /// An exception replaces this policy's posture decision for the tools that it names.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    pub exceptions: Vec<Exception>,
    /// Who decides escalated calls, and how long they wait. Of several policies, the strictest counts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval: Option<ApprovalSettings>,
    /// How to verify the end user's token, whose claims conditions then see as user.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<Box<User>>,
    /// Limits on what the pod may do in a window of time, and on loops.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    pub budgets: Vec<Budget>,
    /// A Rego module that answers data.tooltrust.decision. It counts as one more rule.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rego: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ApprovalSettings {
    /// How long a call waits for an answer before the agent is told that it is pending. 25s by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hold: Option<String>,
    /// How long after it is asked for an approval can be given and used. 1h by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires_after: Option<String>,
    /// An approver must be in one of these Kubernetes groups. By default RBAC alone decides.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub groups: Option<Vec<String>>,
    /// How many different people must approve. 1 by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quorum: Option<u8>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Server {
    /// The server's name in rules, records and metrics.
    pub name: String,
    /// http for a REST or gRPC API, mcp, graphql, or local for tools that never use the network.
    pub protocol: Protocol,
    /// The MCP or GraphQL endpoint, or the base of the tools' paths. Starts with http:// or https://, and its host may start with *.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub url: String,
    /// The most sensitive data that the server's tools touch. A tool may state its own.
    pub data_class: DataClass,
    /// The server's own environment. The riskier of this and the namespace's counts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub environment: Option<Environment>,
    /// How to verify the server's certificate.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tls: Option<Tls>,
    /// A header from a Secret, which the sidecar adds and the agent never sees.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub credentials: Option<Credentials>,
    /// The longest wait for a result, such as 30s.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout: Option<String>,
    /// Keep this policy's tools in tools/list even if they would be denied, so that a model that tries one is told why.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub show_denied_tools: bool,
    /// The tools on this server. Any other is denied.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    pub tools: Vec<Tool>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Tls {
    /// PEM certificates of the private authorities to trust for this server, instead of the public ones.
    pub ca: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Tool {
    /// The MCP tool or GraphQL field, in which * stands for any text; or a name of your choice for an HTTP route.
    pub name: String,
    /// The HTTP method. For http servers only.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub method: Option<String>,
    /// Several HTTP methods, in place of method.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub methods: Option<Vec<String>>,
    /// The path below the server's url, with {name} for one segment and {*name} for the rest. For http servers only.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    /// The only kind of operation that this is. For graphql servers only.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub operation: Option<Operation>,
    /// A CEL condition over args, path, query and headers. Only calls for which it holds are this tool.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub when: Option<String>,
    /// Headers that are part of what a call asks, so that an approval holds for their values only.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub headers: Option<Vec<String>>,
    /// What the tool does. Required for mcp and local. In GraphQL, mutations write and all else reads. For HTTP, GET and HEAD read, DELETE deletes and all else writes by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub action: Option<Action>,
    /// The data that the tool touches. The server's class by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub data_class: Option<DataClass>,
    /// The kind of system that the tool acts on. It adds to the score.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub domain: Option<Domain>,
    /// The effect cannot be undone.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub irreversible: bool,
    /// Let the call switch protocols, as a WebSocket does. What follows the switch is not judged.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub upgrade: bool,
    /// What the tool is for, shown in approvals and records.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    /// The contract's version. A caller that listed or named another is denied.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// A JSON Schema that the arguments must fit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arguments: Option<serde_json::Map<String, serde_json::Value>>,
    /// Arguments that the sidecar sets, each from CEL. A call with another value is denied.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bind: Option<BTreeMap<String, Expression>>,
    /// A header from a Secret, in place of the server's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub credentials: Option<Box<Credentials>>,
    /// Reads whose results must pass a test before the call runs.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    pub preconditions: Vec<Precondition>,
    /// Gives a repeat the first call's result, with no second effect.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idempotency: Option<Box<Idempotency>>,
    /// The longest wait for a result, in place of the server's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout: Option<String>,
    /// What the agent may see of the result.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<Box<Shaping>>,
    /// Do not escalate this tool after an untrusted result.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub taint_exempt: bool,
    /// The digest of the MCP tool's definition. If that changes, the tool is hidden and denied.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pin: Option<String>,
    /// The call that undoes this one. It is filled in and recorded, never run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub compensation: Option<Box<Compensation>>,
    /// What a call counts against a budget's cost: a number or CEL.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost: Option<Expression>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Passthrough {
    /// A host name. Give this or cidr.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    /// A range of addresses, such as 10.20.0.0/24. Give this or host.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cidr: Option<String>,
    /// The TCP port.
    pub port: u16,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    /// The rule's name in records.
    pub name: String,
    /// The calls that the rule is about. All of them by default.
    #[serde(rename = "match", default, deserialize_with = "or_default")]
    pub matches: Match,
    /// A CEL condition over args, path, query, headers, call, agent, user, session and now. If it fails, the call is denied.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub when: Option<String>,
    /// The mildest decision for a matching call: audit, escalate or deny.
    pub decision: Decision,
    /// What the agent is told, so that it can try something else.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Exception {
    /// The calls that the exception is for. It must name tools of this policy.
    #[serde(rename = "match")]
    pub matches: Match,
    /// A CEL condition, as in rules. If it fails, the exception does not apply.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub when: Option<String>,
    /// The decision that replaces the posture's. Rules and other policies can still make it stricter.
    pub decision: Decision,
    /// Why this is acceptable. It goes into every record that the exception decides.
    pub reason: String,
    /// When the exception ends: a time such as 2027-03-01T12:00:00Z, or a date, meaning its start in UTC.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires: Option<String>,
}

/// A call matches when it is in every list given.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Match {
    /// Tool names; * stands for any text.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tools: Option<Vec<String>>,
    /// Server names; * stands for any text.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub servers: Option<Vec<String>>,
    /// Host names, without a port; * stands for any text.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hosts: Option<Vec<String>>,
    /// HTTP methods. GET covers HEAD.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub methods: Option<Vec<String>>,
    /// What the tool does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub actions: Option<Vec<Action>>,
    /// The environment of the call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub environments: Option<Vec<Environment>>,
    /// The data that the tool touches.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub data_classes: Option<Vec<DataClass>>,
}
