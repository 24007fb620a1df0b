//! What one policy declares at one origin, indexed by method and path.

use std::collections::HashMap;
use std::sync::Arc;

use http::Method;
use matchit::{InsertError, Router};

use super::{Server, Tool, each};
use crate::fault::Fault;
use crate::normalize::{Path, decode, fold_case};
use crate::policy::{self, FieldError, Protocol};

#[derive(Debug, Default)]
pub(crate) struct Site {
    pub servers: Vec<Arc<Server>>,
    routes: HashMap<Method, Routes>,
    has_final_slash: bool,
}

#[derive(Debug, Default)]
struct Routes {
    exact: Router<Arc<Route>>,
    /// The same routes as Express and ASP.NET see them, with letter case ignored.
    folded: Router<Arc<Route>>,
}

#[derive(Debug)]
pub(crate) struct Route {
    pub server: Arc<Server>,
    pub tool: Arc<Tool>,
    template: String,
}

fn fold(path: &str) -> String {
    path.chars().map(fold_case).collect()
}

fn ambiguous() -> Fault {
    Fault::malformed("The path could be read as another tool's, so write it plainly.")
}

impl Site {
    pub(super) fn add(
        &mut self,
        server: &Arc<Server>,
        written: &policy::Server,
    ) -> Result<(), FieldError> {
        if server.protocol == Protocol::Http {
            each("tools", &written.tools, |_, tool| self.add_route(server, tool))?;
        } else if let Some(twin) =
            self.endpoints().find(|twin| fold(&twin.path) == fold(&server.path))
        {
            return Err(FieldError::new(
                "url",
                format!("is also the url of server {:?}", twin.name),
            ));
        }
        self.servers.push(server.clone());
        Ok(())
    }

    fn add_route(
        &mut self,
        server: &Arc<Server>,
        written: &policy::Tool,
    ) -> Result<(), FieldError> {
        let error = |cause: String| FieldError::new("path", cause);
        let path = written.path.as_deref();
        let path = path.ok_or_else(|| error("is required for a tool on an http server".into()))?;
        if path.contains(['?', '#']) || path.replace("{*", "").contains('*') || path.contains("/:")
        {
            return Err(error(
                "takes {name} for one segment and {*name} for the rest, and no query".into(),
            ));
        }
        let plain = Path::parse(path).map_err(|fault| error(fault.detail.into()))?.plain;
        let tool = server.tools.get(&written.name).ok_or_else(|| error("has no tool".into()))?;
        let routes = self.routes.entry(written.http_method()?).or_default();
        // The path / names the server's url itself, with or without its final slash.
        let bare = Some(server.path.clone()).filter(|base| plain == "/" && !base.is_empty());
        for template in bare.into_iter().chain([format!("{}{plain}", server.path)]) {
            self.has_final_slash |= template.ends_with('/');
            let route = Arc::new(Route { server: server.clone(), tool: tool.clone(), template });
            (routes.exact.insert(&route.template, route.clone()))
                .and_then(|()| routes.folded.insert(fold(&route.template), route.clone()))
                .map_err(|failure| match failure {
                    InsertError::Conflict { with } => {
                        error(format!("matches the same calls as {with}"))
                    }
                    other => error(other.to_string()),
                })?;
        }
        Ok(())
    }

    pub fn endpoints(&self) -> impl Iterator<Item = &Arc<Server>> {
        self.servers.iter().filter(|server| server.protocol == Protocol::Mcp)
    }

    /// The MCP server at this path, unless the path only resembles one's.
    pub fn endpoint(&self, path: &Path) -> Result<Option<&Arc<Server>>, Fault> {
        let plain = path.plain.strip_suffix('/').unwrap_or(&path.plain);
        if let Some(server) = self.endpoints().find(|server| server.path == plain) {
            return Ok(Some(server));
        }
        let resembles = |server: &Arc<Server>| {
            (path.routable_readings())
                .any(|reading| fold(reading.trim_end_matches('/')) == fold(&server.path))
        };
        if self.endpoints().any(resembles) { Err(ambiguous()) } else { Ok(None) }
    }

    /// The route that the path takes, unless some server would take another.
    pub fn route(&self, method: &Method, path: &Path) -> Result<Option<&Route>, Fault> {
        let route = self.find(method, &path.plain, |routes| &routes.exact);
        if route.is_some_and(|route| route.template == path.plain) {
            return Ok(route);
        }
        let is_other =
            |other: &Route| route.is_none_or(|route| !Arc::ptr_eq(&route.tool, &other.tool));
        let leads_elsewhere = path.routable_readings().any(|reading| {
            let exact = self.find(method, reading, |routes| &routes.exact);
            let folded = self.find(method, &fold(reading), |routes| &routes.folded);
            // Express takes /admin for its route /admin/.
            let slashed = (self.has_final_slash.then(|| fold(reading) + "/"))
                .and_then(|slashed| self.find(method, &slashed, |routes| &routes.folded))
                .filter(|route| route.template.ends_with('/'));
            [exact, folded, slashed].into_iter().flatten().any(is_other)
        });
        if leads_elsewhere { Err(ambiguous()) } else { Ok(route) }
    }

    /// The path's parameters, if it is a path of this tool.
    pub fn parameters(
        &self,
        method: &Method,
        path: &str,
        tool: &Arc<Tool>,
    ) -> Option<Vec<(String, String)>> {
        let found = self.for_method(method).find_map(|routes| routes.exact.at(path).ok())?;
        let parameters = found.params.iter().map(|(name, value)| (name.to_owned(), decode(value)));
        Arc::ptr_eq(&found.value.tool, tool).then(|| parameters.collect())
    }

    fn find(
        &self,
        method: &Method,
        path: &str,
        router: fn(&Routes) -> &Router<Arc<Route>>,
    ) -> Option<&Route> {
        self.for_method(method)
            .find_map(|routes| router(routes).at(path).ok())
            .map(|found| &**found.value)
    }

    /// Servers answer HEAD with their GET handler.
    fn for_method(&self, method: &Method) -> impl Iterator<Item = &Routes> {
        let fallback = (method == Method::HEAD).then(|| self.routes.get(&Method::GET));
        self.routes.get(method).into_iter().chain(fallback.flatten())
    }
}
