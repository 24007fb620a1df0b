//! Writes YAML with comments and one-line objects, which a serializer cannot.

use serde_json::Value;

/// YAML 1.1, which kubectl reads, takes these for other things than text.
const KEYWORDS: [&str; 11] =
    ["y", "n", "yes", "no", "on", "off", "true", "false", "null", "nan", "inf"];

/// Any value on one line.
pub fn flow(value: &Value) -> String {
    match value {
        Value::String(text) => scalar(text),
        Value::Array(items) => {
            format!("[{}]", items.iter().map(flow).collect::<Vec<_>>().join(", "))
        }
        Value::Object(fields) => object(fields.iter().map(|(key, value)| (key.as_str(), value))),
        other => other.to_string(),
    }
}

pub fn object<'a>(fields: impl Iterator<Item = (&'a str, &'a Value)>) -> String {
    let fields = fields.map(|(key, value)| format!("{}: {}", scalar(key), flow(value)));
    format!("{{{}}}", fields.collect::<Vec<_>>().join(", "))
}

pub fn scalar(text: &str) -> String {
    let is_plain = text.starts_with(|first: char| first.is_ascii_alphabetic() || first == '/')
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-./".contains(&byte))
        && !KEYWORDS.contains(&text.to_ascii_lowercase().as_str());
    if is_plain {
        return text.to_owned();
    }
    let escaped = text.chars().map(|letter| match letter {
        '"' | '\\' => format!("\\{letter}"),
        '\n' => "\\n".into(),
        _ if letter == '\'' || letter.escape_debug().len() == 1 => letter.into(),
        _ => format!("\\U{:08x}", u32::from(letter)),
    });
    format!("\"{}\"", escaped.collect::<String>())
}

pub fn indented(lines: &str, by: usize) -> String {
    lines.lines().map(|line| format!("{:by$}{line}\n", "")).collect()
}
