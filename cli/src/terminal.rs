//! Output for people. Styles are dropped where the output is not a terminal.

use std::fmt::{self, Display};

use anstyle::{AnsiColor, Style};

pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const GOOD: Style = AnsiColor::Green.on_default().bold();
pub const NOTED: Style = AnsiColor::Cyan.on_default().bold();
pub const WARNING: Style = AnsiColor::Yellow.on_default().bold();
pub const BAD: Style = AnsiColor::Red.on_default().bold();

/// Text that someone else wrote, with anything that a terminal would act on spelled out.
pub fn text(text: &str) -> impl Display {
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
        let shown = super::text("\"café\" \x1b[2J\r\u{9b}\u{202e}").to_string();
        assert_eq!(shown, r#""café" \u{1b}[2J\r\u{9b}\u{202e}"#);
    }
}
