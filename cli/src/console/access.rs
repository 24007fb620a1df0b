//! Keeps out everyone but one browser. Any local user, and any site in that browser, can reach loopback.

use std::net::SocketAddr;

use callward_engine::audit::Digest;
use http::HeaderMap;
use http::header::{AUTHORIZATION, HOST, ORIGIN};
use parking_lot::Mutex;

use crate::random;

const SECRET_BYTES: usize = 16;

pub struct Access {
    host: String,
    origin: String,
    /// The link's token ends up in browser history and process lists, so it buys the secret once.
    token: Mutex<Option<String>>,
    /// Travels in a header, since a cookie would go to every other port on this host too.
    secret: String,
}

impl Access {
    /// Also gives the link that lets the first browser in.
    pub fn new(address: SocketAddr) -> anyhow::Result<(Self, String)> {
        // Browsers leave the default port out.
        let host = address.to_string().trim_end_matches(":80").to_owned();
        let (origin, token) = (format!("http://{host}"), random::hex(SECRET_BYTES)?);
        let link = format!("{origin}/#{token}");
        Ok((
            Self {
                host,
                origin,
                token: Mutex::new(Some(token)),
                secret: random::hex(SECRET_BYTES)?,
            },
            link,
        ))
    }

    /// Host gives away a foreign name that resolves to loopback, and Origin a foreign page.
    pub fn is_same_origin(&self, headers: &HeaderMap) -> bool {
        headers.get(HOST).is_some_and(|host| *host == self.host)
            && headers.get(ORIGIN).is_none_or(|origin| *origin == self.origin)
    }

    /// Gives the secret for the link's token.
    pub fn exchange(&self, headers: &HeaderMap) -> Option<&str> {
        self.token.lock().take_if(|token| bears(headers, token)).map(|_| self.secret.as_str())
    }

    pub fn admits(&self, headers: &HeaderMap) -> bool {
        bears(headers, &self.secret)
    }
}

/// Compares digests, so that the time it takes says nothing about the text.
fn bears(headers: &HeaderMap, expected: &str) -> bool {
    let given =
        headers.get(AUTHORIZATION).and_then(|value| value.as_bytes().strip_prefix(b"Bearer "));
    given.is_some_and(|given| Digest::of(given) == Digest::of(expected.as_bytes()))
}
