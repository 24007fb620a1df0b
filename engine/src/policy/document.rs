//! YAML and JSON as people save it: policies, and the files that go with them.

use std::borrow::Cow;

use serde::de::DeserializeOwned;
use serde_saphyr::{RenderOptions, SnippetMode, UserMessageFormatter};

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct SyntaxError {
    pub message: String,
    /// The line and column, from 1.
    pub place: Option<(usize, usize)>,
}

/// UTF-8, or UTF-16 with a byte order mark. Other bytes are harmless in a comment, but in a value
/// they would change what a rule matches.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, SyntaxError> {
    let (text, _, is_damaged) = encoding_rs::UTF_8.decode(bytes);
    let is_lost = |document: &serde_json::Value| document.to_string().contains('\u{fffd}');
    if is_damaged && documents(&text)?.iter().any(is_lost) {
        let message = "some of its text is not UTF-8, so save the file as UTF-8".into();
        return Err(SyntaxError { message, place: None });
    }
    Ok(text)
}

/// Every document that is not empty.
pub fn documents<T: DeserializeOwned>(text: &str) -> Result<Vec<T>, SyntaxError> {
    // A policy at the limit of 5,000 tools is past the YAML reader's default size budget.
    let options = serde_saphyr::options! {
        strict_booleans: true,
        budget: serde_saphyr::budget! {
            max_nodes: 4_000_000,
            max_events: 8_000_000,
            max_documents: 100_000,
            enforce_alias_anchor_ratio: false,
        },
    };
    serde_saphyr::from_str_multiple_with_options(text, options).map_err(|error| {
        let mut plain = RenderOptions::new(&UserMessageFormatter);
        plain.snippets = SnippetMode::Off;
        let place = error.location().map(|it| (it.line() as usize, it.column() as usize));
        SyntaxError { message: error.render_with_options(plain), place }
    })
}
