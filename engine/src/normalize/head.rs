//! A request's head: where it is for, and whether every server would agree.

use http::header::{CONTENT_ENCODING, CONTENT_TYPE, HOST, UPGRADE};
use http::request::Parts;

use super::{Destination, Origin, overrides};
use crate::fault::Fault;

/// The origin that a request names. `tls` and `port` are those of the connection that it came on.
pub fn origin_of(head: &Parts, tls: bool, port: Option<u16>) -> Result<Origin, Fault> {
    let tls = head.uri.scheme_str().map_or(tls, |scheme| scheme == "https");
    let parse =
        |authority| Destination::parse(authority, port.unwrap_or(Origin::default_port(tls)));
    let in_headers =
        head.headers.get_all(HOST).into_iter().map(|host| host.to_str().ok().and_then(parse));
    let mut named = head
        .uri
        .authority()
        .map(|authority| parse(authority.as_str()))
        .into_iter()
        .chain(in_headers);
    let is_http = matches!(head.uri.scheme_str(), None | Some("http" | "https"));
    match named.next().flatten() {
        Some(destination) if is_http && named.all(|other| other.as_ref() == Some(&destination)) => {
            Ok(Origin { tls, destination })
        }
        _ => Err(Fault::malformed("The request must name exactly one valid HTTP host.")),
    }
}

pub fn wants_upgrade(head: &Parts) -> bool {
    head.headers.contains_key(UPGRADE)
}

pub(super) fn check(head: &Parts) -> Result<(), Fault> {
    // Django and Flask read `delete` as DELETE.
    if head.method.as_str().contains(|letter: char| letter.is_ascii_lowercase()) {
        return Err(Fault::malformed("The method must be written in capitals."));
    }
    // Go reads the first of two, and Node and Python the last or both.
    for name in [CONTENT_TYPE, CONTENT_ENCODING] {
        let mut values = head.headers.get_all(&name).into_iter();
        if values.next().is_some_and(|first| values.any(|other| other != first)) {
            return Err(Fault::malformed(format!("The request has two {name} headers.")));
        }
    }
    overrides::check_head(head)
}
