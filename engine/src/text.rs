//! Text that someone else wrote, for people to read.

use std::fmt::{self, Display};

/// Spells out whatever a terminal would act on or a reader could not see, such as escapes and
/// direction marks.
pub fn visible(text: &str) -> impl Display {
    fmt::from_fn(move |f| {
        text.chars().try_for_each(|letter| match letter {
            '"' | '\'' | '\\' => letter.fmt(f),
            _ => letter.escape_debug().fmt(f),
        })
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn escapes_and_direction_marks_are_spelled_out() {
        let shown = super::visible("\"café\" \x1b[2J\r\u{9b}\u{202e}").to_string();
        assert_eq!(shown, r#""café" \u{1b}[2J\r\u{9b}\u{202e}"#);
    }
}
