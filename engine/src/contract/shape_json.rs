//! Shapes JSON in one pass, with its order and its numbers as they were.

use std::borrow::Cow;

use foldhash::HashMap;
use jiter::{Jiter, Peek};

use super::pii;
use super::shape::{Fields, Shape, Unshapeable, WARNING};
use crate::audit::mask::{self, MASK, Role};

const DEEPEST: usize = 128;
const MOST_REMEMBERED_KEYS: usize = 1024;
const MARK_KEY: &str = "_callward";

impl Shape {
    /// One value, or several on their own lines.
    pub(super) fn json(
        &self,
        text: &str,
        fields: Option<&Fields>,
        marks: bool,
    ) -> Result<String, Unshapeable> {
        let mut writer = Writer::new(self, text);
        writer.marks &= marks;
        let mut reader = Jiter::new(text.as_bytes()).with_allow_inf_nan();
        loop {
            let first = reader.peek()?;
            writer.document(&mut reader, first, fields)?;
            let is_last =
                text.get(reader.current_index()..).is_none_or(|rest| rest.trim_start().is_empty());
            writer.out.extend((!is_last || text.ends_with('\n')).then_some(b'\n'));
            if is_last {
                return String::from_utf8(writer.out).map_err(|_| Unshapeable);
            }
        }
    }
}

#[derive(Clone, Copy)]
struct Within<'f> {
    fields: Option<&'f Fields>,
    /// Under a key that names a secret. Values keep their types, so that clients still accept them.
    is_masked: bool,
    depth: usize,
}

pub(super) struct Writer<'a> {
    pub shape: &'a Shape,
    pub out: Vec<u8>,
    /// Whether a key names something to mask, and its own redacted text. Rows repeat their keys.
    keys: HashMap<String, (bool, Vec<u8>)>,
    marks: bool,
}

impl<'a> Writer<'a> {
    pub fn new(shape: &'a Shape, input: &str) -> Self {
        let out = Vec::with_capacity(input.len() + 256);
        Self { shape, out, keys: HashMap::default(), marks: shape.is_untrusted() }
    }

    /// A whole result, of which `fields` are kept.
    pub fn document(
        &mut self,
        reader: &mut Jiter,
        peek: Peek,
        fields: Option<&Fields>,
    ) -> Result<(), Unshapeable> {
        if Self::is_dropped(peek, fields) {
            return Err(Unshapeable);
        }
        self.value(reader, peek, Within { fields, is_masked: false, depth: 0 })
    }

    /// Some other part of a message, which is only redacted.
    pub fn part(&mut self, reader: &mut Jiter, peek: Peek) -> Result<(), Unshapeable> {
        self.value(reader, peek, Within { fields: None, is_masked: false, depth: 1 })
    }

    fn value(&mut self, reader: &mut Jiter, peek: Peek, within: Within) -> Result<(), Unshapeable> {
        match peek {
            Peek::Object | Peek::Array if within.depth == DEEPEST => return Err(Unshapeable),
            Peek::Object => self.object(reader, within)?,
            Peek::Array => self.array(reader, within)?,
            Peek::String if within.is_masked => {
                reader.known_skip(peek).map(|()| self.string(MASK))??
            }
            Peek::String => {
                let start = reader.current_index();
                match self.shape.redacted(reader.known_str()?) {
                    Cow::Owned(masked) => self.string(&masked)?,
                    Cow::Borrowed(_) => self.out.extend_from_slice(reader.slice_to_current(start)),
                }
            }
            _ => {
                let start = reader.current_index();
                reader.known_skip(peek)?;
                let literal = if within.is_masked && peek.is_num() {
                    b"0"
                } else {
                    reader.slice_to_current(start)
                };
                self.out.extend_from_slice(literal);
            }
        }
        Ok(())
    }

    pub fn string(&mut self, text: &str) -> Result<(), Unshapeable> {
        Ok(serde_json::to_writer(&mut self.out, text)?)
    }

    /// A plain value has none of the fields that are to be kept of it.
    fn is_dropped(peek: Peek, fields: Option<&Fields>) -> bool {
        fields.is_some() && !matches!(peek, Peek::Object | Peek::Array | Peek::Null)
    }

    pub fn close(&mut self, bracket: u8) {
        self.out.pop_if(|last| *last == b',');
        self.out.push(bracket);
    }

    fn array(&mut self, reader: &mut Jiter, within: Within) -> Result<(), Unshapeable> {
        self.out.push(b'[');
        let mut next = reader.known_array()?;
        while let Some(item) = next {
            if Self::is_dropped(item, within.fields) {
                reader.known_skip(item)?;
            } else {
                self.value(reader, item, Within { depth: within.depth + 1, ..within })?;
                self.out.push(b',');
            }
            next = reader.array_step()?;
        }
        self.close(b']');
        Ok(())
    }

    fn object(&mut self, reader: &mut Jiter, within: Within) -> Result<(), Unshapeable> {
        self.out.push(b'{');
        let is_marked = self.marks && within.depth == 0;
        if is_marked {
            self.out.extend_from_slice(format!(r#""{MARK_KEY}":"{WARNING}","#).as_bytes());
        }
        // In {"name": "DB_PASSWORD", "value": …} the name decides, even if it comes second.
        let (mut names_secret, mut paired) = (false, None);
        let mut next = reader.known_object()?;
        while let Some(key) = next {
            let start = self.out.len();
            let kept = within.fields.map(|fields| fields.0.get(key));
            let is_kept = !(matches!(kept, Some(None)) || is_marked && key == MARK_KEY);
            let fields = kept.flatten().filter(|fields| !fields.0.is_empty());
            let role = if self.shape.secrets { Role::of(key) } else { Role::Other };
            let is_masked = is_kept && self.key(key)? || within.is_masked;
            let peek = reader.peek()?;
            if role == Role::Name && peek == Peek::String {
                let mut ahead = reader.clone();
                let name = ahead.known_str()?;
                names_secret |= mask::may_be_secret(name) && mask::is_secret(name);
            }
            if !is_kept || Self::is_dropped(peek, fields) {
                reader.known_skip(peek)?;
                self.out.truncate(start);
            } else {
                let is_masked = is_masked && !(role == Role::Count && peek.is_num());
                let inner = Within { fields, is_masked, depth: within.depth + 1 };
                let again =
                    (role == Role::Value && !is_masked).then(|| (reader.clone(), self.out.len()));
                self.value(reader, peek, inner)?;
                paired =
                    again.map(|(reader, start)| (reader, start..self.out.len(), inner)).or(paired);
                self.out.push(b',');
            }
            next = reader.next_key()?;
        }
        if let Some((mut reader, written, inner)) = paired.filter(|_| names_secret) {
            let (after, peek) = (self.out.split_off(written.end), reader.peek()?);
            self.out.truncate(written.start);
            self.value(&mut reader, peek, Within { is_masked: true, ..inner })?;
            self.out.extend(after);
        }
        self.close(b'}');
        Ok(())
    }

    /// Writes a key, and tells whether its value is to be masked.
    fn key(&mut self, key: &str) -> Result<bool, Unshapeable> {
        if let Some((is_masked, text)) = self.keys.get(key) {
            self.out.extend_from_slice(text);
            return Ok(*is_masked);
        }
        let start = self.out.len();
        self.string(&self.shape.redacted(key))?;
        self.out.push(b':');
        let is_masked =
            self.shape.secrets && mask::is_secret(key) || self.shape.pii && pii::is_personal(key);
        if self.keys.len() < MOST_REMEMBERED_KEYS {
            self.keys
                .insert(key.into(), (is_masked, self.out.get(start..).unwrap_or_default().into()));
        }
        Ok(is_masked)
    }
}
