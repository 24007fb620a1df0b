//! Headers that belong to one connection. They go before a request is judged, so that what is judged
//! is what the server gets.

use callward_engine::fault::Fault;
use http::header::{
    CONNECTION, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, Entry, HOST, TE, TRANSFER_ENCODING,
    UPGRADE,
};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue};

fn is_hop_by_hop(name: &HeaderName) -> bool {
    matches!(
        name.as_str(),
        "connection"
            | "keep-alive"
            | "proxy-connection"
            | "proxy-authorization"
            | "te"
            | "transfer-encoding"
            | "upgrade"
            | "http2-settings"
    )
}

/// A server that trusts its proxy would route by these instead of by the host that was judged.
fn names_another_host(name: &HeaderName) -> bool {
    let name = name.as_str();
    name == "forwarded"
        || name.starts_with('x')
            && matches!(
                &*name.replace('_', "-"),
                "x-forwarded-host" | "x-forwarded-prefix" | "x-forwarded-server" | "x-host"
            )
}

fn tokens<'a>(
    headers: &'a HeaderMap,
    name: &HeaderName,
) -> impl Iterator<Item = &'a str> + use<'a> {
    let values = headers.get_all(name).into_iter().filter_map(|value| value.to_str().ok());
    values.flat_map(|value| value.split(',')).map(str::trim)
}

fn has_token(headers: &HeaderMap, name: &HeaderName, token: &str) -> bool {
    tokens(headers, name).any(|listed| listed.eq_ignore_ascii_case(token))
}

fn remove(headers: &mut HeaderMap, unwanted: impl Fn(&HeaderName) -> bool) {
    let describes_message =
        |name: &HeaderName| [HOST, CONTENT_LENGTH, CONTENT_TYPE, CONTENT_ENCODING].contains(name);
    let nominated =
        tokens(headers, &CONNECTION).filter(|token| !token.eq_ignore_ascii_case("keep-alive"));
    let nominated =
        nominated.filter_map(|token| token.parse().ok()).filter(|name| !describes_message(name));
    let names: Vec<HeaderName> =
        headers.keys().filter(|name| unwanted(name)).cloned().chain(nominated).collect();
    for name in names {
        headers.remove(name);
    }
}

pub(super) fn clean_request(head: &mut Parts) -> Result<(), Fault> {
    let headers = &mut head.headers;
    let unwanted = |name: &HeaderName| is_hop_by_hop(name) || names_another_host(name);
    if !headers.keys().any(unwanted) {
        return Ok(());
    }
    if headers.contains_key(TRANSFER_ENCODING) {
        let mut codings = tokens(headers, &TRANSFER_ENCODING);
        let is_chunked =
            codings.next().is_some_and(|coding| coding.eq_ignore_ascii_case("chunked"));
        if !is_chunked || codings.next().is_some() || headers.contains_key(CONTENT_LENGTH) {
            return Err(Fault::malformed(
                "The body must have one length or be chunked, and nothing else.",
            ));
        }
    }
    let wants_trailers = has_token(headers, &TE, "trailers");
    // Java's clients offer these two on every plain request, and carry on if the offer is ignored.
    let is_offer =
        |protocol: &str| protocol.eq_ignore_ascii_case("h2c") || protocol.starts_with("TLS/");
    let upgrades =
        has_token(headers, &CONNECTION, "upgrade") && !tokens(headers, &UPGRADE).any(is_offer);
    let upgrade = headers.get(UPGRADE).filter(|_| upgrades).cloned();
    remove(headers, unwanted);
    if wants_trailers {
        headers.insert(TE, HeaderValue::from_static("trailers"));
    }
    if let Some(protocol) = upgrade {
        headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
        headers.insert(UPGRADE, protocol);
    }
    Ok(())
}

pub(super) fn clean_reply(headers: &mut HeaderMap) {
    if headers.contains_key(TRANSFER_ENCODING) {
        headers.remove(CONTENT_LENGTH);
    }
    // Nearly every reply has just this one, and it names no others.
    if let Entry::Occupied(connection) = headers.entry(CONNECTION)
        && connection.iter().all(|value| value == "keep-alive")
    {
        connection.remove_entry_mult();
    }
    if headers.keys().any(is_hop_by_hop) {
        remove(headers, is_hop_by_hop);
    }
}
