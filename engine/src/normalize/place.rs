//! What the policies have at a request's origin, method and path.

use std::sync::Arc;

use http::Method;
use http::request::Parts;

use super::{Call, Description, Origin, Outline, Path, Request, Standing, fold_case, head};
use crate::compile::{Compiled, Server, Site, Tool};
use crate::fault::{Fault, Reason};
use crate::set::PolicySet;

/// Where MCP clients look for a server's OAuth metadata (RFC 9728, RFC 8414 and OpenID Connect).
const DISCOVERY: [&str; 3] = [
    "/.well-known/oauth-protected-resource",
    "/.well-known/oauth-authorization-server",
    "/.well-known/openid-configuration",
];

pub(crate) struct Place<'a> {
    set: &'a PolicySet,
    /// In its canonical spelling.
    pub origin: Origin,
    pub path: Path,
    views: Vec<View<'a>>,
}

/// One policy's view of the place.
struct View<'a> {
    policy: &'a Arc<Compiled>,
    site: &'a Site,
    endpoint: Option<&'a Arc<Server>>,
    route: Option<(&'a Arc<Server>, &'a Arc<Tool>)>,
}

impl<'a> Place<'a> {
    pub fn find(set: &'a PolicySet, request: &Request) -> Result<Self, Fault> {
        if !set.policies().any(|policy| policy.grants()) {
            return Err(Fault::new(Reason::NoPolicy, "No policy gives this agent any tools yet."));
        }
        let origin = request.origin.canonical(&set.cluster);
        let sites = || set.policies().filter_map(|policy| Some((policy, policy.site(&origin)?)));
        if !set.open && !sites().any(|(policy, _)| policy.grants()) {
            return Err(Fault::unknown_destination());
        }
        head::check(request.head)?;
        let path = Path::parse(request.head.uri.path())?;
        let views = sites().map(|(policy, site)| {
            let announcer = request.announced_by.and_then(|announcer| {
                site.endpoints().find(|server| server.path == announcer.path)
            });
            let endpoint = site.endpoint(&path)?.or(announcer);
            let route =
                if endpoint.is_some() { None } else { site.route(&request.head.method, &path)? };
            Ok(View {
                policy,
                site,
                endpoint,
                route: route.map(|route| (&route.server, &route.tool)),
            })
        });
        let views = views.collect::<Result<_, Fault>>()?;
        Ok(Self { set, origin, path, views })
    }

    pub fn is_mcp(&self) -> bool {
        self.views.iter().any(|view| view.endpoint.is_some())
    }

    /// Whether a guardrail takes this for a REST route, whatever a namespace says.
    pub fn has_guarded_route(&self) -> bool {
        self.views.iter().any(|view| !view.policy.grants() && view.route.is_some())
    }

    /// The views of ToolPolicies.
    fn granting(&self) -> impl Iterator<Item = &View<'a>> {
        self.views.iter().filter(|view| view.policy.grants())
    }

    /// The server to dial. Only a ToolPolicy can name one.
    pub fn server(&self) -> Option<&'a Arc<Server>> {
        (self.granting().find_map(|view| view.endpoint.or(view.route.map(|(server, _)| server))))
            .or_else(|| self.granting().find_map(|view| view.site.servers.first()))
    }

    pub fn is_discovery(&self, head: &Parts) -> bool {
        let path = self.path.plain.trim_end_matches('/');
        let mut rests = DISCOVERY.iter().filter_map(|well_known| {
            path.strip_prefix(well_known).or_else(|| path.strip_suffix(well_known))
        });
        let endpoints = || self.granting().flat_map(|view| view.site.endpoints());
        head.method == Method::GET
            && rests.any(|rest| endpoints().any(|server| rest.is_empty() || rest == server.path))
    }

    pub fn describe_route(&self) -> Call {
        self.describe(|_| None)
    }

    /// MCP's own traffic is a tool call after all, if another policy has a route for it.
    pub fn describe_protocol(&self) -> Call {
        let mut call = self.describe_route();
        let granted = self.set.open || self.granting().any(|view| view.endpoint.is_some());
        if granted || !self.is_mcp() {
            call.standing = if call.tool().is_some() { Standing::Tool } else { Standing::Protocol };
        }
        if self.set.bans(&self.origin.destination.host) {
            call.standing = Standing::Refused(Fault::unknown_destination());
        }
        call
    }

    pub fn describe_tool(&self, name: &str) -> Call {
        let mut call = self.describe(|server| server.tools.get(name).cloned());
        if call.tool().is_none() {
            call.resembles = self.resembled(name);
            call.requested = Some(name.chars().take(256).collect());
        }
        call
    }

    /// The listed tool that a person might take `name` for: the longest that it starts with.
    fn resembled(&self, name: &str) -> Option<String> {
        let outline = Outline::of(name);
        let endpoints = self.granting().filter_map(|view| view.endpoint);
        (endpoints.flat_map(|server| server.tools.values()))
            .filter(|tool| outline.starts_with(&tool.outline))
            .max_by_key(|tool| (tool.name.len(), &tool.name))
            .map(|tool| tool.name.clone())
    }

    /// Collects each policy's description. `mcp_tool` finds the call among an MCP server's tools.
    pub fn describe(&self, mcp_tool: impl Fn(&Server) -> Option<Arc<Tool>>) -> Call {
        let descriptions: Vec<_> = (self.views.iter())
            .filter_map(|view| {
                let (server, tool) = match (view.endpoint, view.route) {
                    (Some(server), _) => (server, mcp_tool(server)),
                    (_, Some((server, tool))) => (server, Some(tool.clone())),
                    _ => (self.enclosing_server(view.site)?, None),
                };
                Some(Description { policy: view.policy.clone(), server: server.clone(), tool })
            })
            .collect();
        let is_listed =
            |description: &Description| description.policy.grants() && description.tool.is_some();
        if !self.set.open && !descriptions.iter().any(is_listed) {
            return Call::new(Standing::Refused(Fault::unknown_tool()), descriptions);
        }
        // A ToolPolicy describes only the tools that it lists.
        let mut call = Call::new(Standing::Tool, descriptions);
        call.descriptions
            .retain(|description| is_listed(description) || !description.policy.grants());
        call
    }

    /// The server with the longest base path that some reading of this path lies under.
    fn enclosing_server(&self, site: &'a Site) -> Option<&'a Arc<Server>> {
        let encloses = |server: &&Arc<Server>| {
            self.path.readings().any(|path| {
                let mut letters = path.chars().map(fold_case);
                server.path.chars().all(|letter| letters.next() == Some(fold_case(letter)))
                    && matches!(letters.next(), None | Some('/'))
            })
        };
        site.servers.iter().filter(encloses).max_by_key(|server| server.path.len())
    }
}
