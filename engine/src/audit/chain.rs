//! Links each line to the one before it.
//!
//! A line ends in `,"seq":N,"prev":"…","hash":"…"}`, and `hash` is the SHA-256 of every byte of the
//! line before `,"hash"`.

use super::Digest;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Chain {
    /// How many lines there are so far.
    pub length: u64,
    pub head: Digest,
}

impl Chain {
    /// The end of a line from which [`Chain::after`] can tell where the chain stands.
    pub const TAIL_BYTES: usize = 200;

    /// Adds a line. `fields` writes an object without its closing brace.
    pub fn append(
        &mut self,
        out: &mut Vec<u8>,
        fields: impl FnOnce(&mut Vec<u8>) -> serde_json::Result<()>,
    ) -> serde_json::Result<()> {
        let start = out.len();
        fields(out).inspect_err(|_| out.truncate(start))?;
        self.length += 1;
        out.extend_from_slice(br#","seq":"#);
        serde_json::to_writer(&mut *out, &self.length)?;
        out.extend_from_slice(br#","prev":""#);
        self.head.with_hex(|hex| out.extend_from_slice(hex.as_bytes()));
        out.push(b'"');
        self.head = Digest::of(out.get(start..).unwrap_or_default());
        out.extend_from_slice(br#","hash":""#);
        self.head.with_hex(|hex| out.extend_from_slice(hex.as_bytes()));
        out.extend_from_slice(b"\"}\n");
        Ok(())
    }

    /// The hash that a line should have.
    pub fn hash_of(line: &str) -> Option<Digest> {
        line.rsplit_once(r#","hash":""#).map(|(hashed, _)| Digest::of(hashed.as_bytes()))
    }

    /// The chain as it stands after the last whole line that ends within `text`.
    pub fn after(text: &[u8]) -> Option<Self> {
        String::from_utf8_lossy(text).lines().rev().find_map(|line| {
            let (_, link) = line.rsplit_once(r#","seq":"#)?;
            // Arguments in a line that was cut short cannot look like this: their keys are sorted.
            let (length, _) = link.split_once(r#","prev":""#)?;
            let (_, head) = link.strip_suffix("\"}")?.rsplit_once(r#","hash":""#)?;
            Some(Self { length: length.parse().ok()?, head: head.parse().ok()? })
        })
    }
}
