//! Output for people. Styles are dropped where the output is not a terminal.

use anstyle::{AnsiColor, Style};
use callward_engine::labels::Decision;
pub use callward_engine::text::visible as text;
use indicatif::{ProgressBar, ProgressStyle};

pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const GOOD: Style = AnsiColor::Green.on_default().bold();
const NOTED: Style = AnsiColor::Cyan.on_default().bold();
pub const WARNING: Style = AnsiColor::Yellow.on_default().bold();
pub const BAD: Style = AnsiColor::Red.on_default().bold();

/// The same JSON in printable ASCII. A serializer leaves C1 controls and direction marks as they are.
pub fn json(json: &str) -> impl std::fmt::Display {
    std::fmt::from_fn(move |f| {
        json.encode_utf16().try_for_each(|unit| match u8::try_from(unit) {
            Ok(byte @ ..0x7f) => write!(f, "{}", char::from(byte)),
            _ => write!(f, "\\u{unit:04x}"),
        })
    })
}

pub fn clipped(text: &str, most_letters: usize) -> String {
    match text.char_indices().nth(most_letters) {
        Some((end, _)) => format!("{}…", text.split_at(end).0),
        None => text.to_owned(),
    }
}

/// Shows the bytes read on standard error, if that is a terminal, and is wiped when it is dropped.
pub fn progress(what: &'static str, bytes: Option<u64>) -> ProgressBar {
    let (bar, template) = match bytes {
        Some(bytes) => (ProgressBar::new(bytes), "{msg} {wide_bar} {bytes}/{total_bytes}"),
        None => (ProgressBar::new_spinner(), "{spinner} {msg} {elapsed}"),
    };
    let style = ProgressStyle::with_template(template).unwrap_or_else(|_| bar.style());
    bar.with_style(style).with_message(what)
}

fn style_of(decision: Decision) -> Style {
    match decision {
        Decision::Allow => GOOD,
        Decision::Audit => NOTED,
        Decision::Escalate => WARNING,
        Decision::Deny => BAD,
    }
}

/// A decision in its colour. It takes a width, as text does.
pub fn decision(decision: Decision) -> impl std::fmt::Display {
    let style = style_of(decision);
    std::fmt::from_fn(move |f| {
        write!(f, "{style}")?;
        f.pad(decision.as_str())?;
        write!(f, "{style:#}")
    })
}
