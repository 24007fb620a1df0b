//! The headers that go with reading or changing a reply's body.

use http::header::{ACCEPT_ENCODING, CONTENT_LENGTH, ETAG};
use http::{HeaderMap, HeaderValue};

pub(crate) fn ask_for_plain(request: &mut HeaderMap) {
    request.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
}

/// Removes what describes the exact bytes that the server sent.
pub(crate) fn forget_bytes(reply: &mut HeaderMap) {
    reply.remove(CONTENT_LENGTH);
    reply.remove(ETAG);
}
