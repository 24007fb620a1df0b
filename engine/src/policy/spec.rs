//! The fields of a policy. Their doc comments are what `kubectl explain` prints.

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

use super::Selector;
use crate::labels::{
    Action, AgentClass, DataClass, Decision, Domain, Environment, Mode, Posture, vocabulary,
};

vocabulary!(Protocol {
    Http = "http",
    Mcp = "mcp",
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
    /// How risk turns into decisions. A ToolPolicy's default is balanced; a ClusterToolPolicy has none.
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
    /// http for a REST or gRPC API, or mcp.
    pub protocol: Protocol,
    /// The MCP endpoint, or the base of the tools' paths. Starts with http:// or https://.
    pub url: String,
    /// The most sensitive data that the server's tools touch. A tool may state its own.
    pub data_class: DataClass,
    /// The server's own environment. The riskier of this and the namespace's counts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub environment: Option<Environment>,
    /// How to verify the server's certificate.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tls: Option<Tls>,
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
    /// The exact MCP tool name, or a name of your choice for an HTTP route.
    pub name: String,
    /// The HTTP method. For http servers only.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub method: Option<String>,
    /// The path below the server's url, with {name} for one segment and {*name} for the rest. For http servers only.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    /// What the tool does. Required for MCP. For HTTP, GET and HEAD read, DELETE deletes and all else writes by default.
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
    /// A CEL condition over args, path, query, headers, call, agent and now. If it fails, the call is denied.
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
