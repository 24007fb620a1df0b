//! Stage 1: one request becomes the calls in it, each with every policy's description of it.
//! Input that two parsers could read differently is refused.

mod call;
mod canonical;
mod chooser;
mod digest;
pub(crate) mod form;
mod graphql;
mod head;
mod json;
pub mod local;
pub mod mcp;
mod mcp_headers;
mod media;
mod name;
mod origin;
mod overrides;
mod path;
mod place;
mod rest;

use std::cell::LazyCell;
use std::sync::Arc;

use http::Method;
use http::request::Parts;

pub(crate) use self::call::Description;
pub use self::call::{Arguments, Call, Standing};
pub(crate) use self::chooser::Chooser;
pub(crate) use self::digest::call_digest;
pub use self::head::{origin_of, wants_upgrade};
pub use self::json::{Json, JsonError};
use self::mcp::{Intent, Message, Messages};
pub use self::media::MediaType;
pub(crate) use self::name::{Outline, alike, fold_case};
pub use self::origin::{Cluster, Destination, Host, Origin};
pub use self::overrides::FormWatch;
pub(crate) use self::overrides::overrides_request;
pub use self::path::Path;
pub(crate) use self::path::decode;
pub(crate) use self::place::Place;
use crate::compile::Server;
use crate::fault::{Fault, Reason};
use crate::limits::Limits;
use crate::needs::{Halt, Needs};
use crate::policy::Protocol;
use crate::set::PolicySet;

#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub head: &'a Parts,
    pub origin: &'a Origin,
    /// The MCP server whose event stream named this request's address as the place for messages.
    pub announced_by: Option<&'a Server>,
    pub body: Body<'a>,
}

impl<'a> Request<'a> {
    pub fn dry(head: &'a Parts, origin: &'a Origin, body: Body<'a>) -> Self {
        Self { head, origin, announced_by: None, body }
    }

    fn whole_body(&self) -> Result<&'a [u8], Halt> {
        match self.body {
            Body::Whole(body) => Ok(body),
            Body::Unread => Err(Needs::Body.into()),
            Body::Failed(fault) => Err(fault.clone().into()),
        }
    }
}

#[derive(Clone, Copy)]
pub enum Body<'a> {
    /// All of it, decompressed.
    Whole(&'a [u8]),
    /// It can stream, unless the decision turns out to need it.
    Unread,
    /// It was needed and could not be read.
    Failed(&'a Fault),
}

pub(crate) struct Normalized<'a> {
    pub place: Option<Place<'a>>,
    /// If there are any, there is one call for each.
    pub messages: Option<Messages>,
    pub calls: Vec<Call>,
}

pub(crate) fn normalize<'a>(
    set: &'a PolicySet,
    request: &Request,
    chooser: Chooser,
    limits: &Limits,
) -> Result<Normalized<'a>, Needs> {
    let refused =
        |place, fault| Normalized { place, messages: None, calls: vec![Call::refused(fault)] };
    let question = request
        .origin
        .is_local()
        .then(|| Ok(local::Question::parse(set, request.whole_body()?, limits)?));
    let question = match question.transpose() {
        Ok(question) => question,
        Err(halt) => return Halt::into_fault(halt).map(|fault| refused(None, fault)),
    };
    let path = question.as_ref().map_or(request.head.uri.path(), |it| &it.server.path);
    let as_rest = LazyCell::new(|| match request.body {
        Body::Whole(body) => rest::arguments(request.head, body, limits),
        Body::Unread => Ok(Arguments::Unread),
        Body::Failed(fault) => Err(fault.clone()),
    });
    let arguments = || (*as_rest).clone().unwrap_or_else(Arguments::Opaque);
    let place = match Place::find(set, request, path, chooser, &arguments) {
        Ok(place) => place,
        Err(halt) => return Ok(refused(None, halt.into_fault()?)),
    };
    let found = match (place.protocol(), question) {
        (_, Some(local::Question { tool, arguments, .. })) => {
            Ok((None, vec![place.describe_tool(&tool, None, chooser, Arguments::Json(arguments))]))
        }
        (Protocol::Mcp, _) => mcp_calls(&place, request, chooser, limits),
        (Protocol::Graphql, _) => {
            graphql_calls(&place, request, chooser, limits).map(|it| (None, it))
        }
        _ => rest_call(&place, request, &as_rest).map(|call| (None, vec![call])),
    };
    let (messages, mut calls) = match found {
        Ok(found) => found,
        Err(halt) => return Ok(refused(Some(place), halt.into_fault()?)),
    };
    if wants_upgrade(request.head) {
        let judged = calls.iter_mut().filter(|call| !matches!(call.standing, Standing::Refused(_)));
        // What follows an upgrade can be neither shaped nor kept free of credentials.
        let is_guarded = place.guarded().next().is_some();
        let is_barred = |call: &Call| {
            is_guarded || call.shapes().next().is_some() || !call.may_upgrade(set.open)
        };
        for call in judged.filter(|call| is_barred(call)) {
            let detail = "This tool cannot switch to another protocol, so use plain requests.";
            call.standing = Standing::Refused(Fault::new(Reason::UpgradeNotAllowed, detail));
        }
    }
    Ok(Normalized { place: Some(place), messages, calls })
}

fn rest_call(
    place: &Place,
    request: &Request,
    arguments: &Result<Arguments, Fault>,
) -> Result<Call, Halt> {
    let mut call = place.describe_route();
    if let Body::Failed(fault) = request.body {
        return Err(fault.clone().into());
    }
    let is_refused = matches!(call.standing, Standing::Refused(_));
    if is_refused && matches!(arguments, Ok(Arguments::None)) && place.is_discovery(request.head) {
        return Ok(place.describe_protocol());
    }
    match arguments.clone().and_then(|it| rest::check_distinct(request.head, &it).map(|()| it)) {
        Ok(arguments) => call.arguments = arguments,
        Err(fault) => call.standing = Standing::Refused(fault),
    }
    Ok(call)
}

fn graphql_calls(
    place: &Place,
    request: &Request,
    chooser: Chooser,
    limits: &Limits,
) -> Result<Vec<Call>, Halt> {
    let fields = graphql::root_fields(request.head, request.whole_body()?, limits)?;
    let calls =
        fields.into_iter().map(|graphql::RootField { operation, name, arguments, has_aliases }| {
            let mut call = place.guard_arguments(match name.as_str() {
                "__typename" => place.describe_protocol(),
                name => {
                    place.describe_tool(name, Some(operation), chooser, Arguments::Json(arguments))
                }
            });
            // Shaping knows fields by their names.
            if has_aliases && call.shapes().any(|shape| shape.hides()) {
                call.standing = Standing::Refused(Fault::malformed(
                    "This field cannot be asked for with aliases, so send the request without any.",
                ));
            }
            call
        });
    Ok(calls.collect())
}

fn mcp_calls(
    place: &Place,
    request: &Request,
    chooser: Chooser,
    limits: &Limits,
) -> Result<(Option<Messages>, Vec<Call>), Halt> {
    let (head, body) = (request.head, request.whole_body()?);
    match head.method {
        Method::POST => {}
        // Opening an event stream, ending a session, or asking what is there.
        Method::GET | Method::HEAD | Method::DELETE | Method::OPTIONS if body.is_empty() => {
            return Ok((None, vec![place.describe_protocol()]));
        }
        _ => return Err(Fault::malformed("An MCP message must be sent with POST.").into()),
    }
    media::check_charset(&head.headers, body)?;
    if rest::could_also_be_fields(MediaType::of(&head.headers), body) {
        return Err(Fault::malformed("An MCP message must be sent as application/json.").into());
    }
    let messages = Messages::parse(body, limits)?;
    let calls = messages.all.iter().map(|it| mcp_call(place, head, it, chooser)).collect();
    Ok((Some(messages), calls))
}

fn mcp_call(place: &Place, head: &Parts, message: &Message, chooser: Chooser) -> Call {
    let mut call = place.guard_arguments(match &message.intent {
        Err(fault) => return Call::refused(fault.clone()),
        Ok(Intent::Protocol | Intent::ListTools) => place.describe_protocol(),
        Ok(Intent::CallTool { name, arguments }) => {
            place.describe_tool(name, None, chooser, Arguments::Json(arguments.clone()))
        }
        Ok(Intent::Read { method, params, .. }) => {
            let read = |server: &Server| {
                server.reads.iter().find(|tool| tool.name == *method).map(Arc::clone)
            };
            Call { arguments: Arguments::Json(params.clone()), ..place.describe(read) }
        }
    });
    if place.shapes_results() && message.is_about_task() {
        let detail = "Tasks are not available on this server, so call the tool without one.";
        call.standing = Standing::Refused(Fault::new(Reason::UnknownMethod, detail));
    }
    if let Err(fault) = mcp_headers::check(&head.headers, message) {
        call.standing = Standing::Refused(fault);
    }
    call
}
