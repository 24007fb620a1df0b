//! Keeps secrets out of records: by the name of their field, and by their shape.

use std::borrow::Cow;
use std::sync::LazyLock;

use jiter::{Jiter, JiterError, Peek};
use regex::Regex;

pub(crate) use super::secrets::overwrite;
pub use super::secrets::{MASK, text};
use crate::normalize::{Json, decode, form};

/// A path as it was sent, unless its escapes hide a secret or `named` holds one.
pub(crate) fn path<'p>(
    path: &'p str,
    named: impl Iterator<Item = (String, String)>,
) -> Cow<'p, str> {
    let secrets: Vec<_> =
        named.filter(|(name, value)| !value.is_empty() && is_secret(name)).collect();
    if secrets.is_empty() && !path.contains('%') {
        return text(path);
    }
    let plain = decode(path);
    let masked =
        secrets.iter().fold(text(&plain).into_owned(), |it, (_, value)| it.replace(value, MASK));
    if masked == plain { text(path) } else { masked.into() }
}

/// What a key means for masking, beside what its name says.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    /// The two halves of `{"name": …, "value": …}`.
    Name,
    Value,
    /// Such as `max_tokens`, which is no secret if it is a number.
    Count,
    Other,
}

impl Role {
    pub fn of(key: &str) -> Self {
        match key {
            _ if key.eq_ignore_ascii_case("name") || key.eq_ignore_ascii_case("key") => Self::Name,
            _ if key.eq_ignore_ascii_case("value") => Self::Value,
            _ if key.ends_with("okens") => Self::Count,
            _ => Self::Other,
        }
    }
}

/// A quick test that spares most names the full one.
pub(crate) fn may_be_secret(name: &str) -> bool {
    static HINT: LazyLock<Option<Regex>> = LazyLock::new(|| {
        Regex::new(
            "(?i-u)pass|pwd|secret|cred|key|auth|token|cookie|sig|card|session|pin|otp|cv[cv]|ssn",
        )
        .ok()
    });
    HINT.as_ref().is_none_or(|hint| hint.is_match(name))
}

pub(crate) fn is_secret(name: &str) -> bool {
    const ANYWHERE: [&str; 9] = [
        "password",
        "passwd",
        "passphrase",
        "secret",
        "credential",
        "apikey",
        "privatekey",
        "accesskey",
        "authorization",
    ];
    const AT_END: [&str; 11] = [
        "token",
        "tokens",
        "tokenvalue",
        "cookies",
        "cookie",
        "signature",
        "cardnumber",
        "sessionid",
        "sshkey",
        "signingkey",
        "encryptionkey",
    ];
    const LAST_WORD: [&str; 9] = ["pwd", "pass", "pin", "otp", "auth", "sig", "cvc", "cvv", "ssn"];
    // The name of a secret is what an auditor needs to see, and a page's token opens nothing.
    const HARMLESS: [&str; 7] =
        ["secretname", "secretid", "secretref", "secretarn", "secretary", "pagetoken", "nexttoken"];
    let letters = name.chars().zip(std::iter::once(' ').chain(name.chars()));
    let with_gaps = letters.flat_map(|(letter, before)| {
        let starts_word = before.is_ascii_lowercase() && letter.is_ascii_uppercase();
        starts_word.then_some(' ').into_iter().chain([letter.to_ascii_lowercase()])
    });
    let name: String = with_gaps.collect();
    let mut words =
        name.split(|letter: char| !letter.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let joined: String = words.clone().collect();
    let ends_with_any = |ends: &[&str]| ends.iter().any(|end| joined.ends_with(end));
    let is_suspect = ANYWHERE.iter().any(|word| joined.contains(word))
        || ends_with_any(&AT_END)
        || words.next_back().is_some_and(|word| LAST_WORD.contains(&word));
    is_suspect && !ends_with_any(&HARMLESS)
}

/// A query as a JSON object. Many APIs take their secret there under the bare name `key`, which
/// anywhere else names a record.
pub fn query(query: &str) -> Option<Json> {
    let fields = form_urlencoded::parse(query.as_bytes()).map(|(name, value)| {
        let is_key = name.eq_ignore_ascii_case("key")
            && value.len() >= 16
            && !value.contains(['/', '.', ' ', ':']);
        (name, if is_key { MASK.into() } else { value })
    });
    form::to_json(fields).ok()
}

pub fn json(json: &Json) -> Option<Json> {
    let mut text = Vec::with_capacity(json.text().len());
    write_json(json, &mut text).ok()?;
    String::from_utf8(text).ok().map(Json::from_canonical)
}

pub fn write_json(json: &Json, out: &mut Vec<u8>) -> serde_json::Result<()> {
    let mut reader = Jiter::new(json.text().as_bytes());
    (reader.peek().map_err(Failure::from))
        .and_then(|first| write_value(&mut reader, first, out))
        .map_err(|Failure| serde::ser::Error::custom("the arguments could not be masked"))
}

/// A command's option, or the name of a header.
fn is_option(word: &str) -> bool {
    let is_name = word.len() <= 40 && word.bytes().all(|it| it.is_ascii_alphabetic() || it == b'-');
    let is_header = ["Authorization", "Cookie"].iter().any(|it| it.eq_ignore_ascii_case(word));
    is_name && (is_header || ["-", "X-", "x-"].iter().any(|start| word.starts_with(start)))
}

struct Failure;

impl From<JiterError> for Failure {
    fn from(_: JiterError) -> Self {
        Self
    }
}

fn write_string(string: &str, out: &mut Vec<u8>) -> Result<(), Failure> {
    serde_json::to_writer(out, string).map_err(|_| Failure)
}

fn write_value(reader: &mut Jiter, peek: Peek, out: &mut Vec<u8>) -> Result<(), Failure> {
    match peek {
        Peek::String => write_string(&text(reader.known_str()?), out)?,
        Peek::Object => write_object(reader, out)?,
        Peek::Array => {
            out.push(b'[');
            // In ["--token", …] and ["X-Api-Key", …] the item before decides.
            let mut follows_name = false;
            let mut next = reader.known_array()?;
            while let Some(item) = next {
                if item == Peek::String {
                    let word = reader.known_str()?;
                    write_string(&if follows_name { MASK.into() } else { text(word) }, out)?;
                    follows_name = !follows_name && is_option(word) && is_secret(word);
                } else {
                    write_value(reader, item, out)?;
                }
                next = reader.array_step()?;
                out.extend(next.map(|_| b','));
            }
            out.push(b']');
        }
        _ => {
            let start = reader.current_index();
            reader.known_skip(peek)?;
            out.extend_from_slice(reader.slice_to_current(start));
        }
    }
    Ok(())
}

fn write_object(reader: &mut Jiter, out: &mut Vec<u8>) -> Result<(), Failure> {
    out.push(b'{');
    // In {"name": "DB_PASSWORD", "value": …} the name decides. Keys are sorted, so it comes first.
    let mut names_secret = false;
    let mut next = reader.known_object()?;
    while let Some(key) = next {
        let role = Role::of(key);
        let masked = is_secret(key) || names_secret && role == Role::Value;
        write_string(&text(key), out)?;
        out.push(b':');
        match reader.peek()? {
            peek if role == Role::Count && peek.is_num() => write_value(reader, peek, out)?,
            peek if masked && !matches!(peek, Peek::True | Peek::False | Peek::Null) => {
                reader.known_skip(peek)?;
                write_string(MASK, out)?;
            }
            Peek::String if role == Role::Name => {
                let name = reader.known_str()?;
                names_secret |= is_secret(name);
                write_string(&text(name), out)?;
            }
            peek => write_value(reader, peek, out)?,
        }
        next = reader.next_key()?;
        out.extend(next.map(|_| b','));
    }
    out.push(b'}');
    Ok(())
}
