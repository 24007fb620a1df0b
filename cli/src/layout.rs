//! Lays JSON out for reading without parsing its values, so that every number stays as it was sent.

use serde::de::IgnoredAny;

/// Deeper levels share a margin, or brackets alone could fill the screen with spaces.
const DEEPEST_INDENT: usize = 16;

/// Text that is cut, or is not JSON, comes back unchanged.
pub fn indented(text: &str) -> String {
    if serde_json::from_str::<IgnoredAny>(text).is_err() {
        return text.into();
    }
    let (mut out, mut depth, mut in_string, mut is_escaped) = (String::new(), 0, false, false);
    let mut previous = ' ';
    for letter in text.chars() {
        if in_string {
            in_string = is_escaped || letter != '"';
            is_escaped = !is_escaped && letter == '\\';
        } else if letter.is_ascii_whitespace() {
            continue;
        } else {
            let (opened, closes) = (matches!(previous, '{' | '['), matches!(letter, '}' | ']'));
            depth = depth + usize::from(opened) - usize::from(closes);
            if opened != closes || previous == ',' {
                out.push('\n');
                out.push_str(&"  ".repeat(depth.min(DEEPEST_INDENT)));
            } else if previous == ':' {
                out.push(' ');
            }
            (in_string, previous) = (letter == '"', letter);
        }
        out.push(letter);
    }
    out
}

#[cfg(test)]
mod tests {
    use super::indented;

    #[test]
    fn the_layout_is_the_usual_one() {
        let value = serde_json::json!({"a": [1, {}, [], {"b": "\\\", {[: \\"}], "c": null});
        assert_eq!(indented(&value.to_string()), format!("{value:#}"));
    }

    #[test]
    fn numbers_keep_their_spelling() {
        let shown = indented("[9007199254740993, 1.10,1e999]");
        assert_eq!(shown, "[\n  9007199254740993,\n  1.10,\n  1e999\n]");
    }

    #[test]
    fn other_text_is_left_alone() {
        for text in ["", "a, b: {c}", r#"{"a":[1,… [cut: 9 more bytes]"#] {
            assert_eq!(indented(text), text);
        }
    }
}
