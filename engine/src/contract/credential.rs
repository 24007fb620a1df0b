//! Where a credential comes from and where it goes. Its value never enters the engine.

use http::HeaderName;
use http::header::AUTHORIZATION;

use crate::compile::header_name;
use crate::normalize::overrides_request;
use crate::policy::{self, FieldError};

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Credential {
    /// `SECRET/KEY`, below the folder of secrets.
    pub file: String,
    pub header: HeaderName,
    pub prefix: String,
}

impl Credential {
    pub(super) fn compile(written: &policy::Credentials) -> Result<Self, FieldError> {
        // Both become parts of a path, and these are Kubernetes' own rules for them.
        let is_name = |name: &str, allowed: fn(&u8) -> bool| {
            (1..=253).contains(&name.len())
                && name != "."
                && !name.starts_with("..")
                && name.bytes().all(|byte| allowed(&byte) || b"0123456789-.".contains(&byte))
        };
        if !is_name(&written.secret, u8::is_ascii_lowercase) {
            return Err(FieldError::new("secret", "is not the name of a Secret"));
        }
        if !is_name(&written.key, |byte| byte.is_ascii_alphabetic() || *byte == b'_') {
            return Err(FieldError::new("key", "is not the name of a key in a Secret"));
        }
        let header = written.header.as_deref().map_or(Ok(AUTHORIZATION), header_name);
        let header = header.map_err(|cause| FieldError::new("header", cause))?;
        if steers_request(header.as_str()) {
            return Err(FieldError::new("header", format!("{header} cannot carry a credential")));
        }
        let mut prefix = match &written.prefix {
            None if header == AUTHORIZATION => "Bearer".into(),
            prefix => prefix.clone().unwrap_or_default(),
        };
        if prefix.contains(|letter: char| !matches!(letter, ' '..='~')) {
            return Err(FieldError::new("prefix", "may hold only printable ASCII"));
        }
        // YAML drops the space after a bare `Basic`, and a scheme always has one.
        if header == AUTHORIZATION
            && prefix.ends_with(|letter: char| letter.is_ascii_alphanumeric())
        {
            prefix.push(' ');
        }
        Ok(Self { file: format!("{}/{}", written.secret, written.key), header, prefix })
    }
}

/// A credential is added after the call is judged, so it must not change what the call is.
fn steers_request(header: &str) -> bool {
    const STARTS: [&str; 8] =
        ["content-", "mcp-", "x-forwarded-", "accept", "if-", "transfer-", "callward-", "proxy-"];
    const WHOLE: [&str; 8] =
        ["host", "x-host", "forwarded", "connection", "upgrade", "te", "expect", "range"];
    let header = header.replace('_', "-");
    overrides_request(&header)
        || WHOLE.contains(&&*header)
        || STARTS.iter().any(|it| header.starts_with(it))
}
