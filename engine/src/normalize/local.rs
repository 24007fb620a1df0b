//! Questions about tools that never use the network.

use std::sync::Arc;

use super::mcp::{Fields, fields, text};
use super::{Json, Origin};
use crate::audit::Digest;
use crate::compile::Server;
use crate::fault::Fault;
use crate::limits::Limits;
use crate::set::PolicySet;

/// Where the sidecar takes them.
pub const PATH: &str = "/v1/decide";

pub(super) struct Question<'a> {
    pub server: &'a Arc<Server>,
    pub tool: String,
    pub arguments: Json,
}

/// Policies that give a local server the same name mean the same server.
pub(crate) fn path_of(server: &str) -> String {
    format!("/{}", Digest::of(server.as_bytes()).short())
}

impl<'a> Question<'a> {
    pub fn parse(set: &'a PolicySet, body: &[u8], limits: &Limits) -> Result<Self, Fault> {
        let json = Json::parse(body, limits.json_depth)?;
        let Fields { found: [server, tool, arguments], spelling, has_others } =
            fields(&json, ["server", "tool", "arguments"]);
        spelling?;
        let arguments = arguments.unwrap_or_else(Json::empty_object);
        if has_others || !arguments.is_object() {
            let detail =
                "Send a JSON object with tool, and optionally server and an object of arguments.";
            return Err(Fault::malformed(detail));
        }
        let tool = text(tool.as_ref(), "tool")?;
        let named = server.map(|server| text(Some(&server), "server")).transpose()?;
        let sites = set.policies().filter_map(|policy| policy.site(&Origin::local()));
        let all: Vec<_> = (sites.flat_map(|site| &site.servers))
            .filter(|server| named.as_ref().is_none_or(|name| *name == server.name))
            .collect();
        let mut having = all.iter().filter(|server| server.tools.named(&tool).next().is_some());
        let server = having.next().or(all.first()).ok_or_else(Fault::unknown_tool)?;
        if having.any(|other| other.name != server.name) {
            return Err(Fault::malformed(
                "Several servers have this tool, so name the server too.",
            ));
        }
        Ok(Self { server, tool, arguments })
    }
}
