//! Stage 1: one request becomes the calls in it, each with every policy's description of it.
//! Input that two parsers could read differently is refused.

mod call;
pub(crate) mod form;
mod head;
mod json;
pub mod mcp;
mod mcp_headers;
mod media;
mod name;
mod origin;
mod overrides;
mod path;
mod place;
mod rest;

use std::sync::Arc;

use http::Method;
use http::request::Parts;

pub(crate) use self::call::Description;
pub use self::call::{Arguments, Call, Standing};
pub use self::head::{origin_of, wants_upgrade};
pub use self::json::{Json, JsonError};
use self::mcp::{Intent, Message, Messages};
pub use self::media::MediaType;
pub(crate) use self::name::{Outline, alike, fold_case};
pub use self::origin::{Cluster, Destination, Host, Origin};
pub use self::overrides::FormWatch;
pub use self::path::Path;
pub(crate) use self::path::decode;
pub(crate) use self::place::Place;
use crate::NeedsBody;
use crate::compile::Server;
use crate::fault::{Fault, Reason};
use crate::limits::Limits;
use crate::set::PolicySet;

pub struct Request<'a> {
    pub head: &'a Parts,
    pub origin: &'a Origin,
    /// The MCP server whose event stream named this request's address as the place for messages.
    pub announced_by: Option<&'a Server>,
    pub body: Body<'a>,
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
    limits: &Limits,
) -> Result<Normalized<'a>, NeedsBody> {
    let refused =
        |place, fault| Normalized { place, messages: None, calls: vec![Call::refused(fault)] };
    let place = match Place::find(set, request) {
        Ok(place) => place,
        Err(fault) => return Ok(refused(None, fault)),
    };
    let (messages, mut calls) = match (request.body, place.is_mcp()) {
        (Body::Failed(fault), _) => return Ok(refused(Some(place), fault.clone())),
        (Body::Unread, true) => return Err(NeedsBody),
        (Body::Whole(body), true) => match mcp_calls(&place, request.head, body, limits) {
            Ok(found) => found,
            Err(fault) => return Ok(refused(Some(place), fault)),
        },
        (_, false) => (None, vec![rest_call(&place, request, limits)]),
    };
    if wants_upgrade(request.head) {
        let judged = calls.iter_mut().filter(|call| !matches!(call.standing, Standing::Refused(_)));
        for call in judged.filter(|call| !call.may_upgrade(set.open)) {
            let detail = "This tool cannot switch to another protocol, so use plain requests.";
            call.standing = Standing::Refused(Fault::new(Reason::UpgradeNotAllowed, detail));
        }
    }
    Ok(Normalized { place: Some(place), messages, calls })
}

fn rest_call(place: &Place, request: &Request, limits: &Limits) -> Call {
    let mut call = place.describe_route();
    let Body::Whole(body) = request.body else {
        return Call { arguments: Arguments::Unread, ..call };
    };
    if matches!(call.standing, Standing::Refused(_))
        && body.is_empty()
        && place.is_discovery(request.head)
    {
        return place.describe_protocol();
    }
    match rest::arguments(request.head, body, limits) {
        Ok(arguments) => call.arguments = arguments,
        Err(fault) => call.standing = Standing::Refused(fault),
    }
    call
}

fn mcp_calls(
    place: &Place,
    head: &Parts,
    body: &[u8],
    limits: &Limits,
) -> Result<(Option<Messages>, Vec<Call>), Fault> {
    match head.method {
        Method::POST => {}
        // Opening an event stream, ending a session, or asking what is there.
        Method::GET | Method::HEAD | Method::DELETE | Method::OPTIONS if body.is_empty() => {
            return Ok((None, vec![place.describe_protocol()]));
        }
        _ => return Err(Fault::malformed("An MCP message must be sent with POST.")),
    }
    media::check_charset(&head.headers, body)?;
    if rest::could_also_be_fields(MediaType::of(&head.headers), body) {
        return Err(Fault::malformed("An MCP message must be sent as application/json."));
    }
    let messages = Messages::parse(body, limits)?;
    let calls = messages.all.iter().map(|message| mcp_call(place, head, message)).collect();
    Ok((Some(messages), calls))
}

fn mcp_call(place: &Place, head: &Parts, message: &Message) -> Call {
    let mut call = match &message.intent {
        Err(fault) => return Call::refused(fault.clone()),
        Ok(Intent::Protocol | Intent::ListTools) => place.describe_protocol(),
        Ok(Intent::CallTool { name, arguments }) => {
            Call { arguments: Arguments::Json(arguments.clone()), ..place.describe_tool(name) }
        }
        Ok(Intent::Read { method, params, .. }) => {
            let read = |server: &Server| {
                server.reads.iter().find(|tool| tool.name == *method).map(Arc::clone)
            };
            Call { arguments: Arguments::Json(params.clone()), ..place.describe(read) }
        }
    };
    // A REST server would take the whole message for the arguments.
    if place.has_guarded_route() {
        let arguments = call.arguments.json().cloned().unwrap_or_else(Json::empty_object);
        call.arguments = Arguments::Ambiguous(arguments);
    }
    if let Err(fault) = mcp_headers::check(&head.headers, message) {
        call.standing = Standing::Refused(fault);
    }
    call
}
