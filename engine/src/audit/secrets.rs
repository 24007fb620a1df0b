//! Finds secrets in text by their shape. Results pass through here too, so it has to be quick.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::LazyLock;

use regex::bytes::{Captures, Regex};

pub const MASK: &str = "[masked]";

/// No shape below is shorter.
const SHORTEST_SECRET: usize = 10;
/// How far before its `:` or `=` a label starts, and how far after it a value has shown itself.
const REACH: (usize, usize) = (20, 128);

/// A shape's group, if it has one, is the secret, and the rest of it stays.
fn any_of(shapes: &[&str]) -> Option<Regex> {
    Regex::new(&format!("(?-u){}", shapes.join("|"))).ok()
}

/// Each starts with fixed letters, which the library then looks for many bytes at a time.
static PREFIXED: LazyLock<Option<Regex>> = LazyLock::new(|| {
    any_of(&[
        // Only what can be a key's lines, or an agent could hide any text from an approver this way.
        r"-----BEGIN [A-Z ]*PRIVATE KEY-----(?:\s|\\[nr]|[\w+/=]{16,}|(?:Proc-Type|DEK-Info): [\w,-]+)*(?:[\w+/=]{0,15}(?:\s|\\[nr])*-----END [A-Z ]*PRIVATE KEY-----)?",
        r"\beyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*",
        // It takes the rest of the word, or the shape above would scan that again after each match.
        r"\b(?:AKIA|ASIA)[A-Z0-9]{16}\b[\w-]*",
        r"\b(?:gh[pousr]_|github_pat_|glpat-|xox[abeprs]-|sk-|[sr]k_(?:live|test)_|whsec_|hf_|npm_|AIza|ya29\.)[\w-]{16,}",
        r"(?:hooks\.slack\.com/|^/services/T[A-Z0-9]+/B[A-Z0-9]+/|/bot\d+:)([\w/-]{16,})",
        r"\b(?:[Bb]earer|Basic) ([\w.~+/-]{16,}=*)",
        r"://[\w.%+-]*:([!-.0-?A-~]+)@",
        r"--(?:password|token|secret|api-key) ([!#-%(-+\--:<-~]{4,})",
    ])
});

/// Each has a label, in any letter case, that ends in one of [`LABEL_ENDS`] before a `:` or `=`.
static LABELLED: LazyLock<Option<Regex>> = LazyLock::new(|| {
    any_of(&[
        r#"(?i:password|passphrase|secret|token|(?:api|access|secret|private)[_-]?key)"\s?:\s?"([ !#-~]{4,})"#,
        r"\b(?i:cookie): ?([\w.-]+=[\w.%+/=-]+(?:; ?[\w.-]+=[\w.%+/=-]+)*)",
        r#"(?:(?i:password|passwd|passphrase|secret|token|signature|[?&]sig|(?:api|access|secret|private)[_-]?key)["']?\s?[=:]\s?["']?|(?i:authorization): ?(?:[A-Za-z]{2,16} )?)([!#-%(-+\--:<-~]{4,})"#,
    ])
});
const LABEL_ENDS: [&[u8; 3]; 10] =
    [b"ord", b"swd", b"ase", b"ret", b"ken", b"ure", b"sig", b"key", b"kie", b"ion"];

pub fn text(text: &str) -> Cow<'_, str> {
    if text.len() < SHORTEST_SECRET {
        return text.into();
    }
    let (Some(prefixed), Some(labelled)) = (&*PREFIXED, &*LABELLED) else { return MASK.into() };
    let text = overwrite(text.into(), |text, from| {
        let found = prefixed.find_at(text.as_bytes(), from)?;
        prefixed.captures_at(text.as_bytes(), found.start()).map(secret_in)
    });
    overwrite(text, |text, from| next_labelled(labelled, text.as_bytes(), from))
}

fn secret_in(found: Captures) -> Range<usize> {
    found.iter().flatten().last().map_or(0..0, |group| group.range())
}

fn next_labelled(shapes: &Regex, text: &[u8], from: usize) -> Option<Range<usize>> {
    memchr::memchr2_iter(b':', b'=', text.get(from..)?).find_map(|offset| {
        let (at, (before, after)) = (from + offset, REACH);
        let start = at.saturating_sub(before).max(from);
        let label = text.get(start..at)?.trim_ascii_end();
        let label = label.strip_suffix(b"\"").or(label.strip_suffix(b"'")).unwrap_or(label);
        let end = label.last_chunk::<3>()?.map(|letter| letter.to_ascii_lowercase());
        let near = text.get(..text.len().min(at + after)).filter(|_| LABEL_ENDS.contains(&&end))?;
        shapes.captures_at(text, shapes.find_at(near, start)?.start()).map(secret_in)
    })
}

/// Masks each span that `next` finds from an offset on.
pub(crate) fn overwrite<'t>(
    text: Cow<'t, str>,
    mut next: impl FnMut(&str, usize) -> Option<Range<usize>>,
) -> Cow<'t, str> {
    let (mut masked, mut done) = (String::new(), 0);
    while let Some(span) = next(&text, done).filter(|span| span.end > done) {
        masked.reserve(text.len() - done + MASK.len());
        masked.push_str(text.get(done..span.start).unwrap_or_default());
        masked.push_str(MASK);
        done = span.end;
    }
    if done == 0 { text } else { (masked + text.get(done..).unwrap_or_default()).into() }
}
