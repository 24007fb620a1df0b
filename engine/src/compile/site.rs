//! What one policy declares at one origin, indexed by method and path.

use std::sync::Arc;

use foldhash::HashMap;
use http::Method;

use super::routes::{Route, Routes};
use super::template::Template;
use super::{Server, Tool};
use crate::fault::Fault;
use crate::needs::Halt;
use crate::normalize::{Path, fold_case};
use crate::policy::{FieldError, Protocol};

/// Whether a tool's `when` holds, for one reading of the path.
pub(crate) type Fits<'a> = &'a dyn Fn(&Tool, &str) -> Result<bool, Halt>;

#[derive(Debug, Default)]
pub(crate) struct Site {
    pub servers: Vec<Arc<Server>>,
    exact: HashMap<Method, Routes>,
    /// The same routes as Express and ASP.NET see them, with letter case ignored.
    folded: HashMap<Method, Routes>,
    has_final_slash: bool,
}

fn fold(path: &str) -> String {
    if path.is_ascii() { path.to_ascii_lowercase() } else { path.chars().map(fold_case).collect() }
}

fn ambiguous() -> Fault {
    Fault::malformed("The path could be read as another tool's, so write it plainly.")
}

impl Site {
    pub(super) fn add(&mut self, server: &Arc<Server>) -> Result<(), FieldError> {
        let is_twin = |twin: &&Arc<Server>| fold(&twin.path) == fold(&server.path);
        if server.protocol == Protocol::Http {
            server.tools.all.iter().for_each(|tool| self.add_routes(server, tool));
        } else if let Some(twin) = self.endpoints().find(is_twin) {
            let cause = format!("is also the url of server {:?}", twin.name);
            return Err(FieldError::new("url", cause));
        }
        self.servers.push(server.clone());
        Ok(())
    }

    fn add_routes(&mut self, server: &Arc<Server>, tool: &Arc<Tool>) {
        let Some((method, Template { text, .. })) = &tool.route else { return };
        self.has_final_slash |= text.ends_with('/');
        // The path / names the server's url itself, with or without its final slash.
        let bare = text.strip_suffix('/').filter(|base| !base.is_empty() && *base == server.path);
        for text in bare.into_iter().chain([text.as_str()]) {
            for (routes, text) in [(&mut self.exact, text.into()), (&mut self.folded, fold(text))] {
                let Ok(template) = Template::parse(text) else { continue };
                let route = Route { server: server.clone(), tool: tool.clone() };
                routes.entry(method.clone()).or_default().insert(&template.segments, route);
            }
        }
    }

    /// The servers that take all their calls at one path.
    pub fn endpoints(&self) -> impl Iterator<Item = &Arc<Server>> {
        self.servers.iter().filter(|server| server.protocol != Protocol::Http)
    }

    /// The endpoint at this path, unless the path only resembles one's.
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
    pub fn route(&self, method: &Method, path: &Path, fits: Fits) -> Result<Option<&Route>, Halt> {
        let find = |routes, path: &str, reading| find(routes, method, path, reading, fits);
        let route = find(&self.exact, &path.plain, &path.plain)?;
        if route.is_some_and(|route| route.template() == path.plain) {
            return Ok(route);
        }
        let is_other =
            |other: &Route| route.is_none_or(|route| !Arc::ptr_eq(&route.tool, &other.tool));
        for reading in path.routable_readings() {
            let folded = fold(reading);
            // Express takes /admin for its route /admin/.
            let slashed = (self.has_final_slash)
                .then(|| find(&self.folded, &format!("{folded}/"), reading))
                .transpose()?
                .flatten()
                .filter(|route| route.template().ends_with('/'));
            let exact =
                if reading == path.plain { route } else { find(&self.exact, reading, reading)? };
            let found = [exact, find(&self.folded, &folded, reading)?];
            if found.into_iter().chain([slashed]).flatten().any(is_other) {
                return Err(ambiguous().into());
            }
        }
        Ok(route)
    }
}

impl Route {
    fn template(&self) -> &str {
        self.tool.template().map_or("", |template| &template.text)
    }
}

fn find<'r>(
    routes: &'r HashMap<Method, Routes>,
    method: &Method,
    path: &str,
    reading: &str,
    fits: Fits,
) -> Result<Option<&'r Route>, Halt> {
    let mut accept =
        |route: &'r Route| fits(&route.tool, reading).map(|fits| fits.then_some(route)).transpose();
    // Servers answer HEAD with their GET handler.
    let fallback = (method == Method::HEAD).then(|| routes.get(&Method::GET)).flatten();
    (routes.get(method).into_iter().chain(fallback))
        .find_map(|routes| routes.find(path.strip_prefix('/'), &mut accept))
        .transpose()
}
