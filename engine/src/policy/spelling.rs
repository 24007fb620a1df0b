//! Errors that name the misspelt word and the one that was probably meant.

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::FieldError;

/// The known word that `word` is most likely a slip for.
pub fn closest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let letters = |word: &str| word.to_lowercase().replace(['_', '-', ' '], "");
    let word = letters(word);
    let scored = known.into_iter().filter_map(|candidate| {
        let other = letters(candidate);
        let distance = strsim::osa_distance(&word, &other);
        let is_slip = distance <= word.len().max(3) / 3;
        let is_long = word.len().min(other.len()) >= 3;
        let begins = other.starts_with(&word) || word.starts_with(&other);
        // `prod` is short for `production`, though `pre_prod` is fewer letters away.
        let rank = (!is_slip, !is_slip && !begins, distance);
        (is_slip || is_long && (begins || other.ends_with(&word))).then_some((rank, candidate))
    });
    scored.min().map(|(_, candidate)| candidate)
}

/// A clause to end an error with, or nothing.
pub fn suggestion<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    closest(word, known).map(|meant| format!("; did you mean `{meant}`?")).unwrap_or_default()
}

/// Reads a value as its type. An error at the top has an empty field.
pub fn typed<T: DeserializeOwned>(value: &Value) -> Result<T, FieldError> {
    serde_path_to_error::deserialize(value).map_err(|error| {
        let (path, cause) = (error.path().to_string(), error.inner().to_string());
        FieldError::new(if path == "." { "" } else { &path }, reworded(&cause).unwrap_or(cause))
    })
}

/// Serde gives the known words only inside its message.
fn reworded(message: &str) -> Option<String> {
    let (problem, expected) = message.rsplit_once(", expected ")?;
    let Some((kind, word)) = problem.strip_prefix("unknown ").and_then(|it| it.split_once(" `"))
    else {
        let expected = match expected {
            "a sequence" => "a list, such as [a, b]",
            "a string" => "text; put it in quotes",
            "a boolean" => "true or false",
            "u8" => "a whole number up to 255",
            "u16" => "a whole number up to 65535",
            "u32" | "u64" | "usize" => "a whole number",
            other if other.starts_with("struct ") => "fields, such as {name: value}",
            _ => return None,
        };
        return Some(format!("{problem}, expected {expected}"));
    };
    let (kind, word) = (if kind == "field" { kind } else { "value" }, word.strip_suffix('`')?);
    let hint = match suggestion(word, expected.split('`').skip(1).step_by(2)) {
        none if none.is_empty() => format!("; expected {expected}"),
        hint => hint,
    };
    Some(format!("unknown {kind} `{word}`{hint}"))
}
