//! The one shape that REST and MCP calls share.

use std::borrow::Cow;
use std::sync::Arc;

use http::request::Parts;
use http::{HeaderName, HeaderValue};

use super::Json;
use crate::audit::mask;
use crate::compile::{Compiled, Server, Tool};
use crate::contract::{Contract, Shape};
use crate::fault::Fault;
use crate::score::Factors;

#[derive(Clone, Debug)]
pub struct Call {
    pub standing: Standing,
    pub arguments: Arguments,
    /// The query, where a contract has typed or added to it.
    pub query: Option<Json>,
    /// The tool's name, where the policies have only a pattern for it, or nothing.
    pub requested: Option<String>,
    /// The listed tool that `requested` looks like.
    pub resembles: Option<String>,
    /// Those of ToolPolicies come first.
    pub(crate) descriptions: Vec<Description>,
}

#[derive(Clone, Debug)]
pub enum Standing {
    /// A tool call, to be decided.
    Tool,
    /// Part of MCP's own traffic. It passes unrecorded, unless a guardrail objects.
    Protocol,
    Refused(Fault),
}

#[derive(Clone, Debug)]
pub enum Arguments {
    None,
    Json(Json),
    Form(Json),
    /// JSON in which another kind of server would find other fields.
    Ambiguous(Json),
    /// Bytes with no fields, and why they have none.
    Opaque(Fault),
    /// A body that streams.
    Unread,
}

/// What one policy says a call is.
#[derive(Clone, Debug)]
pub(crate) struct Description {
    pub policy: Arc<Compiled>,
    pub server: Arc<Server>,
    /// Absent where a guardrail knows the server but not the tool.
    pub tool: Option<Arc<Tool>>,
}

impl Description {
    pub fn factors(&self) -> Factors {
        self.tool.as_ref().map_or(self.server.factors, |tool| tool.factors)
    }

    pub fn contract(&self) -> Option<&Arc<Contract>> {
        self.tool.as_ref()?.contract.as_ref()
    }

    /// Absent where the policy has only a pattern for the tool.
    pub fn exact_name(&self) -> Option<&str> {
        self.tool.as_ref().filter(|tool| !tool.is_pattern()).map(|tool| tool.name.as_str())
    }

    pub fn tool_name(&self) -> Option<&str> {
        self.tool.as_ref().map(|tool| tool.name.as_str())
    }
}

impl Arguments {
    pub fn json(&self) -> Option<&Json> {
        match self {
            Self::Json(json) | Self::Form(json) | Self::Ambiguous(json) => Some(json),
            Self::None | Self::Opaque(_) | Self::Unread => None,
        }
    }
}

impl Call {
    pub(crate) fn new(standing: Standing, descriptions: Vec<Description>) -> Self {
        Self {
            standing,
            arguments: Arguments::None,
            query: None,
            requested: None,
            resembles: None,
            descriptions,
        }
    }

    pub(crate) fn refused(fault: Fault) -> Self {
        Self::new(Standing::Refused(fault), Vec::new())
    }

    pub(crate) fn fault(&self) -> Fault {
        if let Standing::Refused(fault) = &self.standing {
            fault.clone()
        } else {
            Fault::internal()
        }
    }

    /// The server under the name that the pod's own policy gives it.
    pub fn server(&self) -> Option<&Arc<Server>> {
        self.descriptions.first().map(|description| &description.server)
    }

    pub fn tool(&self) -> Option<&str> {
        self.descriptions.iter().find_map(Description::tool_name)
    }

    /// The headers that the tool declares to be part of what a call asks.
    pub(crate) fn declared_headers<'a>(
        &'a self,
        head: &'a Parts,
    ) -> impl Iterator<Item = (&'a HeaderName, &'a HeaderValue)> {
        let names = self
            .descriptions
            .iter()
            .filter_map(|it| it.tool.as_ref())
            .flat_map(|tool| &tool.headers);
        names
            .flat_map(|name| head.headers.get_all(name).into_iter().map(move |value| (name, value)))
    }

    /// A parameter with a name such as `{token}` is a secret too.
    pub(crate) fn masked_path<'p>(&self, path: &'p str) -> Cow<'p, str> {
        let templates = self.descriptions.iter().filter_map(|it| it.tool.as_ref()?.template());
        let telling = templates.filter(|template| template.names_secret);
        mask::path(path, telling.flat_map(|template| template.parameters(path)).flatten())
    }

    pub(crate) fn shapes(&self) -> impl Iterator<Item = &Arc<Shape>> {
        self.descriptions.iter().filter_map(|description| description.contract()?.shape.as_ref())
    }

    /// The first contract that has a description or a version.
    pub(crate) fn described_contract(&self) -> Option<&Contract> {
        let mut contracts =
            self.descriptions.iter().filter_map(Description::contract).map(Arc::as_ref);
        contracts.find(|contract| contract.description.is_some() || contract.version.is_some())
    }

    /// What the server calls the tool.
    pub fn name(&self) -> Option<&str> {
        self.requested.as_deref().or(self.tool())
    }

    /// Every policy that lists the tool has to opt in. Where nothing is blocked, only guardrails count.
    pub(super) fn may_upgrade(&self, open: bool) -> bool {
        let counted =
            self.descriptions.iter().filter(|description| !open || !description.policy.grants());
        let mut tools = counted.filter_map(|description| description.tool.as_ref()).peekable();
        (open || tools.peek().is_some()) && tools.all(|tool| tool.upgrade)
    }
}
