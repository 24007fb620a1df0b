//! Finds a recorded call in policies that may name it otherwise, or not at all.

use std::collections::HashSet;
use std::net::SocketAddr;

use callward_engine::fault::Reason;
use callward_engine::labels::Environment;
use callward_engine::normalize::{Body, Host, Origin, Request};
use callward_engine::policy::Protocol;
use jiff::Timestamp;

use super::records::Record;
use super::sketch::{Prospect, Sketch};
use super::terms;

pub enum Spot {
    /// At a declared server, which need not list the tool. With `route`, its request names it.
    Tool {
        server: String,
        tool: String,
        form: Option<String>,
        prospect: Prospect,
        route: Option<Origin>,
    },
    /// At a declared server, on no route of its tools.
    NoRoute {
        server: String,
    },
    Undeclared,
    Passthrough,
    /// The record does not say enough, and why.
    Unknown(&'static str),
}

const NO_CALL: Spot = Spot::Unknown("the record holds no whole call");

impl Sketch<'_> {
    pub fn locate(&self, record: &Record, environment: Environment) -> Spot {
        let named = |name: &str| self.policies.servers().find(|server| server.name == name);
        let by_name = |server: &str, form: Option<&str>| match record.called() {
            Some(tool) => {
                let mut prospect = self.prospect(server, tool, form, environment);
                prospect.terms.extend(named(server).and_then(terms::of_choice));
                let form = form.map(Into::into);
                Spot::Tool { server: server.into(), tool: tool.into(), form, prospect, route: None }
            }
            None => NO_CALL,
        };
        let recorded = record.server.as_deref().and_then(named);
        if let Some(local) = recorded.filter(|server| server.protocol == Protocol::Local) {
            return by_name(&local.name, None);
        }
        let Some(destination) = record.destination() else { return NO_CALL };
        let engine = self.engine(environment);
        let opening = match destination.host {
            Host::Name(_) => engine.opening(Some(&destination), None),
            Host::Address(address) => {
                engine.opening(None, Some(SocketAddr::new(address, destination.port)))
            }
        };
        if opening.is_some() {
            return Spot::Passthrough;
        }
        if !engine.declares(&destination) {
            return Spot::Undeclared;
        }
        let Some((method, path)) = record.method.as_deref().zip(record.path.as_deref()) else {
            return Spot::Unknown("the calls in this connection were not recorded");
        };
        let Ok(request) = http::Request::builder().method(method).uri(path).body(()) else {
            return NO_CALL;
        };
        let (head, ()) = request.into_parts();
        // A record does not say whether the call was encrypted.
        let judged = [true, false].into_iter().find_map(|tls| {
            let origin = Origin { tls, destination: destination.clone() };
            let judgement = engine
                .judge(&Request::dry(&head, &origin, Body::Whole(b"")), Timestamp::now())
                .ok()?;
            let described = judgement.decided.first().and_then(|it| it.call.server());
            let server =
                described.into_iter().chain(&judgement.server).find_map(|it| named(&it.name))?;
            Some((server, judgement, origin))
        });
        let Some((server, judgement, origin)) = judged else { return Spot::Undeclared };
        let Some(decided) = judgement.decided.first() else { return NO_CALL };
        let is_conditional = server.tools.iter().any(|tool| tool.when.is_some());
        match (decided.call.tool(), decided.verdict.reason()) {
            // On HTTP+SSE, messages go to an address that only the session knew.
            (None, Reason::UnknownTool)
                if let Some(mcp) = recorded
                    && mcp.protocol == Protocol::Mcp
                    && record.called().is_some() =>
            {
                by_name(&mcp.name, None)
            }
            (None, Reason::UnknownTool) if !is_conditional => {
                Spot::NoRoute { server: server.name.clone() }
            }
            _ if server.protocol != Protocol::Http => by_name(&server.name, None),
            _ if is_conditional => {
                let forms = self.forms(&server.name, record.called().unwrap_or_default());
                let covering = [Some(method), (method == "HEAD").then_some("GET")];
                match covering.into_iter().find(|form| forms.contains(form)) {
                    Some(form) => by_name(&server.name, form),
                    None => Spot::Unknown("its tool is chosen by a condition"),
                }
            }
            (Some(tool), _) => Spot::Tool {
                server: server.name.clone(),
                tool: tool.into(),
                form: None,
                prospect: self.prospect_in(&server.name, tool, &judgement),
                route: Some(origin),
            },
            (None, _) => NO_CALL,
        }
    }
}

/// Makes one key for all the records that some policies cannot tell apart, so that each kind of
/// call is looked up once, whatever the ids in its path.
pub struct Kinds {
    literals: HashSet<String>,
    /// The text around a parameter, as in `{repo}.git`.
    affixes: HashSet<(String, String)>,
    key: String,
}

impl Kinds {
    pub fn new(sketches: &[&Sketch]) -> Self {
        let servers =
            sketches.iter().flat_map(|it| it.policies.all()).flat_map(|it| &it.spec.servers);
        let paths = servers.flat_map(|server| {
            server.tools.iter().flat_map(|tool| &tool.path).chain([&server.url])
        });
        let literals: HashSet<_> =
            paths.flat_map(|path| path.split('/')).map(str::to_lowercase).collect();
        let affixes = literals.iter().filter_map(|segment| {
            let (before, after) = (segment.split_once('{')?.0, segment.rsplit_once('}')?.1);
            (before.len() + after.len() > 0).then(|| (before.to_owned(), after.to_owned()))
        });
        Self { affixes: affixes.collect(), literals, key: String::new() }
    }

    fn is_id(&self, segment: &str) -> bool {
        let is_simple = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
        if segment.is_empty() || !segment.bytes().all(is_simple) {
            return false;
        }
        let lower = segment.to_ascii_lowercase();
        let fits = |(before, after): &(String, String)| {
            lower.starts_with(before) && lower.ends_with(after)
        };
        !self.literals.contains(&lower) && !self.affixes.iter().any(fits)
    }

    pub fn key(&mut self, record: &Record, environment: Environment) -> &str {
        self.key.clear();
        let names = [
            record.server.as_deref(),
            record.called(),
            record.destination.as_deref(),
            record.method.as_deref(),
        ];
        let parts = names.into_iter().map(Option::unwrap_or_default).chain([environment.as_str()]);
        self.key.extend(parts.flat_map(|part| [part, "\0"]));
        for segment in record.path.as_deref().unwrap_or_default().split('/') {
            self.key.extend([if self.is_id(segment) { "\0" } else { segment }, "/"]);
        }
        &self.key
    }
}
