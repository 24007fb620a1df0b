//! The call digest, by which approvals, idempotency, repeats and records know a call.

use std::net::IpAddr;

use super::{Arguments, Body, Call, Destination, Host, Place, Request};
use crate::audit::Digest;
use crate::contract::{Particulars, Slot};
use crate::policy::Protocol;

/// Equal for two calls that ask for the same thing, whatever their JSON-RPC ids, key order or spacing.
pub(crate) fn call_digest(
    place: &Place,
    request: &Request,
    call: &Call,
    particulars: Option<&Particulars>,
) -> Option<Digest> {
    let (kind, arguments) = match (&call.arguments, request.body, place.protocol()) {
        // What a GraphQL field selects is part of what it asks.
        (_, Body::Whole(body), Protocol::Graphql) => ("bytes", body),
        (Arguments::Json(json), ..) => ("json", json.text().as_bytes()),
        (_, Body::Whole(body), Protocol::Http) => ("bytes", body),
        (Arguments::Ambiguous(json), ..) => ("json", json.text().as_bytes()),
        _ => return None,
    };
    let server = call.server().map_or("", |server| &server.name);
    let tool = call.name().unwrap_or_default();
    // On HTTP+SSE the address holds a session id, which is no part of what is asked.
    let uri = Some(&request.head.uri).filter(|_| request.announced_by.is_none());
    let (path, query) = uri.map_or(("", ""), |uri| (uri.path(), uri.query().unwrap_or_default()));
    // Two policies can give one name to different servers.
    let Destination { host, port } = &place.origin.destination;
    let host = match host {
        Host::Name(name) => name.as_bytes(),
        Host::Address(IpAddr::V4(address)) => &address.octets(),
        Host::Address(IpAddr::V6(address)) => &address.octets(),
    };
    let parts = [server, tool, request.head.method.as_str(), path, query, kind].map(str::as_bytes);
    let headers = call
        .declared_headers(request.head)
        .flat_map(|(name, value)| [name.as_ref(), value.as_bytes()]);
    let added =
        particulars.iter().flat_map(|it| &it.added).filter(|(slot, ..)| *slot != Slot::Json);
    let added = added.flat_map(|(_, name, value)| [name.as_bytes(), value.text().as_bytes()]);
    let port = port.to_be_bytes();
    Some(Digest::of_parts(
        [host, &port].into_iter().chain(parts).chain([arguments]).chain(headers).chain(added),
    ))
}
