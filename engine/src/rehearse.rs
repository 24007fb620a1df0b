//! Judges a tool by its name, with no request to go on and no I/O.

use http::header::{CONTENT_TYPE, HOST};
use http::{HeaderMap, HeaderValue};
use jiff::Timestamp;

use crate::compile::{Server, Tool};
use crate::contract::Outgoing;
use crate::fault::{Fault, Reason};
use crate::judge::Footing;
use crate::normalize::{Body, Chooser, Json, Origin, Request, form, mcp};
use crate::{Engine, Judgement};

/// Stands for a parameter of the path that the arguments do not give.
const SOME_VALUE: &str = "_";

#[derive(Clone, Default)]
pub struct Rehearsal<'a> {
    /// Needed only if several servers have the tool.
    pub server: Option<&'a str>,
    pub tool: &'a str,
    /// One of [`Engine::forms`]. Without it, the one with the riskiest labels is meant.
    pub form: Option<&'a str>,
    /// For an HTTP tool they fill in the path, and then the body or the query.
    pub arguments: Option<&'a Json>,
    /// An HTTP tool's real path and query. The arguments are then its body.
    pub target: Option<&'a str>,
    pub headers: HeaderMap,
    /// Claims that are taken as verified.
    pub user: Option<&'a Json>,
}

impl Engine {
    /// Preconditions and pins are noted as not checked, and budgets and taint play no part.
    pub fn rehearse(&self, rehearsal: &Rehearsal, now: Timestamp) -> Result<Judgement, Fault> {
        let (server, tools) = self.listed(rehearsal)?;
        let judge =
            |tool, is_forced: bool| self.rehearse_as(rehearsal, server, tool, is_forced, now);
        // Of entries that share a name, the arguments choose. If they fit none, the first is meant.
        let is_meant = |judged: &Judgement| {
            judged
                .decided
                .iter()
                .any(|it| it.call.name() == Some(rehearsal.tool) && it.call.tool().is_some())
        };
        match tools.as_slice() {
            [first, _, ..] if tools.iter().any(|tool| tool.when.is_some()) => {
                judge(first, false).ok().filter(is_meant).map_or_else(|| judge(first, true), Ok)
            }
            tools => judge(tools.first().ok_or_else(Fault::unknown_tool)?, true),
        }
    }

    /// The HTTP methods or GraphQL operations of a tool. Any other tool has one form, with no name.
    pub fn forms(&self, server: &str, tool: &str) -> Vec<Option<&str>> {
        let having = self.having(&Rehearsal { server: Some(server), tool, ..Rehearsal::default() });
        let mut forms = Vec::new();
        for (_, tools) in &having {
            // The patterns that follow are tools of their own.
            for tool in tools.chunk_by(|a, b| a.name == b.name).take(1).flatten() {
                if !forms.contains(&form_of(tool)) {
                    forms.push(form_of(tool));
                }
            }
        }
        forms
    }

    fn having<'e>(&'e self, rehearsal: &Rehearsal) -> Vec<(&'e Server, Vec<&'e Tool>)> {
        let policies = self.all().policies().filter(|it| it.grants());
        let servers = policies
            .flat_map(|it| &it.servers)
            .filter(|it| rehearsal.server.is_none_or(|name| it.name == name));
        let having = servers.filter_map(|server| {
            let reads = server.reads.iter().filter(|read| read.name == rehearsal.tool);
            let mut tools: Vec<_> =
                reads.chain(server.tools.named(rehearsal.tool)).map(|it| &**it).collect();
            tools.retain(|tool| rehearsal.form.is_none() || rehearsal.form == form_of(tool));
            (!tools.is_empty()).then_some((&**server, tools))
        });
        let mut having: Vec<_> = having.collect();
        if having.iter().any(|(server, _)| !server.tools.exactly(rehearsal.tool).is_empty()) {
            having.retain(|(server, _)| !server.tools.exactly(rehearsal.tool).is_empty());
        }
        having
    }

    fn listed<'e>(&'e self, rehearsal: &Rehearsal) -> Result<(&'e Server, Vec<&'e Tool>), Fault> {
        let mut having = self.having(rehearsal).into_iter();
        let (server, tools) = having.next().ok_or_else(|| {
            Fault::new(Reason::UnknownTool, format!("No policy lists a tool {:?}.", rehearsal.tool))
        })?;
        match having.find(|(other, _)| other.name != server.name) {
            Some((other, _)) => Err(Fault::malformed(format!(
                "Both {} and {} have this tool, so name the server.",
                server.name, other.name
            ))),
            None => Ok((server, tools)),
        }
    }

    fn rehearse_as(
        &self,
        rehearsal: &Rehearsal,
        server: &Server,
        tool: &Tool,
        is_forced: bool,
        now: Timestamp,
    ) -> Result<Judgement, Fault> {
        let Outgoing { method, target, body } = outgoing(rehearsal, server, tool)?;
        let (mut head, ()) = http::Request::new(()).into_parts();
        head.uri = target.parse().map_err(|_| Fault::malformed("The path is not valid."))?;
        (head.method, head.headers) = (method, rehearsal.headers.clone());
        head.headers.insert(HOST, server.authority.clone());
        let mut body = body.map(|body| body.text().to_owned()).unwrap_or_default();
        if !body.is_empty() {
            let declared = head
                .headers
                .entry(CONTENT_TYPE)
                .or_insert(HeaderValue::from_static("application/json"));
            if let Some(fields) =
                rehearsal.arguments.filter(|_| declared == "application/x-www-form-urlencoded")
            {
                body.clear();
                fields.members().for_each(|(name, value)| form::encode(&name, &value, &mut body));
            }
        }
        let origin = Origin::of_url(&server.url).unwrap_or_else(Origin::local);
        let chooser = Chooser { head: Some(&head), meant: is_forced.then_some((server, tool)) };
        let footing = Footing { chooser, known: None, claims: rehearsal.user };
        self.judge_on(&Request::dry(&head, &origin, Body::Whole(body.as_bytes())), footing, now)
            .map_err(|_| Fault::internal())
    }
}

fn form_of(tool: &Tool) -> Option<&str> {
    let method = tool.route.as_ref().map(|(method, _)| method.as_str());
    method.or(tool.operation.map(|operation| operation.as_str()))
}

fn outgoing(rehearsal: &Rehearsal, server: &Server, tool: &Tool) -> Result<Outgoing, Fault> {
    if let (Some(target), Some((method, _))) = (rehearsal.target, &tool.route) {
        return Ok(Outgoing {
            method: method.clone(),
            target: target.into(),
            body: rehearsal.arguments.cloned(),
        });
    }
    let mut arguments = rehearsal.arguments.cloned().unwrap_or_else(Json::empty_object);
    if server.reads.iter().any(|read| std::ptr::eq(&**read, tool)) {
        let key = mcp::subject_key(&tool.name);
        let params =
            arguments.with(key, &arguments.get(key).unwrap_or(Json::of(&SOME_VALUE.into())));
        let body =
            Json::of(&serde_json::json!({"id": 1, "method": tool.name})).with("params", &params);
        return Ok(Outgoing {
            method: http::Method::POST,
            target: server.url.path().into(),
            body: Some(body),
        });
    }
    for name in tool.template().iter().flat_map(|template| template.names()) {
        if arguments.get(name).is_none() {
            arguments = arguments.with(name, &Json::of(&SOME_VALUE.into()));
        }
    }
    Outgoing::new(server, tool, rehearsal.tool, &arguments)
        .map_err(|name| Fault::malformed(format!("The argument {name} cannot be part of a path.")))
}
