//! Rewrites JSON in its canonical spelling: keys are sorted, escapes are minimal, and numbers are as
//! written.

use std::ops::Range;

use jiter::{Jiter, JiterError, Peek};

use super::JsonError;

#[derive(Debug)]
pub(super) struct Document {
    pub text: String,
    /// The longest values near the top, so that finding an MCP call's arguments need not scan them.
    pub landmarks: Landmarks,
}

pub(super) type Landmarks = [Range<usize>; 3];

impl Document {
    pub fn parse(input: &[u8], max_depth: usize) -> Result<Self, JsonError> {
        let mut writer = Canonical {
            input,
            out: String::with_capacity(input.len()),
            members: Vec::with_capacity(16),
            landmarks: Landmarks::default(),
            max_depth,
        };
        let mut reader = Jiter::new(input);
        let first = reader.peek()?;
        writer.value(&mut reader, first, 0)?;
        reader.finish()?;
        Ok(Self { text: writer.out, landmarks: writer.landmarks })
    }
}

impl From<JiterError> for JsonError {
    fn from(_: JiterError) -> Self {
        Self::Syntax
    }
}

/// Where an object's member lies in the output. A body is far below 4 GiB.
struct Member {
    start: u32,
    key_end: u32,
    end: u32,
}

struct Canonical<'a> {
    input: &'a [u8],
    out: String,
    /// The members of all objects that are still open.
    members: Vec<Member>,
    landmarks: Landmarks,
    max_depth: usize,
}

impl Canonical<'_> {
    fn value(&mut self, reader: &mut Jiter, peek: Peek, depth: usize) -> Result<(), JsonError> {
        match peek {
            Peek::Array | Peek::Object if depth >= self.max_depth => {
                return Err(JsonError::TooDeep(self.max_depth));
            }
            Peek::Array => self.array(reader, depth + 1)?,
            Peek::Object => self.object(reader, depth + 1)?,
            _ => {
                let start = reader.current_index();
                reader.known_skip(peek)?;
                let literal = str::from_utf8(reader.slice_to_current(start));
                let literal = literal.map_err(|_| JsonError::Syntax)?;
                if may_have_needless_escape(literal.as_bytes()) {
                    self.string(Jiter::new(literal.as_bytes()).next_str()?)?;
                } else {
                    self.out.push_str(literal);
                }
            }
        }
        Ok(())
    }

    #[inline]
    fn string(&mut self, text: &str) -> Result<(), JsonError> {
        // The reader lends the input itself exactly when the string has no escapes.
        if self.input.as_ptr_range().contains(&text.as_ptr()) {
            self.out.push('"');
            self.out.push_str(text);
            self.out.push('"');
        } else {
            self.out.push_str(&serde_json::to_string(text).map_err(|_| JsonError::Syntax)?);
        }
        Ok(())
    }

    fn array(&mut self, reader: &mut Jiter, depth: usize) -> Result<(), JsonError> {
        self.out.push('[');
        let mut next = reader.known_array()?;
        while let Some(item) = next {
            self.value(reader, item, depth)?;
            next = reader.array_step()?;
            if next.is_some() {
                self.out.push(',');
            }
        }
        self.out.push(']');
        Ok(())
    }

    fn object(&mut self, reader: &mut Jiter, depth: usize) -> Result<(), JsonError> {
        self.out.push('{');
        let (first, body) = (self.members.len(), self.out.len());
        let mut next = reader.known_object()?;
        while let Some(key) = next {
            let start = self.out.len() as u32;
            self.string(key)?;
            let key_end = self.out.len() as u32;
            self.out.push(':');
            let peek = reader.peek()?;
            self.value(reader, peek, depth)?;
            let value = key_end as usize + 1..self.out.len();
            if depth <= 2
                && let Some(shortest) = self.landmarks.iter_mut().min_by_key(|span| span.len())
                && value.len() > shortest.len()
            {
                *shortest = value;
            }
            self.members.push(Member { start, key_end, end: self.out.len() as u32 });
            next = reader.next_key()?;
            if next.is_some() {
                self.out.push(',');
            }
        }
        self.sort_members(first, body)?;
        self.members.truncate(first);
        self.out.push('}');
        Ok(())
    }

    /// Puts the members from `first` on, whose text starts at `body`, in order of their keys.
    fn sort_members(&mut self, first: usize, body: usize) -> Result<(), JsonError> {
        let members = self.members.get_mut(first..).unwrap_or_default();
        let text = self.out.as_bytes();
        let key = |member: &Member| text.get(member.start as usize..member.key_end as usize);
        let ascending = |members: &[Member]| members.is_sorted_by(|a, b| key(a) < key(b));
        if ascending(members) {
            return Ok(());
        }
        members.sort_unstable_by_key(key);
        if !ascending(members) {
            return Err(JsonError::DuplicateKey);
        }
        // Whichever is shorter is copied aside: the members, or what comes before them.
        let (unsorted, offset) = if self.out.len() < 2 * body {
            (self.out.split_off(body), body)
        } else {
            let whole = std::mem::replace(&mut self.out, String::with_capacity(self.input.len()));
            self.out.push_str(whole.get(..body).unwrap_or_default());
            (whole, 0)
        };
        let before = self.landmarks.clone();
        for member in members {
            let moved = self.landmarks.iter_mut().zip(&before);
            for (landmark, old) in
                moved.filter(|(_, old)| (member.start..member.end).contains(&(old.start as u32)))
            {
                let start = self.out.len() + old.start - member.start as usize;
                *landmark = start..start + old.len();
            }
            let span = member.start as usize - offset..member.end as usize - offset;
            self.out.push_str(unsorted.get(span).unwrap_or_default());
            self.out.push(',');
        }
        self.out.pop();
        Ok(())
    }
}

/// Every other escape is the shortest that its letter has.
fn may_have_needless_escape(literal: &[u8]) -> bool {
    memchr::memchr_iter(b'\\', literal).any(|at| matches!(literal.get(at + 1), Some(b'u' | b'/')))
}
