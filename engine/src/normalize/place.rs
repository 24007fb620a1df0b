//! What the policies have at a request's origin, method and path.

use std::sync::Arc;

use http::Method;
use http::request::Parts;

use super::{
    Arguments, Call, Chooser, Description, Origin, Outline, Path, Request, Standing, fold_case,
    head,
};
use crate::compile::{Compiled, Server, Site, Tool};
use crate::fault::{Fault, Reason};
use crate::needs::Halt;
use crate::policy::{Operation, Protocol};
use crate::set::PolicySet;

/// Where MCP clients look for a server's OAuth metadata (RFC 9728, RFC 8414 and OpenID Connect).
const DISCOVERY: [&str; 3] = [
    "/.well-known/oauth-protected-resource",
    "/.well-known/oauth-authorization-server",
    "/.well-known/openid-configuration",
];

/// Longer names are cut in records, so no pattern matches them.
const LONGEST_NAME: usize = 256;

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
    /// `arguments` reads the body as a REST call's, if a tool's `when` asks.
    pub fn find(
        set: &'a PolicySet,
        request: &Request,
        path: &str,
        chooser: Chooser,
        arguments: &dyn Fn() -> Arguments,
    ) -> Result<Self, Halt> {
        if !set.policies().any(|policy| policy.grants()) {
            return Err(
                Fault::new(Reason::NoPolicy, "No policy gives this agent any tools yet.").into()
            );
        }
        let origin = request.origin.canonical(&set.cluster);
        let sites = || set.policies().filter_map(|policy| Some((policy, policy.site(&origin)?)));
        if !set.open && !sites().any(|(policy, _)| policy.grants()) {
            return Err(Fault::unknown_destination().into());
        }
        head::check(request.head)?;
        let path = Path::parse(path)?;
        let fits = |tool: &Tool, reading: &str| chooser.fits(tool, reading, arguments);
        let views = sites().map(|(policy, site)| {
            let announcer = request.announced_by.and_then(|announcer| {
                site.endpoints().find(|server| server.path == announcer.path)
            });
            let endpoint = site.endpoint(&path)?.or(announcer);
            let route = if endpoint.is_some() {
                None
            } else {
                site.route(&request.head.method, &path, &fits)?
            };
            Ok(View {
                policy,
                site,
                endpoint,
                route: route.map(|route| (&route.server, &route.tool)),
            })
        });
        let place = Self { views: views.collect::<Result<_, Halt>>()?, set, origin, path };
        if place.endpoints().any(|server| server.protocol != place.protocol()) {
            let detail = "The policies disagree on this server's protocol, so it cannot be used.";
            return Err(Fault::new(Reason::InvalidPolicy, detail).into());
        }
        Ok(place)
    }

    fn endpoints(&self) -> impl Iterator<Item = &'a Arc<Server>> {
        self.views.iter().filter_map(|view| view.endpoint)
    }

    pub fn protocol(&self) -> Protocol {
        self.endpoints().next().map_or(Protocol::Http, |server| server.protocol)
    }

    pub fn is_mcp(&self) -> bool {
        self.protocol() == Protocol::Mcp
    }

    pub fn shapes_results(&self) -> bool {
        self.endpoints().any(|server| server.shapes_results)
    }

    /// The endpoint of a ToolPolicy that gives it a credential.
    pub fn credentialed(&self) -> Option<&'a Arc<Server>> {
        self.endpoints().find(|server| server.credential.is_some())
    }

    /// Each policy's tools that a name can mean here.
    pub fn tools_named(
        &self,
        name: &str,
    ) -> impl Iterator<Item = (&'a Arc<Server>, &'a Arc<Tool>)> {
        self.endpoints().flat_map(move |it| it.tools.named(name).map(move |tool| (it, tool)))
    }

    /// The servers at this origin that have credentials.
    pub fn guarded(&self) -> impl Iterator<Item = &'a Arc<Server>> {
        self.views
            .iter()
            .flat_map(|view| &view.site.servers)
            .filter(|it| !it.credentials.is_empty())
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
        let endpoints = || {
            let all = self.granting().flat_map(|view| view.site.endpoints());
            all.filter(|server| server.protocol == Protocol::Mcp)
        };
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

    pub fn describe_tool(
        &self,
        name: &str,
        operation: Option<Operation>,
        chooser: Chooser,
        arguments: Arguments,
    ) -> Call {
        let failure = std::cell::Cell::new(None);
        let choose = |server: &Server| {
            let mut tools = server.tools.named(name).filter(|tool| tool.operation == operation);
            let chosen = tools.find(|tool| {
                let fits = chooser.fits(tool, &self.path.plain, || arguments.clone());
                fits.unwrap_or_else(|halt| failure.replace(halt.into_fault().ok()).is_none())
            });
            // A pattern must not let in another spelling of a tool that is listed as riskier.
            let is_near_miss = || self.endpoints().any(|server| server.tools.is_near_miss(name));
            chosen
                .filter(|tool| !tool.is_pattern() || name.len() <= LONGEST_NAME && !is_near_miss())
                .cloned()
        };
        let mut call = Call { arguments: arguments.clone(), ..self.describe(choose) };
        if call.tool().is_none() {
            call.resembles = self.resembled(name);
        }
        if call.tool().is_none()
            || call
                .descriptions
                .iter()
                .filter_map(|it| it.tool.as_ref())
                .any(|tool| tool.name != name)
        {
            call.requested = Some(name.chars().take(LONGEST_NAME).collect());
        }
        if let Some(fault) = failure.take() {
            call.standing = Standing::Refused(fault);
        }
        call
    }

    /// Where a guardrail takes this for a REST route, the whole message would be the arguments.
    pub fn guard_arguments(&self, mut call: Call) -> Call {
        if self.views.iter().any(|view| !view.policy.grants() && view.route.is_some()) {
            let arguments =
                call.arguments.json().cloned().unwrap_or_else(super::Json::empty_object);
            call.arguments = Arguments::Ambiguous(arguments);
        }
        call
    }

    /// The listed tool that a person might take `name` for: the longest that it starts with.
    fn resembled(&self, name: &str) -> Option<String> {
        let outline = Outline::of(name);
        let endpoints = self.granting().filter_map(|view| view.endpoint);
        (endpoints.flat_map(|server| &server.tools.all))
            .filter(|tool| !tool.is_pattern() && outline.starts_with(&tool.outline))
            .max_by_key(|tool| (tool.name.len(), &tool.name))
            .map(|tool| tool.name.clone())
    }

    /// Collects each policy's description. `choose` finds the call among an endpoint's tools.
    pub fn describe(&self, choose: impl Fn(&Server) -> Option<Arc<Tool>>) -> Call {
        let descriptions: Vec<_> = (self.views.iter())
            .filter_map(|view| {
                let (server, tool) = match (view.endpoint, view.route) {
                    (Some(server), _) => (server, choose(server)),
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
