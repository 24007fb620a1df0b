//! What a body says it is.

use http::HeaderMap;
use http::header::CONTENT_TYPE;

use crate::fault::Fault;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MediaType {
    Absent,
    Json,
    Form,
    Multipart,
    EventStream,
    Graphql,
    Other,
}

impl MediaType {
    pub fn of(headers: &HeaderMap) -> Self {
        let Some(value) = headers.get(CONTENT_TYPE) else { return Self::Absent };
        if value == "application/json" {
            return Self::Json;
        }
        // Rack ends the type at a comma too.
        let name = value.as_bytes().split(|byte| b";,".contains(byte)).next().unwrap_or_default();
        match name.trim_ascii().to_ascii_lowercase().as_slice() {
            b"" => Self::Absent,
            b"text/event-stream" => Self::EventStream,
            b"application/graphql" => Self::Graphql,
            name if name.starts_with(b"application/x-www-form-urlencoded") => Self::Form,
            name if name.starts_with(b"multipart/") => Self::Multipart,
            name if name.ends_with(b"/json") || name.ends_with(b"+json") => Self::Json,
            _ => Self::Other,
        }
    }
}

/// Express and Spring decode a body in whatever charset it names, even UTF-7.
pub(super) fn check_charset(headers: &HeaderMap, body: &[u8]) -> Result<(), Fault> {
    let parameters = headers.get(CONTENT_TYPE).map(|value| value.as_bytes()).unwrap_or_default();
    let reads_the_same = parameters.split(|&byte| byte == b';').skip(1).all(|parameter| {
        let mut parameter = parameter.to_ascii_lowercase();
        parameter.retain(|byte| !b" \t\"".contains(byte));
        match parameter.strip_prefix(b"charset") {
            None | Some(b"=utf-8" | b"=utf8") => true,
            Some(b"=us-ascii" | b"=iso-8859-1") => body.is_ascii(),
            Some(_) => false,
        }
    });
    if reads_the_same { Ok(()) } else { Err(Fault::malformed("The body must be sent as UTF-8.")) }
}
