//! Puts a request into the version of HTTP that its connection speaks.

use http::header::{CONTENT_LENGTH, COOKIE, HOST, TRANSFER_ENCODING};
use http::uri::{Authority, PathAndQuery};
use http::{HeaderValue, Method, Request, Uri, Version};
use hyper::body::Body;

use crate::call::RequestBody;

pub(super) fn copy_without_body(request: &Request<RequestBody>) -> Box<Request<RequestBody>> {
    let mut copy = Box::<Request<_>>::default();
    (*copy.method_mut(), *copy.uri_mut()) = (request.method().clone(), request.uri().clone());
    *copy.headers_mut() = request.headers().clone();
    copy
}

fn path_of(uri: &Uri) -> PathAndQuery {
    uri.path_and_query().cloned().unwrap_or(PathAndQuery::from_static("/"))
}

pub(super) fn for_http1(request: Box<Request<RequestBody>>) -> Request<RequestBody> {
    let (mut head, body) = request.into_parts();
    if head.uri.authority().is_some() {
        head.uri = path_of(&head.uri).into();
    }
    if std::mem::replace(&mut head.version, Version::HTTP_11) == Version::HTTP_2 {
        // HTTP/2 may split cookies over several headers, and HTTP/1.1 may not.
        let cookies: Vec<_> =
            head.headers.get_all(COOKIE).iter().map(HeaderValue::as_bytes).collect();
        if let (true, Ok(joined)) =
            (cookies.len() > 1, HeaderValue::from_bytes(&cookies.join(&b"; "[..])))
        {
            head.headers.insert(COOKIE, joined);
        }
    }
    match body.size_hint().exact() {
        None => {
            head.headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
        }
        // The library writes no length for an empty body, and some servers answer that with 411.
        Some(0) if matches!(head.method, Method::POST | Method::PUT | Method::PATCH) => {
            head.headers.insert(CONTENT_LENGTH, 0.into());
        }
        Some(_) => {}
    }
    Request::from_parts(head, body)
}

pub(super) fn for_http2(request: Box<Request<RequestBody>>, tls: bool) -> Request<RequestBody> {
    let (mut head, body) = request.into_parts();
    if let Some(authority) =
        head.headers.remove(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok())
    {
        let uri = Uri::builder().scheme(if tls { "https" } else { "http" }).authority(authority);
        head.uri = uri.path_and_query(path_of(&head.uri)).build().unwrap_or(head.uri);
    }
    head.version = Version::HTTP_2;
    Request::from_parts(head, body)
}
