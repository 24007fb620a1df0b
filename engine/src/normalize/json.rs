//! JSON that every parser reads the same way, in one canonical spelling.
//!
//! There is no tree: a body of a million values would take many times its size. A value is a slice
//! of the canonical text.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::canonical::{Document, Landmarks};
use crate::fault::Fault;

#[derive(Clone, Debug)]
pub struct Json {
    document: Arc<Document>,
    span: Range<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JsonError {
    Syntax,
    DuplicateKey,
    TooDeep(usize),
}

impl From<JsonError> for Fault {
    fn from(error: JsonError) -> Self {
        match error {
            JsonError::Syntax => Self::malformed("The body is not one valid JSON value in UTF-8."),
            JsonError::DuplicateKey => Self::malformed("The body gives a JSON key twice."),
            JsonError::TooDeep(limit) => Self::too_large("The body's nesting", limit, "levels"),
        }
    }
}

impl Json {
    pub fn parse(bytes: &[u8], max_depth: usize) -> Result<Self, JsonError> {
        // Servers either skip a byte order mark or refuse the body, so it has no second reading.
        let bytes = bytes.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(bytes);
        let document = Document::parse(bytes, max_depth)?;
        Ok(Self { span: 0..document.text.len(), document: Arc::new(document) })
    }

    /// Takes text that is canonical already, as `serde_json::Value` prints it.
    pub(crate) fn from_canonical(text: String) -> Self {
        Self {
            span: 0..text.len(),
            document: Arc::new(Document { text, landmarks: Landmarks::default() }),
        }
    }

    pub fn of(value: &serde_json::Value) -> Self {
        Self::from_canonical(value.to_string())
    }

    /// This object, with a member added or replaced.
    pub fn with(&self, key: &str, value: &Self) -> Self {
        let key = serde_json::Value::from(key).to_string();
        let slice = |span| self.document.text.get(span).unwrap_or_default();
        let mut spans = self.children(self.is_object());
        let others = std::iter::from_fn(|| Some((slice(spans.next()?), slice(spans.next()?))));
        let mut members: Vec<_> = others.filter(|(other, _)| *other != key).collect();
        members.insert(members.partition_point(|(other, _)| **other < *key), (&key, value.text()));
        let mut text = String::with_capacity(self.span.len() + key.len() + value.span.len() + 4);
        for (key, value) in members {
            text.extend([if text.is_empty() { "{" } else { "," }, key, ":", value]);
        }
        Self::from_canonical(text + "}")
    }

    /// This object with another's members. The error is a key that the two give different values.
    pub(crate) fn joined(&self, other: &Self) -> Result<Self, String> {
        let mut members: BTreeMap<_, _> = self.members().collect();
        for (key, value) in other.members() {
            if members
                .insert(key.clone(), value.clone())
                .is_some_and(|own| own.text() != value.text())
            {
                return Err(key.into());
            }
        }
        let texts: Vec<_> = (members.iter())
            .map(|(key, value)| format!("{}:{}", serde_json::Value::from(&**key), value.text()))
            .collect();
        Ok(Self::from_canonical(format!("{{{}}}", texts.join(","))))
    }

    /// A string's own text, or any other value's JSON, as a form or a path would carry it.
    pub(crate) fn as_field(&self) -> Cow<'_, str> {
        self.as_str().unwrap_or(self.text().into())
    }

    /// Whether it has more than `limit` values, which is what a tree of it would cost.
    pub(crate) fn has_more_values_than(&self, limit: usize) -> bool {
        fn take(json: &Json, left: usize) -> Option<usize> {
            let mut inner = json.items().chain(json.members().map(|(_, value)| value));
            inner.try_fold(left.checked_sub(1)?, |left, value| take(&value, left))
        }
        self.span.len() / 2 > limit && take(self, limit).is_none()
    }

    pub(crate) fn empty_object() -> Self {
        Self::from_canonical("{}".into())
    }

    pub fn text(&self) -> &str {
        self.document.text.get(self.span.clone()).unwrap_or_default()
    }

    pub fn is_object(&self) -> bool {
        self.text().starts_with('{')
    }

    pub fn is_array(&self) -> bool {
        self.text().starts_with('[')
    }

    pub fn is_null(&self) -> bool {
        self.text() == "null"
    }

    pub fn as_str(&self) -> Option<Cow<'_, str>> {
        unquote(self.text())
    }

    /// An object's members. Any other value has none.
    pub fn members(&self) -> impl Iterator<Item = (Cow<'_, str>, Self)> {
        let mut values = self.children(self.is_object());
        std::iter::from_fn(move || {
            let key = unquote(self.document.text.get(values.next()?)?)?;
            Some((key, self.slice(values.next()?)))
        })
    }

    /// An array's items. Any other value has none.
    pub fn items(&self) -> impl Iterator<Item = Self> {
        self.children(self.is_array()).map(|span| self.slice(span))
    }

    pub fn get(&self, key: &str) -> Option<Self> {
        self.members().find(|(name, _)| name == key).map(|(_, value)| value)
    }

    fn slice(&self, span: Range<usize>) -> Self {
        Self { document: self.document.clone(), span }
    }

    /// The keys and values inside the brackets. Canonical text has one byte between each two.
    fn children(&self, has_children: bool) -> impl Iterator<Item = Range<usize>> {
        let mut start = if has_children { self.span.start + 1 } else { self.span.end };
        std::iter::from_fn(move || {
            let rest = self.document.text.as_bytes().get(start..self.span.end - 1)?;
            let known = self.document.landmarks.iter().find(|span| span.start == start).cloned();
            let span = known.or_else(|| Some(start..start + value_length(rest)?))?;
            start = span.end + 1;
            Some(span)
        })
    }
}

/// The length of the value that canonical text starts with. It is valid already, so only strings
/// and brackets need a look.
fn value_length(text: &[u8]) -> Option<usize> {
    let (mut at, mut depth) = (0, 0);
    while let Some(byte) = text.get(at) {
        match byte {
            b',' | b':' if depth == 0 => break,
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth -= 1,
            b'"' => loop {
                at += 1 + memchr::memchr2(b'"', b'\\', text.get(at + 1..)?)?;
                if text.get(at) == Some(&b'"') {
                    break;
                }
                at += 1;
            },
            _ => {}
        }
        at += 1;
    }
    Some(at).filter(|&length| length > 0)
}

fn unquote(text: &str) -> Option<Cow<'_, str>> {
    let inner = text.strip_prefix('"')?.strip_suffix('"')?;
    if inner.contains('\\') { serde_json::from_str(text).ok() } else { Some(inner.into()) }
}
