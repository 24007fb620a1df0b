//! Splits a stream of server-sent events where clients do: at a blank line, with any line ending.

use std::borrow::Cow;

#[derive(Debug, PartialEq, Eq)]
pub enum Piece {
    Event(Event),
    /// The start of an event that is past the limit.
    Oversized(Vec<u8>),
    /// Bytes that need no look: more of an oversized event, or the LF of a CRLF that ended one.
    Rest(Vec<u8>),
}

/// One event's lines, with the blank line that ends it.
#[derive(Debug, PartialEq, Eq)]
pub struct Event(Vec<u8>);

#[derive(Debug, Default)]
pub struct Splitter {
    limit: usize,
    event: Vec<u8>,
    oversized: bool,
    mid_line: bool,
    after_cr: bool,
}

impl Splitter {
    pub fn new(limit: usize) -> Self {
        Self { limit, ..Self::default() }
    }

    /// Whether everything handed out so far ends with a whole event.
    pub fn is_between_events(&self) -> bool {
        !self.oversized
    }

    pub fn push(&mut self, mut bytes: &[u8]) -> Vec<Piece> {
        let mut pieces = Vec::new();
        while !bytes.is_empty() {
            let ending = memchr::memchr2(b'\r', b'\n', bytes);
            let (line, rest) = bytes.split_at(ending.map_or(bytes.len(), |ending| ending + 1));
            let ends_crlf = self.after_cr && line == b"\n";
            let ends_event = ending == Some(0) && !self.mid_line && !ends_crlf;
            (bytes, self.mid_line, self.after_cr) = (rest, ending.is_none(), line.ends_with(b"\r"));
            if self.oversized || ends_crlf && self.event.is_empty() {
                pieces.push(Piece::Rest(line.to_vec()));
                self.oversized &= !ends_event;
                continue;
            }
            self.event.extend_from_slice(line);
            if self.event.len() > self.limit {
                pieces.push(Piece::Oversized(std::mem::take(&mut self.event)));
                self.oversized = !ends_event;
            } else if ends_event {
                pieces.push(Piece::Event(Event(std::mem::take(&mut self.event))));
            }
        }
        pieces
    }
}

impl Event {
    fn lines(&self) -> impl Iterator<Item = &[u8]> {
        let text = self.0.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(&self.0);
        text.split(|byte| b"\r\n".contains(byte)).filter(|line| !line.is_empty())
    }

    fn values(&self, field: &str) -> impl Iterator<Item = &[u8]> {
        self.lines().filter_map(move |line| value(line, field))
    }

    pub fn name(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(self.values("event").last().unwrap_or(b"message"))
    }

    pub fn data(&self) -> Cow<'_, str> {
        let mut lines = self.values("data").map(String::from_utf8_lossy);
        let first = lines.next().unwrap_or_default();
        lines.fold(first, |data, line| Cow::Owned(data.into_owned() + "\n" + &line))
    }

    /// The same event, id and all, with other data.
    pub fn with_data(&self, data: &str) -> Vec<u8> {
        let others = self
            .lines()
            .filter(|line| value(line, "data").is_none())
            .map(|line| [&b""[..], line, b"\n"]);
        let data = data.split('\n').map(|line| [&b"data: "[..], line.as_bytes(), b"\n"]);
        // The event's own last byte: a CR here may have its LF still to come.
        let end = if self.0.ends_with(b"\r") { &b"\r"[..] } else { b"\n" };
        others.chain(data).flatten().chain([end]).collect::<Vec<_>>().concat()
    }

    pub fn without_comments(&self) -> Self {
        let lines = self
            .lines()
            .filter(|line| ["event", "id", "retry"].iter().any(|it| value(line, it).is_some()));
        let end = self.0.last_chunk::<1>().map_or(&b"\n"[..], |end| end);
        Self(lines.flat_map(|line| [line, b"\n"]).chain([end]).collect::<Vec<_>>().concat())
    }

    pub fn into_bytes(self) -> Vec<u8> {
        self.0
    }
}

fn value<'a>(line: &'a [u8], field: &str) -> Option<&'a [u8]> {
    match line.strip_prefix(field.as_bytes())? {
        [b':', b' ', value @ ..] | [b':', value @ ..] | value @ [] => Some(value),
        _ => None,
    }
}
