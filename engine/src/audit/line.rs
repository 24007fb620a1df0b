//! Writes a record's fields. Every call has two records, and most of a record is our own fixed words,
//! so those are copied as they are instead of being escaped.

use jiff::Timestamp;
use jiff::fmt::temporal::DateTimePrinter;
use serde::Serialize;
use serde::ser::Error;
use uuid::Uuid;

use super::FORMAT;
use crate::score::Factors;

/// Always six digits of fraction, so that times sort as text.
const TIME: DateTimePrinter = DateTimePrinter::new().precision(Some(6));

/// A JSON object that is still open.
pub(super) struct Line<'a>(&'a mut Vec<u8>);

impl<'a> Line<'a> {
    pub fn start(
        out: &'a mut Vec<u8>,
        kind: &str,
        id: Uuid,
        time: Timestamp,
    ) -> serde_json::Result<Self> {
        let mut line = Self(out);
        line.push([r#"{"type":""#, kind, "\""]);
        line.value("format", &FORMAT)?;
        line.word("id", id.hyphenated().encode_lower(&mut Uuid::encode_buffer()));
        line.push([r#","time":""#]);
        TIME.print_timestamp(&time, &mut *line.0).map_err(serde_json::Error::custom)?;
        line.push(["\""]);
        Ok(line)
    }

    /// Only for text that Callward made itself, which has nothing to escape.
    #[inline(always)]
    pub fn word(&mut self, key: &'static str, word: &str) {
        self.push([",\"", key, "\":\"", word, "\""]);
    }

    #[inline(always)]
    pub fn value(&mut self, key: &'static str, value: &impl Serialize) -> serde_json::Result<()> {
        self.push([",\"", key, "\":"]);
        serde_json::to_writer(&mut *self.0, value)
    }

    #[inline(always)]
    pub fn if_any(
        &mut self,
        key: &'static str,
        value: Option<impl Serialize>,
    ) -> serde_json::Result<()> {
        value.map_or(Ok(()), |value| self.value(key, &value))
    }

    pub fn factors(&mut self, factors: Option<&Factors>) -> serde_json::Result<()> {
        let Some(factors) = factors else { return self.value("factors", &()) };
        let mut before = r#","factors":{""#;
        for share in factors.shares() {
            self.push([before, share.factor, r#"":{"label":""#, share.label, "\""]);
            self.value("points", &share.points)?;
            before = r#"},""#;
        }
        self.push(["}}"]);
        Ok(())
    }

    /// Inlined, as are its callers, so that a fixed word is copied without a call.
    #[inline(always)]
    fn push<const N: usize>(&mut self, pieces: [&str; N]) {
        for piece in pieces {
            self.0.extend_from_slice(piece.as_bytes());
        }
    }
}
