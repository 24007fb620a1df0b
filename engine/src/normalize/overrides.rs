//! Ways to ask a server for another method or path than the request line shows.

use std::sync::LazyLock;

use http::request::Parts;
use regex::bytes::Regex;

use super::name::alike;
use super::{Json, MediaType};
use crate::fault::Fault;

const METHOD_HEADERS: [&str; 3] = ["x-http-method-override", "x-http-method", "x-method-override"];
const PATH_HEADERS: [&str; 3] = ["x-original-url", "x-original-uri", "x-rewrite-url"];
/// Google's APIs take the second, and some take the headers' names as parameters.
const METHOD_FIELDS: [&str; 3] = ["_method", "$httpMethod", "x-http-method-override"];

fn refusal() -> Fault {
    Fault::malformed("The request overrides its own method or path, so send the real one instead.")
}

fn is_any(name: &str, known: &[&str]) -> bool {
    known.iter().any(|known| alike(name, known))
}

/// Whether a field or a header of this name can stand in for the method or the path.
pub(crate) fn overrides_request(name: &str) -> bool {
    [METHOD_HEADERS, PATH_HEADERS, METHOD_FIELDS].iter().any(|known| is_any(name, known))
}

pub(super) fn check_head(head: &Parts) -> Result<(), Fault> {
    let other_method = |value: &[u8]| !value.eq_ignore_ascii_case(head.method.as_str().as_bytes());
    let mut headers = head.headers.iter().filter(|(name, _)| name.as_str().starts_with('x'));
    let by_header = headers.any(|(name, value)| {
        is_any(name.as_str(), &PATH_HEADERS)
            || is_any(name.as_str(), &METHOD_HEADERS) && other_method(value.as_bytes())
    });
    let by_query = head.uri.query().is_some_and(|query| {
        (query.split(';').flat_map(|part| form_urlencoded::parse(part.as_bytes())))
            .any(|(name, value)| is_any(&name, &METHOD_FIELDS) && other_method(value.as_bytes()))
    });
    if by_header || by_query { Err(refusal()) } else { Ok(()) }
}

pub(super) fn check_json(head: &Parts, arguments: &Json) -> Result<(), Fault> {
    let method = arguments.get("_method").filter(|_| head.method == http::Method::POST);
    match method {
        Some(method) if !method.as_str().is_some_and(|name| name.eq_ignore_ascii_case("post")) => {
            Err(refusal())
        }
        _ => Ok(()),
    }
}

/// Looks for a `_method` field in a form as it streams by, in pieces of any size.
#[derive(Debug)]
pub struct FormWatch {
    /// The end of what came before, since a field's name can span two pieces.
    tail: Vec<u8>,
}

static METHOD_FIELD: LazyLock<Option<Regex>> = LazyLock::new(|| {
    // PHP skips any number of spaces before a name, and Rack any number of brackets.
    let padding = r"([+ \[\]]|%20|%5[bd])";
    let name = r"(_|%5f|\.|%2e)(m|%[46]d)(e|%[46]5)(t|%[57]4)(h|%[46]8)(o|%[46]f)(d|%[46]4)";
    let urlencoded = format!(r"([&;]{padding}{{0,15}}|{padding}{{16}}){name}([=\[\]]|%5[bd]|%00)");
    let multipart = r#"(content-disposition:\s{0,16}|;\s{0,16})name\*?\s{0,16}=\s{0,16}"?(utf-8'')?\\?_method["\s;]"#;
    Regex::new(&format!("(?i-u){urlencoded}|{multipart}")).ok()
});

impl FormWatch {
    const TAIL: usize = 128;

    /// A watch, if servers would look for the field in this request's body.
    pub fn of(head: &Parts) -> Option<Self> {
        let is_form = matches!(
            MediaType::of(&head.headers),
            MediaType::Form | MediaType::Multipart | MediaType::Absent
        );
        (head.method == http::Method::POST && is_form).then(|| Self { tail: b"&".to_vec() })
    }

    pub fn check(&mut self, piece: &[u8]) -> Result<(), Fault> {
        let field = METHOD_FIELD.as_ref().ok_or_else(Fault::internal)?;
        self.tail.extend(piece.iter().take(Self::TAIL));
        if field.is_match(&self.tail) || field.is_match(piece) {
            return Err(refusal());
        }
        self.tail.extend(piece.iter().skip(Self::TAIL.max(piece.len().saturating_sub(Self::TAIL))));
        self.tail.drain(..self.tail.len().saturating_sub(Self::TAIL));
        Ok(())
    }
}
