//! A tool's path, with `{name}` for one segment and `{*name}` for the rest.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::audit::mask;
use crate::normalize::{Path, decode};

/// What has to be escaped in one segment.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

#[derive(Clone, Debug)]
pub(crate) struct Template {
    pub text: String,
    pub segments: Vec<Segment>,
    /// Some parameter has a name such as `token`.
    pub names_secret: bool,
}

#[derive(Clone, Debug)]
pub(crate) enum Segment {
    Literal(String),
    One(Affixes, String),
    Rest(String),
}

/// The text around a parameter, as in `{repo}.git`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Affixes(String, String);

impl Affixes {
    pub fn value<'a>(&self, segment: &'a str) -> Option<&'a str> {
        segment.strip_prefix(&self.0)?.strip_suffix(&self.1).filter(|value| !value.is_empty())
    }

    pub fn length(&self) -> usize {
        self.0.len() + self.1.len()
    }
}

impl Template {
    /// `path` is as the policy writes it, below `base`.
    pub fn compile(base: &str, path: &str) -> Result<Self, String> {
        if path.contains(['?', '#']) || path.replace("{*", "").contains('*') || path.contains("/:")
        {
            return Err(
                "takes {name} for one segment and {*name} for the rest, and no query".into()
            );
        }
        Self::parse(format!("{base}{}", Path::parse(path).map_err(|fault| fault.detail)?.plain))
    }

    pub fn parse(text: String) -> Result<Self, String> {
        let segments = text.split('/').skip(1).map(Segment::parse).collect::<Option<Vec<_>>>();
        let segments =
            segments.ok_or("takes at most one {name} in a segment, and {*name} as a whole one")?;
        if segments.iter().rev().skip(1).any(|segment| matches!(segment, Segment::Rest(_))) {
            return Err("can have {*name} only at its end".into());
        }
        let template = Self { text, segments, names_secret: false };
        let names_secret = template.names().any(mask::is_secret);
        Ok(Self { names_secret, ..template })
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.segments.iter().filter_map(|segment| match segment {
            Segment::Literal(_) => None,
            Segment::One(_, name) | Segment::Rest(name) => Some(name.as_str()),
        })
    }

    /// Absent if the path does not fit.
    pub fn parameters(&self, path: &str) -> Option<Vec<(String, String)>> {
        let mut parameters = Vec::new();
        if self.names().next().is_none() {
            return Some(parameters);
        }
        let mut parts = path.split('/').skip(1);
        for segment in &self.segments {
            match segment {
                Segment::Literal(text) => drop(parts.next().filter(|part| part == text)?),
                Segment::One(affixes, name) => {
                    parameters.push((name.clone(), decode(affixes.value(parts.next()?)?)));
                }
                Segment::Rest(name) => {
                    let rest: Vec<_> = parts.by_ref().collect();
                    parameters.push((name.clone(), decode(&rest.join("/"))));
                }
            }
        }
        parts.next().is_none().then_some(parameters)
    }

    /// The error names a parameter that has no value, or one that would lead to another path.
    pub fn fill(&self, value: impl Fn(&str) -> Option<String>) -> Result<String, &str> {
        let escaped = |part: &str| {
            (!["", ".", ".."].contains(&part))
                .then(|| utf8_percent_encode(part, RESERVED).to_string())
        };
        let parts = self.segments.iter().map(|segment| match segment {
            Segment::Literal(text) => {
                Ok(utf8_percent_encode(text, percent_encoding::CONTROLS).to_string())
            }
            Segment::One(Affixes(before, after), name) => {
                let value = value(name).and_then(|value| escaped(&value));
                value.map(|value| format!("{before}{value}{after}")).ok_or(name.as_str())
            }
            Segment::Rest(name) => value(name)
                .and_then(|rest| rest.split('/').map(escaped).collect::<Option<Vec<_>>>())
                .map(|parts| parts.join("/"))
                .ok_or(name.as_str()),
        });
        Ok(format!("/{}", parts.collect::<Result<Vec<_>, _>>()?.join("/").replace(' ', "%20")))
    }
}

impl Segment {
    fn parse(text: &str) -> Option<Self> {
        let Some((before, rest)) = text.split_once('{') else {
            return (!text.contains('}')).then(|| Self::Literal(text.into()));
        };
        let (name, after) = rest.split_once('}')?;
        if name.is_empty() || [before, name, after].iter().any(|part| part.contains(['{', '}'])) {
            return None;
        }
        match name.strip_prefix('*') {
            Some(name) => (before.is_empty() && after.is_empty()).then(|| Self::Rest(name.into())),
            None => Some(Self::One(Affixes(before.into(), after.into()), name.into())),
        }
    }
}
